package rowop

import (
	"math"
	"math/bits"
)

// This file is the norm for the race of the invariant rule. Like arithmetic.go it
// is frozen, and needs only unfused float32 addition and multiplication, and
// 32-bit integer operations. It has no division and no hardware logarithm, as
// those differ between processors.

// Race draws a token from a law with noise that belongs to the position and the
// token, and not to the law. So two similar laws usually draw the same token.
//
// Each entrant gets exponential noise, and the largest weight ÷ noise wins, which
// picks an entrant with probability proportional to its weight. To need little
// noise, the groups of [RaceGroupTokens] ids race first, each with the sum of its
// weights, and then the ids of the winning group. [RaceScore] defines both levels.
// An entrant of weight 0 takes no part, and of equal scores the lowest entrant wins.
type Race struct {
	// P is a Logits law that was summarised, and found valid and not empty.
	P *Law
	// Without lists, by rising id, tokens within P's width whose weight counts as 0.
	Without []int32
	// Key is the request's seed, salted, and Position the token's index in the output.
	Key      uint64
	Position uint32

	// Token is the result. It is -1 if no token has weight, or if the row changed while it was read.
	Token int32
}

// The constants of the race.
const (
	// RaceGroupTokens is how many consecutive ids form a group. Token t is in group t / RaceGroupTokens.
	RaceGroupTokens = 2048
	// RaceGroupBit marks an entrant as a group: group g is the entrant RaceGroupBit | g, and token t the entrant t.
	RaceGroupBit = 1 << 31
)

// RaceScore returns an entrant's weight ÷ noise. A group's weight is the exact
// sum of its tokens' weights, which is rounded here once, to nearest even.
func RaceScore(weight uint64, key uint64, position, entrant uint32) float32 {
	random, _ := threefry(key, entrant, position)
	return float32(float32(weight) * reciprocal(exponential(random)))
}

// threefry is Threefry-2x32-20, the counter-based generator of Salmon et al.
// (2011). Unlike Philox it only adds, rotates and XORs, which any vector unit can do.
func threefry(key uint64, x0, x1 uint32) (uint32, uint32) {
	const parity = 0x1BD11BDA
	rotations := [2][4]int{{13, 15, 26, 6}, {17, 29, 16, 24}}
	keys := [3]uint32{uint32(key), uint32(key >> 32), uint32(key) ^ uint32(key>>32) ^ parity}
	x0 += keys[0]
	x1 += keys[1]
	for injection := uint32(1); injection <= 5; injection++ {
		for _, rotation := range rotations[(injection-1)%2] {
			x0 += x1
			x1 = bits.RotateLeft32(x1, rotation) ^ x0
		}
		x0 += keys[injection%3]
		x1 += keys[(injection+1)%3] + injection
	}
	return x0, x1
}

// log2Terms are the coefficients of log₂(1 + t) / t for √½ ≤ 1 + t ≤ √2, from the
// highest power down. The relative error is below 5e-8.
var log2Terms = [...]float32{
	0x1.f84206p-4, -0x1.a59b0cp-3, 0x1.ba8742p-3, -0x1.e9d1e2p-3, 0x1.26d01cp-2,
	-0x1.715994p-2, 0x1.ec73dep-2, -0x1.715474p-1, 0x1.715476p0,
}

// exponential returns −log₂(1 − u) for the uniform u in the top 31 bits. It lies
// between 2⁻³² and 24. Small noise is what lets an unlikely token win, so it keeps
// its full relative precision: near 0 the polynomial gets −u itself, and not (1 − u) − 1.
func exponential(random uint32) float32 {
	const belowSqrt2 = 0x3fb504f2 // The bits of the last float32 below √2.
	u := float32((float32(int32(random>>1)) + 0.5) * 0x1p-31)
	u = min(u, 1-0x1p-24)

	// Write 1 − u as (1 + t) / 2^halvings, with 1 + t between √½ and √2.
	halvings := (belowSqrt2 - math.Float32bits(1-u)) >> exponentBit
	power := math.Float32frombits((127 + halvings) << exponentBit)
	t := float32(power-1) - float32(u*power)

	series := log2Terms[0]
	for _, term := range log2Terms[1:] {
		series = float32(series*t) + term
	}
	return float32(int32(halvings)) - float32(series*t)
}

// reciprocal returns 1/x to within 2e-7, by three of Newton's steps from a guess that negates the exponent.
func reciprocal(x float32) float32 {
	const guessBits = 0x7ef311c7
	y := math.Float32frombits(guessBits - math.Float32bits(x))
	for range 3 {
		y = float32(y * (2 - float32(x*y)))
	}
	return y
}
