package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// penalize serves both instruction sets. Its tokens are scattered, so wider vectors would gain little.
func penalize() {
	TEXT("penalize", 0, `func(values []float32, runs [][3]int32, seen *int32, pairs int,
		repetition, inverse, frequency, presence float32)`)
	Pragma("noescape")
	runs := base("runs")
	r := runCursor{values: base("values"), pairs: Load(Param("pairs"), GP64()), next: GP64(), first: GP32(), width: GP64()}
	r.seen = Mem{Base: Load(Param("seen"), GP64()), Index: r.next, Scale: 8}
	r.apply = penalties()
	flushing(func() {
		countDown("eachRun", length("runs"), 1, func() {
			MOVL(runs, r.first)
			MOVLQZX(runs.Offset(4), r.width)
			MOVLQZX(runs.Offset(8), r.next)
			r.take("fours", 4)
			r.take("ones", 1)
			LEAQ(r.values.Idx(r.width, 4), r.values.Base)
			advance(12, runs)
		})
	})
	RET()
}

// runCursor is a place in the history, and the run of values that is being penalized.
type runCursor struct {
	// seen is entry number next, of so many pairs.
	seen        Mem
	next, pairs Register
	// values holds the run's width tokens, from token first on.
	values       Mem
	first, width Register
	apply        func(x, counts VecVirtual)
}

// take penalizes so many tokens at a time, while they lie in the run.
func (r runCursor) take(label string, lanes int) {
	at := make([]GPVirtual, lanes)
	place := func(lane int) GPVirtual {
		at[lane] = GP64()
		MOVL(r.seen.Offset(8*lane), at[lane].As32())
		SUBL(r.first, at[lane].As32())
		return at[lane]
	}
	end := GP64()
	x := XMM()
	counts := XMM()
	Label(label)
	LEAQ(Mem{Base: r.next, Disp: lanes}, end)
	CMPQ(end, r.pairs)
	JA(LabelRef(label + "Done"))
	CMPQ(place(lanes-1), r.width)
	JAE(LabelRef(label + "Done"))
	if lanes == 1 {
		VMOVSS(r.values.Idx(at[0], 4), x)
		VMOVSS(r.seen.Offset(4), counts)
	} else {
		VMOVSS(r.values.Idx(place(0), 4), x)
		VINSERTPS(U8(1<<4), r.values.Idx(place(1), 4), x, x)
		VINSERTPS(U8(2<<4), r.values.Idx(place(2), 4), x, x)
		VINSERTPS(U8(3<<4), r.values.Idx(at[3], 4), x, x)
		VMOVUPS(r.seen, counts)
		const oddLanes = U8(0b11011101)
		VSHUFPS(oddLanes, r.seen.Offset(16), counts, counts)
	}
	r.apply(x, counts)
	for lane := range lanes {
		VEXTRACTPS(U8(lane), x, r.values.Idx(at[lane], 4))
	}
	MOVQ(end, r.next)
	JMP(LabelRef(label))
	Label(label + "Done")
}

// penalties returns rowop.Penalties.Apply, without bias and without a branch.
func penalties() func(x, counts VecVirtual) {
	four := func(from Mem) VecVirtual {
		x := XMM()
		VBROADCASTSS(from, x)
		return x
	}
	repetition := four(argument("repetition"))
	inverse := four(argument("inverse"))
	frequency := four(argument("frequency"))
	presence := four(argument("presence"))
	magnitude := four(constant(0x7fffffff))
	leastNormal := four(number(0x1p-126))
	one := four(number(1))
	lowest := four(number(-math.MaxFloat32))
	highest := four(number(math.MaxFloat32))
	return func(x, counts VecVirtual) {
		least, t := XMM(), XMM()
		VMINPS(lowest, x, least) // This is -∞ only for a value that is absent already.

		// The repetition penalty goes by the sign. A product no larger than the least normal becomes 0.
		VBLENDVPS(x, repetition, inverse, t)
		VMULPS(t, x, x)
		VANDPS(magnitude, x, t)
		VCMPPS(less, t, leastNormal, t)
		VANDPS(t, x, x)

		// A count of 0 takes nothing away for frequency or presence.
		VCVTDQ2PS(counts, counts)
		VMULPS(frequency, counts, t)
		VSUBPS(t, x, x)
		VMINPS(one, counts, counts)
		VMULPS(presence, counts, t)
		VSUBPS(t, x, x)

		// A finite value stays finite.
		VMINPS(highest, x, x)
		VMAXPS(least, x, x)
	}
}
