package rowop

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func TestLogitWeightFollowsThePowerOfTwo(t *testing.T) {
	for exponent := float32(0); exponent > -34; exponent -= 1.0 / 4096 {
		want := TopWeight * math.Exp2(float64(exponent))
		got := LogitWeight(exponent, 0, 1)
		if !(math.Abs(float64(got)-want) <= 0.5+2e-7*want) || got > TopWeight {
			t.Fatalf("weight of 2^%v is %d, want %.1f", exponent, got, want)
		}
	}
}

func TestLogitWeightAtTheExtremes(t *testing.T) {
	const huge = math.MaxFloat32
	assert.Equal(t, uint32(TopWeight), LogitWeight(20, 20, huge))
	assert.Equal(t, uint32(0), LogitWeight(15, 20, huge))
	assert.Equal(t, uint32(0), LogitWeight(-huge, huge, 1))
	assert.Equal(t, uint32(0), LogitWeight(Absent, 0, leastNormal))
	assert.Equal(t, uint32(TopWeight), LogitWeight(-1000, 1000, leastNormal))
	assert.Equal(t, uint32(TopWeight), LogitWeight(leastNormal, 1.5*leastNormal, huge), "a subnormal gap counts as none")
}

func TestProbScaleFillsThirtyBits(t *testing.T) {
	for _, top := range []float32{1, 0.999, 1e-5, 3e38, 1e-29} {
		weight := ProbWeight(top, ProbScale(top))
		assert.True(t, weight >= 1<<29 && weight < 1<<30, "top %v weighs %d", top, weight)
	}
	assert.Equal(t, uint32(2), ProbWeight(leastNormal, ProbScale(leastNormal)))
}

func TestResidualWeight(t *testing.T) {
	assert.Equal(t, uint32(6), ResidualWeight(10, 8, 0.5))
	assert.Equal(t, uint32(8), ResidualWeight(10, 3, 0.5), "8.5 rounds to even")
	assert.Equal(t, uint32(0), ResidualWeight(10, TopWeight, math.MaxFloat32))
	assert.Equal(t, uint32(10), ResidualWeight(10, 0, math.MaxFloat32))
}

func TestMinPCutoffNeverRoundsBelowTheFloor(t *testing.T) {
	assert.Equal(t, float32(-1), MinPCutoff(1, -2))
	assert.Equal(t, float32(1e8), MinPCutoff(1e8, -5), "the next float down is 8 away")
	assert.Equal(t, float32(-math.MaxFloat32), MinPCutoff(-3e38, -3e38))
}

func TestLogAgreesWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10000 {
		x := math.Ldexp(random.Float64()+0.01, random.IntN(200)-100)
		require.InDelta(t, math.Log(x), Log(x), 1e-13)
	}
	assert.Zero(t, Log(1))
}

func TestDecodeHalf(t *testing.T) {
	for bits, want := range map[uint32]float32{
		0x3c00: 1, 0xc000: -2, 0x7bff: 65504, 0x0001: 0x1p-24, 0x83ff: -1023 * 0x1p-24, 0x0400: 0x1p-14, 0xfc00: Absent,
	} {
		assert.Equal(t, want, Decode(kernels.Float16, bits), "%#x", bits)
	}
	assert.True(t, math.IsNaN(float64(Decode(kernels.Float16, 0x7e00))))
}

func TestEditsApplyBiasBeforePenalties(t *testing.T) {
	p := Penalties{Repetition: 2, InverseRepetition: 0.5, Frequency: 0.25, Presence: 1}
	assert.Equal(t, float32(3), p.Apply(1, Edit{Count: Unseen, Bias: 2}))
	assert.Equal(t, float32(-2), p.Apply(1, Edit{Count: 0, Bias: -2}), "the prompt counts for repetition alone")
	assert.Equal(t, float32(0.25), p.Apply(4, Edit{Count: 3}))
	assert.Equal(t, float32(math.MaxFloat32), p.Apply(3e38, Edit{Count: Unseen, Bias: 3e38}))
	assert.Equal(t, Absent, p.Apply(1, Edit{Bias: Absent}))
}
