package rules

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/sparse"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// law is a row's law with the means to look up single tokens in it, whether the
// row is dense or sparse, and in host or device memory. Devices see only dense
// laws: a sparse one is short, and is summarised here.
type law struct {
	rowop.Law
	// ticket covers the summary and the cells.
	ticket int
	// cells holds what was read from device memory: each element of a sparse row
	// in order, or the wanted tokens of a dense row in rising order.
	cells []cell
	// list holds a sparse law once listed is set.
	list   sparse.Row
	listed bool
}

// cell is an element and the mask word that governs it.
type cell struct {
	token         int32
	element, word rowop.Read
}

// reset makes l the law of a row, cut to the vocabulary.
func (l *law) reset(common *rowop.Law, values, mask kernels.Row, vocab int) {
	own := l.Edits.Own[:0]
	l.Law = *common
	if !values.IsSparse() && values.Len() > vocab {
		values = values.Slice(0, vocab)
	}
	l.Values, l.Mask, l.Edits.Own = values, mask, own
	l.ticket, l.cells, l.listed = 0, l.cells[:0], false
}

func (l *law) remote() bool { return l.Values.Device() != "" || l.Mask.Device() != "" }

// want asks that the next summarize or fetch make these tokens ready to look up.
func (l *law) want(tokens ...int32) {
	if l.remote() && !l.Values.IsSparse() {
		for _, token := range tokens {
			l.cells = append(l.cells, cell{token: token})
		}
	}
}

// summarize starts on a law's summary, and on the tokens wanted of it.
func (w *walk) summarize(l *law) {
	if l.Values.IsSparse() && l.remote() {
		for _, token := range l.Values.IDs() {
			l.cells = append(l.cells, cell{token: token})
		}
	}
	w.fetch(l)
	if !l.Values.IsSparse() {
		l.Slot, l.ticket = w.shared.slots, w.wave+1
		w.shared.slots++
		w.shared.batch.Laws = append(w.shared.batch.Laws, &l.Law)
	}
}

// summarized reports whether a law's summary and wanted tokens are at hand.
func (w *walk) summarized(l *law) bool {
	if !w.done(l.ticket) {
		return false
	}
	switch {
	case !l.Values.IsSparse() || l.listed:
	case l.remote():
		w.shared.sparse.SummarizeEach(&l.list, &l.Law, func(i int) (float32, bool) { return l.cellValue(&l.cells[i]) })
	default:
		w.shared.sparse.Summarize(&l.list, &l.Law)
	}
	l.listed = true
	return true
}

// fetch starts to read the cells.
func (w *walk) fetch(l *law) {
	if l.ticket = w.wave; len(l.cells) == 0 {
		return
	}
	l.ticket++
	if !l.Values.IsSparse() {
		slices.SortFunc(l.cells, func(a, b cell) int { return cmp.Compare(a.token, b.token) })
	}
	for i := range l.cells {
		c, index := &l.cells[i], i
		if !l.Values.IsSparse() {
			index = int(c.token)
		}
		w.read(&c.element, l.Values, index)
		if c.word.Bits = ^uint32(0); !l.Mask.IsNull() {
			w.read(&c.word, l.Mask, int(c.token>>5))
		}
	}
}

// read gives 0 for an element past the end of the row.
func (w *walk) read(job *rowop.Read, row kernels.Row, index int) {
	switch size := row.Type().Size(); {
	case index >= row.Len():
		job.Bits = 0
	case row.Device() == "":
		job.Bits = rowop.Element(row, index)
	default:
		*job = rowop.Read{Addr: row.Addr() + uint64(index*size), Size: uint32(size)}
		w.shared.batch.Reads = append(w.shared.batch.Reads, job)
	}
}

// reach makes one more token of a summarised law ready to look up, and reports whether it is.
func (w *walk) reach(l *law, token int32) bool {
	if l.remote() && !l.Values.IsSparse() && l.cellOf(token) == nil {
		l.cells = append(l.cells[:0], cell{token: token})
		w.fetch(l)
	}
	return w.done(l.ticket)
}

func (l *law) cellOf(token int32) *cell {
	if i, found := slices.BinarySearchFunc(l.cells, token, func(c cell, token int32) int { return cmp.Compare(c.token, token) }); found {
		return &l.cells[i]
	}
	return nil
}

func (l *law) cellValue(c *cell) (value float32, valid bool) {
	if c.word.Bits>>(c.token&31)&1 == 0 {
		return rowop.Absent, true
	}
	return l.Value(c.token, rowop.Decode(l.Values.Type(), c.element.Bits))
}

// value looks up a token that is in host memory or was wanted.
func (l *law) value(token int32) (value float32) {
	switch {
	case l.Values.IsSparse():
		return l.list.Value(token)
	case int(token) >= l.Values.Len():
		return rowop.Absent
	case l.remote():
		value, _ = l.cellValue(l.cellOf(token))
	default:
		value, _ = l.ValueAt(token)
	}
	return value
}

func (l *law) weight(token int32) uint32 {
	if l.Values.IsSparse() {
		return l.list.Weight(token)
	}
	return l.Weight(l.value(token))
}

// element returns a token's element as it arrived, for an error to quote.
func (l *law) element(token int32) float32 {
	index := int(token)
	if l.Values.IsSparse() {
		index = slices.Index(l.Values.IDs(), token)
	}
	var bits uint32
	switch {
	case !l.remote():
		bits = rowop.Element(l.Values, index)
	case l.Values.IsSparse():
		bits = l.cells[index].element.Bits
	default:
		bits = l.cellOf(token).element.Bits
	}
	return rowop.Decode(l.Values.Type(), bits)
}
