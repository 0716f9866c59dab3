package cuda

import (
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// The types in this file have the layout of those in kernels/cuda/rows/jobs.cuh, which explains them.

// anyWords is the length of a mask that allows every token.
const anyWords = ^uint32(0)

// maskWords leaves out the words that no row is wide enough for.
func maskWords(words int) uint32 { return uint32(min(words, kernels.MaxVocab/32)) }

type lawRecord struct {
	values, mask, allowed, seen, own uint64
	topP                             uint64
	width, maskWords, allowedWords   uint32
	seenCount, ownCount, topK        uint32
	scale, filterScale, floor        float32
	max, cutoff                      float32
	penalties                        rowop.Penalties
	dtype                            kernels.DType
	kind                             rowop.Kind
	order                            rowop.Order
	lenient                          bool
}

type rowOperation uint32

const (
	summarizeOperation rowOperation = iota
	drawOperation
	raceOperation
	topOperation
	rankOperation
)

// The number of result words of each operation. A top job has one for each token.
const (
	summaryResults = 3
	drawResults    = 2
	raceResults    = 1
	rankResults    = 1
)

type jobRecord struct {
	p, q                           lawRecord
	results, fixed, random         uint64
	fixedCount, position, topCount uint32
	beta, least                    float32
	operation                      rowOperation
}

type readsParameters struct{ addresses, results, count uint64 }

type maskedRow struct{ logits, mask uint64 }

type bitmaskParameters struct {
	first                           maskedRow
	logitsPitch, maskPitch          uint64
	indices, indexPitch, indexLimit uint64
	done, arrivals                  uint64
	width, maskWords, tiles         uint32
	dtype                           kernels.DType
	wideIndices                     bool
	listed                          uint64
	few                             [16]maskedRow
}
