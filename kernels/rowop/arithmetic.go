package rowop

import (
	"math"
	"math/bits"
)

// This file is the norm for every number that decides a token. A device must
// give the same bits. It needs only IEEE float32 addition and multiplication,
// unfused and rounded to nearest even, with subnormals and -0 counted as +0,
// and integer operations. Every product is converted explicitly, which forbids
// the Go compiler to fuse it. Changing anything here changes seeded tokens.

// The constants of [LogitWeight].
const (
	// TopWeight is the weight of a row's best logit.
	TopWeight = 1 << 30
	// LeastExponent is where exponents are clamped. Its weight rounds to 0.
	LeastExponent = -32
	// RoundingShift rounds a small float32 that it is added to, and leaves that integer in the low bits.
	RoundingShift = 0x1.8p23

	// Exp1 to Exp5, after the constant term TopWeight, are the coefficients of
	// 2³⁰ · 2^f for |f| ≤ ½. The relative error is below 2e-7.
	Exp1 = 0x1.62e42ap29
	Exp2 = 0x1.ebf9bcp27
	Exp3 = 0x1.c6b752p25
	Exp4 = 0x1.3cea88p23
	Exp5 = 0x1.5bba14p20

	leastNormal = 0x1p-126
	signBit     = 1 << 31
	exponentBit = 23
	exponents   = 0xff << exponentBit
)

// Absent is the value of a token that a mask, a ban or the row itself leaves out.
var Absent = float32(math.Inf(-1))

// Flush turns subnormals and -0 into +0.
func Flush(x float32) float32 {
	if math.Float32bits(x)&exponents == 0 {
		return 0
	}
	return x
}

// LogitWeight returns round(2³⁰ · 2^((x − top) · scale)) for flushed x ≤ top.
func LogitWeight(x, top, scale float32) uint32 {
	t := float32(Flush(x-top) * scale)
	if t < LeastExponent {
		return 0
	}
	shifted := float32(t + RoundingShift)
	f := t - float32(shifted-RoundingShift)
	w := float32(f*Exp5) + Exp4
	w = float32(f*w) + Exp3
	w = float32(f*w) + Exp2
	w = float32(f*w) + Exp1
	w = float32(f*w) + TopWeight
	return nearest(math.Float32frombits(math.Float32bits(w) + math.Float32bits(shifted)<<exponentBit))
}

// ProbScale returns the power of two that takes a row's largest probability into [2²⁹, 2³⁰), at most 2¹²⁷.
func ProbScale(top float32) float32 {
	return math.Float32frombits(min(254, 283-math.Float32bits(top)>>exponentBit) << exponentBit)
}

// ProbWeight returns round(q · scale) for a flushed q ≥ 0 and its row's [ProbScale].
func ProbWeight(q, scale float32) uint32 { return nearest(float32(q * scale)) }

// ResidualWeight returns round((p − beta · q)₊). Weights are exact as float32, being rounded from one.
func ResidualWeight(p, q uint32, beta float32) uint32 {
	r := float32(p) - float32(beta*float32(q))
	if r <= 0 {
		return 0
	}
	return nearest(r)
}

// nearest rounds 0 ≤ x ≤ 2³¹ to an integer, ties to even.
func nearest(x float32) uint32 { return uint32(math.Float64bits(float64(x) + 0x1p52)) }

// MinPCutoff returns top + floor for a floor ≤ 0, raised a step where rounding took it too low.
func MinPCutoff(top, floor float32) float32 {
	cutoff := Flush(top + floor)
	if Flush(cutoff-top) >= floor {
		return cutoff
	}
	if cutoff == 0 {
		return leastNormal
	}
	return Flush(math.Nextafter32(cutoff, math.MaxFloat32))
}

// TopPMass returns the weight that top-p must reach: ⌈total · fraction / 2⁶⁴⌉.
func TopPMass(total, fraction uint64) uint64 {
	mass, rest := bits.Mul64(total, fraction)
	if rest != 0 {
		mass++
	}
	return mass
}

// DrawPoint returns ⌊random · total / 2⁶⁴⌋. The lowest id whose running weight exceeds it is drawn.
func DrawPoint(total, random uint64) uint64 {
	point, _ := bits.Mul64(total, random)
	return point
}

// Apply returns the flushed logit x, which is below +∞, after an edit: bias,
// then the repetition, frequency and presence penalties. A finite logit stays
// finite unless the edit bans it.
func (p *Penalties) Apply(x float32, e Edit) float32 {
	if x == Absent || e.Bans() {
		return Absent
	}
	x = Flush(x + e.Bias)
	if e.Count != Unseen {
		factor := p.Repetition
		if x > 0 {
			factor = p.InverseRepetition
		}
		// A product that rounds up to the least normal is flushed by some hardware, so it always is.
		x = float32(x * factor)
		if x >= -leastNormal && x <= leastNormal {
			x = 0
		}
	}
	if e.Count > 0 {
		x = Flush(Flush(x-float32(p.Frequency*float32(e.Count))) - p.Presence)
	}
	return max(-math.MaxFloat32, min(x, math.MaxFloat32))
}

// Saturate rounds x ≥ 0 to the nearest float32 that is finite, normal and above 0.
func Saturate(x float64) float32 { return float32(max(leastNormal, min(x, math.MaxFloat32))) }

// Log returns the natural logarithm of a finite x > 0. Unlike math.Log, it has the same bits on every processor.
func Log(x float64) float64 {
	m, exponent := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, exponent = 2*m, exponent-1
	}
	s := (m - 1) / (m + 1)
	square := float64(s * s)
	series := 0.0
	for n := 21.0; n > 0; n -= 2 {
		series = float64(series*square) + 1/n
	}
	return float64(2*s*series) + float64(float64(exponent)*math.Ln2)
}
