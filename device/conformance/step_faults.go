package conformance

import (
	"slices"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// A round gets one fault at most, so that its code does not hang on the order of a device's checks.

// spoilDrafts gives a round a bad count, draft or parent. The rules judge those for which it sets no code.
func (w *verifyWriter) spoilDrafts(round *stepRound, request *engineRequest) {
	canGrow := w.limit < w.mostDrafts(w.trees)
	at := w.IntN(max(1, len(round.drafts)))
	switch kind := w.IntN(7); {
	case kind == 0 && !w.byStarts:
		w.growDrafts(round, request, 0)
		round.count = pick[int64](w.source, -1, -7, -1<<31, -1<<40)
		round.fail(step.BadShape, "the count is negative")
	case kind <= 1:
		w.growDrafts(round, request, w.mostDrafts(w.trees)+1)
		round.fail(step.TooLarge, "there are too many drafts")
	case kind == 2 && canGrow:
		w.growDrafts(round, request, w.limit+1)
		for i := range round.parents {
			round.parents[i] = int64(i - 1)
		}
		round.fail(step.BadShape, "the drafts are too deep for the tokens")
	case kind == 3 && canGrow && w.call.DraftRowLayout == step.BySlot && round.readsQ(request):
		w.growDrafts(round, request, int(w.call.DraftRowsPerSlot)+1)
		round.fail(step.BadShape, "the slot has too few rows of q")
		if round.count > int64(w.mostDrafts(w.trees)) {
			round.code = step.TooLarge
		}
	case len(round.drafts) == 0:
	case kind == 4 && w.trees:
		round.parents[at] = pick(w.source, int64(at), int64(at+1), -2, 1<<30, 1<<40-1)
		round.fault = "a parent is no earlier draft"
	case kind == 5 && w.trees:
		round.drafts[at] = round.drafts[slices.Index(round.parents, round.parents[at])]
		round.fault = "a sibling may be repeated"
	default:
		round.drafts[at] = pick(w.source, -2, int64(max(w.width, w.draftWidth)), 1<<31-1, -1<<31, 1<<40)
		round.fault = "a draft is no token"
	}
}

// readsQ reports whether every device must look for the round's rows of q.
func (r *stepRound) readsQ(request *engineRequest) bool {
	deterministic := request.draftTemperature != nil && *request.draftTemperature == 0
	return r.hasQ && !request.Settings.IsGreedy() && request.Settings.Rule != kernels.Invariant && !deterministic
}

// spoilRows gives a node a row that is no law. It fails the round only if the rules need that row.
func (w *verifyWriter) spoilRows(rows *nodeRows, request *engineRequest) {
	switch kind := w.IntN(5); {
	case kind == 0 && w.hasMask:
		clear(rows.mask)
	case kind == 1 && w.hasQ:
		rows.draft[w.IntN(len(rows.draft))] = pick(w.source, notANumber, infinity, -1)
	case kind == 2 && w.hasQ:
		noMass := -infinity
		if w.call.DraftRowsAreProbs {
			noMass = 0
		}
		rows.draft = slices.Repeat([]float32{noMass}, len(rows.draft))
	case kind == 3:
		rows.target = slices.Repeat([]float32{-infinity}, len(rows.target))
	default:
		token := pick(w.source, w.favourite(request), w.Int32N(int32(w.config.Vocab)))
		rows.target[token] = pick(w.source, notANumber, -notANumber, infinity)
	}
}

// overrunLastRound makes the last round reach beyond an array that has been laid out.
func (w *verifyWriter) overrunLastRound() {
	last := len(w.rounds) - 1
	round := w.rounds[last]
	if round.fault != "" || round.slot == step.NoSlot {
		return
	}
	c := &w.call
	switch kind := w.IntN(5); {
	case kind == 0 && len(round.drafts) > 0:
		c.Drafts.Rows--
		c.Parents.Rows = min(c.Parents.Rows, c.Drafts.Rows)
		round.fail(step.BadShape, "the last draft lies outside the drafts")
	case kind == 1 && len(round.drafts) > 0 && c.DraftRowLayout == step.ByDraft && round.readsQ(w.requests[round.slot]):
		c.DraftRows.Rows--
		round.fail(step.BadShape, "the last row of q lies outside the draft rows")
	case kind == 2 && w.byStarts:
		w.memory.set(&c.RowStarts, last+1, 0, pick[int64](w.source, -1, -1<<31, -1<<40))
		round.fail(step.BadShape, "the rows end before they start")
	case kind == 3 && w.byStarts:
		w.memory.set(&c.RowStarts, last+1, 0, pick[int64](w.source, 1<<31-1, 1<<40+c.Logits.Rows))
		round.fail(step.TooLarge, "the rows end far beyond the logits")
	case kind == 3 && c.DraftCounts.Stride != 0:
		w.memory.set(&c.DraftCounts, last, 0, pick[int64](w.source, 1<<31-1, 1<<40))
		round.fail(step.TooLarge, "the count is huge")
	default:
		c.Logits.Rows--
		c.Mask.Rows = min(c.Mask.Rows, c.Logits.Rows)
		round.fail(step.BadShape, "the last row lies outside the logits")
	}
}
