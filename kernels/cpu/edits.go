package cpu

import (
	"slices"
	"sort"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// edit applies the law's edits to decoded blocks.
func (r *row) edit(s *scratch, values []float32, blocks []int32) {
	if e, runs := &r.law.Edits, s.runs[:0]; len(e.Seen) > 0 {
		for start, end := 0, 1; start < len(blocks); end++ {
			if end == len(blocks) || blocks[end] != blocks[end-1]+1 {
				runs, start = append(runs, tile.Run{blocks[start] * tile.Block, int32(end-start) * tile.Block, r.seenBefore(blocks[start])}), end
			}
		}
		r.set.Penalize(values, runs, &e.Seen[0].Token, len(e.Seen), e.Repetition, e.InverseRepetition, e.Frequency, e.Presence)
	}
	r.editOwn(values, blocks)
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
	seen := r.law.Edits.Seen
	if r.seenBelow = r.seenBelow[:0]; len(seen) == 0 || r.law.Kind == rowop.Greedy && onlyLower(r.law.Edits.Penalties) {
		return
	}
	r.seenBelow = tile.Resized(r.seenBelow, r.law.Values.Len()/tile.Block+2)
	below := r.seenBelow
	clear(below)
	for i, c := range seen {
		below[uint32(c.Token)/tile.Block+1] = int32(i + 1)
	}
	var most int32
	for block, count := range below {
		most = max(most, count)
		below[block] = most
	}
}

// editOwn starts again from the elements, as a row's own edit replaces the history's.
func (r *row) editOwn(values []float32, blocks []int32) {
	law := r.law
	at, _ := slices.BinarySearchFunc(law.Edits.Own, blocks[0]*tile.Block, func(e rowop.Edit, token int32) int { return int(e.Token - token) })
	i := 0
	for _, e := range law.Edits.Own[at:] {
		for blocks[i] < e.Token/tile.Block {
			if i++; i == len(blocks) {
				return
			}
		}
		if blocks[i] == e.Token/tile.Block && rowop.Allows(law.Mask, e.Token) && rowop.Allows(law.Allowed, e.Token) {
			element := rowop.Decode(law.Values.Type(), rowop.Element(law.Values, int(e.Token)))
			values[i*tile.Block+int(e.Token%tile.Block)] = law.Edits.Apply(rowop.Flush(element), e)
		}
	}
}

// onlyLower reports whether the penalties never raise a value. The maxima of
// the elements then stay true as bounds, and most edits need never be made.
func onlyLower(p rowop.Penalties) bool {
	return p.Repetition >= 1 && p.InverseRepetition <= 1 && p.Frequency >= 0 && p.Presence >= 0
}

// boundEdits corrects the maxima of the blocks in which an edit may raise a value.
func (k *Kernels) boundEdits(r *row) {
	edits := &r.law.Edits
	lower := onlyLower(edits.Penalties)
	r.loose = lower && len(edits.Seen) > 0
	blocks := k.listed[:0]
	add := func(token int32) {
		if block := token / tile.Block; int(block) < len(r.maxima) && (len(blocks) == 0 || block > blocks[len(blocks)-1]) {
			blocks = append(blocks, block)
		}
	}
	own := edits.Own
	if !lower {
		for _, c := range edits.Seen {
			for ; len(own) > 0 && own[0].Token < c.Token; own = own[1:] {
				add(own[0].Token)
			}
			add(c.Token)
		}
	}
	for _, e := range own {
		add(e.Token)
	}
	k.listed = blocks
	k.tighten(r, blocks)
}

// tighten makes the maxima of some blocks exact. The law must be valid.
func (k *Kernels) tighten(r *row, blocks []int32) {
	k.firstBlocks(tileBlocks)
	k.spread(pass{row: r, blocks: blocks, step: (*Kernels).tightenPart})
}

func (k *Kernels) tightenPart(s *scratch, blocks []int32, _ int) {
	r := k.pass.row
	for i := range tilesIn(blocks) {
		some := tileOf(blocks, i)
		k.maximaOf(s.maxima, r.load(s, some), rowop.Logits)
		for j, block := range some {
			r.maxima[block] = s.maxima[j]
		}
	}
}
