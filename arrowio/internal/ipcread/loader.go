package ipcread

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio/internal/column"
)

var (
	errTooFew       = errors.New("the batch lists fewer arrays or buffers than the schema needs")
	errNoDictionary = errors.New("its dictionary has not been sent")
)

// extent is a part of a body.
type extent struct{ offset, length int }

// loader makes array data over the body of one RecordBatch table.
type loader struct {
	body *memory.Buffer
	// buffers, nodes and variadic are used up in the order of the schema.
	buffers                []extent
	nodes, variadic        vector
	nextNode, nextVariadic int
	slab                   column.Slab
}

// start checks where the buffers lie, and decompresses them if need be.
func (l *loader) start(r *Messages, t table, body *memory.Buffer, bodyBytes int) error {
	buffers, compression := t.vector(2, 16), t.table(3)
	l.body, l.nodes, l.variadic = body, t.vector(1, 16), t.vector(4, 8)
	codec, method := compression.int(0, 1, codecLZ4), compression.int(1, 1, 0)
	if t.flat.damaged || !t.present || l.nodes.length > maxFields {
		return errMetadata
	}
	l.buffers = make([]extent, buffers.length)
	left := bodyBytes
	for i := range l.buffers {
		b := extent{buffers.int(i, 0, 8), buffers.int(i, 8, 8)}
		if b.length == 0 {
			continue
		}
		// Buffers that overlapped would multiply the time that checking them takes.
		if b.offset < 0 || b.length < 0 || b.length > left || b.offset > bodyBytes-b.length {
			return fmt.Errorf("buffer %d declares %d bytes at offset %d, which do not fit in the body of %d bytes", i, b.length, b.offset, bodyBytes)
		}
		l.buffers[i], left = b, left-b.length
	}
	if compression.present {
		if method != 0 || codec != codecLZ4 && codec != codecZstd {
			return fmt.Errorf("a batch is compressed by codec %d and method %d, expected lz4 or zstd", codec, method)
		}
		plain, err := r.inflater.inflate(codec, body.Bytes(), l.buffers, r.limits.Bytes)
		if err != nil {
			return err
		}
		l.body = memory.NewBufferBytes(plain)
	}
	l.slab = column.NewSlab(l.nodes.length, buffers.length)
	return nil
}

func (l *loader) loadChecked(n *node, view *column.View, rows int) (*array.Data, error) {
	data, err := l.load(n)
	switch {
	case err != nil:
		return nil, err
	case data.Len() != rows:
		return nil, fmt.Errorf("it has %d rows in a batch of %d", data.Len(), rows)
	}
	return data, view.Verify(data)
}

func (l *loader) load(n *node) (*array.Data, error) {
	if l.nextNode == l.nodes.length {
		return nil, errTooFew
	}
	length, nulls := l.nodes.int(l.nextNode, 0, 8), l.nodes.int(l.nextNode, 8, 8)
	l.nextNode++
	if nulls < 0 || nulls > length {
		return nil, fmt.Errorf("an array declares %d nulls in %d slots", nulls, length)
	}
	buffers, err := l.takeBuffers(make([]*memory.Buffer, 0, 4), n.field.Type.ID(), nulls)
	if err != nil {
		return nil, err
	}
	children := make([]arrow.ArrayData, 0, 8)
	for i := range n.children {
		child, err := l.load(&n.children[i])
		if err != nil {
			return nil, err
		}
		children = append(children, child)
	}
	if n.field.Type.ID() == arrow.MAP && hasNullKey(children[0]) {
		return nil, errors.New("a map has a null entry or key")
	}
	data := l.slab.Data(n.field.Type, length, nulls, buffers, children...)
	if n.dictionary != nil {
		values, err := n.dictionary.current(length == nulls)
		if err != nil {
			return nil, err
		}
		data.SetDictionary(values)
	}
	return data, nil
}

func hasNullKey(entries arrow.ArrayData) bool {
	keys := entries.Children()[0]
	return entries.NullN() != 0 || keys.NullN() != 0 || keys.DataType().ID() == arrow.NULL && keys.Len() != 0
}

func (l *loader) takeBuffers(buffers []*memory.Buffer, id arrow.Type, nulls int) ([]*memory.Buffer, error) {
	count := 2
	switch id {
	case arrow.NULL:
		return append(buffers, nil), nil
	case arrow.STRUCT, arrow.FIXED_SIZE_LIST:
		count = 1
	case arrow.STRING, arrow.LARGE_STRING, arrow.BINARY, arrow.LARGE_BINARY, arrow.LIST_VIEW, arrow.LARGE_LIST_VIEW:
		count = 3
	case arrow.STRING_VIEW, arrow.BINARY_VIEW:
		more := l.variadic.int(l.nextVariadic, 0, 8)
		if l.nextVariadic++; l.variadic.flat.damaged || more < 0 || more > len(l.buffers) {
			return nil, errTooFew
		}
		count += more
	}
	if count > len(l.buffers) {
		return nil, errTooFew
	}
	for i, b := range l.buffers[:count] {
		if i == 0 && nulls == 0 {
			buffers = append(buffers, nil)
		} else {
			buffers = append(buffers, l.slab.Buffer(l.body, b.offset, b.length))
		}
	}
	l.buffers = l.buffers[count:]
	return buffers, nil
}
