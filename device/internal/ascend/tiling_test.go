package ascend

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The shapes are rows × width of the eleven that sgl-kernel-npu publishes, some of which differ only in their masks.
func TestTilesCoverEachElementOnceAndShareTheCoresEvenly(t *testing.T) {
	shapes := [][2]int{{1, 32_000}, {1, 32_100}, {1, 128_256}, {1, 200_000}, {1, 151_936}, {2, 151_936}, {8, 151_936}, {32, 151_936}}
	for _, c := range []chip{{40, 196_608}, {48, 196_608}, {56, 253_952}, {64, 253_952}, {72, 253_952}} {
		for _, shape := range shapes {
			for _, tokenBytes := range []int{bitmaskTokenBytes, passTokenBytes} {
				rows, width := shape[0], shape[1]
				cut, load, reached := c.tiling(rows, width, tokenBytes), make([]int, c.cores), make([]int, rows)
				items := rows * cut.tiles
				for i := range items {
					first, end := cut.span(i % cut.tiles)
					require.True(t, first == reached[i/cut.tiles] && first%unitTokens == 0 && first < end && end-first <= c.capacity(tokenBytes), "%v on %v", shape, c)
					reached[i/cut.tiles] = end
					load[i%c.blocks(items)]++
				}
				assert.Equal(t, slices.Repeat([]int{width}, rows), reached)
				assert.True(t, slices.Min(load) >= 1 && slices.Max(load) <= slices.Min(load)+1, "%v on %v: %v", shape, c, load)
			}
		}
	}
}

func TestItemsHaveTheSizeThatTheKernelsRead(t *testing.T) {
	assert.EqualValues(t, []uintptr{4 * 16, 4 * 48, 4 * 40}, []uintptr{unsafe.Sizeof(lawTile{}), unsafe.Sizeof(item{}), unsafe.Offsetof(item{}.pivots)})
}

func TestChipsAreKnownOrRefusedByName(t *testing.T) {
	for soc, want := range map[string]string{"Ascend910B2C": "dav-2201", "Ascend910_9382": "dav-2201", "Ascend950PR_9599": "dav-3510", "Ascend910B": "", "Ascend310P3": ""} {
		got, err := architecture(soc)
		if assert.Equal(t, want, got); want == "" {
			assert.ErrorContains(t, err, soc)
		}
	}
}
