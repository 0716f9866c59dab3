package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// Sparse rows are too short to gain from wider vectors, so both sets share the kernels in this file.

func bisect() {
	s := avx2
	TEXT("bisect", 0, "func(keys []int32, weights []uint32, amount uint64, least int32, highBit, lowBit uint32) int32")
	Pragma("noescape")
	keys := base("keys")
	weights := base("weights")
	count := length("keys")
	amount := Load(Param("amount"), GP64())
	found := Load(Param("least"), GP32())
	bit := Load(Param("highBit"), GP32())
	Label("bits")
	trial := GP32()
	at := GP64()
	MOVL(found, trial)
	ADDL(bit, trial)
	bound := s.repeat(trial, 4)
	sum := summer{isa: s, pairs: s.zero(), uppers: s.zero()}
	MOVQ(count, at)
	countDown("keys", at, 2*s.bytes/4, func() {
		var below [2]VecVirtual
		for i := range below {
			below[i] = s.vector()
			VPCMPGTD(keys.Idx(at, 4).Offset(-(i+1)*s.bytes), bound, below[i])
			VPAND(weights.Idx(at, 4).Offset(-(i+1)*s.bytes), below[i], below[i])
		}
		VPADDD(below[1], below[0], below[0])
		sum.add(below[0])
	})
	// The bit stays if the keys below the trial fall short.
	CMPQ(sum.total(), amount)
	CMOVLCS(trial, found)
	SHRL(U8(1), bit)
	CMPL(bit, argument("lowBit"))
	JCC(LabelRef("bits"))
	Store(found, ReturnIndex(0))
	leave()
}

func prefetchBits() {
	TEXT("prefetchBits", 0, "func(mask []byte, ids []int32)")
	Pragma("noescape")
	mask := base("mask")
	ids := base("ids")
	countDown("ids", length("ids"), 1, func() {
		at := GP64()
		MOVLQZX(ids, at)
		SHRQ(U8(3), at)
		PREFETCHT1(mask.Idx(at, 1))
		advance(4, ids)
	})
	RET()
}
