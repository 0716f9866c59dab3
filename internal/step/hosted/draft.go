package hosted

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// DraftBatch is to a drafting step what [Batch] is to a verifying one. Call Gather, draft the Inputs, and call Scatter.
type DraftBatch struct {
	// MaxDrafts is that of the [step.Config].
	MaxDrafts int
	// Device names the memory that holds Logits, or is empty for the host's. Every other array must be in host memory.
	Device string

	// Inputs are those that passed the step's own checks, in order. Drafts has room for their outcomes.
	Inputs []kernels.DraftInput
	Drafts []kernels.Draft

	entries []draftEntry
}

type draftEntry struct {
	code step.Code
	// input is the index in Inputs, or notRun.
	input            int
	earlier, parents []int32
}

// Gather reads a checked call.
func (b *DraftBatch) Gather(call *step.Draft, slots []Slot) {
	b.entries = resized(b.entries, int(call.Slots.Rows))
	b.Inputs = b.Inputs[:0]
	for r := range call.Slots.Rows {
		e := &b.entries[r]
		e.input = notRun
		e.code = b.gatherRound(e, call, r, slots)
	}
	b.Drafts = resized(b.Drafts, len(b.Inputs))
}

func (b *DraftBatch) gatherRound(e *draftEntry, call *step.Draft, r int64, slots []Slot) step.Code {
	slot := load(&call.Slots, r, 0)
	earlier := call.Earlier.Width
	if call.EarlierCounts.Present() {
		earlier = load(&call.EarlierCounts, r, 0)
	}
	switch {
	case slot == step.NoSlot:
		return step.OK
	case !isStarted(slots, slot):
		return step.UnknownRequest
	case earlier < 0 || earlier > call.Earlier.Width:
		return step.BadShape
	case earlier >= mostDrafts(b.MaxDrafts, &call.Parents):
		return step.TooLarge
	}
	e.earlier = appendColumns(e.earlier[:0], &call.Earlier, r, earlier)
	e.parents = e.parents[:0]
	if call.Parents.Present() {
		e.parents = appendColumns(e.parents, &call.Parents, r, earlier+1)
	}
	e.input = len(b.Inputs)
	b.Inputs = append(b.Inputs, kernels.DraftInput{
		Request:     slots[slot].Request,
		Logits:      view(&call.Logits, b.Device, r, call.Logits.Width),
		Earlier:     e.earlier,
		Parents:     e.parents,
		Temperature: slots[slot].DraftTemperature,
	})
	return step.OK
}

func appendColumns(list []int32, a *step.Array, row, columns int64) []int32 {
	for column := range columns {
		list = append(list, int32(load(a, row, column)))
	}
	return list
}

// Scatter writes every element of the call's results.
func (b *DraftBatch) Scatter(call *step.Draft) {
	for r := range call.Slots.Rows {
		e := &b.entries[r]
		token := int32(kernels.Padding)
		code := e.code
		if e.input != notRun {
			token = b.Drafts[e.input].Token
			code = step.CodeOf(b.Drafts[e.input].Err)
		}
		store(&call.Tokens, r, 0, token)
		store(&call.Errors, r, 0, int32(code))
	}
}
