package cuda

import (
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// The types in this file have the layout of their namesakes in kernels/cuda/jobs.cuh, which explains them.

const (
	anyWords = ^uint32(0)
	// pending is in each result word until the kernel has written it.
	pending = ^uint64(0)

	drawResults, topResults, lawResults = 2, kernels.MaxLogprobs, 3

	maxThreads, maxClusterBlocks = 1024, 16
	// bitmaskThreadBytes is how much of a row one thread masks.
	bitmaskThreadBytes = 4 * 16
)

type extrasJob struct {
	allowed, seen, own                uint64
	allowedWords, seenCount, ownCount uint32
	_                                 uint32
	penalties                         rowop.Penalties
}

type lawJob struct {
	values, mask, extras uint64
	topP                 uint64
	width, maskWords     uint32
	topK                 uint32
	scale, floor         float32
	max, cutoff          float32
	dtype                kernels.DType
	kind                 rowop.Kind
	lenient              bool
}

type drawJob struct {
	p, q          lawJob
	random, fixed uint64
	fixedCount    uint32
	beta          float32
	fewFixed      [5]rowop.TokenWeight
}

type records struct {
	mapped uint64
	within [240]uint64
}

type batchParameters struct {
	results                  uint64
	draws, tops, laws, reads uint32
	records                  records
}

type maskedRow struct{ logits, mask uint64 }

type bitmaskParameters struct {
	first                   maskedRow
	logitsPitch, maskPitch  uint64
	width, maskWords, tiles uint32
	dtype                   kernels.DType
	records                 records
}
