package cuda

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// This file mirrors kernels/cuda/step/launch.cuh, field for field. The comments there say what each one means.

// The kernels' limits and sizes.
const (
	stepThreads    = 512
	stepMaxVocab   = 1 << 20
	maxWindowRows  = 32
	maxCrewBlocks  = 16
	stepTileTokens = 2048
	// A row's scratch ends with a peak of peakBytes for each peakTokens tokens.
	peakTokens = 8
	peakBytes  = 2

	nodeBytes         = 192
	blockScratchBytes = 76416
	rowScratchBytes   = 4352
	rowsPerBlock      = 5
)

// slotRules and slotReports number the settings' words.
var (
	slotRules   = map[kernels.Rule]uint32{kernels.Block: 0, kernels.Token: 1, kernels.Invariant: 2}
	slotReports = map[kernels.LogprobsMode]uint32{kernels.RawLogprobs: 1, kernels.TemperedLogprobs: 2, kernels.ProcessedLogprobs: 3}
)

const certainReport = 4

type slotList struct {
	addr  uint64
	count uint32
}

type slotWord struct {
	token               int32
	first, prefixLength uint32
}

type slotSampling struct {
	topP                      uint64
	scale, filterScale, floor float32
	topK                      uint32
	order                     uint32
	greedy                    bool
}

type slotRecord struct {
	generator kernels.Generator
	length    uint32
	finish    int32
	seen      slotList
	recent    [kernels.MaxBadWordTokens]int32

	vocab                    uint32
	rule                     uint32
	minTokens, maxTokens     uint32
	target, draft            slotSampling
	penalties                rowop.Penalties
	penalizes, filtersDrafts bool
	reportMode               uint32
	reportScale              float32
	alternatives             uint32
	bias, earlyBias          slotList
	stops, chosen            slotList
	allowed                  slotList
	words                    slotList
	prefixes                 uint64
	columns                  slotList
	mappedColumns            uint32
}

type stepArray struct {
	addr        uint64
	stride      int64
	rows, width uint32
	element     step.Type
}

type stepGrid struct {
	slots, blocks, rows uint64
	rowBytes            uint32
	slotCount, rounds   uint32
	maxDrafts           uint32
	hostPolls           bool
	teamBlocks          uint32
	windowRows          uint32
	countingBlocks      uint32
}

type verifyCall struct {
	grid                        stepGrid
	draftLayout, draftRowLayout step.Layout
	draftRowsPerSlot            uint32
	draftRowsAreProbs           bool

	slots, draftCounts, rowStarts, drafts, parents, logits, mask, draftRows, hasDraftRows, commit stepArray
	tokens, counts, errors, path, finish, logprobs, ranks, topTokens, topLogprobs, chosenLogprobs stepArray
}

type draftCall struct {
	grid                                                           stepGrid
	slots, logits, earlier, earlierCounts, parents, tokens, errors stepArray
}
