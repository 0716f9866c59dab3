package cuda

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// This file mirrors kernels/cuda/step/launch.cuh, field for field. The comments there say what each one means.

// The kernels' limits and sizes.
const (
	stepThreads           = 512
	stepMaxVocab          = 1 << 20
	maxScratches          = 1023
	maxTeamBlocks         = 256
	maxCrewBlocks         = 32
	maxWindowJobs         = 32
	maxStagedTiles        = 4
	maxShortChainRows     = 32
	maxSimpleAlternatives = 20
	maxSimpleVocab        = 1 << 18
	stepTileTokens        = 2048
	// A row has a peak of peakBytes for each peakTokens tokens.
	peakTokens       = 8
	peakBytes        = 2
	peakRowsPerBlock = 5

	nodeBytes         = 192
	stagedTileBytes   = 4 * stepTileTokens
	blockScratchBytes = 178176
	fixedSharedBytes  = 49040
	// A stage has a peak for each thread, before its tiles.
	stagedPeaksBytes = peakBytes * stepThreads
)

// slotRules and slotReports list the settings' words by their numbers.
var (
	slotRules   = []kernels.Rule{kernels.Block, kernels.Token, kernels.Invariant}
	slotReports = []kernels.LogprobsMode{"", kernels.RawLogprobs, kernels.TemperedLogprobs, kernels.ProcessedLogprobs}
)

const certainReport = 4

// simplicity is the kind of simple round that a slot's settings allow.
type simplicity uint8

const (
	notSimple simplicity = iota
	simplyGreedy
	simplyFiltered
	simplyTempered
	simpleWithoutQ
	simpleUnmasked
)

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
	greedy                    uint32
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
	editsRaise               bool
	simplicity               simplicity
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
	rowBytes    int64
	rows, width uint32
	element     step.Type
}

// answer is the word that ends a round for a host that polls.
type answer uint64

func (a answer) succeeded() bool { return step.Code(uint16(a)) == step.OK }
func (a answer) row() int32      { return int32(uint16(a >> 16)) }
func (a answer) token() int32    { return int32(a >> 32) }

type stepGrid struct {
	slots, blocks, peaks      uint64
	peakRowBytes              uint32
	scratches, slotCount      uint32
	tiles                     uint32
	maxDrafts                 uint32
	hostPolls, borrowsScratch bool
	hasSimpleRounds           bool
	simpleRows                uint8
	windowJobs, crewBlocks    uint32
	countingBlocks            uint32
	shortTiles                uint32
}

type verifyCall struct {
	grid                        stepGrid
	draftLayout, draftRowLayout step.Layout
	draftRowsPerSlot            uint32
	draftRowsAreProbs           bool

	slots, draftCounts, hasDraftRows, commit, rowStarts, logits, mask, draftRows, drafts, parents stepArray
	tokens, counts, errors, path, finish, logprobs, ranks, topTokens, topLogprobs, chosenLogprobs stepArray
}

type draftCall struct {
	grid                                                           stepGrid
	slots, earlierCounts, logits, earlier, parents, tokens, errors stepArray
}
