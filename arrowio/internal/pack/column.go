package pack

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/apache/arrow/go/v17/arrow"
)

// Column gathers the values of one array. The caller uses the methods that fit its type.
type Column struct {
	// Children are the elements of a list, or the fields of a struct.
	Children []Column
	// Repeats marks a column with few different values, whose one-row arrays are worth keeping.
	Repeats bool

	dataType arrow.DataType
	// width is the bytes of a fixed-width value.
	width int
	// listed is set if values holds offsets into a child, and spelled if into text.
	listed, spelled bool

	length, nulls int
	// valid is empty until the first null.
	valid, values, text []byte
}

func newColumn(t arrow.DataType) Column {
	c := Column{dataType: t, listed: t.ID() == arrow.LIST, spelled: arrow.IsBinaryLike(t.ID())}
	if fixed, ok := t.(arrow.FixedWidthDataType); ok {
		c.width = fixed.BitWidth() / 8
	}
	if nested, ok := t.(arrow.NestedType); ok {
		for _, field := range nested.Fields() {
			c.Children = append(c.Children, newColumn(field.Type))
		}
	}
	c.reset()
	return c
}

func (c *Column) reset() {
	c.length = 0
	c.nulls = 0
	c.valid = c.valid[:0]
	c.values = c.values[:0]
	c.text = c.text[:0]
	if c.listed || c.spelled {
		c.values = append(c.values, 0, 0, 0, 0)
	}
	for i := range c.Children {
		c.Children[i].reset()
	}
}

// appendContents appends bytes that differ for any two different contents.
func (c *Column) appendContents(key []byte) []byte {
	key = binary.AppendUvarint(key, uint64(c.length))
	for _, part := range [...][]byte{c.valid, c.values, c.text} {
		key = append(binary.AppendUvarint(key, uint64(len(part))), part...)
	}
	for i := range c.Children {
		key = c.Children[i].appendContents(key)
	}
	return key
}

// Null appends a null, to any column but one of booleans or structs.
func (c *Column) Null() {
	c.growValid(c.length + 1)
	c.valid[c.length/8] &^= 1 << (c.length % 8)
	c.nulls++
	if c.width > 0 {
		c.values = append(c.values, make([]byte, c.width)...)
	}
	c.End()
}

func (c *Column) growValid(slots int) {
	for 8*len(c.valid) < slots {
		c.valid = append(c.valid, 0xff)
	}
}

// End closes a list or a struct whose contents have been appended to Children.
func (c *Column) End() {
	c.length++
	if c.listed {
		c.values = binary.LittleEndian.AppendUint32(c.values, uint32(c.Children[0].length))
	} else if c.spelled {
		c.values = binary.LittleEndian.AppendUint32(c.values, uint32(len(c.text)))
	}
}

// Bool appends a boolean.
func (c *Column) Bool(value bool) {
	if c.length%8 == 0 {
		c.values = append(c.values, 0)
	}
	if value {
		c.values[c.length/8] |= 1 << (c.length % 8)
	}
	c.length++
}

// Uint32 appends the bits of a four-byte value.
func (c *Column) Uint32(bits uint32) {
	c.values = binary.LittleEndian.AppendUint32(c.values, bits)
	c.length++
}

// Uint64 appends the bits of an eight-byte value.
func (c *Column) Uint64(bits uint64) {
	c.values = binary.LittleEndian.AppendUint64(c.values, bits)
	c.length++
}

// Text appends a string.
func (c *Column) Text(text string) {
	c.text = append(c.text, text...)
	c.End()
}

// Reserve makes room for so many more bytes of text or binary data.
func (c *Column) Reserve(bytes int) { c.text = slices.Grow(c.text, bytes) }

// Bytes appends binary data.
func (c *Column) Bytes(data []byte) {
	c.text = append(c.text, data...)
	c.End()
}

// List32 appends a whole list of four-byte values.
func List32[T int32 | float32](c *Column, list []T) {
	elements := &c.Children[0]
	elements.values = append(elements.values, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), 4*len(list))...)
	elements.length += len(list)
	c.End()
}
