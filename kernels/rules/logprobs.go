package rules

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// rowReport is the work that log-probabilities add to a row.
type rowReport struct {
	// law is the reported one: the row's p, or own.
	law *law
	own law
	// ticket covers top and rank.
	ticket ticket
	top    rowop.Top
	rank   rowop.Rank
}

// report adds log-probabilities to a concluded verdict, and reports whether they are complete.
func (v *verification) report() bool {
	if v.Needs&plan.Logprobs == 0 {
		return true
	}
	if v.Report.Certain {
		v.ReportCertain(v.out)
		return true
	}
	// All the rows work at once, but their results join the verdict in order.
	for i := v.reported; i < len(v.out.Tokens); i++ {
		token := v.out.Tokens[i]
		report, ready := v.prepareReport(v.rowBefore(i), token)
		if ready && i == v.reported {
			v.addReport(report)
			v.reported++
		} else if v.err != nil || v.launcher.buffers.crowded() {
			break
		}
	}
	return v.reported == len(v.out.Tokens)
}

// rowBefore returns the row that gave token i of the verdict.
func (v *verification) rowBefore(i int) int32 {
	if i == 0 {
		return 0
	}
	return v.out.Path[i-1] + 1
}

// prepareReport works towards all that a row's report needs, and reports whether it has it.
func (v *verification) prepareReport(row, token int32) (*rowReport, bool) {
	work := v.states[row].work
	if !work.reporting {
		v.openReport(work, row, token)
	}
	report := work.report
	l := report.law
	if !l.summarized() || !l.fetched(token, v.LogprobTokenIDs) {
		return nil, false
	}
	if report.ticket == 0 {
		report.rank = rowop.Rank{Value: l.value(token)}
		if l.Invalid >= 0 || l.Empty() || report.rank.Value == rowop.Absent {
			v.err = plan.RowChanged(row)
			return nil, false
		}
		report.ticket = l.rank(&report.rank)
		report.top.N = v.Report.Alternatives
		report.top.Found = 0
		if report.top.N > 0 {
			report.ticket = max(report.ticket, l.top(&report.top))
		}
	}
	return report, v.launcher.done(report.ticket)
}

func (v *verification) openReport(work *rowWork, row, token int32) {
	if work.report == nil {
		work.report = new(rowReport)
	}
	work.reporting = true
	report := work.report
	report.ticket = 0
	report.law = &report.own
	unfiltered := plan.Unfiltered(v.Report.Scale)
	switch {
	case v.Report.Mode == kernels.RawLogprobs:
		report.own.open(v.launcher, v.batch, &unfiltered, &v.Input.Logits[row], v.Vocab)
		// What the mask hid may be NaN, and must not fail the round now.
		report.own.Lenient = true
	case v.Report.Mode == kernels.TemperedLogprobs && v.Target != unfiltered:
		v.openTarget(&report.own, &unfiltered, row, work.p.early)
	default:
		report.law = &work.p
		return
	}
	report.own.mark(token)
	report.own.mark(v.LogprobTokenIDs...)
	report.own.summarize()
}

func (v *verification) addReport(report *rowReport) {
	l := report.law
	lists := v.AddReport(v.logprob(l, report.rank.Value), report.rank.Count, v.out)
	for _, best := range report.top.Best[:report.top.Found] {
		logprob := v.logprob(l, best.Value)
		if logprob != rowop.Absent {
			*lists.Alternatives = append(*lists.Alternatives, kernels.TokenLogprob{Token: best.Token, Logprob: logprob})
		}
	}
	for _, token := range v.LogprobTokenIDs {
		*lists.Chosen = append(*lists.Chosen, kernels.TokenLogprob{Token: token, Logprob: v.logprob(l, l.value(token))})
	}
}

// logprob is -∞ for a token that cannot come. Only in p does that include one whose weight rounds to 0.
func (v *verification) logprob(l *law, value float32) float32 {
	if value == rowop.Absent || v.Report.Mode == kernels.ProcessedLogprobs && l.Weight(value) == 0 {
		return rowop.Absent
	}
	return plan.Logprob(value, l.Max, l.Scale, l.Total)
}
