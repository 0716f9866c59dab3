package column

import (
	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// Slab makes the buffers and array data of one record out of four allocations,
// where Arrow's constructors need several for each array. It holds a reference
// to all that it makes until it is released.
type Slab struct {
	data     []array.Data
	children []arrow.ArrayData
	buffers  []memory.Buffer
	pointers []*memory.Buffer
}

// NewSlab returns a slab with room for so many arrays and buffers, nil ones included.
func NewSlab(arrays, buffers int) Slab {
	return Slab{
		data: make([]array.Data, 0, arrays), children: make([]arrow.ArrayData, 0, arrays),
		buffers: make([]memory.Buffer, 0, buffers), pointers: make([]*memory.Buffer, 0, buffers),
	}
}

// Buffer returns a part of parent, which it keeps alive.
func (s *Slab) Buffer(parent *memory.Buffer, offset, length int) *memory.Buffer {
	s.buffers = s.buffers[:len(s.buffers)+1]
	buffer := &s.buffers[len(s.buffers)-1]
	*buffer = *memory.SliceBuffer(parent, offset, length)
	return buffer
}

// Data returns the data of one array. It copies the lists of buffers and children.
func (s *Slab) Data(t arrow.DataType, length, nulls int, buffers []*memory.Buffer, children ...arrow.ArrayData) *array.Data {
	s.data = s.data[:len(s.data)+1]
	s.pointers = append(s.pointers, buffers...)
	s.children = append(s.children, children...)
	data := &s.data[len(s.data)-1]
	data.Reset(t, length, tail(s.pointers, len(buffers)), tail(s.children, len(children)), nulls, 0)
	data.Retain()
	return data
}

func tail[T any](list []T, n int) []T { return list[len(list)-n : len(list) : len(list)] }

// Release drops the slab's references. Arrays made from its data keep theirs.
func (s *Slab) Release() {
	for i := range s.data {
		s.data[i].Release()
	}
	for i := range s.buffers {
		s.buffers[i].Release()
	}
}
