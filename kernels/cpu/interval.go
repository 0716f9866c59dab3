package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// interval is a row's values from low to high, and a total of those above.
// Ties at its two ends are only counted, so any number of them fit.
type interval struct {
	low, high float32
	// between holds the values strictly between the ends, and can be [padded]. If overflowed is set, it has only some.
	between    []float32
	overflowed bool
	// atLow and atHigh count the ties. AtLow is 0 if the ends are equal.
	atLow, atHigh uint64
	// amountAbove is what the values above high add towards the search's goal.
	amountAbove uint64
}

// intervalCapacity is how many values an interval of a row may hold before it overflows.
func intervalCapacity(r *row) int { return max(4*tileTokens, r.blocks*tile.Block/6) }

// gather fills the search's interval, in one pass over the blocks that may hold low or more.
func (k *Kernels) gather(r *row, low, high float32) *interval {
	capacity := intervalCapacity(r)
	all := &k.search.interval
	*all = interval{low: low, high: high, between: tile.Resized(all.between, capacity+tile.Block)[:0]}
	k.listed = r.blocksFrom(k.listed, low)
	k.runPass(pass{row: r, blocks: k.listed, step: (*Kernels).gatherPart})

	for _, s := range k.scratch[:k.pass.parts] {
		part := &s.interval
		fits := min(len(part.between), capacity-len(all.between))
		all.between = append(all.between, part.between[:fits]...)
		if part.overflowed || fits < len(part.between) {
			all.overflowed = true
		}
		all.atLow += part.atLow
		all.atHigh += part.atHigh
		all.amountAbove += part.amountAbove
	}
	fillPadding(all.between)
	return all
}

func (k *Kernels) gatherPart(s *scratch, blocks []int32) {
	r := k.pass.row
	weights := k.search.goal.weights
	low, high := k.search.interval.low, k.search.interval.high
	capacity := intervalCapacity(r)
	// Beyond the capacity there is room for the kernel to write one more tile, and its padding.
	part := interval{between: tile.Resized(s.interval.between, capacity+tileTokens+tile.Block)[:0]}
	for i := range tilesIn(blocks) {
		values := r.load(s, tileOf(blocks, i))
		held := len(part.between)
		free := part.between[held:cap(part.between)]
		between, fromLow, fromHigh, aboveHigh := k.set.PackBetween(free, values, low, high)

		part.between = part.between[:min(held+between, capacity)]
		if held+between > capacity {
			part.overflowed = true
		}
		part.atLow += uint64(fromLow - between - fromHigh)
		part.atHigh += uint64(fromHigh - aboveHigh)
		if weights == nil {
			part.amountAbove += uint64(aboveHigh)
		} else if aboveHigh > 0 {
			part.amountAbove += k.weighFrom(s, values, weights, nextAbove(high))
		}
	}
	s.interval = part
}

// searchInterval meets a goal that the values above an interval fall short of.
// If the interval does too, or overflowed where it matters, the value is -∞.
func (k *Kernels) searchInterval(in *interval, g goal) threshold {
	amount := in.amountAbove + in.atHigh*g.amountOf(in.high)
	if amount >= g.amount {
		return threshold{value: in.high, amount: amount}
	}
	if in.overflowed {
		return threshold{value: rowop.Absent, amount: amount}
	}
	inside := k.quickselect(in.between, goal{weights: g.weights, amount: g.amount - amount})
	amount += inside.amount
	if inside.value != rowop.Absent {
		return threshold{value: inside.value, amount: amount}
	}
	amount += in.atLow * g.amountOf(in.low)
	if amount >= g.amount {
		return threshold{value: in.low, amount: amount}
	}
	return threshold{value: rowop.Absent, amount: amount}
}

// weighInterval totals a law from an interval that holds all its values that weigh anything.
func (k *Kernels) weighInterval(in *interval, law *rowop.Law) uint64 {
	ends := in.atHigh*uint64(law.Weight(in.high)) + in.atLow*uint64(law.Weight(in.low))
	return ends + k.weighFrom(k.scratch[0], in.between, law, law.Cutoff)
}
