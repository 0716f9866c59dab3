package rules

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// rowWork is the work on one row. Only rows that are read have it.
type rowWork struct {
	p, q law
	hasQ bool
	// loaded is set once p and q are summarised, and known to have tokens to give.
	loaded bool

	// left is what remains of p after the children that have failed, and leftTotal its weight.
	left      residual
	leftTotal uint64
	// draftTotal is the weight of q without those children.
	draftTotal uint64

	// ticket is that of the row's draw or race.
	ticket    ticket
	draw      rowop.Draw
	drawnFrom residual
	// exhausted is set once the residual to draw from has proved to be zero.
	exhausted bool
	race      rowop.Race

	// report is made when the row first needs one, and reporting is set once this round has started on it.
	report    *rowReport
	reporting bool
}

func (work *rowWork) release() {
	work.p.release()
	if work.hasQ {
		work.q.release()
	}
	if work.reporting {
		work.report.own.release()
	}
}

// load returns the work on a row once its p and q are summarised. A row fails
// the round only here, so one that was read ahead in vain never does.
func (v *verification) load(row int32) (*rowWork, bool) {
	if v.states[row].work == nil {
		v.openRow(row)
		v.openAhead(row)
	}
	work := v.states[row].work
	if work.loaded {
		return work, true
	}
	if !v.targetIsUsable(work, row) || work.hasQ && !v.draftIsUsable(&work.q, row) {
		return nil, false
	}
	work.loaded = true
	work.leftTotal = work.p.Total
	work.draftTotal = work.q.Total
	return work, true
}

func (v *verification) openAhead(row int32) {
	left := v.lookahead
	for next := row + 1; left > 0 && int(next) < len(v.Nodes) && !v.launcher.buffers.crowded(); next++ {
		if v.states[next].work == nil && v.DescendsFrom(next, row) {
			v.openRow(next)
			left--
		}
	}
}

// openRow starts on a row's summaries, and on the tokens that a rule may look up in it.
func (v *verification) openRow(row int32) {
	if v.rowsUsed == len(v.rows) {
		v.rows = append(v.rows, new(rowWork))
	}
	work := v.rows[v.rowsUsed]
	v.rowsUsed++
	v.states[row].work = work
	firstChild := v.Nodes[row].FirstChild
	work.hasQ = len(v.DraftRows) > 0 && firstChild != 0
	work.loaded = false
	work.left = residual{}
	work.ticket = 0
	work.exhausted = false
	work.reporting = false

	if firstChild != 0 {
		v.prefetchMask(v.Input, firstChild)
	}
	if work.hasQ {
		v.openDraft(&work.q, row, v.RisingIDMap)
		v.markChildren(&work.q, row)
		if work.q.remote {
			work.q.mark(v.Input.Logits[row].IDs()...)
		}
		work.q.summarize()
	}
	v.summarizeTarget(work, row, v.editor.isEarly(row))
}

func (v *verification) summarizeTarget(work *rowWork, row int32, early bool) {
	p := &work.p
	v.openTarget(p, &v.Target, row, early)
	if v.Method != plan.Greedy && v.Method != plan.Race {
		v.markChildren(p, row)
	}
	if work.hasQ && p.remote {
		p.mark(work.q.Values.IDs()...)
	}
	p.summarize()
}

// openTarget makes l a law of a target row, with its mask and edits.
func (v *verification) openTarget(l *law, sampling *plan.Sampling, row int32, early bool) {
	l.open(v.launcher, v.batch, sampling, &v.Input.Logits[row], v.Vocab)
	if len(v.Input.Mask) > 0 {
		l.setMask(&v.Input.Mask[row])
	}
	l.edit(&v.editor, row, early)
}

// openDraft makes l the q of a row. A row with an id map stays narrow if it may, and has no edits.
func (v *verification) openDraft(l *law, row int32, mayStayNarrow bool) {
	values := v.InputDraftRows()[row]
	edited := v.FilterDrafts && !v.DraftsAreProbs && int(row) < len(v.Nodes) && v.Nodes[row].Parent != plan.Dropped
	mapped := isMapped(&v.Settings, values)
	narrow := mapped && mayStayNarrow && !edited && suitsDense(&v.Settings, values)
	if mapped && !narrow {
		values = l.unmapped(&v.Settings, values, v.DraftsAreProbs)
	}
	if v.DraftsAreProbs {
		l.openProbs(v.launcher, v.batch, &values, v.Vocab)
	} else {
		l.open(v.launcher, v.batch, &v.Draft, &values, v.Vocab)
	}
	if narrow {
		l.columnIDs = v.DraftIDMap
	}
	if edited {
		l.edit(&v.editor, row, v.editor.isEarly(row))
	}
}

func (l *law) openProbs(launcher *launcher, batch *rowop.Batch, values *kernels.Row, vocab int) {
	l.open(launcher, batch, &plan.Sampling{Floor: rowop.Absent}, values, vocab)
	l.Kind = rowop.Probs
}

// prefetchMask is for a row that may be read soon. The round need not have been checked.
func (v *verification) prefetchMask(round *kernels.Round, row int32) {
	if int(row) < min(len(round.Logits), len(round.Mask)) && round.Logits[row].IsSparse() {
		v.launcher.sparse.Prefetch(round.Mask[row].Bytes(), round.Logits[row].IDs())
	}
}

func (v *verification) markChildren(l *law, row int32) {
	if !l.remote {
		return
	}
	for child := v.Nodes[row].FirstChild; child != 0; child = v.Nodes[child].Sibling {
		l.mark(v.Nodes[child].Token)
	}
}

// targetIsUsable reports whether p is summarised and has tokens to give. If it has none, it fails the round.
func (v *verification) targetIsUsable(work *rowWork, row int32) bool {
	p := &work.p
	switch {
	case !p.summarized():
	case p.Invalid >= 0:
		v.err = p.invalidError("logits", row)
	case !p.Empty():
		return true
	case p.early && !p.Mask.IsNull():
		// The grammar may allow only a stop token, and it wins over min_tokens.
		v.summarizeTarget(work, row, false)
		return v.targetIsUsable(work, row)
	default:
		v.err = kernels.Errorf(kernels.NoTokenAllowed,
			"logits row %d has no token that its mask and the settings allow, expected at least one above -Inf", row)
	}
	return false
}

// draftIsUsable is targetIsUsable for q.
func (v *verification) draftIsUsable(q *law, row int32) bool {
	switch {
	case !q.summarized():
	case q.Invalid >= 0:
		v.err = q.invalidError(v.DraftColumn(), row)
	case !q.Empty():
		return true
	default:
		v.err = kernels.Errorf(kernels.BadValue,
			"%s row %d gives every token probability 0, expected the law that the drafter sampled from", v.DraftColumn(), row)
	}
	return false
}
