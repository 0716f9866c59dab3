package conformance

import (
	"fmt"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// draftWriter makes one random drafting step.
type draftWriter struct {
	*engine
	call   step.Draft
	memory callMemory
	rounds []*draftRound

	trees, hasCounts bool
	// columns is the width of the matrix of earlier drafts.
	columns, width int
	logitType      kernels.DType
}

type draftRound struct {
	slot int64
	// count is the number of earlier drafts that the call declares.
	count int64
	// parents has one more entry than earlier.
	earlier, parents []int64
	logits           kernels.Row
	// code is set if the step's own checks must fail the round.
	code step.Code
}

func (e *engine) draftStep(number int) {
	w := &draftWriter{engine: e, trees: e.oneIn(2), hasCounts: e.oneIn(2), logitType: pick(e.source, floatTypes...)}
	limit := w.mostDrafts(w.trees)
	w.columns = w.IntN(max(1, limit))
	if w.faulty && w.oneIn(4) {
		w.columns = limit
	}
	slots := make([]int64, 1+w.IntN(w.config.Slots))
	for i := range slots {
		slots[i] = w.Int64N(int64(len(w.requests)))
		if w.oneIn(10) {
			slots[i] = step.NoSlot
		} else if w.faulty && w.oneIn(8) {
			slots[i] = w.badSlot()
		}
	}
	w.width = w.chooseDraftWidth(slots)
	for _, slot := range slots {
		w.rounds = append(w.rounds, w.newRound(slot))
	}
	w.layOut(slots)
	for i, round := range w.rounds {
		w.expectRound(i, round)
	}
	w.memory.arrays = draftArrays(&w.call)
	title := fmt.Sprintf("drafting step %d, with %s", number, outlineArrays(w.memory.arrays))
	e.calls = append(e.calls, call{title: title, draft: new(w.call), memory: new(w.memory)})
}

func (w *draftWriter) newRound(slot int64) *draftRound {
	request := w.requestFor(slot)
	round := &draftRound{slot: slot, count: int64(w.columns)}
	if w.hasCounts {
		round.count = w.Int64N(int64(w.columns + 1))
	}
	for i := range round.count + 1 {
		parent := i - 1
		if w.trees && w.oneIn(2) {
			parent = pick(w.source, -1, w.Int64N(i+1)-1)
		}
		round.parents = append(round.parents, parent)
	}
	for range round.count {
		round.earlier = append(round.earlier, int64(w.favourite(request)))
	}
	if round.count > 0 && w.oneIn(8) {
		round.earlier[w.Int64N(round.count)] = kernels.Padding
	}
	values := w.draftValues(request, w.targetValues(request, 0), w.width)
	switch {
	case slot == step.NoSlot:
	case !w.isStarted(slot):
		round.code = step.UnknownRequest
	case round.count >= int64(w.mostDrafts(w.trees)):
		round.code = step.TooLarge
	case w.faulty && w.oneIn(3):
		w.spoil(round, values)
	}
	round.logits = encode(w.logitType, values...)
	return round
}

func (w *draftWriter) spoil(round *draftRound, values []float32) {
	switch kind := w.IntN(5); {
	case kind == 0 && w.hasCounts:
		round.count = pick(w.source, -1, int64(w.columns+1), 1<<31-1, 1<<40)
		round.code = step.BadShape
	case kind == 1 && round.count > 0:
		round.earlier[w.Int64N(round.count)] = pick[int64](w.source, -2, -1<<40, 1<<31-1, int64(w.config.Vocab))
	case kind == 2 && w.trees:
		round.parents[round.count] = pick(w.source, -2, round.count, 1<<40-1)
	case kind == 3:
		for i := range values {
			values[i] = -infinity
		}
	default:
		values[w.IntN(len(values))] = pick(w.source, notANumber, infinity)
	}
}

func (w *draftWriter) layOut(slots []int64) {
	c := &w.call
	var counts []int64
	var logits []kernels.Row
	for _, round := range w.rounds {
		counts = append(counts, round.count)
		logits = append(logits, round.logits)
	}
	c.Slots = w.memory.addVector(w.source, slots)
	c.Logits = w.memory.addRows(w.source, w.logitType, w.width, logits)
	if w.hasCounts {
		c.EarlierCounts = w.memory.addVector(w.source, counts)
	}
	if w.trees {
		c.Parents = w.addMatrix(w.columns+1, integerFiller, func(r *draftRound) []int64 { return r.parents })
	}

	// An engine keeps a round's drafts in one matrix, and has the next written into its next column.
	w.memory.beginResults()
	drafts := w.addMatrix(w.columns+1, resultFiller, func(r *draftRound) []int64 { return r.earlier })
	if w.columns > 0 || w.oneIn(2) {
		c.Earlier = drafts
		c.Earlier.Width = int64(w.columns)
	}
	c.Tokens = drafts
	c.Tokens.Addr = uint64(offsetOf(&drafts, 0, w.columns))
	c.Tokens.Width = 1
	if w.oneIn(2) {
		c.Tokens = w.memory.add(w.source, pick(w.source, step.Int32, step.Int64), len(slots), 1, resultFiller)
	}
	if !w.oneIn(4) {
		c.Errors = w.memory.add(w.source, step.Int32, len(slots), 1, resultFiller)
	}
	w.memory.endResults()
}

// addMatrix appends a row of integers for each round. What a short row leaves stays as filler.
func (w *draftWriter) addMatrix(width int, filler byte, rowOf func(*draftRound) []int64) step.Array {
	a := w.memory.add(w.source, pick(w.source, step.Int32, step.Int64), len(w.rounds), width, filler)
	for r, round := range w.rounds {
		for column, value := range rowOf(round) {
			w.memory.set(&a, r, column, value)
		}
	}
	return a
}

func (w *draftWriter) expectRound(r int, round *draftRound) {
	drafts := []kernels.Draft{{Token: kernels.Padding}}
	code := round.code
	about := fmt.Sprintf("round %d: slot %d, %d of the earlier drafts %v", r, round.slot, round.count, round.earlier)
	if w.trees {
		about += fmt.Sprintf(", parents %v", round.parents)
	}
	if code == step.OK && round.slot != step.NoSlot {
		request := w.requests[round.slot]
		input := kernels.DraftInput{
			Request:     request.Request,
			Logits:      round.logits,
			Earlier:     nearestInt32s(round.earlier),
			Temperature: request.draftTemperature,
		}
		if w.trees {
			input.Parents = nearestInt32s(round.parents)
		}
		// The plain device fails only when it is asked to read device memory.
		_ = w.verifier.Draft([]kernels.DraftInput{input}, drafts)
		code = step.CodeOf(drafts[0].Err)
		about += fmt.Sprintf("\nrequest: %v\nthe rules give the draft %d, %v", request, drafts[0].Token, drafts[0].Err)
	}
	w.memory.rounds = append(w.memory.rounds, about)
	w.memory.expectIntegers(&w.call.Tokens, r, drafts[0].Token)
	w.memory.expectIntegers(&w.call.Errors, r, int32(code))

	outcome := "draft " + code.String()
	if code == step.OK && drafts[0].Token == kernels.Padding {
		outcome = "no draft made"
	}
	w.outcomes[outcome]++
}
