package cpu

import (
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

var infinity = float32(math.Inf(1))

// goal asks for the largest value from which on the values measure need or more.
type goal struct {
	// weights is the law whose weights are the measure. If it is nil, each value measures 1.
	weights *rowop.Law
	need    uint64
}

func (g goal) measureOne(value float32) uint64 {
	if g.weights == nil {
		return 1
	}
	return uint64(rowop.LogitWeight(value, g.weights.Max, g.weights.Scale))
}

// measure takes values that can be [padded].
func (k *Kernels) measure(g goal, values []float32) uint64 {
	if g.weights == nil {
		return uint64(len(values))
	}
	return k.weighFrom(k.scratch[0], values, g.weights, rowop.Absent)
}

// weighFrom totals the weights of those of some values, which can be [padded], that are cutoff or more.
func (k *Kernels) weighFrom(s *scratch, values []float32, law *rowop.Law, cutoff float32) (total uint64) {
	for values = padded(values); len(values) > 0; values = values[min(len(values), tileTokens):] {
		total += k.set.WeighLogits(s.weights, values[:min(len(values), tileTokens)], law.Max, law.Scale, cutoff, &s.tailCopy.values[0], 0)
	}
	return total
}

// pick meets a goal among values that can be [padded], by quickselect, and
// returns the measure reached. If they all fall short, the value is -∞.
func (k *Kernels) pick(values []float32, g goal) (value float32, reached uint64) {
	s := &k.selection
	s.spare[0], s.spare[1] = tile.Resized(s.spare[0], len(values)+2*tile.Block), tile.Resized(s.spare[1], len(values)+2*tile.Block)
	upper, kept := s.spare[0], s.spare[1]
	for len(values) > 0 {
		a, b, c := s.any(values), s.any(values), s.any(values)
		pivot := rowop.Flush(max(min(a, b), min(max(a, b), c)))
		greater, atLeast, _, _ := k.set.Sift(upper, padded(values), pivot, infinity)
		more := k.measure(g, upper[:greater])
		if reached+more >= g.need {
			values, upper, kept = upper[:greater], kept, upper
			continue
		}
		if reached += more; pivot == rowop.Absent {
			break
		}
		if reached += uint64(atLeast-greater) * g.measureOne(pivot); reached >= g.need {
			return pivot, reached
		}
		lesser, _, _, _ := k.set.Sift(kept, padded(values), rowop.Absent, pivot)
		values = kept[:lesser]
	}
	return rowop.Absent, reached
}

// nth returns the n-th largest of some values that can be [padded], or -∞.
func (k *Kernels) nth(values []float32, n int) float32 {
	value, _ := k.pick(values, goal{need: uint64(n)})
	return value
}

// any picks one of some values at random, so that no order of them is slow.
func (s *selection) any(values []float32) float32 {
	s.noise = s.noise*1664525 + 1013904223
	return values[uint64(s.noise)*uint64(len(values))>>32]
}

// above returns the next flushed value up from a flushed one, and below the next down.
func above(x float32) float32 {
	if x == 0 {
		return leastNormal
	}
	return rowop.Flush(math.Nextafter32(x, infinity))
}

func below(x float32) float32 { return rowop.Flush(-above(-x)) }
