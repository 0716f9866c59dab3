package rowop

import (
	"cmp"
	"math"
	"slices"
)

// List is a law written out as tokens and their values, in any order. A List that is used again allocates nothing.
type List struct {
	// entries leaves out tokens that are [Absent].
	entries []TokenValue
	invalid int32
	keys    []uint32
}

// Reset empties the list.
func (s *List) Reset() {
	s.entries = s.entries[:0]
	s.invalid = -1
}

// Add takes in a token with its valid value.
func (s *List) Add(token int32, value float32) {
	if value != Absent {
		s.entries = append(s.entries, TokenValue{Token: token, Value: value})
	}
}

// load fills the list from a dense law whose values and mask are in host memory.
func (s *List) load(l *Law) {
	s.Reset()
	for token := range int32(l.Values.Len()) {
		if value, valid := l.ValueAt(token); valid {
			s.Add(token, value)
		} else if s.invalid < 0 {
			s.invalid = token
		}
	}
}

// summarize sets the summary of the law whose values the list holds.
func (s *List) summarize(l *Law) {
	l.Summary = Summary{Invalid: s.invalid, Max: Absent, Cutoff: Absent}
	best := TokenValue{Value: Absent}
	for _, e := range s.entries {
		if e.Value >= best.Value && (e.Value > best.Value || e.Token < best.Token) {
			best = e
		}
	}
	l.Max, l.Argmax = best.Value, best.Token
	if l.Invalid >= 0 || l.Empty() || l.Kind == Greedy {
		return
	}
	if l.Kind == Logits {
		l.Cutoff = s.cutoff(l)
	}
	for _, e := range s.entries {
		l.Total += uint64(l.Weight(e.Value))
	}
}

// cutoff returns the highest of the three filters' cut-offs.
func (s *List) cutoff(l *Law) float32 {
	hasTopK := l.TopK != 0 && int(l.TopK) < len(s.entries)
	if hasTopK || l.TopP != 0 {
		s.sort()
	}
	minP, topK := Absent, Absent
	if l.Floor != Absent {
		minP = MinPCutoff(l.Max, l.Floor)
	}
	if hasTopK {
		topK = s.largest(int(l.TopK) - 1)
	}
	if l.TopP == 0 {
		return max(minP, topK)
	}
	beforeTopP := Absent
	switch l.Order {
	case TopPLast:
		beforeTopP = max(minP, topK)
	case TopPAfterTopK:
		beforeTopP = topK
	}
	return max(minP, topK, s.topPCutoff(l, beforeTopP))
}

// topPCutoff returns the value at which the largest values reach top-p's fraction of all those from least up.
func (s *List) topPCutoff(l *Law, least float32) float32 {
	scale := cmp.Or(l.FilterScale, l.Scale)
	var total uint64
	for _, e := range s.entries {
		if e.Value >= least {
			total += uint64(LogitWeight(e.Value, l.Max, scale))
		}
	}
	mass := TopPMass(total, l.TopP)
	var kept uint64
	for i := 0; ; i++ {
		value := s.largest(i)
		kept += uint64(LogitWeight(value, l.Max, scale))
		if kept >= mass {
			return value
		}
	}
}

// sort orders the values as integer keys, which is several times faster than as floats.
func (s *List) sort() {
	s.keys = s.keys[:0]
	for _, e := range s.entries {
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
	order := func(a, b TokenValue) int {
		return cmp.Or(cmp.Compare(b.Value, a.Value), cmp.Compare(a.Token, b.Token))
	}
	best := job.Best[:0]
	for _, e := range s.entries {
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
