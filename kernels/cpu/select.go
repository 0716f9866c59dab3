package cpu

import (
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

var infinity = float32(math.Inf(1))

// goal asks for the largest value such that it and the values above it come to an amount.
// Top-k counts the values, and top-p adds up their weights.
type goal struct {
	// weights is the law whose weights are added up. If it is nil, each value counts 1.
	weights *rowop.Law
	amount  uint64
}

// threshold is the answer to a goal.
type threshold struct {
	// value is -∞ if all the values together fall short.
	value float32
	// amount is what the values from there up come to. Ties can make it more than the goal's.
	amount uint64
	// rowChanged is set, and value is -∞, if the passes of a search contradicted each other.
	rowChanged bool
}

// amountOf returns what one value adds towards the goal.
func (g goal) amountOf(value float32) uint64 {
	if g.weights == nil {
		return 1
	}
	return uint64(rowop.LogitWeight(value, g.weights.Max, g.weights.Scale))
}

// amountOfAll returns what some values, which can be [padded], add towards a goal.
func (k *Kernels) amountOfAll(g goal, values []float32) uint64 {
	if g.weights == nil {
		return uint64(len(values))
	}
	return k.weighFrom(k.scratch[0], values, g.weights, rowop.Absent)
}

// weighFrom totals the weights of those of some values, which can be [padded], that are cutoff or more.
func (k *Kernels) weighFrom(s *scratch, values []float32, law *rowop.Law, cutoff float32) (total uint64) {
	values = padded(values)
	for len(values) > 0 {
		n := min(len(values), tileTokens)
		total += k.set.WeighLogits(s.weights, values[:n], law.Max, law.Scale, cutoff, s.nothingToPrefetch(), 0)
		values = values[n:]
	}
	return total
}

// quickselect meets a goal among values that can be [padded]. It leaves them as they are.
func (k *Kernels) quickselect(values []float32, g goal) threshold {
	s := &k.search
	for i := range s.spare {
		s.spare[i] = tile.Resized(s.spare[i], len(values)+2*tile.Block)
	}
	// After the first turn, the values that are left lie in current, and other is free.
	current, other := s.spare[0], s.spare[1]
	// amount is that of the values that are known to lie above the answer.
	var amount uint64
	for len(values) > 0 {
		pivot := s.pivot(values)
		greater, atLeast, _, _ := k.set.PackBetween(other, padded(values), pivot, infinity)
		withGreater := amount + k.amountOfAll(g, other[:greater])
		if withGreater >= g.amount {
			values = other[:greater]
			current, other = other, current
			continue
		}
		amount = withGreater
		if pivot == rowop.Absent {
			break
		}
		amount += uint64(atLeast-greater) * g.amountOf(pivot)
		if amount >= g.amount {
			return threshold{value: pivot, amount: amount}
		}
		lesser, _, _, _ := k.set.PackBetween(current, padded(values), rowop.Absent, pivot)
		values = current[:lesser]
	}
	return threshold{value: rowop.Absent, amount: amount}
}

// nthLargest returns the n-th largest of some values that can be [padded], or -∞.
func (k *Kernels) nthLargest(values []float32, n int) float32 {
	return k.quickselect(values, goal{amount: uint64(n)}).value
}

// pivot returns the median of three of the values. They are picked at random, so that no order of them is slow.
func (s *search) pivot(values []float32) float32 {
	a := s.anyOf(values)
	b := s.anyOf(values)
	c := s.anyOf(values)
	lower, upper := min(a, b), max(a, b)
	return rowop.Flush(max(lower, min(upper, c)))
}

// anyOf uses a linear congruential generator, which decides only how long a search takes.
func (s *search) anyOf(values []float32) float32 {
	s.random = s.random*1664525 + 1013904223
	return values[uint64(s.random)*uint64(len(values))>>32]
}

// nextAbove returns the next flushed value up from a flushed one.
func nextAbove(x float32) float32 {
	if x == 0 {
		return leastNormal
	}
	return rowop.Flush(math.Nextafter32(x, infinity))
}

// nextBelow returns the next flushed value down from a flushed one.
func nextBelow(x float32) float32 { return rowop.Flush(-nextAbove(-x)) }
