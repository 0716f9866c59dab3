package rules

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// rowReport is the work that log-probabilities add to a row.
type rowReport struct {
	started   bool
	raw       law
	top       rowop.Top
	topTicket int
}

// logprobs adds log-probabilities to a decided verdict, and reports whether they are complete.
func (w *walk) logprobs() bool {
	if w.settings.LogprobsMode == kernels.ProcessedLogprobs && w.settings.IsGreedy() {
		w.certainLogprobs()
		return true
	}
	ready := true
	for i, token := range w.out.Tokens {
		ready = w.prepareReport(w.rowBefore(i), token) && ready
	}
	if !ready {
		return false
	}
	for i, token := range w.out.Tokens {
		work := w.nodes[w.rowBefore(i)].work
		l, top := w.reportedLaw(work), &work.report.top
		alternatives := w.addLogprob(logprob(l, l.value(token)))
		for _, e := range top.Best[:top.Found] {
			if l.Lenient || l.Weight(e.Value) > 0 {
				*alternatives = append(*alternatives, kernels.TokenLogprob{Token: e.Token, Logprob: logprob(l, e.Value)})
			}
		}
	}
	return true
}

// certainLogprobs reports a greedy law, in which the one possible token is certain.
func (w *walk) certainLogprobs() {
	for _, token := range w.out.Tokens {
		if alternatives := w.addLogprob(0); w.settings.Logprobs > 0 {
			*alternatives = append(*alternatives, kernels.TokenLogprob{Token: token})
		}
	}
}

// addLogprob appends a token's entries to the verdict, and returns its empty list of alternatives.
func (w *walk) addLogprob(value float32) *[]kernels.TokenLogprob {
	out := w.out
	i := len(out.Logprobs)
	out.Logprobs = append(out.Logprobs, value)
	out.TopLogprobs = slices.Grow(out.TopLogprobs, 1)[:i+1]
	out.TopLogprobs[i] = out.TopLogprobs[i][:0]
	return &out.TopLogprobs[i]
}

// rowBefore returns the row that gave token i of the verdict.
func (w *walk) rowBefore(i int) int32 {
	if i == 0 {
		return 0
	}
	return w.out.Path[i-1] + 1
}

func (w *walk) reportedLaw(work *rowWork) *law {
	if w.settings.LogprobsMode == kernels.RawLogprobs {
		return &work.report.raw
	}
	return &work.p
}

// prepareReport works towards a row's total, emitted token and best tokens, and reports whether it has them.
func (w *walk) prepareReport(row, token int32) bool {
	work := w.nodes[row].work
	if work.report == nil {
		work.report = new(rowReport)
	}
	report, l := work.report, w.reportedLaw(work)
	if !report.started {
		report.started, report.topTicket, report.top.Found = true, 0, 0
		if l == &report.raw {
			// What the mask hid may be NaN, and must not fail the round now.
			l.reset(&rowop.Law{Scale: scaleOf(1), Floor: rowop.Absent, Lenient: true}, w.round.Logits[row], kernels.Row{}, w.vocab)
			l.want(token)
			w.summarize(l)
		}
	}
	if !w.summarized(l) {
		return false
	}
	if report.topTicket == 0 {
		report.top.Law, report.top.N, report.topTicket = &l.Law, w.settings.Logprobs, w.wave
		switch {
		case report.top.N == 0:
		case l.Values.IsSparse():
			w.shared.sparse.Top(&l.list, &report.top)
		default:
			report.topTicket++
			w.shared.batch.Tops = append(w.shared.batch.Tops, &report.top)
		}
	}
	return w.reach(l, token) && w.done(report.topTicket)
}

// logprob works from the value and not from its rounded weight, so it stays accurate far down the tail.
func logprob(l *law, value float32) float32 {
	exponent := float64((float64(value) - float64(l.Max)) * float64(l.Scale))
	return float32(max(-math.MaxFloat32, float64(exponent*math.Ln2)-rowop.Log(float64(l.Total)/rowop.TopWeight)))
}
