package rowop

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The vectors are those that Salmon et al. publish with Random123.
func TestThreefryKnownAnswers(t *testing.T) {
	for _, c := range []struct {
		key            uint64
		counter, words [2]uint32
	}{
		{0, [2]uint32{0, 0}, [2]uint32{0x6b200159, 0x99ba4efe}},
		{math.MaxUint64, [2]uint32{0xffffffff, 0xffffffff}, [2]uint32{0x1cb996fc, 0xbb002be7}},
		{0x03707344_13198a2e, [2]uint32{0x243f6a88, 0x85a308d3}, [2]uint32{0xc4923a9c, 0x483df7a0}},
	} {
		x0, x1 := threefry(c.key, c.counter[0], c.counter[1])
		assert.Equal(t, c.words, [2]uint32{x0, x1})
	}
}

func TestNoiseIsExponentialToFloat32Precision(t *testing.T) {
	check := func(random uint32) {
		// The uniform is rounded as the race rounds it, so that only the logarithm and the reciprocal are judged.
		u := min(float64(float32(random>>1)+0.5)*0x1p-31, 1-0x1p-24)
		want := -math.Ln2 / math.Log1p(-u)
		got := float64(reciprocal(exponential(random)))
		if !(math.Abs(got/want-1) < 5e-7) {
			require.Failf(t, "inexact noise", "bits %#x give %v, expected %v", random, got, want)
		}
	}
	for i := range uint32(1 << 16) {
		check(i)
		check(^i)
		check(i * 65537)
		check(i * 4099)
	}
}
