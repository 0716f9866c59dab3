package sparse

import (
	"cmp"
	"math"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// cutoff returns the cut-off of a law of logits whose maximum is set. It overwrites the row's weights.
func (k *Kernels) cutoff(r *Row, l *rowop.Law) float32 {
	minP := rowop.Absent
	if l.Floor != rowop.Absent {
		minP = rowop.MinPCutoff(l.Max, l.Floor)
	}
	hasTopK := l.TopK != 0 && int(l.TopK) < len(r.ids)
	if !hasTopK && l.TopP == 0 {
		return minP
	}
	lowBit := k.keyByValue(r)
	topK := rowop.Absent
	if hasTopK {
		for i := range k.keys {
			r.weights[i] = 1
		}
		topK = k.valueReaching(r, uint64(l.TopK), lowBit)
	}
	if l.TopP == 0 {
		return max(minP, topK)
	}
	beforeTopP := rowop.Absent
	switch l.Order {
	case rowop.TopPLast:
		beforeTopP = max(minP, topK)
	case rowop.TopPAfterTopK:
		beforeTopP = topK
	}
	total := k.set.WeighLogits(r.weights, r.values, l.Max, cmp.Or(l.FilterScale, l.Scale), beforeTopP, nil, 0)
	topP := k.valueReaching(r, rowop.TopPMass(total, l.TopP), lowBit)
	return max(minP, topK, topP)
}

// keyByValue gives each entry a key that rises as its value falls, and returns the
// lowest bit that any key has. Most logits come from 16 bits, which halves the search.
func (k *Kernels) keyByValue(r *Row) (lowBit uint32) {
	keys := k.resizeKeys(r)
	usedBits := int32(math.MinInt32)
	for i, x := range r.values[:len(keys)] {
		// The key is the bits of the magnitude, negated for a positive value. This takes no branch.
		bits := int32(math.Float32bits(x))
		allOnesIfNegative := bits >> 31
		magnitude := bits & math.MaxInt32
		key := allOnesIfNegative - (magnitude ^ allOnesIfNegative)
		keys[i] = key
		usedBits |= key
	}
	return uint32(usedBits & -usedBits)
}

// valueReaching returns the largest value from which up the row's weights come to an amount. The keys are by value.
func (k *Kernels) valueReaching(r *Row, amount uint64, lowBit uint32) float32 {
	key := k.set.Bisect(k.keys, r.weights, amount, math.MinInt32, 1<<31, lowBit)
	if key > 0 {
		return rowop.Flush(-math.Float32frombits(uint32(key)))
	}
	return rowop.Flush(math.Float32frombits(uint32(-key)))
}
