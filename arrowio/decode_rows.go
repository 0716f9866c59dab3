package arrowio

import (
	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

// unusableRow stands in for a faulty row. The rules refuse it as logits, as a draft law and as a mask alike.
var unusableRow = kernels.Float32Row(nil)

// rowSet is the rows that one column, or its reference, gives a round.
type rowSet struct {
	col  col
	rows []kernels.Row
	// given is false where both columns are null.
	given bool
	// fault is in the first faulty row, if its err is set.
	fault RowFault
}

func (s *rowSet) spoil(row int, err *kernels.Error) {
	if row < len(s.rows) {
		s.rows[row] = unusableRow
	}
	if s.fault.err == nil || row < s.fault.row {
		s.fault = RowFault{row, err}
	}
}

// postpone leaves a fault until the drafts are known.
func (w *workspace) postpone(fault RowFault) {
	if fault.err == nil {
		return
	}
	if known := w.entry.RowFault; known == nil || fault.row < known.row {
		w.entry.RowFault = &RowFault{fault.row, fault.err}
	}
}

func (w *workspace) decodeTargets() {
	set := w.rowSet(colLogits, colLogitsRef)
	if !set.given && w.entry.Err == nil {
		w.fail(kernels.Errorf(kernels.BadShape,
			"logits is null, expected a row for each draft and one more, or an empty list for a zero-draft round"))
	}
	w.addIDs(&set, colLogitIDs)
	w.entry.Parts.Logits = set.rows
	if set.fault.row == 0 {
		w.fail(set.fault.err)
	} else {
		w.postpone(set.fault)
	}
}

var (
	errNoMaskRows = kernels.Errorf(kernels.BadShape, "mask has 0 rows, expected one for each row of logits, or null to allow all")
	errNoMask     = kernels.Errorf(kernels.Incomplete, "masked is true, and the input has no mask")
)

func (w *workspace) decodeMask() {
	e := w.entry
	set := w.rowSet(colMask, colMaskRef)
	switch {
	case set.given && len(set.rows) == 0 && w.plan.streams&Targets != 0 && len(e.Parts.Logits) == 0:
		// A round without logits has no row to mask.
	case set.given && len(set.rows) == 0:
		set.rows = w.rows.Take(1)
		set.spoil(0, errNoMaskRows)
	case e.Masked != nil && *e.Masked && w.views[colMask] == nil && w.views[colMaskRef] == nil:
		set.spoil(0, errNoMask)
	}
	e.Parts.Mask = set.rows
	w.postpone(set.fault)
}

func (w *workspace) decodeDraftRows() {
	parts := &w.entry.Parts
	probs := w.rowSet(colDraftProbs, colDraftProbsRef)
	logits := w.rowSet(colDraftLogits, colDraftLogitsRef)
	parts.DraftProbs = probs.rows
	parts.DraftLogits = logits.rows
	set := &probs
	onlyLogitsGiven := logits.given && !probs.given
	if len(probs.rows) == 0 && (len(logits.rows) > 0 || onlyLogitsGiven) {
		set = &logits
	}
	drafts := countDrafts(parts)
	if set.given && len(set.rows) == 0 && drafts > 0 && w.entry.Err == nil {
		w.fail(kernels.Errorf(kernels.BadShape,
			"%s has 0 rows, expected the law that gave each of the %d drafts, or null for a deterministic drafter", set.col, drafts))
	}
	w.addIDs(set, colDraftIDs)
	if set.fault.row <= drafts {
		w.fail(set.fault.err)
	}
}

// rowSet views the rows that come inline or by reference.
func (w *workspace) rowSet(inline, ref col) rowSet {
	cell := w.cell(inline)
	refCell := w.cell(ref)
	set := rowSet{col: inline, given: !cell.IsNull() || !refCell.IsNull()}
	list := cell.List()
	switch {
	case !refCell.IsNull() && list.Len() > 0:
		w.fail(kernels.Errorf(kernels.BadShape, "the round has both %s and %s, expected one of them", inline, ref))
	case !refCell.IsNull():
		set.col = ref
		set.rows = w.resolve(ref, refCell)
	case list.Len() > 0:
		set.rows = w.takeRows(inline, list.Len())
		for i := range set.rows {
			var err *kernels.Error
			set.rows[i], err = w.viewRow(&set, i, list.At(i))
			if err != nil {
				set.spoil(i, err)
				// The round fails here or needs none of the rest.
				for j := i; j < len(set.rows); j++ {
					set.rows[j] = unusableRow
				}
				break
			}
		}
	}
	return set
}

// takeRows returns nil, and fails the round, if there are too many.
func (w *workspace) takeRows(c col, n int) []kernels.Row {
	switch {
	case n > kernels.MaxDrafts+1:
		w.fail(kernels.Errorf(kernels.TooLarge, "%s has %d rows, and the limit is %d", c, n, kernels.MaxDrafts+1))
	case !afford[kernels.Row](w, n):
		w.fail(w.tooLarge(c, n))
	default:
		return w.rows.Take(n)
	}
	return nil
}

func (w *workspace) viewRow(set *rowSet, i int, cell column.Cell) (kernels.Row, *kernels.Error) {
	values := cell.List()
	switch {
	case cell.IsNull() && set.col == colLogits:
		return unusableRow, kernels.Errorf(kernels.BadShape, "logits row %d is null, expected a row of floats", i)
	case cell.IsNull():
		return kernels.Row{}, nil
	case set.col == colMask:
		words, err := w.viewInts(colMask, values)
		return kernels.MaskRow(words), inRow(err, i)
	}
	if data, kind, width, ok := values.Packed(); ok && rowType(kind, width) != 0 {
		return kernels.BytesRow(rowType(kind, width), data), nil
	}
	if !afford[float32](w, values.Len()) {
		return unusableRow, w.tooLarge(set.col, values.Len())
	}
	floats := w.floats.Take(values.Len())
	if n := values.Float32s(floats); n < len(floats) {
		return unusableRow, kernels.Errorf(kernels.BadValue, "%s holds null at position %d, expected a number (row %d)",
			set.col, n, i)
	}
	return kernels.Float32Row(floats), nil
}

func inRow(err *kernels.Error, row int) *kernels.Error {
	if err == nil {
		return nil
	}
	return kernels.Errorf(err.Code, "%s (row %d)", err.Message, row)
}

// addIDs makes sparse each row that has ids. The rules compare their lengths.
func (w *workspace) addIDs(set *rowSet, c col) {
	cell := w.cell(c)
	if cell.IsNull() {
		return
	}
	lists := cell.List()
	if len(set.rows) == 0 && lists.Len() > 0 && w.entry.Err == nil {
		w.fail(kernels.Errorf(kernels.BadShape, "%s has %d rows of ids, and the round has no values for them", c, lists.Len()))
	}
	for i, row := range set.rows {
		if set.fault.err != nil && i >= set.fault.row {
			set.rows[i] = unusableRow
			continue
		}
		idCell := lists.At(i)
		ids, err := w.viewInts(c, idCell.List())
		switch {
		case err != nil:
			set.spoil(i, inRow(err, i))
		case row.IsNull() && len(ids) > 0:
			set.spoil(i, kernels.Errorf(kernels.BadShape, "%s row %d has %d ids, and that row of %s is null",
				c, i, len(ids), set.col))
		case row.IsNull():
		case i >= lists.Len():
			set.spoil(i, idRowCount(c, lists.Len(), set))
		case !idCell.IsNull():
			set.rows[i] = row.WithIDs(ids)
		}
	}
	if len(set.rows) > 0 && lists.Len() > len(set.rows) && !lists.At(len(set.rows)).IsNull() {
		set.spoil(len(set.rows)-1, idRowCount(c, lists.Len(), set))
	}
}

func idRowCount(c col, rows int, set *rowSet) *kernels.Error {
	return kernels.Errorf(kernels.BadShape, "%s has %d rows, expected the %d of %s", c, rows, len(set.rows), set.col)
}
