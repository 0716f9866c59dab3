// Package pack builds records from reused byte slices. Arrow's builders
// allocate several times for each column of each record, which for a batch of
// one round costs more than verifying it.
package pack

import (
	"encoding/binary"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio/internal/column"
)

const alignment = 8

// Packer builds one record after another. It is not safe for concurrent use.
type Packer struct {
	Columns []Column

	schema *arrow.Schema
	// shared holds, for each column, arrays on the Go heap by their contents. Records with equal contents share one.
	shared []map[string]arrow.Array
	key    []byte

	message message
}

// New returns a packer for a schema of numbers, booleans, strings, binaries, lists and structs.
func New(schema *arrow.Schema) *Packer {
	p := &Packer{schema: schema}
	for _, field := range schema.Fields() {
		p.Columns = append(p.Columns, newColumn(field.Type))
		p.shared = append(p.shared, map[string]arrow.Array{})
	}
	return p
}

// Record returns what has been appended, and empties the columns. A nil mem means the Go heap.
func (p *Packer) Record(mem memory.Allocator) arrow.Record {
	rows := p.Columns[0].length
	arrays := make([]arrow.Array, len(p.Columns))
	var size room
	for i := range p.Columns {
		arrays[i] = p.share(i)
		if arrays[i] == nil {
			size.add(&p.Columns[i])
		}
	}
	b := newBlock(mem, size)
	for i := range p.Columns {
		if arrays[i] == nil {
			arrays[i] = array.MakeFromData(b.place(&p.Columns[i]))
		}
		p.Columns[i].reset()
	}
	b.release()
	return column.NewRecord(p.schema, arrays, rows)
}

// share returns a retained array for column i if its contents are likely to come again, and otherwise nil.
func (p *Packer) share(i int) arrow.Array {
	const mostRows, mostBytes, mostArrays = 1024, 128, 128
	c := &p.Columns[i]
	switch {
	case c.nulls == c.length && c.length <= mostRows:
		p.key = binary.AppendUvarint(p.key[:0], uint64(c.length))
	case c.Repeats && c.length == 1:
		p.key = c.appendContents(p.key[:0])
		if len(p.key) > mostBytes {
			return nil
		}
	default:
		return nil
	}
	shared := p.shared[i][string(p.key)]
	if shared == nil {
		if len(p.shared[i]) == mostArrays {
			clear(p.shared[i])
		}
		var size room
		size.add(c)
		b := newBlock(nil, size)
		shared = array.MakeFromData(b.place(c))
		b.release()
		p.shared[i][string(p.key)] = shared
	}
	shared.Retain()
	return shared
}

// room is what some columns take up.
type room struct{ bytes, arrays, buffers int }

func (r *room) add(c *Column) {
	if c.nulls > 0 {
		c.growValid(c.length)
	}
	r.bytes += padded(len(c.valid)) + padded(len(c.values)) + padded(len(c.text))
	r.arrays++
	r.buffers += 2
	if c.spelled {
		r.buffers++
	}
	for i := range c.Children {
		r.add(&c.Children[i])
	}
}

func padded(n int) int { return (n + alignment - 1) &^ (alignment - 1) }

// block is one allocation that columns are copied into.
type block struct {
	memory *memory.Buffer
	used   int
	slab   column.Slab
}

func newBlock(mem memory.Allocator, size room) block {
	b := block{slab: column.NewSlab(size.arrays, size.buffers)}
	if mem == nil || size.bytes == 0 {
		b.memory = memory.NewBufferBytes(make([]byte, size.bytes))
	} else {
		b.memory = memory.NewBufferWithAllocator(mem.Allocate(size.bytes), mem)
	}
	return b
}

func (b *block) release() {
	b.slab.Release()
	b.memory.Release()
}

func (b *block) copy(data []byte) *memory.Buffer {
	start := b.used
	b.used += padded(len(data))
	copy(b.memory.Bytes()[start:], data)
	return b.slab.Buffer(b.memory, start, len(data))
}

func (b *block) place(c *Column) *array.Data {
	buffers := make([]*memory.Buffer, 1, 3)
	children := make([]arrow.ArrayData, 0, 2)
	if c.nulls > 0 {
		buffers[0] = b.copy(c.valid)
	}
	if len(c.Children) == 0 || c.listed {
		buffers = append(buffers, b.copy(c.values))
	}
	if c.spelled {
		buffers = append(buffers, b.copy(c.text))
	}
	for i := range c.Children {
		children = append(children, b.place(&c.Children[i]))
	}
	return b.slab.Data(c.dataType, c.length, c.nulls, buffers, children...)
}
