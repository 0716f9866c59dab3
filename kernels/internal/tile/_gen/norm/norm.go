// Package norm repeats, for the generators, the constants of packages rowop and tile.
// The tests of package tile hold the generated kernels to rowop's bits.
package norm

// Block is the number of tokens that kernels take or skip together.
const Block = 128

// The bits of some float32 values.
const (
	AbsentBits = 0xff800000
	// The subnormals, which count as 0, run from LeastSubnormal to GreatestSubnormal.
	LeastSubnormal    = 0x807fffff
	GreatestSubnormal = 0x007fffff
)

// The constants of a logit's weight.
const (
	LeastExponent = -32
	RoundingShift = 0x1.8p23
)

// Exp2Terms runs from rowop.Exp5 down to rowop.TopWeight.
var Exp2Terms = [...]float32{0x1.5bba14p20, 0x1.3cea88p23, 0x1.c6b752p25, 0x1.ebf9bcp27, 0x1.62e42ap29, 0x1p30}

// The constants of the race.
const (
	ThreefryParity     = 0x1BD11BDA
	ThreefryInjections = 5
	BelowSqrt2         = 0x3fb504f2
	ReciprocalGuess    = 0x7ef311c7
	NewtonSteps        = 3
)

// ThreefryRotations are those of the four rounds before an odd injection of the key, and before an even one.
var ThreefryRotations = [2][4]int{{13, 15, 26, 6}, {17, 29, 16, 24}}

// Log2Terms are the coefficients of log₂(1 + t) / t, from the highest power down.
var Log2Terms = [...]float32{
	0x1.f84206p-4, -0x1.a59b0cp-3, 0x1.ba8742p-3, -0x1.e9d1e2p-3, 0x1.26d01cp-2,
	-0x1.715994p-2, 0x1.ec73dep-2, -0x1.715474p-1, 0x1.715476p0,
}
