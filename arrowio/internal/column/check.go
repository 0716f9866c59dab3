package column

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// Bind points the view at the first rows of an array, and checks all that they
// reach. It returns the bytes that they take up, apart from dictionaries.
func (v *View) Bind(data arrow.ArrayData, rows int) (size int, err error) {
	if err := v.bind(data); err != nil {
		return 0, err
	}
	if v.length < rows {
		return 0, fmt.Errorf("it has %d rows, expected %d", v.length, rows)
	}
	return v.check(0, rows, false)
}

// Verify checks a whole array, even the parts of its children that no row
// reaches, after which Arrow's own code can be given it. Of a dictionary's
// values it checks only those in use.
func (v *View) Verify(data arrow.ArrayData) error {
	defer v.Unbind()
	if err := v.bind(data); err != nil {
		return err
	}
	_, err := v.check(0, v.length, true)
	return err
}

// bind checks that every buffer and child is long enough. It takes no time for each slot.
func (v *View) bind(data arrow.ArrayData) error {
	if v.layout == foldedList {
		err := v.children[0].bind(data)
		v.length = v.children[0].length / v.width
		return err
	}
	concrete, isConcrete := data.(*array.Data)
	if data == nil || (isConcrete && concrete == nil) {
		return errors.New("an array or dictionary is missing")
	}
	if t := data.DataType(); t == nil || t.ID() != v.id {
		return fmt.Errorf("an array has the type %v, and the schema says %v", t, v.id)
	}
	v.length = data.Len()
	v.offset = data.Offset()
	if uint(v.length) > maxLength || uint(v.offset) > maxLength {
		return fmt.Errorf("an array has length %d at offset %d", v.length, v.offset)
	}
	if err := v.bindBuffers(data); err != nil {
		return err
	}
	if v.layout == dictionary {
		if v.length == 0 {
			return nil
		}
		return v.children[0].bind(data.Dictionary())
	}
	return v.bindChildren(data.Children())
}

func (v *View) bindBuffers(data arrow.ArrayData) error {
	buffers := data.Buffers()
	end := v.offset + v.length
	v.valid = nil
	v.values = bytesOf(buffers, 1)
	v.extra = bytesOf(buffers, 2)
	if nulls := data.NullN(); nulls != 0 && v.layout != noBuffers {
		// A negative count is unknown, and then no bitmap means no nulls.
		if valid := bytesOf(buffers, 0); len(valid) > 0 || nulls > 0 {
			v.valid = valid
			if len(valid) < (end+7)/8 {
				return fmt.Errorf("a validity bitmap has %d bytes, too few for %d slots", len(valid), end)
			}
		}
	}
	enough := true
	switch v.layout {
	case bitmap:
		enough = len(v.values) >= (end+7)/8
	case fixedWidth, dictionary:
		enough = len(v.values)/v.width >= end
	case offsetList:
		enough = v.length == 0 || len(v.values)/v.width > end
	case offsetBytes:
		enough = v.length == 0 || len(v.values)/v.width > end && signedAt(v.values, v.width, end) <= len(v.extra)
	case viewList:
		enough = min(len(v.values), len(v.extra))/v.width >= end
	case viewBytes:
		enough = len(v.values)/v.width >= end
		v.variadic = buffers[min(2, len(buffers)):]
	}
	if !enough {
		return fmt.Errorf("a buffer of %v is too short for its %d slots", v.id, end)
	}
	return nil
}

func (v *View) bindChildren(children []arrow.ArrayData) error {
	if len(children) != len(v.children) {
		return fmt.Errorf("an array of %v has %d children, expected %d", v.id, len(children), len(v.children))
	}
	for i, data := range children {
		child := &v.children[i]
		end := v.offset + v.length
		if err := child.bind(data); err != nil {
			return err
		}
		shortField := v.layout == fields && child.length < end
		shortElements := v.layout == fixedList && child.length/v.width < end
		if shortField || shortElements {
			return fmt.Errorf("a child of %v has %d values, too few for %d slots", v.id, child.length, end)
		}
	}
	return nil
}

// check tests the offsets and indices of the slots from lo up to hi, then what
// they reach of the children, or with whole set, all of the children.
func (v *View) check(lo, hi int, whole bool) (size int, err error) {
	size = (hi - lo) * v.width
	switch v.layout {
	case noBuffers, fixedWidth:
		return size, nil
	case bitmap:
		return (hi - lo) / 8, nil
	case dictionary:
		return size, v.checkIndices(lo, hi)
	case viewBytes:
		text, err := v.checkViews(lo, hi)
		return size + text, err
	case offsetBytes:
		lo, hi, err = v.checkOffsets(lo, hi, len(v.extra))
		return size + hi - lo, err
	case offsetList, viewList:
		lo, hi, err = v.checkOffsets(lo, hi, v.children[0].length)
		if err != nil {
			return 0, err
		}
	case fixedList, foldedList:
		size = 0 // Such a list has no buffer of its own.
		lo = (v.offset + lo) * v.width
		hi = (v.offset + hi) * v.width
	case fields:
		lo = v.offset + lo
		hi = v.offset + hi
	}
	for i := range v.children {
		if whole {
			lo = 0
			hi = v.children[i].length
		}
		more, err := v.children[i].check(lo, hi, whole)
		if err != nil {
			return 0, err
		}
		size += more
	}
	return size, nil
}

// checkOffsets returns the range that the slots cover, which must end by limit.
func (v *View) checkOffsets(lo, hi, limit int) (first, last int, err error) {
	first = limit
	for i := lo; i < hi; i++ {
		start, end := v.bounds(i)
		if start < 0 || end < start || end > limit {
			return 0, 0, fmt.Errorf("slot %d of a %v has offsets %d to %d, expected a range within its %d values",
				i, v.id, start, end, limit)
		}
		if start < end {
			first = min(first, start)
			last = max(last, end)
		}
	}
	return min(first, last), last, nil
}

func (v *View) checkViews(lo, hi int) (size int, err error) {
	for i := lo; i < hi; i++ {
		if v.isNull(i) {
			continue
		}
		text, ok := v.viewed(i)
		if !ok {
			return 0, fmt.Errorf("slot %d of a %v points outside its buffers", i, v.id)
		}
		size += len(text)
	}
	// Views may share their bytes.
	held := 0
	for i := range v.variadic {
		held += len(bytesOf(v.variadic, i))
	}
	return min(size, held), nil
}

// checkIndices looks only at the values in use, as one large dictionary may serve many small batches.
func (v *View) checkIndices(lo, hi int) error {
	values := &v.children[0]
	first := values.length
	last := 0
	for i := lo; i < hi; i++ {
		if v.isNull(i) {
			continue
		}
		index := v.index(i)
		if index < 0 || index >= values.length {
			return fmt.Errorf("slot %d has dictionary index %d, expected one below %d", i, index, values.length)
		}
		if len(values.children) > 0 {
			first = min(first, index)
			last = max(last, index+1)
		} else if err := values.checkLeaf(index); err != nil {
			return err
		}
	}
	if first >= last {
		return nil
	}
	_, err := values.check(first, last, false)
	return err
}

func (v *View) checkLeaf(i int) error {
	if v.layout == viewBytes {
		if _, ok := v.viewed(i); ok || v.isNull(i) {
			return nil
		}
	}
	_, err := v.check(i, i+1, false)
	return err
}
