package cpu

import (
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// search finds the cut-off of top-k or top-p without sorting the row. It guesses
// an interval of values that holds the answer, gathers that interval in one pass,
// and finishes exactly within it. A wrong guess narrows the bounds and costs
// another pass, and never changes the answer.
type search struct {
	row  *row
	goal goal
	// least and most bound the answer, until it is found.
	least, most float32
	answer      threshold

	// interval is the last one gathered.
	interval interval
	sample   []float32
	// spare and random are for quickselect.
	spare  [2][]float32
	random uint32
}

// maxHalvings bounds the turns of a search that has no guess. A full interval holds
// a sixth of the row, and each turn rules out half of one, so about 12 are enough.
const maxHalvings = 32

// searchRow meets a goal among a row's values from least up. A goal of weight needs the law's total.
func (k *Kernels) searchRow(r *row, g goal, least float32) threshold {
	s := &k.search
	s.row = r
	s.goal = g
	s.least, s.most = least, r.law.Max
	if k.guessFromMaxima() || k.guessFromSample() {
		return s.answer
	}
	for range maxHalvings {
		if k.try(s.least, s.most) {
			return s.answer
		}
		if !s.interval.overflowed {
			break
		}
		gathered := s.interval.between
		median := k.nthLargest(gathered, len(gathered)/2)
		if k.try(median, median) {
			return s.answer
		}
	}
	return threshold{value: rowop.Absent, rowChanged: true}
}

// try reports whether an interval ends the search. If not, it narrows the bounds.
func (k *Kernels) try(low, high float32) (done bool) {
	s := &k.search
	low = min(max(low, s.least), s.most)
	high = min(max(high, s.least), s.most)
	gathered := k.gather(s.row, low, high)
	if gathered.amountAbove >= s.goal.amount {
		s.least = nextAbove(high)
		return false
	}
	s.answer = k.searchInterval(gathered, s.goal)
	if s.answer.value != rowop.Absent {
		return true
	}
	if gathered.overflowed {
		s.most = nextBelow(high)
		return false
	}
	s.most = nextBelow(low)
	// If nothing lies lower, the whole row falls short, and that is the answer.
	return low == s.least
}

// guessFromMaxima suits a goal that few values meet. The maxima are values of
// the row, so where they alone meet it, the row does so no lower.
func (k *Kernels) guessFromMaxima() (done bool) {
	s := &k.search
	g := s.goal
	if s.row.maximaAreBounds {
		g = k.allowForPenalties(s.row, g)
	}
	if g.weights == nil && g.amount > uint64(s.row.blocks) {
		return false
	}
	low := k.quickselect(s.row.maxima, g).value
	return low != rowop.Absent && k.try(low, s.most)
}

// allowForPenalties adds a margin to a goal, so that a guess from maxima that are only bounds is likely to hold.
func (k *Kernels) allowForPenalties(r *row, g goal) goal {
	if g.weights == nil {
		g.amount += g.amount/4 + 4
		return g
	}
	g.amount += (g.weights.Total - g.amount) / 16
	// No margin covers a penalty on one of the heaviest values, so those are made exact.
	const heaviest = 2 * tileBlocks
	k.listed = r.blocksFrom(k.listed, k.nthLargest(r.maxima, heaviest))
	k.correctMaxima(r, k.listed)
	return g
}

// guessFromSample places the interval by a sample of blocks from all over the row.
func (k *Kernels) guessFromSample() (done bool) {
	s := &k.search
	k.listed = s.row.blocksFrom(k.listed, s.least)
	capacity := intervalCapacity(s.row)
	if len(k.listed)*tile.Block <= capacity {
		// One interval holds all that is left, so there is nothing to guess.
		return false
	}
	share := k.takeSample(k.listed)

	// The rank is binomial, so this margin is at least four standard deviations.
	rank := k.rankInSample(share)
	variance := max(0, min(rank, float64(len(s.sample))-rank))
	margin := 8 + 4*math.Sqrt(variance)
	first, last := int(rank-margin), int(rank+margin)
	// So many ranks of the sample stand for an interval that is three quarters full.
	room := int(0.75 * share * float64(capacity))
	if last <= room {
		// An interval that reaches the maximum saves the weighing of what lies above it.
		first = 0
	}
	if k.tryRanks(first, last) {
		return true
	}
	// A miss is most likely a near one.
	switch {
	case s.least > s.interval.high:
		return k.tryRanks(first-room, first)
	case s.most < s.interval.low:
		return k.tryRanks(last, last+room)
	}
	return false
}

// takeSample loads evenly spread blocks of a list, and returns which share of it they are.
func (k *Kernels) takeSample(blocks []int32) (share float64) {
	s := &k.search
	var chosen [2 * tileBlocks]int32
	for i := range chosen {
		chosen[i] = blocks[middleOfShare(i, len(chosen), len(blocks))]
	}
	share = float64(len(chosen)) / float64(len(blocks))
	// A list on the stack would move to the heap when a kernel is called with it.
	blocks = blocks[:copy(blocks, chosen[:])]
	s.sample = s.sample[:0]
	for i := range tilesIn(blocks) {
		s.sample = append(s.sample, s.row.load(k.scratch[0], tileOf(blocks, i))...)
	}
	return share
}

// tryRanks tries the interval between two places in the sample, counted from its largest value.
func (k *Kernels) tryRanks(first, last int) (done bool) {
	s := &k.search
	high := s.most
	if first > 0 {
		high = k.nthLargest(s.sample, first)
	}
	low := k.nthLargest(s.sample, max(last, 1))
	return k.try(low, high)
}

// rankInSample estimates how many of a sample, which is a share of the row, lie above the answer.
func (k *Kernels) rankInSample(share float64) float64 {
	s := &k.search
	law := s.goal.weights
	if law == nil {
		return min(share*float64(s.goal.amount), float64(len(s.sample)))
	}
	// A sample misses the few heavy values, but tells well how the light ones, which are dropped, add up.
	dropped := uint64(share * float64(law.Total-s.goal.amount))
	total := k.weighFrom(k.scratch[0], s.sample, law, s.least)
	if total <= dropped {
		return 0
	}
	kept := total - dropped
	found := k.quickselect(s.sample, goal{weights: law, amount: kept})
	_, atLeast, _, _ := k.set.PackBetween(s.spare[0], s.sample, found.value, infinity)
	// Of the values that tie there, only some are needed.
	surplusTies := float64(found.amount-kept) / float64(s.goal.amountOf(found.value))
	return float64(atLeast) - surplusTies
}
