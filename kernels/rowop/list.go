package rowop

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// List is a law written out as tokens and their values, in any order. The
// rules hold sparse rows in this form, and [Plain] holds every row so. A List
// that is used again allocates nothing.
type List struct {
	// Entries leaves out tokens that are [Absent].
	Entries []TokenValue
	// Weights has the weight of each entry, once a law that has weights is summarised.
	Weights []uint32
	// Weigher, if set, stands in for [Law.Weight].
	Weigher Weigher
	invalid int32
	keys    []uint32
}

// Weigher is a [Device] that weighs a list on the host faster than one value at a time.
type Weigher interface {
	// Weigh returns the [Law.Weight] of each entry, in room if they fit, and their sum.
	Weigh(law *Law, entries []TokenValue, room []uint32) (weights []uint32, total uint64)
}

// Reset empties the list.
func (s *List) Reset() { s.Entries, s.invalid = s.Entries[:0], -1 }

// Add takes in a token with the results of [Law.Value].
func (s *List) Add(token int32, value float32, valid bool) {
	if !valid && (s.invalid < 0 || token < s.invalid) {
		s.invalid = token
	}
	if value != Absent {
		s.Entries = append(s.Entries, TokenValue{Token: token, Value: value})
	}
}

// Load fills the list from a dense or sparse law whose values and mask are in host memory.
func (s *List) Load(l *Law) {
	s.Reset()
	s.keys = allowedPositions(s.keys, l)
	entries := slices.Grow(s.Entries, len(s.keys))[:len(s.keys)]
	decodeAt(entries, s.keys, l.Values)
	// Most rows have no edit and no invalid value, and need only the flush.
	plain, least := l.Allowed.IsNull() && l.Edits.None(), float32(-math.MaxFloat32)
	if l.Kind == Probs {
		least = 0
	}
	done := 0
	for ; plain && done < len(entries) && entries[done].Value >= least && entries[done].Value <= math.MaxFloat32; done++ {
		entries[done].Value = Flush(entries[done].Value)
	}
	s.Entries = entries[:done]
	for _, e := range entries[done:] {
		value, valid := l.Value(e.Token, e.Value)
		s.Add(e.Token, value, valid)
	}
}

// allowedPositions lists the elements that a law's mask allows. It does not
// branch on the mask, so that the cache misses on its scattered words overlap.
func allowedPositions(positions []uint32, l *Law) []uint32 {
	positions = slices.Grow(positions[:0], l.Values.Len())[:l.Values.Len()]
	if l.Mask.IsNull() {
		for i := range positions {
			positions[i] = uint32(i)
		}
		return positions
	}
	mask, ids := l.Mask.Bytes(), l.Values.IDs()
	for i := range positions {
		token, bit := uint(i), uint8(0)
		if i < len(ids) {
			token = uint(ids[i])
		}
		if token/8 < uint(len(mask)) {
			bit = mask[token/8] >> (token % 8) & 1
		}
		positions[i] = uint32(bit)
	}
	kept := 0
	for i, bit := range positions {
		positions[kept] = uint32(i)
		kept += int(bit)
	}
	return positions[:kept]
}

// decodeAt sets each entry to the token and element at a position of the row.
func decodeAt(entries []TokenValue, positions []uint32, row kernels.Row) {
	data, ids, entries := row.Bytes(), row.IDs(), entries[:len(positions)]
	for i, at := range positions {
		if int(at) < len(ids) {
			entries[i].Token = ids[at]
		} else {
			entries[i].Token = int32(at)
		}
	}
	switch row.Type() {
	case kernels.Float32:
		for i, at := range positions {
			entries[i].Value = math.Float32frombits(binary.LittleEndian.Uint32(data[4*int(at):][:4]))
		}
	case kernels.BFloat16:
		for i, at := range positions {
			entries[i].Value = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*int(at):][:2])) << 16)
		}
	default:
		for i, at := range positions {
			entries[i].Value = decodeHalf(uint32(binary.LittleEndian.Uint16(data[2*int(at):][:2])))
		}
	}
}

// Summarize sets the summary of the law whose values the list holds.
func (s *List) Summarize(l *Law) {
	l.Summary = Summary{Invalid: s.invalid, Max: Absent, Cutoff: Absent}
	best := TokenValue{Value: Absent}
	for _, e := range s.Entries {
		if e.Value >= best.Value && (e.Value > best.Value || e.Token < best.Token) {
			best = e
		}
	}
	l.Max, l.Argmax = best.Value, best.Token
	if l.Invalid >= 0 || l.Empty() || l.Kind == Greedy {
		return
	}
	if l.Kind == Logits && l.Floor != Absent {
		l.Cutoff = MinPCutoff(l.Max, l.Floor)
	}
	ranked := l.TopP != 0 || l.TopK != 0 && int(l.TopK) < len(s.Entries)
	if ranked {
		s.rank()
	}
	if l.TopK != 0 && int(l.TopK) < len(s.Entries) {
		l.Cutoff = max(l.Cutoff, s.largest(int(l.TopK)-1))
	}
	l.Total = s.total(l)
	if l.TopP != 0 {
		s.cutAtMass(l, TopPMass(l.Total, l.TopP))
	}
}

func (s *List) total(l *Law) (total uint64) {
	if s.Weigher != nil {
		s.Weights, total = s.Weigher.Weigh(l, s.Entries, s.Weights[:0])
		return total
	}
	s.Weights = s.Weights[:0]
	for _, e := range s.Entries {
		weight := l.Weight(e.Value)
		s.Weights, total = append(s.Weights, weight), total+uint64(weight)
	}
	return total
}

// cutAtMass keeps the largest values until they weigh mass, and all that equal the last.
func (s *List) cutAtMass(l *Law, mass uint64) {
	var kept uint64
	last := l.Max
	for i := range s.keys {
		value := s.largest(i)
		if kept >= mass && value != last {
			break
		}
		kept, last = kept+uint64(l.Weight(value)), value
	}
	l.Cutoff, l.Total = last, kept
	for i, e := range s.Entries {
		if e.Value < last {
			s.Weights[i] = 0
		}
	}
}

// rank sorts the values as integer keys, which is several times faster than as floats.
func (s *List) rank() {
	s.keys = s.keys[:0]
	for _, e := range s.Entries {
		s.keys = append(s.keys, descending(math.Float32bits(e.Value)))
	}
	slices.Sort(s.keys)
}

func (s *List) largest(i int) float32 { return math.Float32frombits(descending(s.keys[i])) }

// descending maps the bits of a float to a key that falls as the float rises. It is its own inverse.
func descending(bits uint32) uint32 {
	if bits&signBit != 0 {
		return bits
	}
	return bits ^ (signBit - 1)
}

// Top fills in the results of a job on the law whose values the list holds.
func (s *List) Top(job *Top) {
	order := func(a, b TokenValue) int { return cmp.Or(cmp.Compare(b.Value, a.Value), cmp.Compare(a.Token, b.Token)) }
	best := job.Best[:0]
	for _, e := range s.Entries {
		if len(best) == job.N {
			if order(e, best[job.N-1]) > 0 {
				continue
			}
			best = best[:job.N-1]
		}
		i, _ := slices.BinarySearchFunc(best, e, order)
		best = slices.Insert(best, i, e)
	}
	job.Found = len(best)
}
