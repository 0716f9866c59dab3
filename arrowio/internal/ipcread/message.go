// Package ipcread reads the Arrow IPC format without copying and without
// trusting it. Arrow's own readers copy every body and believe declared sizes,
// so this one parses the metadata itself and checks each array before Arrow sees it.
package ipcread

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio/internal/column"
)

// ErrTruncated marks input that ends before its format allows.
var ErrTruncated = errors.New("the input is cut short")

// Limits bound one record batch.
type Limits struct {
	// Bytes holds before and after decompression, and for all dictionaries together.
	Bytes int
	Rows  int
	// Lists gives, by a column's name in lower case, the most entries that one row may have at each level
	// of its lists. In a compressed batch, a row with more may be cut to one entry over the limit.
	Lists map[string][]int
}

const (
	maxHeaderBytes = 32 << 20
	// oldestVersion is V4 of the metadata, from Arrow 0.8.
	oldestVersion = 3
)

// The members of the MessageHeader union in Arrow's Message.fbs.
const (
	kindNone = iota
	kindSchema
	kindDictionary
	kindRecord
)

// message is the metadata of one IPC message.
type message struct {
	kind      int
	header    table
	bodyBytes int
}

func (l Limits) parse(header []byte) (message, error) {
	if len(header) > maxHeaderBytes {
		return message{}, headerTooLarge(len(header))
	}
	root := (&flat{data: header}).tableAt(0)
	version := root.int(0, 2, 0)
	m := message{kind: root.int(1, 1, kindNone), header: root.table(2), bodyBytes: root.int(3, 8, 0)}
	switch {
	case root.flat.damaged:
		return m, errMetadata
	case version < oldestVersion:
		return m, fmt.Errorf("a message has metadata version V%d, expected V4 or later", version+1)
	case m.bodyBytes < 0 || m.bodyBytes > l.Bytes:
		return m, fmt.Errorf("a message declares a body of %d bytes, and the limit on batch bytes is %d", m.bodyBytes, l.Bytes)
	}
	return m, nil
}

func headerTooLarge(size int) error {
	return fmt.Errorf("a message declares %d bytes of metadata, and the limit is %d", size, maxHeaderBytes)
}

// Messages turns the messages of one stream into records. It is not safe for concurrent use.
type Messages struct {
	limits       Limits
	schema       *arrow.Schema
	columns      []node
	views        []column.View
	dictionaries map[int]*dictionary
	// dictionaryBytes is what the dictionaries hold together.
	dictionaryBytes int
	inflater        inflater
}

// NewMessages returns a reader that expects a schema first.
func NewMessages(limits Limits) *Messages { return &Messages{limits: limits} }

// Schema returns the schema, or nil before its message.
func (r *Messages) Schema() *arrow.Schema { return r.schema }

// Read returns the record of a message, which retains body, or nil if the
// message holds none. Nothing else keeps a reference to header or body.
func (r *Messages) Read(header []byte, body *memory.Buffer) (arrow.Record, error) {
	if body == nil {
		body = memory.NewBufferBytes(nil)
	}
	if len(header) == 0 {
		if body.Len() > 0 {
			return nil, fmt.Errorf("a message has a body of %d bytes and no metadata", body.Len())
		}
		return nil, nil
	}
	m, err := r.limits.parse(header)
	if err != nil {
		return nil, err
	}
	return r.read(m, body)
}

func (r *Messages) read(m message, body *memory.Buffer) (arrow.Record, error) {
	switch {
	case body.Len() < m.bodyBytes:
		return nil, fmt.Errorf("%w: a message has %d of the %d bytes of its body", ErrTruncated, body.Len(), m.bodyBytes)
	case m.kind == kindNone:
		return nil, nil
	case m.kind == kindSchema:
		return nil, r.readSchema(m.header)
	case m.kind != kindDictionary && m.kind != kindRecord:
		return nil, fmt.Errorf("a message is of kind %d, expected a schema, a dictionary or a record batch", m.kind)
	case r.schema == nil:
		return nil, errors.New("a batch comes before the schema")
	case m.kind == kindDictionary:
		return nil, r.readDictionary(m.header, body.Bytes()[:m.bodyBytes])
	}
	return r.readRecord(m.header, body, m.bodyBytes)
}

func (r *Messages) readSchema(t table) error {
	if r.schema != nil {
		return errors.New("a second schema arrives, expected one for the whole stream")
	}
	parser := schemaParser{dictionaries: map[int]*dictionary{}}
	schema, columns, err := parser.schema(t)
	if err != nil {
		return err
	}
	views := make([]column.View, len(columns))
	for i := range columns {
		n := &columns[i]
		views[i], err = column.New(n.field.Type)
		if err != nil {
			return n.blame(err)
		}
		if limits := r.limits.Lists[strings.ToLower(n.field.Name)]; n.canClip(len(limits)) {
			n.listLimits = limits
		}
	}
	r.schema = schema
	r.columns = columns
	r.views = views
	r.dictionaries = parser.dictionaries
	return nil
}

func (n *node) blame(err error) error { return fmt.Errorf("column %.80q: %w", n.field.Name, err) }

func (r *Messages) readRecord(t table, body *memory.Buffer, bodyBytes int) (arrow.Record, error) {
	rows := t.int(0, 8, 0)
	if rows < 0 || rows > r.limits.Rows {
		return nil, fmt.Errorf("a batch declares %d rows, and the limit on batch rows is %d", rows, r.limits.Rows)
	}
	var l loader
	if err := l.start(r, t, body, bodyBytes); err != nil {
		return nil, err
	}
	defer l.slab.Release()
	// The first stays on the stack for all but very wide records.
	columns := make([]*array.Data, 0, 48)
	arrays := make([]arrow.Array, 0, len(r.columns))
	for i := range r.columns {
		data, err := l.loadChecked(&r.columns[i], &r.views[i], rows)
		if err != nil {
			return nil, r.columns[i].blame(err)
		}
		columns = append(columns, data)
	}
	for _, data := range columns {
		arrays = append(arrays, array.MakeFromData(data))
	}
	return column.NewRecord(r.schema, arrays, rows), nil
}
