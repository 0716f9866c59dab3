package kernels

import (
	"slices"
	"unsafe"
)

// Matrix views equally wide rows that lie in one block of memory.
type Matrix struct {
	// Data is the whole block, from the first element of row 0.
	Data Row
	// Rows and Width count the rows and the elements of each.
	Rows, Width int
	// Stride is the distance between row starts, in elements. Zero means Width.
	Stride int
}

// Pitch returns the distance between row starts, in elements.
func (m Matrix) Pitch() int {
	if m.Stride == 0 {
		return m.Width
	}
	return m.Stride
}

// Check reports a [BadShape] error unless every row lies within Data and no two overlap.
func (m Matrix) Check() error {
	switch pitch := m.Pitch(); {
	case m.Data.IsNull() || m.Data.IsSparse():
		return Errorf(BadShape, "a matrix needs dense data")
	case m.Rows < 0 || m.Width < 0 || pitch < m.Width:
		return Errorf(BadShape,
			"matrix has %d rows of width %d and stride %d, expected no negative size and a stride of at least the width",
			m.Rows, m.Width, m.Stride)
	case m.Rows > 0 && (m.Width > m.Data.Len() || pitch > 0 && m.Rows-1 > (m.Data.Len()-m.Width)/pitch):
		return Errorf(BadShape, "%d rows of width %d and stride %d do not fit in %d elements",
			m.Rows, m.Width, pitch, m.Data.Len())
	}
	return nil
}

// Row returns row i. It panics if that row is not within Data.
func (m Matrix) Row(i int) Row {
	start := i * m.Pitch()
	return m.Data.Slice(start, start+m.Width)
}

// AppendRows appends a view of each row to dst.
func (m Matrix) AppendRows(dst []Row) []Row {
	if m.Rows <= 0 {
		return dst
	}
	start := len(dst)
	dst = slices.Grow(dst, m.Rows)[:start+m.Rows]
	dst[start+m.Rows-1] = m.Row(m.Rows - 1) // If the last row is in range, so are the others.
	first := m.Row(0)
	pitch := m.Pitch() * m.Data.dtype.Size()
	for i := range m.Rows - 1 {
		row := &dst[start+i]
		*row = first
		switch {
		case first.sparse || first.length == 0:
			*row = m.Row(i)
		case first.device != "":
			row.addr += uint64(i * pitch)
		default:
			row.host = unsafe.Add(row.host, i*pitch)
		}
	}
	return dst
}
