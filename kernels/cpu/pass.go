package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

const (
	// A tile is the blocks that are decoded at once. Its values and two sets of weights fit in L1.
	tileBlocks = 16
	tileTokens = tileBlocks * tile.Block
	// leastTilesPerPart is the work below which another thread costs more than it saves.
	leastTilesPerPart = 4
)

// scratch is the memory of one part of a pass.
type scratch struct {
	// Each of these holds a tile. Unedited is the values before the penalties.
	values, unedited  []float32
	weights, qWeights []uint32
	// maxima and runs have room for each block of a tile.
	maxima []float32
	runs   [tileBlocks]tile.Run
	// interval is this part's share of the one that a search gathers.
	interval interval
	// tail is for a bitmask's last block.
	tail tailBlock
}

func newScratch() *scratch {
	return &scratch{
		values:   make([]float32, tileTokens),
		weights:  make([]uint32, tileTokens),
		qWeights: make([]uint32, tileTokens),
		unedited: make([]float32, tileTokens),
		maxima:   make([]float32, tileBlocks),
	}
}

// nothingToPrefetch is the address for a kernel that has no row to prefetch. It is harmless, being in the cache.
func (s *scratch) nothingToPrefetch() *byte { return &s.tail.values[0] }

// pass is one sweep over a rising list of a row's blocks. Threads share it in parts, each a stretch of the list.
type pass struct {
	row    *row
	blocks []int32
	// step does the blocks of one part.
	step  func(k *Kernels, s *scratch, blocks []int32)
	parts int

	// These are for a pass that sums weights.
	sums     *tileSums
	residual residual
}

// runPass returns when all the parts of a pass are done. Passes over the same
// list split it alike, so a core meets the blocks that are in its cache.
func (k *Kernels) runPass(p pass) {
	p.parts = k.prepareParts(tilesIn(p.blocks) / leastTilesPerPart)
	k.pass = p
	k.runParts(p.parts, k.doPass)
}

// prepareParts returns into how many parts to split work that is enough for so many, and makes their scratch.
func (k *Kernels) prepareParts(most int) int {
	if k.crew == nil {
		return 1
	}
	parts := max(1, min(most, k.crew.Size()))
	for len(k.scratch) < parts {
		k.scratch = append(k.scratch, newScratch())
	}
	return parts
}

func (k *Kernels) runParts(parts int, do func(part int)) {
	if parts == 1 {
		do(0)
		return
	}
	k.crew.Run(parts, do)
}

func (k *Kernels) runPart(part int) {
	p := &k.pass
	tiles := tilesIn(p.blocks)
	start := part * tiles / p.parts * tileBlocks
	end := (part + 1) * tiles / p.parts * tileBlocks
	p.step(k, k.scratch[part], p.blocks[start:min(end, len(p.blocks))])
}

func tilesIn(blocks []int32) int { return (len(blocks) + tileBlocks - 1) / tileBlocks }

// tileOf returns tile i of a list of blocks.
func tileOf(blocks []int32, i int) []int32 {
	return blocks[i*tileBlocks : min((i+1)*tileBlocks, len(blocks))]
}

// firstBlocks lists the blocks from 0 up to n. The list must not be changed, and only the calling thread may ask for it.
func (k *Kernels) firstBlocks(n int) []int32 {
	for len(k.everyBlock) < n {
		k.everyBlock = append(k.everyBlock, int32(len(k.everyBlock)))
	}
	return k.everyBlock[:n]
}

// padded extends values to a whole number of blocks. What lies there must be -∞.
func padded(values []float32) []float32 { return values[:tile.InBlocks(len(values))] }

// fillPadding prepares values, which have the capacity, to be [padded].
func fillPadding(values []float32) { fillAbsent(padded(values)[len(values):]) }

func fillAbsent(values []float32) {
	for i := range values {
		values[i] = rowop.Absent
	}
}
