package cpu

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// A group is 2,048 neighbouring tokens, as in a race. Its blocks fit in a tile.
const groupBlocks = rowop.RaceGroupTokens / tile.Block

func groupOf(block int32) int { return int(uint32(block) / groupBlocks) }

// groupSums is a row's weights, summed by group. To pick a token, only one group need then be weighed again.
type groupSums struct {
	// blocks lists those that may have weight.
	blocks []int32
	groups []uint64
	total  uint64
}

// blocksOf returns the listed blocks of one group.
func (g *groupSums) blocksOf(group int) []int32 {
	start, _ := slices.BinarySearch(g.blocks, int32(group*groupBlocks))
	return firstGroup(g.blocks[start:])
}

// replace corrects the sums for a token that is to have another weight than the computed one.
func (g *groupSums) replace(token int32, computed, weight uint32) {
	block := token / tile.Block
	if _, listed := slices.BinarySearch(g.blocks, block); !listed {
		return
	}
	// A fall wraps round, and adding it wraps back.
	change := uint64(weight) - uint64(computed)
	g.groups[groupOf(block)] += change
	g.total += change
}

// setWeight overwrites a token's entry among the weights of some blocks, if it lies in one.
func setWeight(weights []uint32, blocks []int32, token int32, weight uint32) {
	if i, listed := slices.BinarySearch(blocks, token/tile.Block); listed {
		weights[i*tile.Block+int(token%tile.Block)] = weight
	}
}

// firstGroup returns the blocks at the head of a rising list that share a group.
func firstGroup(blocks []int32) []int32 {
	n := min(len(blocks), groupBlocks)
	for n > 1 && groupOf(blocks[n-1]) != groupOf(blocks[0]) {
		n--
	}
	return blocks[:n]
}

// sumsOf returns the weights of a row whose maximum and cut-off are set.
func (k *Kernels) sumsOf(r *row) *groupSums {
	if !r.hasSums {
		k.sumResidual(&r.sums, r, nil, 0)
		r.hasSums = true
	}
	return &r.sums
}

// copySums overwrites sums with a summarised row's own, for a job to change.
// It is not ok if they differ from the summary, which means that the row has changed.
func (k *Kernels) copySums(sums *groupSums, r *row) (ok bool) {
	own := k.sumsOf(r)
	sums.blocks = append(sums.blocks[:0], own.blocks...)
	sums.groups = append(sums.groups[:0], own.groups...)
	sums.total = own.total
	return sums.total == r.law.Total
}

// sumResidual overwrites sums with the weights (p − beta · q)₊. Q may be nil, and is read only where p has weight.
func (k *Kernels) sumResidual(sums *groupSums, p, q *row, beta float32) {
	sums.blocks = p.blocksFrom(sums.blocks, leastWithWeight(p.law))
	sums.groups = tile.Resized(sums.groups, (p.blocks+groupBlocks-1)/groupBlocks)
	clear(sums.groups)
	k.runPass(pass{row: p, blocks: sums.blocks, step: (*Kernels).sumPart, sums: sums, q: q, beta: beta})
	sums.total = 0
	for _, sum := range sums.groups {
		sums.total += sum
	}
}

func (k *Kernels) sumPart(s *scratch, blocks []int32) {
	p := &k.pass
	for len(blocks) > 0 {
		group := firstGroup(blocks)
		p.sums.groups[groupOf(group[0])] = weighResidual(s, group, p.row, p.q, p.beta)
		blocks = blocks[len(group):]
	}
}

// weighResidual writes the weights (p − beta · q)₊ of a tile into the scratch, and returns their sum.
func weighResidual(s *scratch, blocks []int32, p, q *row, beta float32) uint64 {
	total := p.weigh(s, s.weights, blocks)
	if q == nil || total == 0 {
		return total
	}
	q.weigh(s, s.qWeights, blocks)
	return p.set.Subtract(s.weights, s.qWeights[:len(blocks)*tile.Block], beta)
}

// weigh writes the weights of a tile and returns their sum.
func (r *row) weigh(s *scratch, weights []uint32, blocks []int32) uint64 {
	law := r.law
	values := r.load(s, blocks)
	prefetch, step := r.prefetchAt(s, blocks[0])
	if law.Kind == rowop.Probs {
		return r.set.WeighProbs(weights, values, rowop.ProbScale(law.Max), prefetch, step)
	}
	return r.set.WeighLogits(weights, values, law.Max, law.Scale, law.Cutoff, prefetch, step)
}

// prefetchAt returns the stretch of the following row that matches this one's from a block on.
// Weighing is all arithmetic and leaves the memory idle, so that row is fetched meanwhile.
func (r *row) prefetchAt(s *scratch, block int32) (start *byte, step int) {
	if len(r.following) < r.blocks {
		return s.nothingToPrefetch(), 0
	}
	bytesPerBlock := len(r.following) / r.blocks
	const stepsPerBlock = tile.Block / tile.ValuesPerPrefetch
	return &r.following[int(block)*bytesPerBlock], (bytesPerBlock + stepsPerBlock - 1) / stepsPerBlock
}

// weightAt returns one token's weight in a summarised law.
func weightAt(law *rowop.Law, token int32) uint32 {
	value, _ := law.ValueAt(token)
	return law.Weight(value)
}

// hasWeight reports whether a token has weight in a summarised law. One that was
// picked by its weight has, unless the row has changed since.
func hasWeight(law *rowop.Law, token int32) bool {
	value, _ := law.ValueAt(token)
	return value <= law.Max && law.Weight(value) > 0
}
