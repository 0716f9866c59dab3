package ascend

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// The types in this file are those of slots.h, verify_plan.h, draft.h and bitmask.h in kernels/ascend, which say what
// each field means. A [step.Array] has the layout of the kernels' own.

type slotRecord struct {
	length               int64
	finish               uint64
	allowed, notStops    uint64
	buckets              uint64
	key                  uint64
	minTokens, maxTokens int64
	target, draft        samplingRecord
	penalties            rowop.Penalties
	vocab, allowedWidth  uint32
	penalised            uint32
	filterDrafts         uint32
}

// The sizes of the records that only the kernels read and write.
const (
	roundBytes = 16
	nodeBytes  = 16
)

// blockBytes is the size of all that the row kernels write about one row of so many tiles.
func blockBytes(tiles int) int {
	return sizeOf[summaryRecord]() + sizeOf[outcomeRecord]() + tiles*(sizeOf[surveyRecord]()+totalsBytes+shortlistBytes)
}

type workspaceRecord struct {
	slots, rounds        uint64
	nodes, siblings      uint64
	laws, jobs, blocks   uint64
	slotCount, maxDrafts uint32
	tiles, rowsPerRound  uint32
}

type verifyArgument struct {
	space                           workspaceRecord
	slots, draftCounts, rowStarts   step.Array
	drafts, parents                 step.Array
	logits, mask                    step.Array
	draftRows, hasDraftRows, commit step.Array
	tokens, counts, errors          step.Array
	path, finish                    step.Array
	logprobs, ranks                 step.Array
	topTokens, topLogprobs          step.Array
	chosenLogprobs                  step.Array
	draftRowsPerSlot                int64
	draftLayout, draftRowLayout     step.Layout
}

func verifyArgumentOf(space workspaceRecord, call *step.Verify) verifyArgument {
	return verifyArgument{
		space:            space,
		slots:            call.Slots,
		draftCounts:      call.DraftCounts,
		rowStarts:        call.RowStarts,
		drafts:           call.Drafts,
		parents:          call.Parents,
		logits:           call.Logits,
		mask:             call.Mask,
		draftRows:        call.DraftRows,
		hasDraftRows:     call.HasDraftRows,
		commit:           call.Commit,
		tokens:           call.Tokens,
		counts:           call.Counts,
		errors:           call.Errors,
		path:             call.Path,
		finish:           call.Finish,
		logprobs:         call.Logprobs,
		ranks:            call.Ranks,
		topTokens:        call.TopTokens,
		topLogprobs:      call.TopLogprobs,
		chosenLogprobs:   call.ChosenLogprobs,
		draftRowsPerSlot: call.DraftRowsPerSlot,
		draftLayout:      call.DraftLayout,
		draftRowLayout:   call.DraftRowLayout,
	}
}

type draftArgument struct {
	space                           workspaceRecord
	slots, logits                   step.Array
	earlier, earlierCounts, parents step.Array
	tokens, errors                  step.Array
}

func draftArgumentOf(space workspaceRecord, call *step.Draft) draftArgument {
	return draftArgument{
		space:         space,
		slots:         call.Slots,
		logits:        call.Logits,
		earlier:       call.Earlier,
		earlierCounts: call.EarlierCounts,
		parents:       call.Parents,
		tokens:        call.Tokens,
		errors:        call.Errors,
	}
}

type maskArgument struct {
	logits, mask, rows step.Array
	addresses          uint64
	count, spans       uint32
}
