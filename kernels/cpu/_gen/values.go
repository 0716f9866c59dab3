package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

func (s isa) sift() {
	s.function("sift", "func(out, values []float32, low, high float32) (between, fromLow, fromHigh, aboveHigh int)")
	out, values, between := base("out"), base("values"), GP64()
	XORQ(between, between)
	low, high, minusOne := s.broadcast(argument("low")), s.broadcast(argument("high")), s.broadcast(constant(0xffffffff))
	fromLow, fromHigh, aboveHigh := s.zero(), s.zero(), s.zero()
	compare := func(bound VecVirtual, predicate U8, v VecVirtual) Register {
		holds := Register(YMM())
		if s.wide {
			holds = K()
		}
		VCMPPS(predicate, v, bound, holds)
		return holds
	}
	count := func(holds Register, counts VecVirtual) Register {
		if s.wide {
			VPSUBD(minusOne, counts, holds, counts)
		} else {
			VPSUBD(holds, counts, counts)
		}
		return holds
	}
	const unroll = 2
	pack := s.packer()
	flushing(func() {
		countDown("vectors", Load(Param("values").Len(), GP64()), unroll*s.bytes/4, func() {
			for i := range unroll {
				v := s.vector()
				VMOVUPS(values.Offset(i*s.bytes), v)
				count(compare(low, lessOrEqual, v), fromLow)
				count(compare(high, less, v), aboveHigh)
				packed, lanes := pack(v, compare(low, less, v), count(compare(high, lessOrEqual, v), fromHigh))
				VMOVUPS(packed, out.Idx(between, 4))
				POPCNTL(lanes, lanes)
				ADDQ(lanes.As64(), between)
			}
			advance(unroll*s.bytes, values)
		})
	})
	absent := s.broadcast(constant(absentBits))
	for offset := 0; offset < 4*block; offset += s.bytes {
		VMOVUPS(absent, out.Idx(between, 4).Offset(offset))
	}
	Store(between, ReturnIndex(0))
	for i, counts := range []VecVirtual{fromLow, fromHigh, aboveHigh} {
		total := GP64()
		VMOVD(s.foldLanes(counts, 4, VPADDD), total.As32())
		Store(total, ReturnIndex(i+1))
	}
	leave()
}

// packer returns what moves to the front the lanes of v that are wanted and not excluded, and gives a bit for each.
func (s isa) packer() func(v VecVirtual, wanted, excluded Register) (VecVirtual, GPVirtual) {
	if s.wide {
		return func(v VecVirtual, wanted, excluded Register) (VecVirtual, GPVirtual) {
			lanes := GP32()
			KANDNW(wanted, excluded, wanted)
			KMOVW(wanted, lanes)
			VCOMPRESSPS(v, wanted, v)
			return v, lanes
		}
	}
	orders := Mem{Base: GP64()}
	LEAQ(table("packOrders", 256, func(bits int) (order uint64) {
		for lane := 7; lane >= 0; lane-- {
			if bits>>lane&1 != 0 {
				order = order<<8 | uint64(lane)
			}
		}
		return order
	}), orders.Base)
	return func(v VecVirtual, wanted, excluded Register) (VecVirtual, GPVirtual) {
		lanes, order := GP32(), YMM()
		VANDNPS(wanted, excluded, wanted)
		VMOVMSKPS(wanted, lanes)
		VPMOVZXBD(orders.Idx(lanes.As64(), 8), order)
		VPERMPS(v, order, order)
		return order, lanes
	}
}

// penalize takes one token at a time, as they are scattered, but has no branch
// that depends on a value. Both instruction sets use it.
func penalize() {
	TEXT("penalize", NOSPLIT, "func(values []float32, first int32, seen *int32, pairs int, repetition, inverse, frequency, presence float32) int")
	Pragma("noescape")
	scalar := func(from Mem) VecVirtual {
		x := XMM()
		VMOVSS(from, x)
		return x
	}
	values, width, first, done := base("values"), Load(Param("values").Len(), GP64()), GP32(), GP64()
	seen := Mem{Base: Load(Param("seen"), GP64()), Index: done, Scale: 8}
	Load(Param("first"), first)
	XORQ(done, done)
	repetition, inverse := scalar(argument("repetition")), scalar(argument("inverse"))
	magnitude, leastNormal := scalar(constant(0x7fffffff)), scalar(number(0x1p-126))
	flushing(func() {
		countDown("tokens", Load(Param("pairs"), GP64()), 1, func() {
			at := GP64()
			MOVL(seen, at.As32())
			SUBL(first, at.As32())
			CMPQ(at, width)
			JAE(LabelRef("tokensDone"))
			x, least, t := scalar(values.Idx(at, 4)), XMM(), XMM()
			VMINSS(number(-math.MaxFloat32), x, least) // -∞ only for a value that is absent already.
			VBLENDVPS(x, repetition, inverse, t)
			VMULSS(t, x, x)
			VANDPS(magnitude, x, t)
			VCMPSS(less, t, leastNormal, t)
			VANDPS(t, x, x)
			count := scalar(seen.Offset(4))
			VCVTDQ2PS(count, count)
			VMULSS(argument("frequency"), count, t)
			VSUBSS(t, x, x)
			VMINSS(number(1), count, count)
			VMULSS(argument("presence"), count, t)
			VSUBSS(t, x, x)
			VMINSS(number(math.MaxFloat32), x, x)
			VMAXSS(least, x, x)
			VMOVSS(x, values.Idx(at, 4))
			INCQ(done)
		})
	})
	Store(done, ReturnIndex(0))
	RET()
}
