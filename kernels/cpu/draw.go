package cpu

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// draw finds the group in which the random point lies, and then the token within that group.
func (k *Kernels) draw(d *rowop.Draw) {
	p := k.open(&k.p, d.P)
	var q *row
	sums := &k.residual
	if d.Q != nil {
		q = k.open(&k.q, d.Q)
		k.sumResidual(sums, p, q, d.Beta)
	} else {
		// These are copied, as the fixed weights must not reach the law's other draws.
		own := k.sumsOf(p)
		sums.blocks = append(sums.blocks[:0], own.blocks...)
		sums.groups = append(sums.groups[:0], own.groups...)
		sums.total = own.total
		if own.total != d.P.Total {
			d.Total = d.P.Total
			d.Token = -1
			return
		}
	}
	sums.replaceFixed(d)

	d.Total = sums.total
	d.Token = -1
	group, point := locate(sums.groups, rowop.DrawPoint(sums.total, d.Random))
	if group < 0 {
		return
	}
	token := k.drawInGroup(d, p, q, sums.blocksOf(group), point)
	if token >= 0 && hasWeight(d.P, token) {
		d.Token = token
	}
}

// replaceFixed puts a draw's fixed weights in the place of the computed ones.
func (g *groupSums) replaceFixed(d *rowop.Draw) {
	for _, fixed := range d.Fixed {
		block := fixed.Token / tile.Block
		if _, listed := slices.BinarySearch(g.blocks, block); !listed {
			continue
		}
		// A fall wraps round, and adding it wraps back.
		change := uint64(fixed.Weight) - uint64(residualAt(d, fixed.Token))
		g.groups[groupOf(block)] += change
		g.total += change
	}
}

// drawInGroup returns the token at a point in the weights of one group, or -1 if they fall short of it.
func (k *Kernels) drawInGroup(d *rowop.Draw, p, q *row, blocks []int32, point uint64) int32 {
	s := k.scratch[0]
	weighResidual(s, blocks, p, q, d.Beta)
	for _, fixed := range d.Fixed {
		if i, listed := slices.BinarySearch(blocks, fixed.Token/tile.Block); listed {
			s.weights[i*tile.Block+int(fixed.Token%tile.Block)] = fixed.Weight
		}
	}
	at, _ := locate(s.weights[:len(blocks)*tile.Block], point)
	if at < 0 {
		return -1
	}
	return tokenAt(blocks, at)
}

// tokenAt returns the token at a place in the values of some loaded blocks.
func tokenAt(blocks []int32, at int) int32 {
	return blocks[at/tile.Block]*tile.Block + int32(at%tile.Block)
}

// residualAt returns the weight that a draw computes for one token.
func residualAt(d *rowop.Draw, token int32) uint32 {
	pValue, _ := d.P.ValueAt(token)
	weight := d.P.Weight(pValue)
	if d.Q == nil {
		return weight
	}
	qValue, _ := d.Q.ValueAt(token)
	return rowop.ResidualWeight(weight, d.Q.Weight(qValue), d.Beta)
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
