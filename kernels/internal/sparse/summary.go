package sparse

import (
	"encoding/binary"
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Summarize makes r the row of a law whose values and mask are in host memory, and sets the law's summary.
func (k *Kernels) Summarize(r *Row, l *rowop.Law) {
	r.open(l)
	k.gatherMask(r, l)
	largest, valid := k.decode(r, l)
	if valid && l.Allowed.IsNull() && l.Edits.None() {
		l.Max = largest
		k.complete(r, l)
		return
	}
	k.summarizeEach(r, l, func(i int) (float32, bool) {
		if (k.allowed[i/8]>>(i%8))&1 == 0 {
			return rowop.Absent, true
		}
		return l.Value(r.ids[i], r.values[i])
	})
}

// SummarizeEach is [Kernels.Summarize] for a law in any memory. Value gives the results of [rowop.Law.Value] for an entry.
func (k *Kernels) SummarizeEach(r *Row, l *rowop.Law, value func(i int) (x float32, valid bool)) {
	r.open(l)
	k.summarizeEach(r, l, value)
}

func (k *Kernels) summarizeEach(r *Row, l *rowop.Law, value func(i int) (x float32, valid bool)) {
	for i, token := range r.ids {
		x, valid := value(i)
		if !valid && (l.Invalid < 0 || token < l.Invalid) {
			l.Invalid = token
		}
		r.values[i] = x
		l.Max = max(l.Max, x)
	}
	for i := len(r.ids); i < len(r.values); i++ {
		r.values[i] = rowop.Absent
	}
	if l.Invalid < 0 {
		k.complete(r, l)
	}
}

// gatherMask finds the entries that a law's mask allows. The padding is never allowed.
func (k *Kernels) gatherMask(r *Row, l *rowop.Law) {
	k.allowed = tile.Resized(k.allowed, len(r.values)/8)
	mask := l.Mask.Bytes()
	masked := !l.Mask.IsNull()
	for first := 0; first < len(r.values); first += 64 {
		ids := r.ids[min(first, len(r.ids)):min(first+64, len(r.ids))]
		word := uint64(1)<<len(ids) - 1
		if masked {
			word = bitsOf(mask, ids)
		}
		binary.LittleEndian.PutUint64(k.allowed[first/8:], word)
	}
}

// bitsOf returns a mask's bits for up to 64 ids. It does not branch on them, so that their cache misses overlap.
func bitsOf(mask []byte, ids []int32) (word uint64) {
	for i := len(ids) - 1; i >= 0; i-- {
		word <<= 1
		token := uint(ids[i])
		if token/8 < uint(len(mask)) {
			word |= (uint64(mask[token/8]) >> (token % 8)) & 1
		}
	}
	return word
}

// decode sets a row's values to the elements that gatherMask allowed. It returns the largest, and whether all are valid.
func (k *Kernels) decode(r *Row, l *rowop.Law) (largest float32, valid bool) {
	count := len(r.values) / tile.Block
	for len(k.everyBlock) < count {
		k.everyBlock = append(k.everyBlock, int32(len(k.everyBlock)))
	}
	blocks := k.everyBlock[:count]
	dtype := l.Values.Type()
	k.elements = tile.Resized(k.elements, len(r.values)*dtype.Size())
	copy(k.elements, l.Values.Bytes())

	format := k.set.Format(dtype)
	format.Decode(r.values, k.elements, k.allowed, blocks)
	k.maxima = tile.Resized(k.maxima, count)
	format.Maxima(k.maxima, k.elements, k.allowed, blocks, tile.NegativeLimit(dtype, l.Kind))
	largest = rowop.Absent
	for _, x := range k.maxima {
		if !tile.IsValid(x, l.Kind) {
			return rowop.Absent, false
		}
		largest = max(largest, rowop.Flush(x))
	}
	return largest, true
}

// complete finishes the summary of a valid law whose maximum is set.
func (k *Kernels) complete(r *Row, l *rowop.Law) {
	switch {
	case l.Empty():
	case l.Kind == rowop.Greedy:
		l.Argmax = k.argmax(r, l.Max)
	case l.Kind == rowop.Probs:
		l.Total = k.set.WeighProbs(r.weights, r.values, rowop.ProbScale(l.Max), nil, 0)
	default:
		l.Cutoff = k.cutoff(r, l)
		l.Total = k.set.WeighLogits(r.weights, r.values, l.Max, l.Scale, l.Cutoff, nil, 0)
	}
}

// argmax returns the lowest token that has the row's largest value, which is flushed and finite.
func (k *Kernels) argmax(r *Row, largest float32) int32 {
	// Subnormals of either sign count as 0.
	const lowestZero = -(0x1p-126 - 0x1p-149)
	least := largest
	if largest == 0 {
		least = lowestZero
	}
	k.keys = tile.Resized(k.keys, len(r.values))
	ties := k.set.IndicesFrom(k.keys, r.values, least)
	lowest := int32(math.MaxInt32)
	for _, i := range k.keys[:ties] {
		lowest = min(lowest, r.ids[i])
	}
	return lowest
}
