package cpu

import (
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// selection is the search for a cut-off. It guesses a band that holds the
// answer, gathers that band from the row, and finishes exactly within it. A
// wrong guess costs another pass, and never changes the answer.
type selection struct {
	row  *row
	goal goal
	// least and most bound the answer. Once it is found, it is value, and reached is its measure.
	least, most float32
	value       float32
	reached     uint64

	// band is the last one gathered.
	band   band
	sample []float32
	spare  [2][]float32
	noise  uint32
}

// cut meets a goal among a row's values from floor up, and returns the measure
// reached. If they all fall short, the value is -∞. A goal of weight needs the law's total.
func (k *Kernels) cut(r *row, g goal, floor float32) (value float32, reached uint64) {
	s := &k.selection
	s.row, s.goal, s.least, s.most = r, g, floor, r.law.Max
	if k.tryMaxima() || k.trySample() {
		return s.value, s.reached
	}
	// Each turn rules out half of a full band at the least, so there are few.
	for turns := 0; !k.try(s.least, s.most); turns++ {
		if !s.band.overflowed || turns > len(r.maxima) {
			panic(errRowChanged)
		}
		if median := k.nth(s.band.between, len(s.band.between)/2); k.try(median, median) {
			break
		}
	}
	return s.value, s.reached
}

// try reports whether a band ends the search. If not, it narrows the bounds.
func (k *Kernels) try(low, high float32) bool {
	s := &k.selection
	low, high = min(max(low, s.least), s.most), min(max(high, s.least), s.most)
	b := k.gather(s.row, low, high)
	if b.above >= s.goal.need {
		s.least = above(high)
		return false
	}
	switch s.value, s.reached = k.settle(b, s.goal); {
	case s.value != rowop.Absent:
		return true
	case b.overflowed:
		s.most = below(high)
		return false
	}
	s.most = below(low)
	return low == s.least
}

// tryMaxima suits a goal that few values meet. The maxima are values of the
// row, so where they alone meet it, the row does so no lower.
func (k *Kernels) tryMaxima() bool {
	s := &k.selection
	r, g := s.row, s.goal
	if r.loose {
		k.allowForPenalties(r, &g)
	}
	if g.weights == nil && g.need > uint64(len(r.maxima)) {
		return false
	}
	low, _ := k.pick(r.maxima, g)
	return low != rowop.Absent && k.try(low, s.most)
}

// allowForPenalties makes it likely that a guess from loose maxima holds.
func (k *Kernels) allowForPenalties(r *row, g *goal) {
	const heaviest = 2 * tileBlocks
	if g.weights == nil {
		g.need += g.need/4 + 4
		return
	}
	g.need += (g.weights.Total - g.need) / 16
	k.listed = r.blocksFrom(k.listed, k.nth(r.maxima, heaviest))
	k.tighten(r, k.listed)
}

// trySample places the band by a sample of blocks from all over the row.
func (k *Kernels) trySample() bool {
	const sampleBlocks = 2 * tileBlocks
	s := &k.selection
	k.listed = s.row.blocksFrom(k.listed, s.least)
	blocks, capacity := k.listed, bandCapacity(s.row)
	if len(blocks)*tile.Block <= capacity {
		return false
	}
	share := float64(sampleBlocks) / float64(len(blocks))
	for i := range sampleBlocks {
		blocks[i] = blocks[(2*i+1)*len(blocks)/(2*sampleBlocks)]
	}
	s.sample = s.sample[:0]
	for i := range sampleBlocks / tileBlocks {
		s.sample = append(s.sample, s.row.load(k.scratch[0], tileOf(blocks, i))...)
	}

	rank := k.rankInSample(share)
	margin := 8 + 4*math.Sqrt(max(0, min(rank, float64(len(s.sample))-rank)))
	first, last, room := int(rank-margin), int(rank+margin), int(0.75*share*float64(capacity))
	if last <= room {
		first = 0
	}
	if k.tryRanks(first, last) {
		return true
	}
	switch {
	case s.least > s.band.high:
		return k.tryRanks(first-room, first)
	case s.most < s.band.low:
		return k.tryRanks(last, last+room)
	}
	return false
}

// tryRanks tries the band between two places in the sample, counted from its largest value.
func (k *Kernels) tryRanks(first, last int) bool {
	s := &k.selection
	high := s.most
	if first > 0 {
		high = k.nth(s.sample, first)
	}
	return k.try(k.nth(s.sample, max(last, 1)), high)
}

// rankInSample estimates how many of a sample, which is a share of the row, lie above the answer.
func (k *Kernels) rankInSample(share float64) float64 {
	s := &k.selection
	law := s.goal.weights
	if law == nil {
		return min(share*float64(s.goal.need), float64(len(s.sample)))
	}
	// A sample misses the few heavy values, but tells well how the light ones, which are dropped, add up.
	dropped := uint64(share * float64(law.Total-s.goal.need))
	total := k.weighFrom(k.scratch[0], s.sample, law, s.least)
	if total <= dropped {
		return 0
	}
	value, reached := k.pick(s.sample, goal{weights: law, need: total - dropped})
	_, atLeast, _, _ := k.set.Sift(s.spare[0], s.sample, value, infinity)
	return float64(atLeast) - float64(reached-(total-dropped))/float64(s.goal.measureOne(value))
}

// top finds the least value that a job wants, and then takes what lies above it and the first ties.
func (k *Kernels) top(job *rowop.Top) {
	r := k.rowOf(job.Law)
	if job.Found = 0; r.law.Empty() {
		return
	}
	least, _ := k.cut(r, goal{need: uint64(job.N)}, -math.MaxFloat32)
	least = max(least, -math.MaxFloat32)
	k.best.Reset()
	k.listed = r.blocksFrom(k.listed, least)
	ties := 0
	for i, block := range k.listed {
		if ties >= job.N && r.maxima[block] <= least && least != -leastNormal {
			continue
		}
		for at, x := range r.load(k.scratch[0], k.listed[i:i+1]) {
			if x = rowop.Flush(x); x > least || x == least && ties < job.N {
				ties += tile.One(x == least)
				k.best.Add(block*tile.Block+int32(at), x)
			}
		}
	}
	k.best.Top(job)
}
