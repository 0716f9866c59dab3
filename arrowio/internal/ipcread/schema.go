package ipcread

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio/internal/column"
)

// Tables in a flatbuffer can be shared, so a small schema can describe a huge one. These bound what it unfolds to.
const (
	maxFields      = 4096
	maxDepth       = 16
	maxSchemaBytes = 16 << 20
)

// node is a field as a record batch lays it out.
type node struct {
	field    arrow.Field
	children []node
	// dictionary is set for a field that is sent as indices.
	dictionary *dictionary
	// listLimits is the column's entry of [Limits.Lists], if its layout can be clipped.
	listLimits []int
}

// schemaParser reads the tables of Arrow's Schema.fbs. Numbers passed to a table are field slots from that file.
type schemaParser struct {
	fields, textBytes int
	dictionaries      map[int]*dictionary
}

func (p *schemaParser) schema(t table) (*arrow.Schema, []node, error) {
	if t.int(0, 2, 0) != 0 {
		return nil, nil, errors.New("the data is big-endian, expected little-endian")
	}
	nodes, err := p.nodes(t.vector(1, 4), 0)
	metadata := p.metadata(t.vector(2, 4))
	switch {
	case t.flat.damaged || !t.present:
		return nil, nil, errMetadata
	case err != nil:
		return nil, nil, err
	case p.textBytes > maxSchemaBytes:
		return nil, nil, fmt.Errorf("the schema's names and metadata are over the limit of %d bytes", maxSchemaBytes)
	}
	return arrow.NewSchema(fieldsOf(nodes), &metadata), nodes, nil
}

func fieldsOf(nodes []node) []arrow.Field {
	fields := make([]arrow.Field, len(nodes))
	for i := range nodes {
		fields[i] = nodes[i].field
	}
	return fields
}

func (p *schemaParser) text(t table, slot int) string {
	const headerBytes = 16
	text := t.vector(slot, 1)
	p.textBytes += headerBytes + text.length
	if p.textBytes > maxSchemaBytes {
		return ""
	}
	return string(text.bytes())
}

func (p *schemaParser) metadata(pairs vector) arrow.Metadata {
	var keys, values []string
	for i := 0; i < pairs.length && p.textBytes <= maxSchemaBytes; i++ {
		keys = append(keys, p.text(pairs.table(i), 0))
		values = append(values, p.text(pairs.table(i), 1))
	}
	return arrow.NewMetadata(keys, values)
}

func (p *schemaParser) nodes(fields vector, depth int) ([]node, error) {
	p.fields += fields.length
	if p.fields > maxFields || depth > maxDepth {
		return nil, fmt.Errorf("the schema is over the limit of %d fields, nested %d deep", maxFields, maxDepth)
	}
	nodes := make([]node, fields.length)
	for i := range nodes {
		if err := p.node(&nodes[i], fields.table(i), depth); err != nil {
			if depth == 0 {
				err = fmt.Errorf("column %.80q: %w", nodes[i].field.Name, err)
			}
			return nil, err
		}
	}
	return nodes, nil
}

func (p *schemaParser) node(n *node, t table, depth int) (err error) {
	n.field = arrow.Field{Name: p.text(t, 0), Nullable: t.bool(1), Metadata: p.metadata(t.vector(6, 4))}
	n.children, err = p.nodes(t.vector(5, 4), depth+1)
	if err != nil {
		return err
	}
	n.field.Type, err = p.dataType(t.int(2, 1, 0), t.table(3), fieldsOf(n.children))
	if err != nil {
		return err
	}
	if encoding := t.table(4); encoding.present {
		return p.encode(n, encoding)
	}
	return nil
}

// encode turns a field into indices, and keeps what it was as the layout of its dictionary.
func (p *schemaParser) encode(n *node, encoding table) error {
	index := arrow.PrimitiveTypes.Int32
	if t := encoding.table(1); t.present {
		index = integerType(t)
	}
	if index == nil || !arrow.IsInteger(index.ID()) {
		return errors.New("a dictionary's indices must be integers")
	}
	id := encoding.int(0, 8, 0)
	d := p.dictionaries[id]
	if d == nil {
		view, err := column.New(n.field.Type)
		if err != nil {
			return err
		}
		d = &dictionary{values: *n, view: view}
		p.dictionaries[id] = d
	} else if !arrow.TypeEqual(d.values.field.Type, n.field.Type) {
		return fmt.Errorf("dictionary %d is declared with two types", id)
	}
	n.field.Type = &arrow.DictionaryType{IndexType: index, ValueType: n.field.Type, Ordered: encoding.bool(2)}
	n.children = nil
	n.dictionary = d
	return nil
}
