package cpu

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// setWeight overwrites a token's entry among the weights of some blocks, if it lies in one.
func setWeight(weights []uint32, blocks []int32, token int32, weight uint32) {
	if i, listed := slices.BinarySearch(blocks, token/tile.Block); listed {
		weights[i*tile.Block+int(token%tile.Block)] = weight
	}
}

// residual is the weights (p − beta · q)₊. Without a q, those are p's own.
type residual struct {
	p, q *row
	beta float32
}

// weigh writes the weights of a tile into the scratch, and returns their sum. Q is read only where p has weight.
func (r residual) weigh(s *scratch, blocks []int32) uint64 {
	total := r.p.weigh(s, s.weights, blocks)
	if r.q == nil || total == 0 {
		return total
	}
	r.q.weigh(s, s.qWeights, blocks)
	return r.p.set.Subtract(s.weights, s.qWeights[:len(blocks)*tile.Block], r.beta)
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
