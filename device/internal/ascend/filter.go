package ascend

import (
	"errors"
	"math"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// goal is what a law's search is after. Top-k comes first, and then one of the next two.
type goal uint8

const (
	settled goal = iota
	kthValue
	massCutoff
	totalWeight
)

// search narrows a band of values down to a cut-off. Each pass measures the
// band from eight pivots up, and keeps the part between two of them. No row is sorted.
type search struct {
	goal   goal
	passes int
	// pivots starts with the band's least value.
	pivots  [pivotCount]float32
	highest float32
	// above is the count or weight beyond the band, and need is what the cut-off must keep.
	above, need uint64
	// spans holds the least and largest value that each tile may have in the band.
	spans [][2]float32
}

// filter finds the cut-off and the total of each law that has weights.
func (r *runner) filter(*rowop.Batch) error {
	// Keys have 32 bits, of which a pass settles three, after some passes by value, in each of two searches.
	const mostPasses = 2 * (valuePasses + 12)
	for _, l := range r.laws {
		l.beginFilter()
	}
	for range mostPasses {
		for _, l := range r.laws {
			r.addBand(l)
		}
		if len(r.items) == 0 {
			return nil
		}
		got, err := r.runPass(measurePass, 2+limbs*pivotCount)
		if err != nil {
			return err
		}
		for _, l := range r.laws {
			l.narrow(&got)
		}
	}
	return errors.New("the search for a cut-off does not end: the NPU's results contradict each other")
}

func (l *placedLaw) beginFilter() {
	if l.search.goal = settled; l.Invalid >= 0 || l.Empty() || l.Kind == rowop.Greedy {
		return
	}
	if l.Kind == rowop.Logits && l.Floor != rowop.Absent {
		l.Cutoff = rowop.MinPCutoff(l.Max, l.Floor)
	}
	if l.TopK != 0 {
		l.beginSearch(kthValue)
	} else {
		l.beginWeighing()
	}
}

func (l *placedLaw) beginWeighing() {
	if l.TopP != 0 {
		l.beginSearch(massCutoff)
	} else {
		l.beginSearch(totalWeight)
	}
}

func (l *placedLaw) beginSearch(g goal) {
	s, least := &l.search, max(l.Cutoff, -math.MaxFloat32)
	*s = search{goal: g, highest: l.Max, need: uint64(l.TopK), spans: s.spans[:0]}
	for _, peak := range l.peaks {
		s.spans = append(s.spans, [2]float32{least, peak})
	}
	// Values further down than this weigh nothing, so the cut-off is seldom among them.
	s.spread(least, max(float64(least), float64(l.Max)+rowop.LeastExponent/float64(l.Scale)))
}

// valuePasses is how many passes space their pivots evenly by value, which suits real rows. Later ones do so by key, which always ends.
const valuePasses = 6

func (s *search) spread(least float32, from float64) {
	low, high := keyOf(least), keyOf(s.highest)
	s.pivots[0] = least
	for i := int64(1); i < pivotCount; i++ {
		key := low + ((high-low)*i+pivotCount-1)/pivotCount
		if s.passes < valuePasses {
			key = keyOf(float32(from + (float64(s.highest)-from)*float64(i)/pivotCount))
		}
		s.pivots[i] = valueOf(min(max(key, low+1), high))
	}
}

// keyOf numbers the flushed floats in their order, without gaps.
func keyOf(x float32) int64 {
	key := max(0, int64(math.Float32bits(x)&math.MaxInt32)-(1<<23-1))
	if x < 0 {
		return -key
	}
	return key
}

func valueOf(key int64) float32 {
	switch {
	case key == 0:
		return 0
	case key < 0:
		return -valueOf(-key)
	}
	return math.Float32frombits(uint32(key + (1<<23 - 1)))
}

func (s *search) touches(tile int) bool {
	return s.goal != settled && s.spans[tile][1] >= s.pivots[0] && s.spans[tile][0] <= s.highest
}

func (s *search) pivotsUsed() int {
	if s.goal == totalWeight {
		return 1
	}
	return pivotCount
}

func (r *runner) addBand(l *placedLaw) {
	s := &l.search
	for tile := range l.tiling.tiles {
		if s.touches(tile) {
			it := item{p: l.tile(tile), repeats: uint32(s.pivotsUsed()), highest: s.highest, pivots: s.pivots}
			if s.goal != kthValue {
				it.byWeight = 1
			}
			r.items = append(r.items, it)
		}
	}
}

// join returns the count or weight of the band from each pivot up, and the values at the band's ends.
func (l *placedLaw) join(got *results) (from [pivotCount]uint64, least, largest float32) {
	s := &l.search
	least, largest = invalid, rowop.Absent
	for tile := range l.tiling.tiles {
		if !s.touches(tile) {
			continue
		}
		words := got.next()
		span := [2]float32{rowop.Flush(-math.Float32frombits(words[1])), math.Float32frombits(words[0])}
		s.spans[tile], least, largest = span, min(least, span[0]), max(largest, span[1])
		for i := range s.pivotsUsed() {
			from[i] += total(words[2+limbs*i:])
		}
	}
	return from, least, largest
}

func (l *placedLaw) narrow(got *results) {
	s := &l.search
	if s.goal == settled {
		return
	}
	from, least, largest := l.join(got)
	if s.passes++; s.passes == 1 && s.goal == massCutoff {
		s.need = rowop.TopPMass(from[0], l.TopP)
	} else if s.goal == totalWeight {
		s.need = from[0]
	}
	part := 0
	for part+1 < s.pivotsUsed() && s.above+from[part+1] >= s.need {
		part++
	}
	kept := s.above + from[part]
	least, s.highest = max(least, s.pivots[part]), largest
	if part+1 < s.pivotsUsed() {
		s.highest, s.above = min(largest, valueOf(keyOf(s.pivots[part+1])-1)), s.above+from[part+1]
	}
	switch {
	case kept > s.need && least < s.highest:
		s.spread(least, float64(least))
	case s.goal == kthValue:
		l.Cutoff = least
		l.beginWeighing()
	case s.goal == massCutoff:
		l.Cutoff, l.Total, s.goal = least, kept, settled
	default:
		l.Total, s.goal = kept, settled
	}
}
