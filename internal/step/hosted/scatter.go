package hosted

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// noVerdict is the result of a round that was not run.
var noVerdict kernels.Verdict

// Verdict returns the verdict of the call's round r, which must not be changed, and whether it goes into its slot.
func (b *Batch) Verdict(r int) (verdict *kernels.Verdict, commits bool) {
	e := &b.entries[r]
	if e.round == notRun {
		return &noVerdict, false
	}
	verdict = &b.Verdicts[e.round]
	return verdict, e.commits && verdict.Err == nil
}

// Commit advances the slots past their verdicts.
func (b *Batch) Commit(slots []Slot) {
	for r := range b.entries {
		if verdict, commits := b.Verdict(r); commits {
			slots[b.entries[r].slot].Request.Commit(verdict)
		}
	}
}

// Scatter writes every element of the call's results.
func (b *Batch) Scatter(call *step.Verify) {
	for r := range call.Slots.Rows {
		verdict, _ := b.Verdict(int(r))
		code := b.entries[r].code
		if code == step.OK {
			code = step.CodeOf(verdict.Err)
		}
		store(&call.Errors, r, 0, int32(code))
		store(&call.Counts, r, 0, int32(len(verdict.Tokens)))
		store(&call.Finish, r, 0, step.FinishOf(verdict.Finish))
		storePadded(&call.Tokens, r, verdict.Tokens)
		storePadded(&call.Path, r, verdict.Path)
		if call.Logprobs.Present() {
			scatterLogprobs(call, r, verdict)
		}
	}
}

func storePadded(a *step.Array, row int64, values []int32) {
	for column := range a.Width {
		store(a, row, column, elementOr(values, column, -1))
	}
}

func elementOr[T any](list []T, i int64, padding T) T {
	if i < int64(len(list)) {
		return list[i]
	}
	return padding
}

func scatterLogprobs(call *step.Verify, r int64, verdict *kernels.Verdict) {
	padding := kernels.TokenLogprob{Token: -1, Logprob: rowop.Absent}
	storePadded(&call.Ranks, r, verdict.Ranks)
	for position := range call.Tokens.Width {
		storeFloat(&call.Logprobs, r, position, elementOr(verdict.Logprobs, position, rowop.Absent))
		row := r*call.Tokens.Width + position
		alternatives := elementOr(verdict.TopLogprobs, position, nil)
		for column := range call.TopTokens.Width {
			alternative := elementOr(alternatives, column, padding)
			store(&call.TopTokens, row, column, alternative.Token)
			storeFloat(&call.TopLogprobs, row, column, alternative.Logprob)
		}
		chosen := elementOr(verdict.ChosenLogprobs, position, nil)
		for column := range call.ChosenLogprobs.Width {
			storeFloat(&call.ChosenLogprobs, row, column, elementOr(chosen, column, padding).Logprob)
		}
	}
}
