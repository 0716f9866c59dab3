package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// penalize serves both instruction sets. Its tokens are scattered, so wider vectors would gain little.
func penalize() {
	TEXT("penalize", 0, "func(values []float32, runs [][3]int32, seen *int32, pairs int, repetition, inverse, frequency, presence float32)")
	Pragma("noescape")
	values, runs, pairs := base("values"), base("runs"), Load(Param("pairs"), GP64())
	next, first, width := GP64(), GP32(), GP64()
	seen, apply := Mem{Base: Load(Param("seen"), GP64()), Index: next, Scale: 8}, penalties()
	// take penalizes so many tokens at a time, while they lie in the run.
	take := func(label string, lanes int) {
		at := make([]GPVirtual, lanes)
		place := func(lane int) GPVirtual {
			at[lane] = GP64()
			MOVL(seen.Offset(8*lane), at[lane].As32())
			SUBL(first, at[lane].As32())
			return at[lane]
		}
		end, x, counts := GP64(), XMM(), XMM()
		Label(label)
		LEAQ(Mem{Base: next, Disp: lanes}, end)
		CMPQ(end, pairs)
		JA(LabelRef(label + "Done"))
		CMPQ(place(lanes-1), width)
		JAE(LabelRef(label + "Done"))
		if lanes == 1 {
			VMOVSS(values.Idx(at[0], 4), x)
			VMOVSS(seen.Offset(4), counts)
		} else {
			VMOVSS(values.Idx(place(0), 4), x)
			VINSERTPS(U8(1<<4), values.Idx(place(1), 4), x, x)
			VINSERTPS(U8(2<<4), values.Idx(place(2), 4), x, x)
			VINSERTPS(U8(3<<4), values.Idx(at[3], 4), x, x)
			VMOVUPS(seen, counts)
			VSHUFPS(U8(0b11011101), seen.Offset(16), counts, counts)
		}
		apply(x, counts)
		for lane := range lanes {
			VEXTRACTPS(U8(lane), x, values.Idx(at[lane], 4))
		}
		MOVQ(end, next)
		JMP(LabelRef(label))
		Label(label + "Done")
	}
	flushing(func() {
		countDown("eachRun", Load(Param("runs").Len(), GP64()), 1, func() {
			MOVL(runs, first)
			MOVLQZX(runs.Offset(4), width)
			MOVLQZX(runs.Offset(8), next)
			take("fours", 4)
			take("ones", 1)
			LEAQ(values.Idx(width, 4), values.Base)
			advance(12, runs)
		})
	})
	RET()
}

// penalties returns rowop.Penalties.Apply, without bias and without a branch.
func penalties() func(x, counts VecVirtual) {
	four := func(from Mem) VecVirtual {
		x := XMM()
		VBROADCASTSS(from, x)
		return x
	}
	repetition, inverse, frequency, presence := four(argument("repetition")), four(argument("inverse")), four(argument("frequency")), four(argument("presence"))
	magnitude, leastNormal, one := four(constant(0x7fffffff)), four(number(0x1p-126)), four(number(1))
	lowest, highest := four(number(-math.MaxFloat32)), four(number(math.MaxFloat32))
	return func(x, counts VecVirtual) {
		least, t := XMM(), XMM()
		VMINPS(lowest, x, least) // This is -∞ only for a value that is absent already.
		VBLENDVPS(x, repetition, inverse, t)
		VMULPS(t, x, x)
		VANDPS(magnitude, x, t)
		VCMPPS(less, t, leastNormal, t)
		VANDPS(t, x, x)
		VCVTDQ2PS(counts, counts)
		VMULPS(frequency, counts, t)
		VSUBPS(t, x, x)
		VMINPS(one, counts, counts)
		VMULPS(presence, counts, t)
		VSUBPS(t, x, x)
		VMINPS(highest, x, x)
		VMAXPS(least, x, x)
	}
}
