package plan

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Answer is all that a device decides about a round. The zero Answer serves the method [Nothing].
type Answer struct {
	// Row is the node of the last draft that stands, or 0.
	Row int32
	// Token was drawn from that row. It is not read if the output ends with that node.
	Token int32
}

// Conclude overwrites a verdict with the tokens, finish and counters that follow from an answer.
func (r *Round) Conclude(answer Answer, out *kernels.Verdict) {
	last := &r.Nodes[answer.Row]
	drawn := r.Method != Nothing && last.Finish == ""
	if drawn && (answer.Token < 0 || int(answer.Token) >= r.Vocab) {
		r.Fail(RowChanged(answer.Row), out)
		return
	}
	out.Reset()
	for row := answer.Row; row != 0; row = r.Nodes[row].Parent {
		out.Tokens = append(out.Tokens, r.Nodes[row].Token)
		out.Path = append(out.Path, row-1)
	}
	slices.Reverse(out.Tokens)
	slices.Reverse(out.Path)
	out.Finish = last.Finish
	if drawn {
		out.Tokens = append(out.Tokens, answer.Token)
		out.Finish = r.finishAfter(answer.Token, len(out.Tokens))
	}

	out.Generator = r.Input.Request.Generator
	switch {
	case r.Method == Nothing || r.Method == Greedy || r.Method == Race:
	case r.HasDrafts():
		out.Generator.DraftRounds++
		out.Lossy = r.Needs&Lossy != 0
	default:
		out.Generator.PlainRounds++
	}
}

// Fail overwrites a verdict with an error, which may be the one from [Round.Open].
func (r *Round) Fail(err *kernels.Error, out *kernels.Verdict) {
	out.Reset()
	out.Err = err
	if request := r.Input.Request; request != nil {
		out.Generator = request.Generator
	}
}

// RowChanged is the error for a row whose passes disagree, which only a write from outside can cause.
func RowChanged(row int32) *kernels.Error {
	return kernels.Errorf(kernels.BadValue, "row %d changed while it was being read, expected it to stay as it is until its verdict", row)
}

// Counter returns the round counter that addresses this round's draws, and the purpose of its last token.
func (r *Round) Counter() (counter uint64, tokenPurpose uint32) {
	generator := &r.Input.Request.Generator
	if r.HasDrafts() {
		return generator.DraftRounds, ForToken
	}
	return generator.PlainRounds, ForPlainToken
}

// finishAfter says whether the output ends if the round emits this many tokens, the last as given.
func (r *Round) finishAfter(token int32, emitted int) kernels.Finish {
	switch {
	case r.IsStop(token):
		return kernels.FinishStop
	case r.spent(emitted):
		return kernels.FinishLength
	}
	return ""
}

func (r *Round) spent(emitted int) bool {
	return r.MaxTokens != kernels.Off && r.Input.Request.History.Len()+emitted >= r.MaxTokens
}

// Logprob returns the log-probability of a value in a law with this best value, scale and total weight.
// It works from the value and not from its rounded weight, so it stays accurate far down the tail.
func Logprob(value, best, scale float32, total uint64) float32 {
	exponent := float64((float64(value) - float64(best)) * float64(scale))
	logTotal := rowop.Log(float64(total) / rowop.TopWeight)
	return float32(max(-math.MaxFloat32, float64(exponent*math.Ln2)-logTotal))
}

// TokenReport is where the log-probabilities of one emitted token go.
type TokenReport struct {
	// Alternatives and Chosen are empty, and are to be appended to. Chosen is nil without logprob_token_ids.
	Alternatives, Chosen *[]kernels.TokenLogprob
}

// AddReport appends the next token's log-probability and rank to a verdict. It reuses the verdict's lists.
func (r *Round) AddReport(logprob float32, rank int32, out *kernels.Verdict) TokenReport {
	out.Logprobs = append(out.Logprobs, logprob)
	out.Ranks = append(out.Ranks, rank)
	report := TokenReport{Alternatives: appendList(&out.TopLogprobs)}
	if len(r.LogprobTokenIDs) > 0 {
		report.Chosen = appendList(&out.ChosenLogprobs)
	}
	return report
}

func appendList(lists *[][]kernels.TokenLogprob) *[]kernels.TokenLogprob {
	i := len(*lists)
	*lists = slices.Grow(*lists, 1)[:i+1]
	list := &(*lists)[i]
	*list = (*list)[:0]
	return list
}

// ReportCertain adds the log-probabilities of a [Report] that is Certain to a concluded verdict.
func (r *Round) ReportCertain(out *kernels.Verdict) {
	for _, token := range out.Tokens {
		report := r.AddReport(0, 1, out)
		if r.Report.Alternatives > 0 {
			*report.Alternatives = append(*report.Alternatives, kernels.TokenLogprob{Token: token})
		}
		for _, id := range r.LogprobTokenIDs {
			entry := kernels.TokenLogprob{Token: id, Logprob: rowop.Absent}
			if id == token {
				entry.Logprob = 0
			}
			*report.Chosen = append(*report.Chosen, entry)
		}
	}
}
