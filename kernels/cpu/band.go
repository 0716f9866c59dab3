package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// band is what a row holds from one value up. Ties at its two ends are only counted, so any number of them fit.
type band struct {
	low, high float32
	// between holds the values strictly between the ends, and can be [padded]. If overflowed is set, it has only some.
	between    []float32
	overflowed bool
	// atLow is 0 if the ends are equal.
	atLow, atHigh uint64
	// above is the measure of the values above high.
	above uint64
}

// bandCapacity is how many values a band of a row may hold before it overflows.
func bandCapacity(r *row) int { return max(4*tileTokens, len(r.maxima)*tile.Block/6) }

// gather fills the selection's band in one pass over the blocks that reach low.
func (k *Kernels) gather(r *row, low, high float32) *band {
	all, capacity := &k.selection.band, bandCapacity(r)
	*all = band{low: low, high: high, between: tile.Resized(all.between, capacity+tile.Block)[:0]}
	k.listed = r.blocksFrom(k.listed, low)
	k.spread(pass{row: r, blocks: k.listed, step: (*Kernels).gatherPart})
	for _, s := range k.scratch[:k.pass.parts] {
		part := &s.band
		fits := min(len(part.between), capacity-len(all.between))
		all.between = append(all.between, part.between[:fits]...)
		all.overflowed = all.overflowed || part.overflowed || fits < len(part.between)
		all.atLow, all.atHigh, all.above = all.atLow+part.atLow, all.atHigh+part.atHigh, all.above+part.above
	}
	fillAbsent(padded(all.between)[len(all.between):])
	return all
}

func (k *Kernels) gatherPart(s *scratch, blocks []int32, _ int) {
	r, weights := k.pass.row, k.selection.goal.weights
	low, high, capacity := k.selection.band.low, k.selection.band.high, bandCapacity(r)
	b := band{between: tile.Resized(s.band.between, capacity+tileTokens+tile.Block)[:0]}
	for i := range tilesIn(blocks) {
		values, held := r.load(s, tileOf(blocks, i)), len(b.between)
		between, fromLow, fromHigh, aboveHigh := k.set.Sift(b.between[held:cap(b.between)], values, low, high)
		b.between = b.between[:min(held+between, capacity)]
		b.overflowed = b.overflowed || held+between > capacity
		b.atLow += uint64(fromLow - between - fromHigh)
		b.atHigh += uint64(fromHigh - aboveHigh)
		if weights == nil {
			b.above += uint64(aboveHigh)
		} else if aboveHigh > 0 {
			b.above += k.weighFrom(s, values, weights, above(high))
		}
	}
	s.band = b
}

// settle meets a goal that the values above a band fall short of. If the band
// does too, or overflowed where it matters, the value is -∞.
func (k *Kernels) settle(b *band, g goal) (value float32, reached uint64) {
	if reached = b.above + b.atHigh*g.measureOne(b.high); reached >= g.need {
		return b.high, reached
	}
	if b.overflowed {
		return rowop.Absent, reached
	}
	value, inside := k.pick(b.between, goal{weights: g.weights, need: g.need - reached})
	if reached += inside; value != rowop.Absent {
		return value, reached
	}
	if reached += b.atLow * g.measureOne(b.low); reached >= g.need {
		return b.low, reached
	}
	return rowop.Absent, reached
}

// weighBand totals a law from a band that holds all its values that weigh anything.
func (k *Kernels) weighBand(b *band, law *rowop.Law) uint64 {
	ends := b.atHigh*uint64(law.Weight(b.high)) + b.atLow*uint64(law.Weight(b.low))
	return ends + k.weighFrom(k.scratch[0], b.between, law, law.Cutoff)
}
