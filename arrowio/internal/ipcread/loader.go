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
// Numbers passed to a table are field slots from Arrow's Message.fbs.
type loader struct {
	body *memory.Buffer
	// plainBytes is the size of the body, after any decompression.
	plainBytes int
	// inflater is nil unless the body is compressed. Its buffers are then in packed, and not in buffers.
	inflater *inflater

	// These are used up in the order of the schema. Nodes gives each
	// array's length, and variadic how many more buffers a view type has.
	buffers                []extent
	packed                 []packed
	nodes, variadic        vector
	nextNode, nextVariadic int

	slab column.Slab
}

// start checks where the buffers lie, and how large they are once decompressed.
func (l *loader) start(r *Messages, t table, body *memory.Buffer, bodyBytes int) error {
	l.body = body
	l.plainBytes = bodyBytes
	l.nodes = t.vector(1, 16)
	buffers := t.vector(2, 16)
	compression := t.table(3)
	l.variadic = t.vector(4, 8)
	codec := compression.int(0, 1, codecLZ4)
	method := compression.int(1, 1, 0)
	if t.flat.damaged || !t.present || l.nodes.length > maxFields {
		return errMetadata
	}
	if err := l.locateBuffers(buffers, bodyBytes); err != nil {
		return err
	}
	if compression.present {
		if method != 0 || (codec != codecLZ4 && codec != codecZstd) {
			return fmt.Errorf("a batch is compressed by codec %d and method %d, expected lz4 or zstd", codec, method)
		}
		l.inflater = &r.inflater
		if err := l.measurePacked(codec, r.limits.Bytes); err != nil {
			return err
		}
	}
	l.slab = column.NewSlab(l.nodes.length, buffers.length)
	return nil
}

func (l *loader) locateBuffers(buffers vector, bodyBytes int) error {
	l.buffers = make([]extent, buffers.length)
	left := bodyBytes
	for i := range l.buffers {
		b := extent{offset: buffers.int(i, 0, 8), length: buffers.int(i, 8, 8)}
		if b.length == 0 {
			continue
		}
		// Buffers that overlapped would multiply the time that checking them takes.
		if b.offset < 0 || b.length < 0 || b.length > left || b.offset > bodyBytes-b.length {
			return fmt.Errorf("buffer %d declares %d bytes at offset %d, which do not fit in the body of %d bytes",
				i, b.length, b.offset, bodyBytes)
		}
		l.buffers[i] = b
		left -= b.length
	}
	return nil
}

func (l *loader) measurePacked(codec, limit int) error {
	l.plainBytes = 0
	for i, b := range l.buffers {
		p, err := parsePacked(codec, l.body.Bytes()[b.offset:][:b.length])
		if err != nil {
			return fmt.Errorf("compressed buffer %d %w", i, err)
		}
		l.packed = append(l.packed, p)
		l.plainBytes += p.plainBytes
		if l.plainBytes > limit {
			return fmt.Errorf("a batch declares at least %d bytes after decompression, and the limit on batch bytes is %d",
				l.plainBytes, limit)
		}
	}
	l.buffers = nil
	return nil
}

// loadChecked loads the next column, after which it is safe for Arrow's own code.
func (l *loader) loadChecked(n *node, view *column.View, rows int) (data *array.Data, err error) {
	if l.nextNode < l.nodes.length {
		if length := l.nodes.int(l.nextNode, 0, 8); length != rows {
			return nil, fmt.Errorf("it has %d rows in a batch of %d", length, rows)
		}
	}
	if l.mustClip(n) {
		eachRow := make([]slots, rows)
		for i := range eachRow {
			eachRow[i] = slots{i, i + 1}
		}
		data, err = l.loadClipped(n, eachRow, n.listLimits)
	} else {
		data, err = l.load(n)
	}
	if err != nil {
		return nil, err
	}
	return data, view.Verify(data)
}

func (l *loader) load(n *node) (*array.Data, error) {
	length, nulls, err := l.takeNode()
	if err != nil {
		return nil, err
	}
	// Both lists stay on the stack for all usual types.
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
	return l.assemble(n, length, nulls, buffers, children)
}

func (l *loader) takeNode() (length, nulls int, err error) {
	if l.nextNode == l.nodes.length {
		return 0, 0, errTooFew
	}
	length = l.nodes.int(l.nextNode, 0, 8)
	nulls = l.nodes.int(l.nextNode, 8, 8)
	l.nextNode++
	if nulls < 0 || nulls > length {
		return 0, 0, fmt.Errorf("an array declares %d nulls in %d slots", nulls, length)
	}
	return length, nulls, nil
}

func (l *loader) assemble(n *node, length, nulls int, buffers []*memory.Buffer, children []arrow.ArrayData) (*array.Data, error) {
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
	return entries.NullN() != 0 || keys.NullN() != 0 || (keys.DataType().ID() == arrow.NULL && keys.Len() != 0)
}

// bufferCount is how many buffers every array of a type has in a body, its validity bitmap included.
func bufferCount(id arrow.Type) int {
	switch id {
	case arrow.STRUCT, arrow.FIXED_SIZE_LIST:
		return 1
	case arrow.STRING, arrow.LARGE_STRING, arrow.BINARY, arrow.LARGE_BINARY, arrow.LIST_VIEW, arrow.LARGE_LIST_VIEW:
		return 3
	}
	return 2
}

// takeBuffers appends the buffers of the next array. The first is its validity bitmap, which is nil without nulls.
func (l *loader) takeBuffers(buffers []*memory.Buffer, id arrow.Type, nulls int) ([]*memory.Buffer, error) {
	if id == arrow.NULL {
		return append(buffers, nil), nil
	}
	count := bufferCount(id)
	if id == arrow.STRING_VIEW || id == arrow.BINARY_VIEW {
		more := l.variadic.int(l.nextVariadic, 0, 8)
		l.nextVariadic++
		if l.variadic.flat.damaged || more < 0 || more > len(l.buffers)+len(l.packed) {
			return nil, errTooFew
		}
		count += more
	}
	if l.inflater != nil {
		return l.inflateBuffers(buffers, count, nulls)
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

func (l *loader) inflateBuffers(buffers []*memory.Buffer, count, nulls int) ([]*memory.Buffer, error) {
	parts, err := l.takePacked(count)
	if err != nil {
		return nil, err
	}
	for i, p := range parts {
		if i == 0 && nulls == 0 {
			buffers = append(buffers, nil)
			continue
		}
		plain, err := l.inflater.inflate(p)
		if err != nil {
			return nil, err
		}
		buffers = append(buffers, memory.NewBufferBytes(plain))
	}
	return buffers, nil
}

func (l *loader) takePacked(count int) ([]packed, error) {
	if count > len(l.packed) {
		return nil, errTooFew
	}
	parts := l.packed[:count]
	l.packed = l.packed[count:]
	return parts, nil
}
