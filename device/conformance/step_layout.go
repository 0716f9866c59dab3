package conformance

import (
	"fmt"
	"slices"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// This file puts the rounds of a verifying step into arrays, and the rules' verdicts beside them.

func (w *verifyWriter) layOutInputs() {
	c := &w.call
	c.Slots = w.addForEachRound(func(r *stepRound) int64 { return r.slot })
	starts := []int64{0}
	var drafts, parents []int64
	var logits, mask []kernels.Row
	for _, round := range w.rounds {
		if c.DraftLayout == step.ByRow {
			const neverRead = -7
			drafts = append(drafts, neverRead)
			parents = append(parents, neverRead)
		}
		drafts = append(drafts, round.drafts...)
		parents = append(parents, round.parents...)
		logits = append(logits, round.logits...)
		mask = append(mask, round.mask...)
		starts = append(starts, int64(len(logits)))
	}
	if w.byStarts {
		c.RowStarts = w.memory.addVector(w.source, starts)
	} else {
		c.DraftCounts = w.addForEachRound(func(r *stepRound) int64 { return r.count })
	}
	c.Drafts = w.memory.addVector(w.source, drafts)
	if w.trees {
		c.Parents = w.memory.addVector(w.source, parents)
	}
	c.Logits = w.memory.addRows(w.source, w.logitType, w.width, logits)
	if w.oneIn(15) {
		w.shareFirstRow(logits[0])
	}
	if w.hasMask {
		c.Mask = w.memory.addRows(w.source, kernels.MaskWord, w.maskWords, mask)
	}
	if w.hasQ {
		c.DraftRows = w.memory.addRows(w.source, w.draftType, w.draftWidth, w.arrangeDraftRows())
		c.HasDraftRows = w.addFlags(func(r *stepRound) bool { return r.hasQ })
	}
	c.Commit = w.addFlags(func(r *stepRound) bool { return r.commits })
}

// shareFirstRow makes one row of logits serve for all.
func (w *verifyWriter) shareFirstRow(row kernels.Row) {
	w.call.Logits.Stride = 0
	for _, round := range w.rounds {
		round.logits = slices.Repeat([]kernels.Row{row}, len(round.logits))
	}
}

func (w *verifyWriter) addForEachRound(valueOf func(*stepRound) int64) step.Array {
	var values []int64
	for _, round := range w.rounds {
		values = append(values, valueOf(round))
	}
	return w.memory.addVector(w.source, values)
}

// addFlags often leaves the array out if every flag is set.
func (w *verifyWriter) addFlags(isSet func(*stepRound) bool) step.Array {
	isClear := func(r *stepRound) bool { return !isSet(r) }
	if !slices.ContainsFunc(w.rounds, isClear) && !w.oneIn(3) {
		return step.Array{}
	}
	return w.addForEachRound(func(r *stepRound) int64 {
		if isSet(r) {
			return pick[int64](w.source, 1, 1, -3)
		}
		return 0
	})
}

// arrangeDraftRows returns the rows of q in the call's layout. Those that must not be read are null.
func (w *verifyWriter) arrangeDraftRows() []kernels.Row {
	perSlot := int(w.call.DraftRowsPerSlot)
	rows := make([]kernels.Row, w.config.Slots*perSlot)
	for _, round := range w.rounds {
		own := make([]kernels.Row, len(round.drafts))
		if round.hasQ {
			copy(own, round.draftRows)
		}
		switch {
		case w.call.DraftRowLayout == step.ByDraft:
			rows = append(rows, own...)
		case w.call.DraftRowLayout == step.ByRow:
			rows = append(rows, own...)
			rows = append(rows, kernels.Row{})
		case w.isStarted(round.slot) && round.code == step.OK:
			copy(rows[int(round.slot)*perSlot:], own)
		}
	}
	return rows
}

func (w *verifyWriter) layOutResults() {
	c := &w.call
	rounds := len(w.rounds)
	width := w.limit + 1
	add := func(elements step.Type, rows, width int) step.Array {
		return w.memory.add(w.source, elements, rows, width, resultFiller)
	}
	w.memory.beginResults()
	c.Tokens = add(pick(w.source, step.Int32, step.Int64), rounds, width)
	c.Counts = add(step.Int32, rounds, 1)
	c.Errors = add(step.Int32, rounds, 1)
	if !w.oneIn(4) {
		c.Path = add(step.Int32, rounds, width)
	}
	if !w.oneIn(4) {
		c.Finish = add(step.Int32, rounds, 1)
	}
	if w.hasLogprobs {
		c.Logprobs = add(step.Float32, rounds, width)
		c.Ranks = add(step.Int32, rounds, width)
	}
	if w.hasLogprobs && (w.alternatives > 0 || w.oneIn(2)) {
		c.TopTokens = add(step.Int32, rounds*width, w.alternatives)
		c.TopLogprobs = add(step.Float32, rounds*width, w.alternatives)
	}
	if w.hasLogprobs && w.chosen > 0 {
		c.ChosenLogprobs = add(step.Float32, rounds*width, w.chosen)
	}
	w.memory.endResults()
}

// expectRound writes down a round's results, and advances its request.
func (w *verifyWriter) expectRound(r int, round *stepRound) {
	var verdict kernels.Verdict
	code := round.code
	about := fmt.Sprintf("round %d: slot %d, drafts %v, q %v, commit %v, fault %q",
		r, round.slot, round.drafts, round.hasQ, round.commits, round.fault)
	if w.trees {
		about += fmt.Sprintf(", parents %v", round.parents)
	}
	if code == step.OK && round.slot != step.NoSlot {
		request := w.requests[round.slot]
		verdict = w.verdictOf(round, request)
		code = step.CodeOf(verdict.Err)
		about += fmt.Sprintf("\nrequest: %v\nthe rules give tokens %v, path %v, finish %q, %v",
			request, verdict.Tokens, verdict.Path, verdict.Finish, verdict.Err)
		if round.commits {
			request.Commit(&verdict)
			request.rounds++
		}
	}
	w.memory.rounds = append(w.memory.rounds, about)
	w.countOutcome(round, code, &verdict)

	c := &w.call
	w.memory.expectIntegers(&c.Tokens, r, verdict.Tokens...)
	w.memory.expectIntegers(&c.Counts, r, int32(len(verdict.Tokens)))
	w.memory.expectIntegers(&c.Errors, r, int32(code))
	w.memory.expectIntegers(&c.Path, r, verdict.Path...)
	w.memory.expectIntegers(&c.Finish, r, step.FinishOf(verdict.Finish))
	w.memory.expectFloats(&c.Logprobs, r, verdict.Logprobs...)
	w.memory.expectIntegers(&c.Ranks, r, verdict.Ranks...)
	for position := range int(c.Tokens.Width) {
		row := r*int(c.Tokens.Width) + position
		tokens, logprobs := entriesAt(verdict.TopLogprobs, position)
		w.memory.expectIntegers(&c.TopTokens, row, tokens...)
		w.memory.expectFloats(&c.TopLogprobs, row, logprobs...)
		_, logprobs = entriesAt(verdict.ChosenLogprobs, position)
		w.memory.expectFloats(&c.ChosenLogprobs, row, logprobs...)
	}
}

func entriesAt(lists [][]kernels.TokenLogprob, position int) (tokens []int32, logprobs []float32) {
	if position >= len(lists) {
		return nil, nil
	}
	for _, entry := range lists[position] {
		tokens = append(tokens, entry.Token)
		logprobs = append(logprobs, entry.Logprob)
	}
	return tokens, logprobs
}

func (w *verifyWriter) verdictOf(round *stepRound, request *engineRequest) kernels.Verdict {
	input := kernels.Round{
		Request:          request.Request,
		Drafts:           nearestInt32s(round.drafts),
		Logits:           round.logits,
		DraftTemperature: request.draftTemperature,
	}
	if w.trees {
		input.Parents = nearestInt32s(round.parents)
	}
	if w.hasMask {
		input.Mask = round.mask
	}
	// A stage takes a row of q beside a draft of -1 for a mistake, and a step does not. Leave it out.
	draftRows := slices.Clone(round.draftRows[:len(round.drafts)])
	for i, token := range round.drafts {
		switch {
		case token != kernels.Padding:
		case !w.trees:
			draftRows[i] = kernels.Row{}
		case i+1 < len(draftRows):
			draftRows[i+1] = kernels.Row{}
		}
	}
	switch {
	case !round.hasQ:
	case w.call.DraftRowsAreProbs:
		input.DraftProbs = draftRows
	default:
		input.DraftLogits = draftRows
	}
	verdicts := make([]kernels.Verdict, 1)
	// The plain device fails only when it is asked to read device memory.
	_ = w.verifier.Verify([]kernels.Round{input}, verdicts)
	return verdicts[0]
}

func (w *verifyWriter) countOutcome(round *stepRound, code step.Code, verdict *kernels.Verdict) {
	w.outcomes["rounds"]++
	switch {
	case code != step.OK:
		w.outcomes[code.String()]++
	case verdict.Finish != "":
		w.outcomes[string(verdict.Finish)]++
	case len(round.drafts) == 0 || round.slot == step.NoSlot:
	case verdict.Accepted() == 0:
		w.outcomes["none kept"]++
	case verdict.Accepted() > 32:
		w.outcomes["dozens kept"]++
	case verdict.Accepted() == len(round.drafts):
		w.outcomes["all kept"]++
	default:
		w.outcomes["some kept"]++
	}
	if round.code != step.OK {
		w.outcomes[round.fault]++
	}
}
