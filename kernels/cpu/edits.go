package cpu

import (
	"math"
	"sort"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Edits are read from the law's own lists each time that a tile is loaded, and
// are never copied. A pass visits each edit at most once.

// edit applies the law's edits to the decoded values of some blocks.
func (r *row) edit(s *scratch, values []float32, blocks []int32) {
	edits := &r.law.Edits
	own := ownFrom(edits.Own, blocks[0]*tile.Block)
	if len(own) > 0 && own[0].Token/tile.Block > blocks[len(blocks)-1] {
		own = nil
	}
	// A row's own edit replaces the history's, so it must start from the value before the penalties.
	before := values
	if len(edits.Seen) > 0 {
		if len(own) > 0 {
			before = s.unedited[:len(values)]
			copy(before, values)
		}
		r.penalize(s, values, blocks)
	}
	for i := 0; i < len(blocks) && len(own) > 0; i++ {
		first := blocks[i] * tile.Block
		out := (*[tile.Block]float32)(values[i*tile.Block:])
		in := (*[tile.Block]float32)(before[i*tile.Block:])
		own = editBlock(out, in, first, ownFrom(own, first), &edits.Penalties)
	}
}

// ownFrom returns the edits of a token and of those above it.
func ownFrom(own []rowop.Edit, token int32) []rowop.Edit {
	if len(own) == 0 || own[0].Token >= token {
		return own
	}
	return own[sort.Search(len(own), func(i int) bool { return own[i].Token >= token }):]
}

// editBlock applies the edits that lie in the block that starts at token first, and returns the rest.
func editBlock(out, in *[tile.Block]float32, first int32, own []rowop.Edit, penalties *rowop.Penalties) []rowop.Edit {
	for i, e := range own {
		at := uint32(e.Token - first)
		if at >= tile.Block {
			return own[i:]
		}
		// A list may hold the whole vocabulary, so bans and plain biases are done without a call.
		x := rowop.Flush(in[at])
		biased := x + e.Bias
		switch {
		case e.Bias < -math.MaxFloat32 || x < -math.MaxFloat32:
			out[at] = rowop.Absent
		case e.Count == rowop.Unseen && biased >= -math.MaxFloat32 && biased <= math.MaxFloat32:
			out[at] = biased
		default:
			out[at] = penalties.Apply(x, e)
		}
	}
	return nil
}

// penalize applies the history to the decoded values of some blocks.
func (r *row) penalize(s *scratch, values []float32, blocks []int32) {
	// Neighbouring blocks are joined into a run, within which the kernel takes several tokens at a time.
	runs := s.runs[:0]
	for start := 0; start < len(blocks); {
		end := start + 1
		for end < len(blocks) && blocks[end] == blocks[end-1]+1 {
			end++
		}
		first := blocks[start]
		runs = append(runs, tile.Run{first * tile.Block, int32(end-start) * tile.Block, r.seenBefore(first)})
		start = end
	}
	e := &r.law.Edits
	r.set.Penalize(values, runs, &e.Seen[0].Token, len(e.Seen), e.Repetition, e.InverseRepetition, e.Frequency, e.Presence)
}

// seenBefore counts the history's entries below a block, which for a narrow q may lie past the end.
func (r *row) seenBefore(block int32) int32 {
	if len(r.seenBelow) > 0 {
		return r.seenBelow[min(int(block), len(r.seenBelow)-1)]
	}
	seen := r.law.Edits.Seen
	return int32(sort.Search(len(seen), func(i int) bool { return seen[i].Token >= block*tile.Block }))
}

// indexSeen prepares seenBefore. One sweep without branches costs less than a search
// for each run of blocks in each pass, except for a greedy law, which reads few again.
func (r *row) indexSeen() {
	edits := &r.law.Edits
	readsFew := r.law.Kind == rowop.Greedy && onlyLower(edits.Penalties)
	if len(edits.Seen) == 0 || readsFew {
		r.seenBelow = r.seenBelow[:0]
		return
	}
	r.seenBelow = tile.Resized(r.seenBelow, r.law.Values.Len()/tile.Block+2)
	below := r.seenBelow
	clear(below)
	// The last entry in each block leaves its count for the next block.
	for i, c := range edits.Seen {
		below[uint32(c.Token)/tile.Block+1] = int32(i + 1)
	}
	// A block that follows one without entries takes over the count.
	var count int32
	for block := range below {
		count = max(count, below[block])
		below[block] = count
	}
}

// onlyLower reports whether the penalties never raise a value. The maxima of
// the elements then stay true as bounds, and most edits need never be made.
func onlyLower(p rowop.Penalties) bool {
	return p.Repetition >= 1 && p.InverseRepetition <= 1 && p.Frequency >= 0 && p.Presence >= 0
}

// correctEditedMaxima reads again the blocks in which an edit may raise a value.
func (k *Kernels) correctEditedMaxima(r *row) {
	edits := &r.law.Edits
	seen := edits.Seen
	if onlyLower(edits.Penalties) {
		r.maximaAreBounds = len(seen) > 0
		seen = nil
	}
	// This merges the two rising lists, a block at a time.
	own := edits.Own
	k.listed = k.listed[:0]
	for {
		block := int32(r.blocks)
		if len(own) > 0 {
			block = min(block, own[0].Token/tile.Block)
		}
		if len(seen) > 0 {
			block = min(block, seen[0].Token/tile.Block)
		}
		if int(block) == r.blocks {
			break
		}
		k.listed = append(k.listed, block)
		end := (block + 1) * tile.Block
		own = ownFrom(own, end)
		for len(seen) > 0 && seen[0].Token < end {
			seen = seen[1:]
		}
	}
	k.correctMaxima(r, k.listed)
}
