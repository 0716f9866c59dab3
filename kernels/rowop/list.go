package rowop

import (
	"cmp"
	"math"
	"slices"
)

// List is a law written out as tokens and their values, in any order. The
// rules hold sparse rows in this form, and [Plain] holds every row so. A List
// that is used again allocates nothing.
type List struct {
	// Entries leaves out tokens that are [Absent].
	Entries []TokenValue
	invalid int32
	keys    []uint32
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
	ids := l.Values.IDs()
	for i := range l.Values.Len() {
		token := int32(i)
		if ids != nil {
			token = ids[i]
		}
		if Allows(l.Mask, token) {
			value, valid := l.Value(token, Decode(l.Values.Type(), Element(l.Values, i)))
			s.Add(token, value, valid)
		}
	}
}

// SortByToken puts the entries in rising order of token.
func (s *List) SortByToken() {
	slices.SortFunc(s.Entries, func(a, b TokenValue) int { return cmp.Compare(a.Token, b.Token) })
}

// Summarize sets the summary of the law whose values the list holds.
func (s *List) Summarize(l *Law) {
	l.Summary = Summary{Invalid: s.invalid, Max: Absent, Cutoff: Absent}
	for _, e := range s.Entries {
		if e.Value > l.Max || e.Value == l.Max && e.Token < l.Argmax {
			l.Max, l.Argmax = e.Value, e.Token
		}
	}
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
	for _, e := range s.Entries {
		l.Total += uint64(l.Weight(e.Value))
	}
	if l.TopP != 0 {
		s.cutAtMass(l, TopPMass(l.Total, l.TopP))
	}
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

// Pick totals weights that are in rising order of token, and draws from them. The token is -1 if the total is 0.
func Pick(weights []TokenWeight, random uint64) (token int32, total uint64) {
	for _, w := range weights {
		total += uint64(w.Weight)
	}
	point := DrawPoint(total, random)
	for _, w := range weights {
		if uint64(w.Weight) > point {
			return w.Token, total
		}
		point -= uint64(w.Weight)
	}
	return -1, 0
}
