package arrowio

import "github.com/draftgate/draftgate/kernels"

// ErrReduced is the [Entry.Err] of a round whose rows were reduced for an audit, unless it has a fault besides.
// Such rows look like sparse ones, and verifying them would give other tokens than the whole rows would.
// So the round fails for everyone but a reader who knows this very value, and takes the rest into account.
var ErrReduced = kernels.Errorf(kernels.BadValue,
	"logits_rest or draft_rest says that the rows were reduced, which serves only audit and report, expected whole or sparse rows")

func (w *workspace) decodeRest() {
	e := w.entry
	e.LogitsRest = w.restRows(colLogitsRest)
	e.DraftRest = w.restRows(colDraftRest)
	if e.LogitsRest != nil || e.DraftRest != nil {
		w.fail(ErrReduced)
	}
}

func (w *workspace) restRows(c col) []kernels.Row {
	list := w.cell(c).List()
	if list.Len() == 0 {
		return nil
	}
	set := rowSet{col: c, rows: w.takeRows(c, list.Len())}
	for i := range set.rows {
		var err *kernels.Error
		set.rows[i], err = w.viewRow(&set, i, list.At(i))
		w.fail(err)
	}
	return set.rows
}
