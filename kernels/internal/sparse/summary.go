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
	dtype, blocks := l.Values.Type(), len(r.values)/tile.Block
	for len(k.blocks) < blocks {
		k.blocks = append(k.blocks, int32(len(k.blocks)))
	}
	k.gatherMask(r, l)
	k.elements, k.maxima = tile.Resized(k.elements, len(r.values)*dtype.Size()), tile.Resized(k.maxima, blocks)
	copy(k.elements, l.Values.Bytes())
	format := k.set.Format(dtype)
	format.Decode(r.values, k.elements, k.allowed, k.blocks[:blocks])
	format.Maxima(k.maxima, k.elements, k.allowed, k.blocks[:blocks], tile.Depth(dtype, l.Kind))

	asDecoded, least := l.Allowed.IsNull() && l.Edits.None(), tile.LeastValid(l.Kind)
	for _, x := range k.maxima {
		asDecoded, l.Max = asDecoded && x >= least && x <= math.MaxFloat32, max(l.Max, rowop.Flush(x))
	}
	if asDecoded {
		k.filter(r, l)
		return
	}
	k.SummarizeEach(r, l, func(i int) (float32, bool) {
		if k.allowed[i/8]>>(i%8)&1 == 0 {
			return rowop.Absent, true
		}
		return l.Value(r.ids[i], r.values[i])
	})
}

// SummarizeEach is [Kernels.Summarize] for a law in any memory. Value gives the results of [rowop.Law.Value] for an entry.
func (k *Kernels) SummarizeEach(r *Row, l *rowop.Law, value func(i int) (x float32, valid bool)) {
	r.open(l)
	for i, token := range r.ids {
		x, valid := value(i)
		if !valid && (l.Invalid < 0 || token < l.Invalid) {
			l.Invalid = token
		}
		r.values[i], l.Max = x, max(l.Max, x)
	}
	for i := len(r.ids); i < len(r.values); i++ {
		r.values[i] = rowop.Absent
	}
	if l.Invalid < 0 {
		k.filter(r, l)
	}
}

func (r *Row) open(l *rowop.Law) {
	l.Summary = rowop.Summary{Invalid: -1, Max: rowop.Absent, Cutoff: rowop.Absent}
	r.ids, r.index = l.Values.IDs(), r.index[:0]
	size := (len(r.ids) + tile.Block - 1) / tile.Block * tile.Block
	r.values, r.weights = tile.Resized(r.values, size), tile.Resized(r.weights, size)
}

// gatherMask finds the entries that a law's mask allows. It does not branch on the bits, so that their cache misses overlap.
func (k *Kernels) gatherMask(r *Row, l *rowop.Law) {
	k.allowed = tile.Resized(k.allowed, len(r.values)/8)
	mask, masked := l.Mask.Bytes(), !l.Mask.IsNull()
	for first := 0; first < len(r.values); first += 64 {
		ids := r.ids[min(first, len(r.ids)):min(first+64, len(r.ids))]
		word := uint64(1)<<len(ids) - 1
		if masked {
			word = bitsOf(mask, ids)
		}
		binary.LittleEndian.PutUint64(k.allowed[first/8:], word)
	}
}

func bitsOf(mask []byte, ids []int32) (word uint64) {
	for i := len(ids) - 1; i >= 0; i-- {
		word <<= 1
		if token := uint(ids[i]); token/8 < uint(len(mask)) {
			word |= uint64(mask[token/8]) >> (token % 8) & 1
		}
	}
	return word
}

// filter completes the summary of a valid law whose maximum is set.
func (k *Kernels) filter(r *Row, l *rowop.Law) {
	switch {
	case l.Empty():
	case l.Kind == rowop.Greedy:
		l.Argmax = math.MaxInt32
		for i, x := range r.values[:len(r.ids)] {
			if rowop.Flush(x) == l.Max {
				l.Argmax = min(l.Argmax, r.ids[i])
			}
		}
	case l.Kind == rowop.Probs:
		l.Total = k.set.WeighProbs(r.weights, r.values, rowop.ProbScale(l.Max), nil, 0)
	default:
		k.filterLogits(r, l)
	}
}

func (k *Kernels) filterLogits(r *Row, l *rowop.Law) {
	if l.Floor != rowop.Absent {
		l.Cutoff = rowop.MinPCutoff(l.Max, l.Floor)
	}
	var lowBit uint32
	byCount := l.TopK != 0 && int(l.TopK) < len(r.ids)
	if byCount || l.TopP != 0 {
		lowBit = k.rank(r)
	}
	// cut returns the largest value from which on the entries weigh need or more.
	cut := func(need uint64) float32 {
		return rowop.Flush(valueOf(k.set.Bisect(k.keys, r.weights, need, math.MinInt32, 1<<31, lowBit)))
	}
	if byCount {
		for i := range k.keys {
			r.weights[i] = 1
		}
		l.Cutoff = max(l.Cutoff, cut(uint64(l.TopK)))
	}
	l.Total = k.set.WeighLogits(r.weights, r.values, l.Max, l.Scale, l.Cutoff, nil, 0)
	if l.TopP != 0 {
		l.Cutoff = cut(rowop.TopPMass(l.Total, l.TopP))
		l.Total = k.set.WeighLogits(r.weights, r.values, l.Max, l.Scale, l.Cutoff, nil, 0)
	}
}

// rank gives each entry a key that rises as its value falls, and returns the lowest bit that any has.
// Most logits come from 16 bits, which halves the search.
func (k *Kernels) rank(r *Row) (lowBit uint32) {
	k.keys = tile.Resized(k.keys, inLanes(len(r.ids)))
	keys, all := k.keys, int32(math.MinInt32)
	for i, x := range r.values[:len(keys)] {
		bits := int32(math.Float32bits(x))
		key := bits>>31 - (bits&math.MaxInt32 ^ bits>>31)
		keys[i] = key
		all |= key
	}
	return uint32(all & -all)
}

func valueOf(key int32) float32 {
	if key > 0 {
		return -math.Float32frombits(uint32(key))
	}
	return math.Float32frombits(uint32(-key))
}
