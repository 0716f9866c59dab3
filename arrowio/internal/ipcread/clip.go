package ipcread

import (
	"encoding/binary"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// A few compressed kilobytes can hold a list of many millions, which its round will be refused for anyway. So such
// a column is decompressed piece by piece, and each row keeps only one entry more than its limit. That is enough
// for the decoder to refuse the row, and the other rows come out whole.

// slots is a range of an array.
type slots struct{ lo, hi int }

func countSlots(ranges []slots) (count int) {
	for _, r := range ranges {
		count += r.hi - r.lo
	}
	return count
}

// offsetWidth returns the bytes of an offset in a type of list, or 0 for any other type.
func offsetWidth(t arrow.DataType) int {
	switch t.ID() {
	case arrow.LIST, arrow.MAP:
		return 4
	case arrow.LARGE_LIST:
		return 8
	}
	return 0
}

// canClip reports whether a field is numbers, in structs and in lists that are nested at most so deep.
// The rarer layouts are decompressed whole, within the limit on batch bytes.
func (n *node) canClip(depth int) bool {
	id := n.field.Type.ID()
	if offsetWidth(n.field.Type) > 0 {
		return depth > 0 && n.children[0].canClip(depth-1)
	}
	for i := range n.children {
		if !n.children[i].canClip(depth) {
			return false
		}
	}
	return id == arrow.STRUCT || arrow.IsInteger(id) || arrow.IsFloating(id)
}

// arrays counts the field's own array and those of its children.
func (n *node) arrays() int {
	count := 1
	for i := range n.children {
		count += n.children[i].arrays()
	}
	return count
}

// mustClip reports whether the next column is compressed, and long enough for a row to be past its limit.
func (l *loader) mustClip(n *node) bool {
	if l.inflater == nil || len(n.listLimits) == 0 {
		return false
	}
	end := min(l.nextNode+n.arrays(), l.nodes.length)
	for i := l.nextNode + 1; i < end; i++ {
		if l.nodes.int(i, 0, 8) > n.listLimits[0] {
			return true
		}
	}
	return false
}

// loadClipped is load for some ranges of an array, which rise. Each range holds
// what one row has at this level, and limits are for the lists from here down.
func (l *loader) loadClipped(n *node, ranges []slots, limits []int) (*array.Data, error) {
	length, nulls, err := l.takeNode()
	if err != nil {
		return nil, err
	}
	if len(ranges) > 0 && ranges[len(ranges)-1].hi > length {
		return nil, fmt.Errorf("an array has %d slots, and %d are referred to", length, ranges[len(ranges)-1].hi)
	}
	parts, err := l.takePacked(bufferCount(n.field.Type.ID()))
	if err != nil {
		return nil, err
	}
	var values []byte
	childRanges := ranges
	if width := offsetWidth(n.field.Type); width > 0 {
		values, childRanges, err = clipOffsets(parts[1], width, ranges, limits[0])
		limits = limits[1:]
	} else if number, ok := n.field.Type.(arrow.FixedWidthDataType); ok {
		values, err = clipValues(parts[1], number.BitWidth()/8, ranges)
	}
	if err != nil {
		return nil, err
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(values)}[:len(parts)]
	if nulls > 0 {
		buffers[0], nulls, err = l.clipValidity(parts[0], ranges)
		if err != nil {
			return nil, err
		}
	}
	children := make([]arrow.ArrayData, len(n.children))
	for i := range children {
		children[i], err = l.loadClipped(&n.children[i], childRanges, limits)
		if err != nil {
			return nil, err
		}
	}
	return l.assemble(n, countSlots(ranges), nulls, buffers, children)
}

// checkHolds keeps a length that no buffer backs from being allocated.
func checkHolds(capacity int, ranges []slots) error {
	if len(ranges) > 0 && ranges[len(ranges)-1].hi > capacity {
		return fmt.Errorf("a buffer is too short for its %d slots", ranges[len(ranges)-1].hi)
	}
	return nil
}

func clipValues(p packed, width int, ranges []slots) ([]byte, error) {
	if err := checkHolds(p.plainBytes/width, ranges); err != nil {
		return nil, err
	}
	values := make([]byte, countSlots(ranges)*width)
	source := newCursor(p)
	rest := values
	for _, r := range ranges {
		size := (r.hi - r.lo) * width
		source.read(rest[:size], r.lo*width)
		rest = rest[size:]
	}
	return values, source.finish()
}

// clipOffsets returns the offsets of the lists in the ranges, and the ranges of their child that are kept.
func clipOffsets(p packed, width int, ranges []slots, limit int) (offsets []byte, kept []slots, err error) {
	if err := checkHolds(p.plainBytes/width-1, ranges); err != nil {
		return nil, nil, err
	}
	source := newCursor(p)
	offsets = make([]byte, width, (countSlots(ranges)+1)*width)
	var total, latest int
	for _, r := range ranges {
		first := source.offset(r.lo, width)
		size := 0 // of the row's entries so far
		for i := r.lo; i <= r.hi; i++ {
			offset := source.offset(i, width)
			if offset < latest && source.err == nil {
				return nil, nil, fmt.Errorf("a list has offsets %d to %d, expected rising ones", latest, offset)
			}
			latest = offset
			size = min(offset-first, limit+1)
			if i > r.lo {
				offsets = appendOffset(offsets, width, total+size)
			}
		}
		if size > 0 {
			kept = append(kept, slots{first, first + size})
			total += size
		}
	}
	return offsets, kept, source.finish()
}

func appendOffset(offsets []byte, width, offset int) []byte {
	if width == 4 {
		return binary.LittleEndian.AppendUint32(offsets, uint32(offset))
	}
	return binary.LittleEndian.AppendUint64(offsets, uint64(offset))
}

// clipValidity decompresses the whole bitmap, which is small beside the values.
func (l *loader) clipValidity(p packed, ranges []slots) (bitmap *memory.Buffer, nulls int, err error) {
	if err := checkHolds(8*p.plainBytes, ranges); err != nil {
		return nil, 0, err
	}
	whole, err := l.inflater.inflate(p)
	if err != nil {
		return nil, 0, err
	}
	valid := make([]byte, (countSlots(ranges)+7)/8)
	count := 0
	for _, r := range ranges {
		bitutil.CopyBitmap(whole, r.lo, r.hi-r.lo, valid, count)
		count += r.hi - r.lo
	}
	return memory.NewBufferBytes(valid), count - bitutil.CountSetBits(valid, 0, count), nil
}
