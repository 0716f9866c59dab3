package cpu

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// A group is 2,048 neighbouring tokens, as in a race. Its blocks fit in a tile.
const groupBlocks = rowop.RaceGroupTokens / tile.Block

func groupOf(block int32) int { return int(uint32(block) / groupBlocks) }

// tileSums is a row's weights, summed by tile. To pick a token, only one tile need then be weighed again.
type tileSums struct {
	// blocks lists those that may have weight.
	blocks []int32
	// byGroup is set if tile i is the listed blocks of group i, as a race needs. Otherwise it is
	// the i-th 16 of the list, which takes fewer calls of the kernels where few blocks are listed.
	byGroup bool
	tiles   []uint64
	total   uint64
}

// tileAt returns the tile of an entry of the list.
func (t *tileSums) tileAt(entry int) int {
	if t.byGroup {
		return groupOf(t.blocks[entry])
	}
	return entry / tileBlocks
}

// tileFrom returns the blocks of the tile that starts at an entry of the list.
func (t *tileSums) tileFrom(entry int) []int32 {
	end := min(entry+tileBlocks, len(t.blocks))
	for t.tileAt(end-1) != t.tileAt(entry) {
		end--
	}
	return t.blocks[entry:end]
}

// blocksOf returns the blocks of a tile that has weight.
func (t *tileSums) blocksOf(index int) []int32 {
	entry := index * tileBlocks
	if t.byGroup {
		entry, _ = slices.BinarySearch(t.blocks, int32(index*groupBlocks))
	}
	return t.tileFrom(entry)
}

// replace corrects the sums for a token that is to have another weight than the computed one.
func (t *tileSums) replace(token int32, computed, weight uint32) {
	entry, listed := slices.BinarySearch(t.blocks, token/tile.Block)
	if !listed {
		return
	}
	// A fall wraps round, and adding it wraps back.
	change := uint64(weight) - uint64(computed)
	t.tiles[t.tileAt(entry)] += change
	t.total += change
}

// sumsOf returns the weights of a row whose maximum and cut-off are set. They are by group at least if that is asked for.
func (k *Kernels) sumsOf(r *row, byGroup bool) *tileSums {
	if !r.hasSums || (byGroup && !r.sums.byGroup) {
		k.sumResidual(&r.sums, residual{p: r}, byGroup)
		r.hasSums = true
	}
	return &r.sums
}

// copySums overwrites sums with a summarised row's own, for a job to change.
// It is not ok if they differ from the summary, which means that the row has changed.
func (k *Kernels) copySums(sums *tileSums, r *row, byGroup bool) (ok bool) {
	own := k.sumsOf(r, byGroup)
	sums.blocks = append(sums.blocks[:0], own.blocks...)
	sums.byGroup = own.byGroup
	sums.tiles = append(sums.tiles[:0], own.tiles...)
	sums.total = own.total
	return sums.total == r.law.Total
}

// sumResidual overwrites sums with the weights of a residual.
func (k *Kernels) sumResidual(sums *tileSums, of residual, byGroup bool) {
	p := of.p
	sums.blocks = p.blocksFrom(sums.blocks, leastWithWeight(p.law))
	// If every block is listed, the two ways to cut the list are the same.
	sums.byGroup = byGroup || len(sums.blocks) == p.blocks
	sums.tiles = tile.Resized(sums.tiles, (p.blocks+groupBlocks-1)/groupBlocks)
	clear(sums.tiles)
	k.runPass(pass{blocks: sums.blocks, step: (*Kernels).sumPart, sums: sums, residual: of})
	sums.total = 0
	for _, sum := range sums.tiles {
		sums.total += sum
	}
}

// sumPart does the tiles that start among its blocks, so that one thread alone writes each sum.
func (k *Kernels) sumPart(s *scratch, blocks []int32) {
	if len(blocks) == 0 {
		return
	}
	sums := k.pass.sums
	entry, _ := slices.BinarySearch(sums.blocks, blocks[0])
	end := entry + len(blocks)
	for entry > 0 && entry < end && sums.tileAt(entry) == sums.tileAt(entry-1) {
		entry++
	}
	for entry < end {
		some := sums.tileFrom(entry)
		sums.tiles[sums.tileAt(entry)] = k.pass.residual.weigh(s, some)
		entry += len(some)
	}
}
