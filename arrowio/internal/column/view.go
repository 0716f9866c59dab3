// Package column reads Arrow arrays without trusting them. A [View] is laid out
// once from a type, bound to one array after another, and checked before any of
// its cells is read. It makes every form of list, text and integer look alike.
package column

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// Kind is what the cells of a view hold, whatever their layout.
type Kind uint8

// The kinds of cell.
const (
	Null Kind = iota
	Bool
	Int
	Uint
	Float
	Text
	Binary
	List
	Struct
	// Other is a fixed-width type that nothing here reads, such as a timestamp.
	Other
)

type layout uint8

const (
	noBuffers layout = iota
	bitmap
	fixedWidth
	offsetBytes
	viewBytes
	offsetList
	viewList
	fixedList
	// foldedList is the inner level of a two-dimensional tensor, which has no array of its own.
	foldedList
	fields
	dictionary
)

// maxLength bounds every length and offset, so that products with a width cannot overflow.
const maxLength = 1 << 40

// View reads the arrays of one type. It is not safe for concurrent use.
type View struct {
	id     arrow.Type
	kind   Kind
	layout layout
	// width is the bytes of a value, index or offset, or the elements of a fixed-size list.
	width    int
	children []View
	names    []string

	length, offset int
	// values holds the values, the indices, the offsets or the view headers, and
	// extra the bytes of text or the sizes of list views.
	valid, values, extra []byte
	variadic             []*memory.Buffer
}

// New lays out a view of a type. An extension type reads as its storage.
func New(t arrow.DataType) (View, error) {
	v := View{id: t.ID()}
	if extension, ok := t.(arrow.ExtensionType); ok {
		t = extension.StorageType()
	}
	var children []arrow.Field
	switch t := t.(type) {
	case *arrow.DictionaryType:
		if !arrow.IsInteger(t.IndexType.ID()) {
			return v, errors.New("a dictionary's indices must be integers")
		}
		v.kind, v.width = numberLayout(t.IndexType.(arrow.FixedWidthDataType))
		v.layout = dictionary
		children = []arrow.Field{{Type: t.ValueType}}
	case *arrow.FixedSizeListType:
		v.kind = List
		v.layout = fixedList
		v.width = int(t.Len())
		children = t.Fields()
	default:
		if !v.chooseLayout(t) {
			return v, fmt.Errorf("the type %s is not supported", t.Name())
		}
		if nested, ok := t.(arrow.NestedType); ok {
			children = nested.Fields()
		}
	}
	for _, field := range children {
		child, err := New(field.Type)
		if err != nil {
			return v, err
		}
		v.children = append(v.children, child)
		v.names = append(v.names, field.Name)
	}
	return v, nil
}

var layouts = map[arrow.Type]struct {
	kind   Kind
	layout layout
	width  int
}{
	arrow.NULL:            {Null, noBuffers, 0},
	arrow.BOOL:            {Bool, bitmap, 0},
	arrow.STRUCT:          {Struct, fields, 0},
	arrow.STRING:          {Text, offsetBytes, 4},
	arrow.LARGE_STRING:    {Text, offsetBytes, 8},
	arrow.STRING_VIEW:     {Text, viewBytes, viewSize},
	arrow.BINARY:          {Binary, offsetBytes, 4},
	arrow.LARGE_BINARY:    {Binary, offsetBytes, 8},
	arrow.BINARY_VIEW:     {Binary, viewBytes, viewSize},
	arrow.LIST:            {List, offsetList, 4},
	arrow.LARGE_LIST:      {List, offsetList, 8},
	arrow.MAP:             {List, offsetList, 4},
	arrow.LIST_VIEW:       {List, viewList, 4},
	arrow.LARGE_LIST_VIEW: {List, viewList, 8},
}

func (v *View) chooseLayout(t arrow.DataType) bool {
	if l, ok := layouts[t.ID()]; ok {
		v.kind = l.kind
		v.layout = l.layout
		v.width = l.width
		return true
	}
	fixed, ok := t.(arrow.FixedWidthDataType)
	if ok {
		v.layout = fixedWidth
		v.kind, v.width = numberLayout(fixed)
	}
	return ok && v.width > 0
}

func numberLayout(t arrow.FixedWidthDataType) (kind Kind, width int) {
	decimal, _ := t.(*arrow.Decimal128Type)
	switch id := t.ID(); {
	case arrow.IsUnsignedInteger(id):
		kind = Uint
	case arrow.IsInteger(id), decimal != nil && decimal.Scale == 0:
		kind = Int
	case id == arrow.FLOAT16, id == arrow.FLOAT32, id == arrow.FLOAT64:
		kind = Float
	case id == arrow.FIXED_SIZE_BINARY:
		kind = Binary
	default:
		kind = Other
	}
	return kind, t.BitWidth() / 8
}

// Fold makes a fixed-size list of rows × width values read as a list of rows. It reports whether the view has that size.
func (v *View) Fold(rows, width int) bool {
	if v.layout != fixedList || width <= 0 || v.width%width != 0 || v.width/width != rows {
		return false
	}
	v.width = rows
	v.children = []View{{kind: List, layout: foldedList, width: width, children: v.children}}
	return true
}

func (v *View) decoded() *View {
	for v.layout == dictionary {
		v = &v.children[0]
	}
	return v
}

// Kind returns what the cells hold. A dictionary has the kind of its values.
func (v *View) Kind() Kind { return v.decoded().kind }

// Width returns the bytes of a number.
func (v *View) Width() int { return v.decoded().width }

// Child returns the elements of a list, or field i of a struct.
func (v *View) Child(i int) *View { return &v.decoded().children[i] }

// Names returns the names of a struct's fields.
func (v *View) Names() []string { return v.decoded().names }

// Unbind lets go of the array's memory.
func (v *View) Unbind() {
	v.length = 0
	v.valid = nil
	v.values = nil
	v.extra = nil
	v.variadic = nil
	for i := range v.children {
		v.children[i].Unbind()
	}
}

// signedAt returns entry i of a buffer of offsets or sizes.
func signedAt(buffer []byte, width, i int) int {
	if width == 4 {
		return int(int32(binary.LittleEndian.Uint32(buffer[4*i:])))
	}
	return int(binary.LittleEndian.Uint64(buffer[8*i:]))
}

func bit(bits []byte, i int) bool { return bits[i>>3]>>(i&7)&1 != 0 }

func (v *View) isNull(i int) bool { return v.valid != nil && !bit(v.valid, v.offset+i) }

// bounds returns the range of the child, or of the bytes, that slot i covers.
func (v *View) bounds(i int) (lo, hi int) {
	i += v.offset
	switch v.layout {
	case offsetList, offsetBytes:
		return signedAt(v.values, v.width, i), signedAt(v.values, v.width, i+1)
	case viewList:
		lo = signedAt(v.values, v.width, i)
		return lo, lo + signedAt(v.extra, v.width, i)
	}
	return i * v.width, (i + 1) * v.width
}

// A view header is a length and then either the bytes themselves, or a prefix, a buffer and an offset.
const (
	viewSize   = 16
	viewInline = 12
)

// viewed returns the bytes of view header i, and whether they lie within their buffer.
func (v *View) viewed(i int) ([]byte, bool) {
	header := v.values[(v.offset+i)*viewSize:][:viewSize]
	length := signedAt(header, 4, 0)
	if length >= 0 && length <= viewInline {
		return header[4 : 4+length], true
	}
	buffer := signedAt(header, 4, 2)
	start := signedAt(header, 4, 3)
	data := bytesOf(v.variadic, buffer)
	if length < 0 || start < 0 || start+length > len(data) {
		return nil, false
	}
	return data[start : start+length], true
}

func bytesOf(buffers []*memory.Buffer, i int) []byte {
	if i < 0 || i >= len(buffers) || buffers[i] == nil {
		return nil
	}
	return buffers[i].Bytes()
}
