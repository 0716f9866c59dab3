package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"
)

// ends returns the least and the greatest float that count as equal to a flushed
// one. Comparing with these saves a kernel the cost of changing MXCSR.
func (s isa) ends(value Mem) (least, greatest VecVirtual) {
	end := func(subnormal uint32) VecVirtual {
		bits := GP32()
		MOVL(value, bits)
		TESTL(bits, bits)
		CMOVLEQ(constant(subnormal), bits)
		return s.repeat(bits, 4)
	}
	return end(norm.LeastSubnormal), end(norm.GreatestSubnormal)
}

// compare returns the lanes in which bound is less than v, or whatever else the predicate asks.
func (s isa) compare(bound VecVirtual, predicate U8, v Op) Register {
	holds := Register(YMM())
	if s.hasMasks {
		holds = K()
	}
	VCMPPS(predicate, v, bound, holds)
	return holds
}

func (s isa) indicesFrom() {
	s.function("indicesFrom", "func(out []int32, values []float32, least float32) int")
	values := base("values")
	least := s.broadcast(argument("least"))
	p := s.packer()
	indices := s.vector()
	step := s.broadcast(constant(uint32(s.bytes / 4)))
	twoIndices := func(i int) uint64 { return uint64(2*i+1)<<32 | uint64(2*i) }
	VMOVUPS(table("laneIndices", 8, twoIndices), indices)
	countDown("vectors", length("values"), s.bytes/4, func() {
		copied := s.vector()
		VMOVAPS(indices, copied)
		p.append(copied, s.compare(least, lessOrEqual, values))
		VPADDD(step, indices, indices)
		advance(s.bytes, values)
	})
	Store(p.length, ReturnIndex(0))
	leave()
}

func (s isa) packBetween() {
	s.function("packBetween", "func(out, values []float32, low, high float32) (between, fromLow, fromHigh, aboveHigh int)")
	values := base("values")
	p := s.packer()
	minusOne := s.broadcast(constant(0xffffffff))
	leastLow, greatestLow := s.ends(argument("low"))
	leastHigh, greatestHigh := s.ends(argument("high"))
	fromLow, fromHigh, aboveHigh := s.zero(), s.zero(), s.zero()
	// A comparison that holds gives -1, so subtracting it counts.
	count := func(holds Register, counts VecVirtual) Register {
		if s.hasMasks {
			VPSUBD(minusOne, counts, holds, counts)
		} else {
			VPSUBD(holds, counts, counts)
		}
		return holds
	}
	const unroll = 2
	countDown("vectors", length("values"), unroll*s.bytes/4, func() {
		for i := range unroll {
			v := s.vector()
			VMOVUPS(values.Offset(i*s.bytes), v)
			count(s.compare(leastLow, lessOrEqual, v), fromLow)
			count(s.compare(greatestHigh, less, v), aboveHigh)
			inside := s.compare(greatestLow, less, v)
			tooHigh := count(s.compare(leastHigh, lessOrEqual, v), fromHigh)
			if s.hasMasks {
				KANDNW(inside, tooHigh, inside)
			} else {
				VANDNPS(inside, tooHigh, inside)
			}
			p.append(v, inside)
		}
		advance(unroll*s.bytes, values)
	})
	absent := s.broadcast(constant(absentBits))
	for offset := 0; offset < 4*block; offset += s.bytes {
		VMOVUPS(absent, p.end.Offset(offset))
	}
	Store(p.length, ReturnIndex(0))
	for i, counts := range []VecVirtual{fromLow, fromHigh, aboveHigh} {
		total := GP64()
		VMOVD(s.foldLanes(counts, 4, VPADDD), total.As32())
		Store(total, ReturnIndex(i+1))
	}
	leave()
}

// packer appends chosen lanes to the parameter out.
type packer struct {
	isa
	length GPVirtual
	end    Mem
	// orders lists, for AVX2, the lanes that each byte of bits chooses.
	orders Mem
}

func (s isa) packer() packer {
	p := packer{isa: s, length: GP64(), orders: Mem{Base: GP64()}}
	p.end = base("out").Idx(p.length, 4)
	XORQ(p.length, p.length)
	if s.hasMasks {
		return p
	}
	LEAQ(table("packOrders", 256, chosenLanes), p.orders.Base)
	return p
}

// chosenLanes lists the lanes whose bits are set, one in each byte from the lowest up.
func chosenLanes(bits int) (order uint64) {
	for lane := 7; lane >= 0; lane-- {
		if (bits>>lane)&1 != 0 {
			order = order<<8 | uint64(lane)
		}
	}
	return order
}

// append overwrites v, and writes a whole vector, of which only the chosen lanes count.
func (p packer) append(v VecVirtual, chosen Register) {
	bits := GP32()
	if p.hasMasks {
		KMOVW(chosen, bits)
		VCOMPRESSPS(v, chosen, v)
	} else {
		order := YMM()
		VMOVMSKPS(chosen, bits)
		VPMOVZXBD(p.orders.Idx(bits.As64(), 8), order)
		VPERMPS(v, order, v)
	}
	VMOVUPS(v, p.end)
	POPCNTL(bits, bits)
	ADDQ(bits.As64(), p.length)
}
