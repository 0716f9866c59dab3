package rules

import (
	"math/bits"
	"slices"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// firstBadID looks for an id that is outside the vocabulary or repeats an earlier one.
func (w *walk) firstBadID(ids []int32) (id int32, found bool) {
	if len(ids) == 0 {
		return 0, false
	}
	s := w.shared
	if len(s.stamps) < w.vocab {
		s.stamps = make([]uint8, w.vocab)
	}
	if s.stamp++; s.stamp == 0 {
		clear(s.stamps)
		s.stamp++
	}
	stamps, stamp := s.stamps[:w.vocab], s.stamp
	for _, id := range ids {
		if uint(id) >= uint(len(stamps)) || stamps[id] == stamp {
			return id, true
		}
		stamps[id] = stamp
	}
	return 0, false
}

func (l *law) fillList() {
	l.listed = true
	if !l.remote() {
		l.list.Load(&l.Law)
		return
	}
	l.list.Reset()
	for i := range l.cells {
		value, valid := l.cellValue(&l.cells[i])
		l.list.Add(l.cells[i].token, value, valid)
	}
}

// buildIndex prepares a sparse law for many look-ups.
func (l *law) buildIndex() {
	if len(l.index) > 0 {
		return
	}
	size := 4 << bits.Len(uint(len(l.list.Entries)))
	l.index = slices.Grow(l.index, size)[:size]
	clear(l.index)
	for i, e := range l.list.Entries {
		*l.indexSlot(e.Token) = int32(i + 1)
	}
}

// indexSlot returns the slot that holds a token, or the empty one where it belongs.
func (l *law) indexSlot(token int32) *int32 {
	for at := uint64(token) * 0x9e3779b97f4a7c15 >> 32; ; at++ {
		if slot := &l.index[at&uint64(len(l.index)-1)]; *slot == 0 || l.list.Entries[*slot-1].Token == token {
			return slot
		}
	}
}

// position returns a token's index in the list, or -1.
func (l *law) position(token int32) int {
	if len(l.index) > 0 {
		return int(*l.indexSlot(token)) - 1
	}
	for i, e := range l.list.Entries {
		if e.Token == token {
			return i
		}
	}
	return -1
}

// subtractSparse turns a sparse q into fixed weights, so that the device draws from p alone.
func (work *rowWork) subtractSparse() {
	draw := &work.draw
	for i, e := range work.q.list.Entries {
		weight := rowop.ResidualWeight(work.p.weight(e.Token), work.q.list.Weights[i], draw.Beta)
		draw.Fixed = append(draw.Fixed, rowop.TokenWeight{Token: e.Token, Weight: weight})
	}
	draw.Q, draw.Beta = nil, 0
}

// drawSparse does on the host what a device does for a dense p. Fixed holds only tokens to leave out.
func (w *walk) drawSparse(work *rowWork) {
	draw, weights := &work.draw, w.shared.weights[:0]
	if draw.Q != nil && draw.Q.Values.IsSparse() {
		work.q.buildIndex()
	}
	for i, e := range work.p.list.Entries {
		weight := work.p.list.Weights[i]
		if weight > 0 && draw.Q != nil {
			weight = rowop.ResidualWeight(weight, work.q.weight(e.Token), draw.Beta)
		}
		if weight > 0 && !slices.Contains(draw.Fixed, rowop.TokenWeight{Token: e.Token}) {
			weights, draw.Total = append(weights, rowop.TokenWeight{Token: e.Token, Weight: weight}), draw.Total+uint64(weight)
		}
	}
	w.shared.weights, draw.Token = weights, tokenAt(weights, rowop.DrawPoint(draw.Total, draw.Random))
}

// tokenAt returns the lowest id whose running weight exceeds a point, or -1 if
// there are no weights. It settles that id bit by bit, which is quicker than
// sorting, and overwrites the weights.
func tokenAt(weights []rowop.TokenWeight, point uint64) int32 {
	if len(weights) == 0 {
		return -1
	}
	var all int32
	for _, w := range weights {
		all |= w.Token
	}
	for bit := bits.Len32(uint32(all)) - 1; len(weights) > 1; bit-- {
		var lower uint64
		for _, w := range weights {
			lower += uint64(w.Weight) * uint64(^w.Token>>bit&1)
		}
		side, kept := int32(0), 0
		if point >= lower {
			side, point = 1, point-lower
		}
		for _, w := range weights {
			weights[kept] = w
			kept += int(^(w.Token>>bit ^ side) & 1)
		}
		weights = weights[:kept]
	}
	return weights[0].Token
}
