package ascend

// The choices in this file change speed, and never a result.

const (
	// unitTokens is what tiles are aligned to, which keeps their mask bits on 32 bytes.
	unitTokens = 256
	// leastBufferBytes is the unified buffer of a 910B, of which Select takes scratchBytes for itself.
	leastBufferBytes, scratchBytes = 192 << 10, 8 << 10
	// The buffer that the kernels take for each token of a tile, rounded up. See tile.h and bitmask.h.
	passTokenBytes, bitmaskTokenBytes = 41, 17
	// mostTileTokens keeps a sum of limbs exact in float32.
	mostTileTokens = 8192
)

// chip is what the tiling depends on.
type chip struct{ cores, bufferBytes int }

// capacity returns the tokens of the longest tile.
func (c chip) capacity(tokenBytes int) int {
	return min(mostTileTokens, (c.bufferBytes-scratchBytes)/tokenBytes/unitTokens*unitTokens)
}

func (c chip) blocks(items int) int { return min(c.cores, items) }

// tiling cuts a row into tiles whose lengths differ by at most a unit. With
// tiles of one length, a lone row would leave cores idle or give some a second tile.
type tiling struct{ width, units, tiles int }

// tiling gives every core a tile, if the rows have that many units.
func (c chip) tiling(rows, width, tokenBytes int) tiling {
	units := ceilDiv(width, unitTokens)
	tiles := max(ceilDiv(units, c.capacity(tokenBytes)/unitTokens), ceilDiv(c.cores, rows))
	return tiling{width: width, units: units, tiles: min(tiles, units)}
}

func (t tiling) span(tile int) (first, end int) {
	return tile * t.units / t.tiles * unitTokens, min(t.width, (tile+1)*t.units/t.tiles*unitTokens)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
