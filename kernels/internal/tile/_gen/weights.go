package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"
)

// batch is the vectors that go through a kernel side by side, enough to hide the latency of each step.
type batch [8]VecVirtual

// step emits one instruction for each vector of the batch, with an operand that they share.
func (s isa) step(g *batch, instruction func(...Op), shared Mem) {
	operand := s.broadcast(shared)
	for _, v := range g {
		instruction(operand, v, v)
	}
}

func (s isa) load(from Mem) *batch {
	var g batch
	for i := range g {
		g[i] = s.vector()
		VMOVUPS(from.Offset(i*s.bytes), g[i])
	}
	return &g
}

// summer runs the loops of a kernel that turns a slice into weights, and returns their sum.
type summer struct {
	isa
	in, weights Mem
	left        Register
	// Pairs of 32-bit lanes are summed as one 64-bit lane, and their upper halves once more alone.
	pairs, uppers VecVirtual
}

func (s isa) summer(in string) summer {
	return summer{
		isa:     s,
		in:      base(in),
		weights: base("weights"),
		left:    length(in),
		pairs:   s.zero(),
		uppers:  s.zero(),
	}
}

// loop weighs what is left, a batch at a time.
func (s summer) loop(label string, weigh func() *batch) {
	countDown(label, s.left, len(batch{})*s.bytes/4, func() {
		g := weigh()
		for i, v := range g {
			VMOVUPS(v, s.weights.Offset(i*s.bytes))
		}
		// A lane holds three weights without overflowing.
		for i := 0; i < len(g); i += 3 {
			for _, v := range g[i+1 : min(i+3, len(g))] {
				VPADDD(v, g[i], g[i])
			}
			s.add(g[i])
		}
		advance(len(g)*s.bytes, s.in, s.weights)
	})
}

// add overwrites v.
func (s summer) add(v VecVirtual) {
	VPADDQ(v, s.pairs, s.pairs)
	VPSRLQ(U8(32), v, v)
	VPADDQ(v, s.uppers, s.uppers)
}

// total is pairs + uppers − (uppers << 32): the upper halves went into pairs at 2³² times their worth.
func (s summer) total() Register {
	pairs := s.pairs
	uppers := s.uppers
	VPADDQ(uppers, pairs, pairs)
	VPSLLQ(U8(32), uppers, uppers)
	VPSUBQ(uppers, pairs, pairs)
	total := GP64()
	VMOVQ(s.foldLanes(pairs, 8, VPADDQ), total)
	return total
}

func (s summer) finish() {
	Store(s.total(), ReturnIndex(0))
	leave()
}

// prefetcher returns what asks, once for each batch, for the next share of the memory that the parameters prefetch and step name.
func (s isa) prefetcher() func() {
	ahead := Mem{Base: Load(Param("prefetch"), GP64())}
	step := Load(Param("step"), GP64())
	return func() {
		for range len(batch{}) * s.bytes / cacheLine {
			PREFETCHT1(ahead)
			ADDQ(step, ahead.Base)
		}
	}
}

func (s isa) weighLogits() {
	s.function("weighLogits", "func(weights []uint32, values []float32, top, scale, cutoff float32, prefetch *byte, step int) uint64")
	prefetch := s.prefetcher()
	sum := s.summer("values")
	flushing(func() {
		powers := sum.powersByScaling
		if !s.hasMasks {
			powers = sum.powersByShifting()
		}
		CMPL(argument("cutoff"), U32(absentBits))
		JNE(LabelRef("hasCutoff"))
		sum.loop("whole", func() *batch {
			prefetch()
			return round(powers("whole"))
		})
		// The loop above leaves nothing for the one below.
		Label("hasCutoff")
		sum.loop("cut", func() *batch {
			prefetch()
			return s.cut(round(powers("cut")), sum.in)
		})
	})
	sum.finish()
}

// exponents returns (value − top) · scale for a batch.
func (s isa) exponents(values Mem) *batch {
	g := s.load(values)
	s.step(g, VSUBPS, argument("top"))
	s.step(g, VMULPS, argument("scale"))
	return g
}

// horner returns the polynomial of each fraction.
func (s isa) horner(fraction func(i int) Op) *batch {
	var g batch
	first := s.broadcast(number(norm.Exp2Terms[0]))
	for i := range g {
		g[i] = s.vector()
		VMULPS(fraction(i), first, g[i])
	}
	s.step(&g, VADDPS, number(norm.Exp2Terms[1]))
	for _, coefficient := range norm.Exp2Terms[2:] {
		next := s.broadcast(number(coefficient))
		for i, v := range g {
			VMULPS(fraction(i), v, v)
			VADDPS(next, v, v)
		}
	}
	return &g
}

// powersByShifting returns what raises 2 to a batch's exponents just as
// rowop.LogitWeight does. AVX2 has too few registers, so their fractions and
// whole parts wait on the stack. They are split a batch ahead, which hides that wait.
func (s summer) powersByShifting() func(label string) *batch {
	batchBytes := len(batch{}) * s.bytes
	current, next := Mem{Base: GP64()}, Mem{Base: GP64()}
	LEAQ(AllocLocal(4*batchBytes+s.bytes).Offset(s.bytes), current.Base)
	ANDQ(I8(-s.bytes), current.Base)
	LEAQ(current.Offset(2*batchBytes), next.Base)
	split := func(values Mem) {
		exponents := s.exponents(values)
		s.step(exponents, VMAXPS, number(norm.LeastExponent))
		shift := s.broadcast(number(norm.RoundingShift))
		for i, t := range exponents {
			shifted, whole := s.vector(), s.vector()
			VADDPS(shift, t, shifted)
			VSUBPS(shift, shifted, whole)
			VSUBPS(whole, t, t)
			VPSLLD(U8(23), shifted, shifted)
			VMOVUPS(t, next.Offset(i*s.bytes))
			VMOVUPS(shifted, next.Offset(batchBytes+i*s.bytes))
		}
	}
	split(s.in)
	return func(label string) *batch {
		XCHGQ(current.Base, next.Base)
		CMPQ(s.left, U32(batchBytes/4))
		JEQ(LabelRef(label + "Last"))
		split(s.in.Offset(batchBytes))
		Label(label + "Last")
		g := s.horner(func(i int) Op { return current.Offset(i * s.bytes) })
		for i, v := range g {
			VPADDD(current.Offset(batchBytes+i*s.bytes), v, v)
		}
		return g
	}
}

// powersByScaling gives the same weights in fewer instructions. It needs no
// clamp: the fraction of -∞ is 0, and scaling underflows to 0.
func (s summer) powersByScaling(string) *batch {
	const nearestInteger = U8(8)
	var fractions batch
	exponents := s.exponents(s.in)
	for i, t := range exponents {
		fractions[i] = s.zero() // Some processors wait for the old value of this destination.
		VREDUCEPS(nearestInteger, t, fractions[i])
		VSUBPS(fractions[i], t, t)
	}
	g := s.horner(func(i int) Op { return fractions[i] })
	for i, v := range g {
		VSCALEFPS(exponents[i], v, v)
	}
	return g
}

func round(g *batch) *batch {
	for _, v := range g {
		VCVTPS2DQ(v, v)
	}
	return g
}

// cut clears the weights of the values below the cut-off.
func (s isa) cut(g *batch, values Mem) *batch {
	cutoff := s.broadcast(argument("cutoff"))
	for i, v := range g {
		kept := s.compare(cutoff, lessOrEqual, values.Offset(i*s.bytes))
		if s.hasMasks {
			VMOVDQA32_Z(v, kept, v)
		} else {
			VPAND(kept, v, v)
		}
	}
	return g
}

func (s isa) weighProbs() {
	s.function("weighProbs", "func(weights []uint32, values []float32, scale float32, prefetch *byte, step int) uint64")
	prefetch := s.prefetcher()
	sum := s.summer("values")
	flushing(func() {
		sum.loop("batches", func() *batch {
			prefetch()
			g := s.load(sum.in)
			s.step(g, VMAXPS, number(0))
			s.step(g, VMULPS, argument("scale"))
			return round(g)
		})
	})
	sum.finish()
}

// subtract meets no subnormal, as its operands are whole numbers and beta is normal.
func (s isa) subtract() {
	s.function("subtract", "func(weights, q []uint32, beta float32) uint64")
	beta := s.broadcast(argument("beta"))
	sum := s.summer("q")
	sum.loop("batches", func() *batch {
		var g batch
		for i := range g {
			taken := s.vector()
			g[i] = s.vector()
			VCVTDQ2PS(sum.in.Offset(i*s.bytes), taken)
			VCVTDQ2PS(sum.weights.Offset(i*s.bytes), g[i])
			VMULPS(beta, taken, taken)
			VSUBPS(taken, g[i], g[i])
		}
		s.step(&g, VMAXPS, number(0))
		return round(&g)
	})
	sum.finish()
}
