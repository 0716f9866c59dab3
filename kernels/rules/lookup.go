package rules

import (
	"cmp"
	"math"
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// This file looks up single tokens in a law. In host memory that is a read. A row in
// device memory is remote: its tokens are marked, fetched in a launch, and then looked up.

// cell is an element and the mask word that governs it.
type cell struct {
	token         int32
	element, word rowop.Read
}

// mark asks that the next summarize or fetch make these tokens ready to look up.
func (l *law) mark(tokens ...int32) {
	if l.remote && !l.sparse {
		for _, token := range tokens {
			l.cells = append(l.cells, cell{token: token})
		}
	}
}

// fetch starts to read the cells.
func (l *law) fetch() {
	if len(l.cells) == 0 {
		l.ticket = l.launcher.now
		return
	}
	l.ticket = l.launcher.next()
	if !l.sparse {
		slices.SortFunc(l.cells, func(a, b cell) int { return cmp.Compare(a.token, b.token) })
	}
	for i := range l.cells {
		c := &l.cells[i]
		index := int(c.token)
		if l.sparse {
			index = i
		}
		l.read(&c.element, l.Values, index)
		c.word.Bits = ^uint32(0)
		if !l.Mask.IsNull() {
			l.read(&c.word, l.Mask, int(c.token/32))
		}
	}
}

// read gives 0 for an element past the end of the row.
func (l *law) read(job *rowop.Read, row kernels.Row, index int) {
	size := row.Type().Size()
	switch {
	case index >= row.Len():
		job.Bits = 0
	case row.Device() == "":
		job.Bits = rowop.Element(row, index)
	default:
		*job = rowop.Read{Addr: row.Addr() + uint64(index*size), Size: uint32(size)}
		l.launcher.onDevice.Reads = append(l.launcher.onDevice.Reads, job)
	}
}

// fetched makes more tokens of a summarised law ready to look up, and reports whether they are.
// Those that were marked before may then be forgotten.
func (l *law) fetched(token int32, others []int32) bool {
	if l.remote && !l.sparse {
		missing := func(token int32) bool { return l.cellOf(token) == nil }
		if missing(token) || slices.ContainsFunc(others, missing) {
			l.cells = l.cells[:0]
			l.mark(token)
			l.mark(others...)
			l.fetch()
		}
	}
	return l.launcher.done(l.ticket)
}

func (l *law) cellOf(token int32) *cell {
	i, found := slices.BinarySearchFunc(l.cells, token, func(c cell, token int32) int { return cmp.Compare(c.token, token) })
	if !found {
		return nil
	}
	return &l.cells[i]
}

func (l *law) cellValue(c *cell) (value float32, valid bool) {
	if c.word.Bits>>(c.token%32)&1 == 0 {
		return rowop.Absent, true
	}
	return l.Value(c.token, rowop.Decode(l.Values.Type(), c.element.Bits))
}

// value looks up a token that is in host memory or was fetched.
func (l *law) value(token int32) float32 {
	if l.sparse {
		return l.list.Value(token)
	}
	column := l.columnOf(token)
	if int(column) >= l.Values.Len() {
		return rowop.Absent
	}
	l.restoreEdits()
	if l.remote {
		value, _ := l.cellValue(l.cellOf(column))
		return value
	}
	value, _ := l.ValueAt(column)
	return value
}

func (l *law) weight(token int32) uint32 {
	if l.sparse {
		return l.list.Weight(token)
	}
	return l.Weight(l.value(token))
}

// invalidError returns the error for a summarised law that has an invalid value.
// It returns nil while that value is on its way from the device.
func (l *law) invalidError(column string, row int32) *kernels.Error {
	if !l.fetched(l.Invalid, nil) {
		return nil
	}
	index := int(l.Invalid)
	if l.sparse {
		index = slices.Index(l.Values.IDs(), l.Invalid)
	}
	if index < 0 {
		return plan.RowChanged(row)
	}
	var bits uint32
	switch {
	case !l.remote:
		bits = rowop.Element(l.Values, index)
	case l.sparse:
		bits = l.cells[index].element.Bits
	default:
		bits = l.cellOf(l.Invalid).element.Bits
	}
	element := rowop.Decode(l.Values.Type(), bits)
	if element <= math.MaxFloat32 && (l.Kind != rowop.Probs || element >= 0) {
		return plan.RowChanged(row)
	}
	expected := "a finite number or -Inf"
	if l.Kind == rowop.Probs {
		expected = "a finite number, 0 or more"
	}
	return kernels.Errorf(kernels.BadValue, "%s row %d has %v for token %d, expected %s",
		column, row, element, l.tokenOf(l.Invalid), expected)
}
