package rules

import (
	"math"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// rowWork is the work on one row. Only rows that are read have it.
type rowWork struct {
	p, q law
	hasQ bool
	// checked is set once p and q are known to be sound.
	checked bool

	// left is what remains of p after the children that have failed, and leftTotal its weight.
	left      residual
	leftTotal uint64
	// draftTotal is the weight of q without those children.
	draftTotal uint64

	draw       rowop.Draw
	drawnFrom  residual
	drawTicket int
	// exhausted is set once the residual to draw from has proved to be zero.
	exhausted bool

	report *rowReport
}

// prepareLaws turns the settings into the integers and float32 values that the devices use.
func (w *walk) prepareLaws() {
	s := w.settings
	w.target = rowop.Law{Kind: rowop.Greedy, Allowed: w.allowedMask(), Edits: w.sharedEdits(), Floor: rowop.Absent}
	if s.IsGreedy() {
		return
	}
	w.target.Kind, w.target.Scale = rowop.Logits, scaleOf(s.Temperature)
	if s.MinP > 0 {
		w.target.Floor = rowop.Flush(float32(max(-math.MaxFloat32, s.Temperature*rowop.Log(s.MinP))))
	}
	if s.TopK > 0 && s.TopK < w.vocab {
		w.target.TopK = int32(s.TopK)
	}
	if s.TopP < 1 {
		w.target.TopP = max(1, uint64(s.TopP*0x1p64))
	}
	w.draft = rowop.Law{Kind: rowop.Probs, Floor: rowop.Absent}
	if len(w.round.DraftLogits) > 0 {
		w.draft.Kind, w.draft.Scale = rowop.Logits, scaleOf(w.draftTemperature())
	}
}

func scaleOf(temperature float64) float32 { return rowop.Saturate(math.Log2E / temperature) }

// need returns the work on a row once its p and q are summarised. A row fails
// the round only here, so one that was read ahead in vain never does.
func (w *walk) need(row int32) (*rowWork, bool) {
	if w.nodes[row].work == nil {
		w.open(row)
		for next, left := row+1, w.shared.lookahead; left > 0 && int(next) < len(w.nodes); next++ {
			if w.nodes[next].work == nil && w.descendsFrom(next, row) {
				w.open(next)
				left--
			}
		}
	}
	work := w.nodes[row].work
	if !work.checked {
		if !w.sound(&work.p, row, true) || work.hasQ && !w.sound(&work.q, row, false) {
			return nil, false
		}
		work.checked, work.leftTotal, work.draftTotal = true, work.p.Total, work.q.Total
	}
	return work, true
}

// open starts on a row's summaries, and on the tokens that a rule may look up in it.
func (w *walk) open(row int32) {
	if w.rowsUsed == len(w.rows) {
		w.rows = append(w.rows, new(rowWork))
	}
	n, work := &w.nodes[row], w.rows[w.rowsUsed]
	w.rowsUsed++
	n.work, work.hasQ = work, len(w.draftRows) > 0 && n.firstChild != 0
	work.checked, work.left, work.drawTicket, work.exhausted = false, residual{}, 0, false
	if work.report != nil {
		work.report.started = false
	}

	if n.firstChild != 0 {
		w.prefetchMask(n.firstChild)
	}
	var mask kernels.Row
	if len(w.round.Mask) > 0 {
		mask = w.round.Mask[row]
	}
	p, q := &work.p, &work.q
	p.reset(&w.target, w.round.Logits[row], mask, w.vocab)
	w.editRow(&p.Edits, row)
	if p.Kind != rowop.Greedy {
		w.wantChildren(p, row)
	}
	if work.hasQ {
		q.reset(&w.draft, w.draftRows[row], kernels.Row{}, w.vocab)
		w.wantChildren(q, row)
		q.want(p.Values.IDs()...)
		p.want(q.Values.IDs()...)
		w.summarize(q)
	}
	w.summarize(p)
}

// prefetchMask is for a row that may be read soon. The round need not have been checked.
func (w *walk) prefetchMask(row int32) {
	if r := w.round; int(row) < min(len(r.Logits), len(r.Mask)) && r.Logits[row].IsSparse() {
		w.shared.sparse.Prefetch(r.Mask[row].Bytes(), r.Logits[row].IDs())
	}
}

func (w *walk) wantChildren(l *law, row int32) {
	for child := w.nodes[row].firstChild; child != 0; child = w.nodes[child].sibling {
		l.want(w.nodes[child].token)
	}
}

// sound reports whether a law is summarised and has tokens to give. If it has none, it fails the round.
func (w *walk) sound(l *law, row int32, isTarget bool) bool {
	if !w.summarized(l) {
		return false
	}
	if l.Invalid < 0 && !l.Empty() {
		return true
	}
	column, expected := w.draftColumn, "a finite number or -Inf"
	if isTarget {
		column = "logits"
	}
	if l.Kind == rowop.Probs {
		expected = "a finite number, 0 or more"
	}
	switch {
	case l.Invalid >= 0:
		if w.reach(l, l.Invalid) {
			w.out.Err = kernels.Errorf(kernels.BadValue, "%s row %d has %v for token %d, expected %s", column, row, l.element(l.Invalid), l.Invalid, expected)
		}
	case isTarget:
		w.out.Err = kernels.Errorf(kernels.NoTokenAllowed, "logits row %d has no token that its mask and the settings allow, expected at least one above -Inf", row)
	default:
		w.out.Err = kernels.Errorf(kernels.BadValue, "%s row %d gives every token probability 0, expected the law that the drafter sampled from", column, row)
	}
	return false
}
