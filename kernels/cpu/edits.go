package cpu

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/cpu/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// edit applies the law's edits to decoded blocks, a run of neighbours at a time.
func (r *row) edit(s *scratch, values []float32, blocks []int32) {
	for start, end := 0, 1; start < len(blocks); end++ {
		if end == len(blocks) || blocks[end] != blocks[end-1]+1 {
			run, first := values[start*tile.Block:end*tile.Block], blocks[start]*tile.Block
			r.penalize(s, run, first)
			r.editOwn(run, first)
			start = end
		}
	}
}

func (r *row) penalize(s *scratch, values []float32, first int32) {
	e := &r.law.Edits
	at := s.seenAt
	if at > len(e.Seen) || at > 0 && e.Seen[at-1].Token >= first || at < len(e.Seen) && e.Seen[at].Token < first {
		at = seenBelow(e.Seen, first)
	}
	if at < len(e.Seen) {
		at += r.set.Penalize(values, first, &e.Seen[at].Token, len(e.Seen)-at, e.Repetition, e.InverseRepetition, e.Frequency, e.Presence)
	}
	s.seenAt = at
}

// seenBelow counts the entries below a token. It bisects without branching, which is several times faster than the library's search.
func seenBelow(seen []kernels.TokenCount, token int32) int {
	at, span := 0, len(seen)
	if span == 0 {
		return 0
	}
	for ; span > 1; span -= span / 2 {
		at += span / 2 & -tile.One(seen[at+span/2-1].Token < token)
	}
	return at + tile.One(seen[at].Token < token)
}

// editOwn starts again from the elements, as a row's own edit replaces the history's.
func (r *row) editOwn(values []float32, first int32) {
	law := r.law
	at, _ := slices.BinarySearchFunc(law.Edits.Own, first, func(e rowop.Edit, token int32) int { return int(e.Token - token) })
	for _, e := range law.Edits.Own[at:] {
		if int(e.Token-first) >= len(values) {
			return
		}
		if rowop.Allows(law.Mask, e.Token) && rowop.Allows(law.Allowed, e.Token) {
			element := rowop.Decode(law.Values.Type(), rowop.Element(law.Values, int(e.Token)))
			values[e.Token-first] = law.Edits.Apply(rowop.Flush(element), e)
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
