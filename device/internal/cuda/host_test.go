package cuda

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/device/internal/staging"
	cudakernels "github.com/draftgate/draftgate/kernels/cuda"
)

func TestJobsHaveTheSizesThatTheKernelsAssert(t *testing.T) {
	source, err := os.ReadFile("../../../kernels/cuda/rows/jobs.cuh")
	require.NoError(t, err)
	asserted := map[string]uintptr{}
	for _, match := range regexp.MustCompile(`sizeof\((\w+)\) == (\d+)`).FindAllStringSubmatch(string(source), -1) {
		size, err := strconv.Atoi(match[2])
		require.NoError(t, err)
		asserted[match[1]] = uintptr(size)
	}
	assert.Equal(t, asserted, map[string]uintptr{
		"Law":     unsafe.Sizeof(lawRecord{}),
		"Job":     unsafe.Sizeof(jobRecord{}),
		"Reads":   unsafe.Sizeof(readsParameters{}),
		"Bitmask": unsafe.Sizeof(bitmaskParameters{}),
		"Copy":    unsafe.Sizeof(staging.Copy{}),
	})
}

// The driver's compiler may fuse a product and a sum unless both name their rounding.
func TestPTXNamesItsRoundingAndFusesNothing(t *testing.T) {
	ptx := cudakernels.PTX()
	require.Contains(t, ptx, "mul.rn.ftz.f32")
	assert.Empty(t, regexp.MustCompile(`\b(fma|mad)\S*\.f(32|64)|\b(add|sub|mul)(\.ftz)?\.f(32|64)`).FindAllString(ptx, 5))
}

func TestAMissingDriverIsNoDriver(t *testing.T) {
	_, err := loadDriver("libcuda.so.absent")
	require.ErrorIs(t, err, backend.ErrNoDriver)
	assert.NotContains(t, err.Error(), "\n")
	assert.True(t, strings.Contains(err.Error(), "not installed") || strings.Contains(err.Error(), "needs Linux"), err)
}

func TestOlderCardsAndDriversAreRefusedByName(t *testing.T) {
	assert.ErrorContains(t, checkSupport("Tesla T4", 75, 13000), "Tesla T4 has compute capability 7.5, expected 8.0")
	assert.ErrorContains(t, checkSupport("NVIDIA H100", 90, 12020), "CUDA 12.2, expected 12.4")
	assert.NoError(t, checkSupport("NVIDIA A100", 80, 12040))
}

func TestPinnedNeedsTheWholeRowWithinOneRange(t *testing.T) {
	memory := make([]byte, 300)
	g := gpu{pins: []pin{{data: memory[100:200], addr: 5000}}}
	addr, ok := g.Pinned(memory[130:200])
	assert.True(t, ok)
	assert.EqualValues(t, 5030, addr)
	for _, row := range [][]byte{memory[99:110], memory[130:201], memory[200:210]} {
		_, ok := g.Pinned(row)
		assert.False(t, ok)
	}
}
