package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// Sparse rows are too short to gain from wider vectors, so both sets share the kernels in this file.

func bisect() {
	s := avx2
	TEXT("bisect", 0, "func(keys []int32, weights []uint32, need uint64, least int32, highBit, lowBit uint32) int32")
	Pragma("noescape")
	keys, weights, length := base("keys"), base("weights"), Load(Param("keys").Len(), GP64())
	need, found, bit := Load(Param("need"), GP64()), Load(Param("least"), GP32()), Load(Param("highBit"), GP32())
	Label("bits")
	trial, at := GP32(), GP64()
	MOVL(found, trial)
	ADDL(bit, trial)
	bound, sum := s.repeat(trial, 4), summer{isa: s, pairs: s.zero(), uppers: s.zero()}
	MOVQ(length, at)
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
	CMPQ(sum.total(), need)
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
	mask, ids := base("mask"), base("ids")
	countDown("ids", Load(Param("ids").Len(), GP64()), 1, func() {
		at := GP64()
		MOVLQZX(ids, at)
		SHRQ(U8(3), at)
		PREFETCHT1(mask.Idx(at, 1))
		advance(4, ids)
	})
	RET()
}
