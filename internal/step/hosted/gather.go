package hosted

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// Batch turns a verifying step into rounds, and their verdicts into its results.
// Call Gather, verify the Rounds, and then call Commit and Scatter. Used again, it allocates nothing.
type Batch struct {
	// MaxDrafts is that of the [step.Config].
	MaxDrafts int
	// Device names the memory that holds Logits, Mask and DraftRows, or is empty for the host's.
	// Every other array must be in host memory.
	Device string

	// Rounds are those that passed the step's own checks, in order. Verdicts has room for theirs.
	Rounds   []kernels.Round
	Verdicts []kernels.Verdict

	// entries has one for each round of the call.
	entries []entry
	// taken marks the slots that the call has named so far.
	taken []bool
}

// entry is one round of the call, and the memory that its kernels.Round points to.
type entry struct {
	slot    int64
	code    step.Code
	commits bool
	// round is the index in Rounds, or notRun.
	round int

	drafts, parents         []int32
	logits, mask, draftRows []kernels.Row
	// unreported is the slot's request without its log-probabilities, for a call that has no room for them.
	unreported kernels.Request
}

const notRun = -1

// place says where a round lies in the call's arrays.
type place struct {
	round, slot int64
	// firstRow is its first row of the logits.
	firstRow, drafts int64
}

// first returns the index of the round's first entry in an array of this layout.
func (p place) first(layout step.Layout, perSlot int64) int64 {
	switch layout {
	case step.ByDraft:
		return p.firstRow - p.round
	case step.BySlot:
		return p.slot * perSlot
	}
	return p.firstRow
}

// Gather reads a checked call. It reads each integer once, so a caller that rewrites them meanwhile gets no wild access.
func (b *Batch) Gather(call *step.Verify, slots []Slot) {
	b.entries = resized(b.entries, int(call.Slots.Rows))
	b.taken = resized(b.taken, len(slots))
	clear(b.taken)
	b.Rounds = b.Rounds[:0]
	nextRow := int64(0)
	for r := range call.Slots.Rows {
		at := place{round: r, slot: load(&call.Slots, r, 0), firstRow: nextRow}
		if call.RowStarts.Present() {
			at.firstRow = load(&call.RowStarts, r, 0)
			at.drafts = load(&call.RowStarts, r+1, 0) - at.firstRow - 1
		} else {
			at.drafts = load(&call.DraftCounts, r, 0)
			nextRow += max(at.drafts, 0) + 1
		}
		e := &b.entries[r]
		e.slot = at.slot
		e.commits = isSet(&call.Commit, r)
		e.round = notRun
		e.code = b.gatherRound(e, call, at, slots)
	}
	b.Verdicts = resized(b.Verdicts, len(b.Rounds))
}

// forgetRows drops the pointers into the caller's memory, which may be freed once the call returns.
func (b *Batch) forgetRows() {
	for r := range b.entries {
		e := &b.entries[r]
		clear(e.logits)
		clear(e.mask)
		clear(e.draftRows)
	}
}

func (b *Batch) gatherRound(e *entry, call *step.Verify, at place, slots []Slot) step.Code {
	switch {
	case at.slot == step.NoSlot:
		return step.OK
	case !isStarted(slots, at.slot):
		return step.UnknownRequest
	case b.taken[at.slot]:
		return step.OutOfOrder
	}
	b.taken[at.slot] = true
	slot := slots[at.slot]
	switch {
	case at.drafts < 0:
		return step.BadShape
	case at.drafts > mostDrafts(b.MaxDrafts, &call.Parents):
		return step.TooLarge
	case !e.readDrafts(call, at) || !e.viewRows(call, at, b.Device):
		return step.BadShape
	case !hasRoomForLogprobs(call, &slot.Request.Settings) || !e.hasRoomForTokens(call):
		return step.BadShape
	}

	round := kernels.Round{
		Request:          slot.Request,
		Drafts:           e.drafts,
		Parents:          e.parents,
		Logits:           e.logits,
		Mask:             e.mask,
		DraftTemperature: slot.DraftTemperature,
	}
	if call.DraftRowsAreProbs {
		round.DraftProbs = e.draftRows
	} else {
		round.DraftLogits = e.draftRows
	}
	if !call.Logprobs.Present() && slot.Request.Settings.Logprobs != kernels.Off {
		e.unreported = *slot.Request
		e.unreported.Settings.Logprobs = kernels.Off
		round.Request = &e.unreported
	}
	e.round = len(b.Rounds)
	b.Rounds = append(b.Rounds, round)
	return step.OK
}

func mostDrafts(configured int, parents *step.Array) int64 {
	if parents.Present() {
		return int64(configured)
	}
	return int64(min(configured, step.MaxChainDrafts))
}

// readDrafts reports false if the round's drafts lie outside their array.
func (e *entry) readDrafts(call *step.Verify, at place) bool {
	first := at.first(call.DraftLayout, 0)
	if call.DraftLayout == step.ByRow {
		first++
	}
	if !holds(&call.Drafts, first, at.drafts) {
		return false
	}
	e.drafts = e.drafts[:0]
	e.parents = e.parents[:0]
	for i := first; i < first+at.drafts; i++ {
		e.drafts = append(e.drafts, int32(load(&call.Drafts, i, 0)))
		if call.Parents.Present() {
			e.parents = append(e.parents, int32(load(&call.Parents, i, 0)))
		}
	}
	return true
}

// viewRows reports false if the round's rows lie outside their arrays.
func (e *entry) viewRows(call *step.Verify, at place, device string) bool {
	if !holds(&call.Logits, at.firstRow, at.drafts+1) {
		return false
	}
	e.logits = appendRows(e.logits[:0], &call.Logits, device, at.firstRow, at.drafts+1)
	e.mask = e.mask[:0]
	if call.Mask.Present() {
		e.mask = appendRows(e.mask, &call.Mask, device, at.firstRow, at.drafts+1)
	}
	e.draftRows = e.draftRows[:0]
	if !call.DraftRows.Present() || !isSet(&call.HasDraftRows, at.round) {
		return true
	}
	first := at.first(call.DraftRowLayout, call.DraftRowsPerSlot)
	beyondSlot := call.DraftRowLayout == step.BySlot && at.drafts > call.DraftRowsPerSlot
	if beyondSlot || !holds(&call.DraftRows, first, at.drafts) {
		return false
	}
	e.draftRows = appendRows(e.draftRows, &call.DraftRows, device, first, at.drafts)
	e.hideRowsOfPadding()
	return true
}

// hideRowsOfPadding drops each row of q that the rules would take for a sign that a draft of -1 was really sampled.
// An engine leaves stale rows there. In a chain it is the row before that draft, and in a tree the draft's own.
func (e *entry) hideRowsOfPadding() {
	for i, token := range e.drafts {
		row := i
		if len(e.parents) > 0 {
			row++
		}
		if token == kernels.Padding && row < len(e.draftRows) {
			e.draftRows[row] = kernels.Row{}
		}
	}
}

// hasRoomForTokens reports whether Tokens can hold the deepest path and one more token.
// It leaves parents that make no tree for the rules to refuse.
func (e *entry) hasRoomForTokens(call *step.Verify) bool {
	if int64(len(e.drafts)) < call.Tokens.Width {
		return true
	}
	// A depth of 0 marks a draft that was never made, or follows from one.
	var depths [step.MaxTreeDrafts]int16
	for i, token := range e.drafts {
		parent := i - 1
		if len(e.parents) > 0 {
			parent = int(e.parents[i])
		}
		switch {
		case token == kernels.Padding:
		case parent == -1:
			depths[i] = 1
		case parent >= 0 && parent < i && depths[parent] > 0:
			depths[i] = depths[parent] + 1
		}
		if int64(depths[i]) >= call.Tokens.Width {
			return false
		}
	}
	return true
}

func hasRoomForLogprobs(call *step.Verify, settings *kernels.Settings) bool {
	if !call.Logprobs.Present() {
		return true
	}
	return int64(settings.Logprobs) <= call.TopTokens.Width && int64(len(settings.LogprobTokenIDs)) <= call.ChosenLogprobs.Width
}
