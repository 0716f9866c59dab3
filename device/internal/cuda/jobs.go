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

	maxSteps    = 16
	ledgerBytes = 768
	unsound     = 0xffffffff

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

type chainRule uint8

const (
	greedyRule chainRule = iota
	targetOnlyRule
	tokenRule
	blockRule
)

type chainJob struct {
	seed, counter, topP             uint64
	width, draftWidth, topK, drafts uint32
	scale, floor, draftScale        float32
	dtype, draftType                kernels.DType
	draftKind                       rowop.Kind
	rule                            chainRule
}

type stepJob struct {
	values, draftValues, mask uint64
	maskWords, token          uint32
}

// chainRecord travels without the steps that no chain of its launch has.
type chainRecord struct {
	chainJob
	steps [maxSteps]stepJob
}

type chainsParameters struct {
	results, ledgers     uint64
	chains, steps, sides uint32
	records              records
}

type maskedRow struct{ logits, mask uint64 }

type bitmaskParameters struct {
	first                   maskedRow
	logitsPitch, maskPitch  uint64
	done, arrivals          uint64
	width, maskWords, tiles uint32
	dtype                   kernels.DType
	listed                  uint64
	few                     [16]maskedRow
}
