package cpu

import (
	"errors"
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// errRowChanged is the panic of a pass that contradicts an earlier one.
var errRowChanged = errors.New("a row was changed while it was being verified")

// tally is a sum of weights, kept by tile so that a draw need weigh only one again.
type tally struct {
	// blocks lists those that may have weight, and tiles has the sum for each tile of that list.
	blocks []int32
	tiles  []uint64
	total  uint64
}

// tallyOf returns the weights of a row whose maximum and cut-off are set.
func (k *Kernels) tallyOf(r *row) *tally {
	if !r.tallied {
		k.count(pass{row: r, tally: &r.tally})
		r.tallied = true
	}
	return &r.tally
}

// count fills in the tally of a pass. Q is read only where the row has weight.
func (k *Kernels) count(p pass) {
	t := p.tally
	t.blocks = p.row.blocksFrom(t.blocks, leastWeighty(p.row.law))
	t.tiles, t.total = tile.Resized(t.tiles, tilesIn(t.blocks)), 0
	p.blocks, p.step = t.blocks, (*Kernels).countPart
	k.spread(p)
	for _, sum := range t.tiles {
		t.total += sum
	}
}

func (k *Kernels) countPart(s *scratch, blocks []int32, first int) {
	p := &k.pass
	for i := range tilesIn(blocks) {
		p.tally.tiles[first+i] = weighResidual(s, tileOf(blocks, i), p.row, p.q, p.beta)
	}
}

// weighResidual writes the weights (p − beta · q)₊ of a tile into the scratch, and returns their sum.
func weighResidual(s *scratch, blocks []int32, p, q *row, beta float32) uint64 {
	total := p.weigh(s, s.weights, blocks)
	if q == nil || total == 0 {
		return total
	}
	q.weigh(s, s.taken, blocks)
	return p.set.Subtract(s.weights, s.taken[:len(blocks)*tile.Block], beta)
}

// weigh writes the weights of a tile and returns their sum. Arithmetic leaves
// memory idle, so it fetches the same stretch of the following row meanwhile.
func (r *row) weigh(s *scratch, weights []uint32, blocks []int32) uint64 {
	law, values := r.law, r.load(s, blocks)
	ahead, pace := &s.tailCopy.values[0], 0
	if blockBytes := len(r.following) / len(r.maxima); blockBytes > 0 {
		ahead, pace = &r.following[int(blocks[0])*blockBytes], (blockBytes*tile.PaceValues+tile.Block-1)/tile.Block
	}
	if law.Kind == rowop.Probs {
		return r.set.WeighProbs(weights, values, rowop.ProbScale(law.Max), ahead, pace)
	}
	return r.set.WeighLogits(weights, values, law.Max, law.Scale, law.Cutoff, ahead, pace)
}

func (k *Kernels) draw(d *rowop.Draw) {
	p, t := k.rowOf(d.P), &k.residual
	var q *row
	if d.Q != nil {
		q = k.rowOf(d.Q)
		k.count(pass{row: p, q: q, beta: d.Beta, tally: t})
	} else {
		own := k.tallyOf(p)
		t.blocks, t.tiles, t.total = append(t.blocks[:0], own.blocks...), append(t.tiles[:0], own.tiles...), own.total
	}
	for _, fixed := range d.Fixed {
		if i, listed := slices.BinarySearch(t.blocks, fixed.Token/tile.Block); listed {
			change := uint64(fixed.Weight) - uint64(residualAt(d, fixed.Token))
			t.tiles[i/tileBlocks] += change
			t.total += change
		}
	}
	if d.Total, d.Token = t.total, -1; t.total == 0 {
		return
	}
	i, point := locate(t.tiles, rowop.DrawPoint(t.total, d.Random))
	s, blocks := k.scratch[0], tileOf(t.blocks, i)
	weighResidual(s, blocks, p, q, d.Beta)
	for _, fixed := range d.Fixed {
		if i, listed := slices.BinarySearch(blocks, fixed.Token/tile.Block); listed {
			s.weights[i*tile.Block+int(fixed.Token%tile.Block)] = fixed.Weight
		}
	}
	i, _ = locate(s.weights[:len(blocks)*tile.Block], point)
	d.Token = blocks[i/tile.Block]*tile.Block + int32(i%tile.Block)
}

// residualAt returns the weight that a draw computes for one token.
func residualAt(d *rowop.Draw, token int32) uint32 {
	value, _ := d.P.ValueAt(token)
	weight := d.P.Weight(value)
	if d.Q == nil {
		return weight
	}
	value, _ = d.Q.ValueAt(token)
	return rowop.ResidualWeight(weight, d.Q.Weight(value), d.Beta)
}

// locate returns the first weight at which the running sum exceeds point, and how far into it the point lies.
func locate[W uint32 | uint64](weights []W, point uint64) (int, uint64) {
	for i, w := range weights {
		if uint64(w) > point {
			return i, point
		}
		point -= uint64(w)
	}
	panic(errRowChanged)
}
