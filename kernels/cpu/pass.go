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
	values         []float32
	weights, taken []uint32
	maxima         []float32
	band           band
	runs           [tileBlocks]tile.Run
	tailCopy       tailBlock
}

func newScratch() *scratch {
	return &scratch{
		values: make([]float32, tileTokens), weights: make([]uint32, tileTokens), taken: make([]uint32, tileTokens),
		maxima: make([]float32, tileBlocks),
	}
}

// pass is one sweep over a rising list of a row's blocks.
type pass struct {
	row    *row
	blocks []int32
	// step does one part's blocks, which start with tile number first of the list.
	step  func(k *Kernels, s *scratch, blocks []int32, first int)
	parts int

	// These are for the steps that weigh.
	tally *tally
	q     *row
	beta  float32
}

// spread runs a pass, each thread taking a run of tiles. Passes over the same
// list split it alike, so a core meets the blocks that are in its cache.
func (k *Kernels) spread(p pass) {
	p.parts = k.partsFor(tilesIn(p.blocks) / leastTilesPerPart)
	k.pass = p
	k.share(p.parts, k.doPass)
}

// partsFor returns into how many parts to split work that is enough for so many, and makes their scratch.
func (k *Kernels) partsFor(most int) int {
	if k.crew == nil {
		return 1
	}
	parts := max(1, min(most, k.crew.Size()))
	for len(k.scratch) < parts {
		k.scratch = append(k.scratch, newScratch())
	}
	return parts
}

func (k *Kernels) share(parts int, do func(part int)) {
	if parts == 1 {
		do(0)
	} else {
		k.crew.Run(parts, do)
	}
}

func (k *Kernels) runPart(part int) {
	p := &k.pass
	tiles := tilesIn(p.blocks)
	first, end := part*tiles/p.parts, (part+1)*tiles/p.parts
	p.step(k, k.scratch[part], p.blocks[first*tileBlocks:min(end*tileBlocks, len(p.blocks))], first)
}

func tilesIn(blocks []int32) int { return (len(blocks) + tileBlocks - 1) / tileBlocks }

func tileOf(blocks []int32, i int) []int32 {
	return blocks[i*tileBlocks : min((i+1)*tileBlocks, len(blocks))]
}

// firstBlocks lists the blocks from 0 up to n. The list must not be changed.
func (k *Kernels) firstBlocks(n int) []int32 {
	for len(k.everyBlock) < n {
		k.everyBlock = append(k.everyBlock, int32(len(k.everyBlock)))
	}
	return k.everyBlock[:n]
}

// padded extends values to a whole number of blocks. What lies there must be -∞.
func padded(values []float32) []float32 {
	return values[:(len(values)+tile.Block-1)/tile.Block*tile.Block]
}

func fillAbsent(values []float32) {
	for i := range values {
		values[i] = rowop.Absent
	}
}
