package jsonl

import (
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
)

// Types in [Options] that have a meaning of their own.
var (
	// Digits is text that also takes a number, exactly as it was written.
	Digits arrow.DataType = arrow.BinaryTypes.LargeString
	// ID stands for int64 or uint64 if all the values are such integers, and otherwise for [Digits].
	ID arrow.DataType = arrow.Null
	// Gist is text that takes any value. A list or an object becomes "...", or "" if it is empty.
	Gist arrow.DataType = arrow.BinaryTypes.StringView
)

const (
	maxKeys  = 1024
	growsKey = "draftgate.columns.grow"
)

var errTooManyKeys = fmt.Errorf("there are more than %d different keys", maxKeys)

// Grows reports whether later records of the schema's stream may have more columns.
func Grows(schema *arrow.Schema) bool { return schema.Metadata().FindKey(growsKey) >= 0 }

// columns gathers the keys in the order in which they first appear.
type columns struct {
	types  map[string]arrow.DataType
	fields []arrow.Field
	index  map[string]int
	// notSigned and notUnsigned are set once an id is no such integer, and hasID once there was any.
	notSigned, notUnsigned, hasID bool
}

// learn adds the new keys of a line. While the types are still open, its values have a say in them.
func (c *columns) learn(members []member, open bool) (grew bool, err error) {
	if c.index == nil {
		c.index = map[string]int{}
	}
	for _, m := range members {
		t, known := c.types[m.key]
		if _, seen := c.index[m.key]; !seen {
			if len(c.fields) == maxKeys {
				return false, errTooManyKeys
			}
			c.index[m.key] = len(c.fields)
			grew = true
			c.fields = append(c.fields, arrow.Field{Name: m.key, Type: t, Nullable: true})
		}
		field := &c.fields[c.index[m.key]]
		switch {
		case !known:
			field.Type = arrow.Null
		case t == ID:
			if open && m.value != nil {
				c.learnID(m.value)
			}
			field.Type = c.idType()
		}
	}
	return grew, nil
}

func (c *columns) learnID(id any) {
	c.hasID = true
	if _, ok := signed(id); !ok {
		c.notSigned = true
	}
	if _, ok := unsigned(id); !ok {
		c.notUnsigned = true
	}
}

func (c *columns) idType() arrow.DataType {
	switch {
	case c.hasID && !c.notSigned:
		return arrow.PrimitiveTypes.Int64
	case c.hasID && !c.notUnsigned:
		return arrow.PrimitiveTypes.Uint64
	}
	return Digits
}

func (c *columns) schema(grows bool) *arrow.Schema {
	var metadata arrow.Metadata
	if grows {
		metadata = arrow.NewMetadata([]string{growsKey}, []string{"true"})
	}
	return arrow.NewSchema(c.fields, &metadata)
}
