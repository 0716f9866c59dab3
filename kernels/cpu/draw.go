package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// draw finds the tile in which the random point lies, and then the token within that tile.
func (k *Kernels) draw(d *rowop.Draw) {
	k.expectsRace = false
	d.Token = -1
	from := residual{p: k.open(&k.p, d.P), beta: d.Beta}
	sums := &k.sums
	if d.Q != nil {
		from.q = k.open(&k.q, d.Q)
		k.sumResidual(sums, from, false)
	} else if !k.copySums(sums, from.p, false) {
		d.Total = d.P.Total
		return
	}
	for _, fixed := range d.Fixed {
		sums.replace(fixed.Token, residualAt(d, fixed.Token), fixed.Weight)
	}

	d.Total = sums.total
	index, point := locate(sums.tiles, rowop.DrawPoint(sums.total, d.Random))
	if index < 0 {
		return
	}
	token := k.drawInTile(d, from, sums.blocksOf(index), point)
	if token >= 0 && hasWeight(d.P, token) {
		d.Token = token
	}
}

// drawInTile returns the token at a point in the weights of one tile, or -1 if they fall short of it.
func (k *Kernels) drawInTile(d *rowop.Draw, from residual, blocks []int32, point uint64) int32 {
	s := k.scratch[0]
	from.weigh(s, blocks)
	for _, fixed := range d.Fixed {
		setWeight(s.weights, blocks, fixed.Token, fixed.Weight)
	}
	at, _ := locate(s.weights[:len(blocks)*tile.Block], point)
	if at < 0 {
		return -1
	}
	return blocks[at/tile.Block]*tile.Block + int32(at%tile.Block)
}

// residualAt returns the weight that a draw computes for one token.
func residualAt(d *rowop.Draw, token int32) uint32 {
	weight := weightAt(d.P, token)
	if d.Q == nil {
		return weight
	}
	return rowop.ResidualWeight(weight, weightAt(d.Q, token), d.Beta)
}

// locate returns the first weight at which the running sum exceeds point, or -1, and how far into that weight the point lies.
func locate[W uint32 | uint64](weights []W, point uint64) (index int, rest uint64) {
	for i, w := range weights {
		if uint64(w) > point {
			return i, point
		}
		point -= uint64(w)
	}
	return -1, 0
}
