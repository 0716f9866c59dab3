package ipcread

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio/internal/column"
)

// dictionary holds the values that indices refer to. They live on the Go heap,
// so a reader needs no closing and pins no transport buffer.
type dictionary struct {
	values node
	view   column.View
	data   *array.Data
	bytes  int
	// grown is set once the dictionary has had a delta.
	grown *growing
}

// current returns the values. A column of nothing but nulls may come before they do.
func (d *dictionary) current(unused bool) (*array.Data, error) {
	switch {
	case d.data != nil:
		return d.data, nil
	case !unused || len(d.values.children) > 0:
		return nil, errNoDictionary
	}
	empty := memory.NewBufferBytes(nil)
	return array.NewData(d.values.field.Type, 0, []*memory.Buffer{nil, empty, empty}, nil, 0, 0), nil
}

func (r *Messages) readDictionary(t table, body []byte) error {
	id := t.int(0, 8, 0)
	batch := t.table(1)
	delta := t.bool(2)
	d := r.dictionaries[id]
	if d == nil {
		return fmt.Errorf("dictionary %d arrives, which the schema does not declare", id)
	}
	var l loader
	if err := l.start(r, batch, memory.NewBufferBytes(bytes.Clone(body)), len(body)); err != nil {
		return err
	}
	defer l.slab.Release()
	data, err := l.loadChecked(&d.values, &d.view, batch.int(0, 8, 0))
	if err != nil {
		return d.values.blame(fmt.Errorf("its dictionary: %w", err))
	}
	room := r.limits.Bytes - (r.dictionaryBytes - d.bytes)
	r.dictionaryBytes -= d.bytes
	defer func() { r.dictionaryBytes += d.bytes }()
	if delta && d.data != nil {
		err = d.extend(data, room)
	} else {
		err = d.replace(data, l.plainBytes, room)
	}
	if err != nil {
		return d.values.blame(err)
	}
	return nil
}

var errDictionaryLimit = errors.New("the dictionaries together are over the limit on batch bytes")

func (d *dictionary) replace(data *array.Data, size, room int) error {
	if size > room {
		return errDictionaryLimit
	}
	data.Retain()
	d.data = data
	d.bytes = size
	d.grown = nil
	return nil
}

// extend appends a delta. Earlier records go on viewing a prefix of the same
// memory, so a stream that adds a few ids with each batch takes linear time.
func (d *dictionary) extend(delta *array.Data, room int) error {
	t := d.values.field.Type
	parts := []*array.Data{delta}
	g, ok := newGrowing(t)
	if !ok {
		return fmt.Errorf("a dictionary of %s has a delta, expected one only for numbers, string or binary", t.Name())
	}
	if d.grown != nil {
		g = *d.grown
	} else {
		parts = []*array.Data{d.data, delta}
	}
	defer d.view.Unbind()
	for _, part := range parts {
		if _, err := d.view.Bind(part, part.Len()); err != nil {
			return err
		}
		for i := range part.Len() {
			g.add(d.view.At(i))
			if g.bytes() > min(room, 1<<31-1) {
				return errDictionaryLimit
			}
		}
	}
	d.grown = &g
	d.data = g.snapshot(t)
	d.bytes = g.bytes()
	return nil
}

// growing is an array of text or numbers that is only ever appended to.
type growing struct {
	// offsetWidth is 0 for numbers, and valueWidth is 0 for text.
	offsetWidth, valueWidth int
	length                  int
	nulls                   []int
	offsets, values         []byte
}

func newGrowing(t arrow.DataType) (g growing, ok bool) {
	switch id := t.ID(); {
	case id == arrow.STRING || id == arrow.BINARY:
		g.offsetWidth = 4
	case id == arrow.LARGE_STRING || id == arrow.LARGE_BINARY:
		g.offsetWidth = 8
	case arrow.IsInteger(id) || arrow.IsFloating(id):
		g.valueWidth = t.(arrow.FixedWidthDataType).BitWidth() / 8
	default:
		return g, false
	}
	g.offsets = make([]byte, g.offsetWidth)
	return g, true
}

func (g *growing) bytes() int { return 8*len(g.nulls) + len(g.offsets) + len(g.values) }

func (g *growing) add(c column.Cell) {
	if c.IsNull() {
		g.nulls = append(g.nulls, g.length)
		g.values = append(g.values, make([]byte, g.valueWidth)...)
	} else {
		g.values = append(g.values, c.Bytes()...)
	}
	g.length++
	switch g.offsetWidth {
	case 4:
		g.offsets = binary.LittleEndian.AppendUint32(g.offsets, uint32(len(g.values)))
	case 8:
		g.offsets = binary.LittleEndian.AppendUint64(g.offsets, uint64(len(g.values)))
	}
}

func (g *growing) snapshot(t arrow.DataType) *array.Data {
	buffers := []*memory.Buffer{nil}
	if len(g.nulls) > 0 {
		valid := bytes.Repeat([]byte{0xff}, (g.length+7)/8)
		for _, slot := range g.nulls {
			bitutil.ClearBit(valid, slot)
		}
		buffers[0] = memory.NewBufferBytes(valid)
	}
	if g.offsetWidth > 0 {
		buffers = append(buffers, memory.NewBufferBytes(g.offsets))
	}
	return array.NewData(t, g.length, append(buffers, memory.NewBufferBytes(g.values)), nil, len(g.nulls), 0)
}
