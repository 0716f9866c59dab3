package rules

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
)

// A drafter with a small vocabulary sends dense rows of its own columns, and one map from
// those to the target's ids. Such a row means the sparse row that has the map as its ids.
// But it is far longer than sparse rows are made for, so in host memory it takes one of two
// quicker forms. It is scattered to a dense row of the target's ids. Or, as long as only its
// total and single tokens are needed, it stays narrow, and tokens are translated to columns.

// leastDensity is the share of ids that a map must cover for scattering to pay, as its inverse.
const leastDensity = 32

// isMapped reports whether the settings' map applies to a draft row.
func isMapped(s *plan.Settings, row kernels.Row) bool {
	return len(s.DraftIDMap) > 0 && !row.IsSparse()
}

// suitsDense reports whether a mapped row can take one of the quicker forms.
func suitsDense(s *plan.Settings, row kernels.Row) bool {
	return row.Device() == "" && int(s.MostID()) < leastDensity*len(s.DraftIDMap)
}

// unmapped returns a draft row as one of the target's ids. It may use the law's memory, until the law is opened again.
func (l *law) unmapped(s *plan.Settings, row kernels.Row, areProbs bool) kernels.Row {
	switch {
	case !isMapped(s, row):
		return row
	case !suitsDense(s, row):
		return row.WithIDs(s.DraftIDMap)
	}
	dtype := row.Type()
	bytes := (int(s.MostID()) + 1) * dtype.Size()
	l.scattered = slices.Grow(l.scattered[:0], bytes)[:bytes]
	if areProbs {
		clear(l.scattered)
	} else {
		fillAbsent(l.scattered, dtype)
	}
	if dtype.Size() == 2 {
		scatter[[2]byte](l.scattered, row.Bytes(), s.DraftIDMap)
	} else {
		scatter[[4]byte](l.scattered, row.Bytes(), s.DraftIDMap)
	}
	return kernels.BytesRow(dtype, l.scattered)
}

func scatter[Element [2]byte | [4]byte](wide, narrow []byte, ids []int32) {
	to, from := elementsOf[Element](wide), elementsOf[Element](narrow)[:len(ids)]
	for column, id := range ids {
		to[id] = from[column]
	}
}

// elementsOf views bytes as arrays of bytes, which need no alignment.
func elementsOf[Element [2]byte | [4]byte](data []byte) []Element {
	var element Element
	return unsafe.Slice((*Element)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/len(element))
}

// fillAbsent writes -∞ to every element, doubling what is filled with each copy.
func fillAbsent(data []byte, dtype kernels.DType) {
	switch dtype {
	case kernels.Float16:
		binary.LittleEndian.PutUint16(data, 0xfc00)
	case kernels.BFloat16:
		binary.LittleEndian.PutUint16(data, 0xff80)
	default:
		binary.LittleEndian.PutUint32(data, 0xff800000)
	}
	for filled := dtype.Size(); filled < len(data); filled *= 2 {
		copy(data[filled:], data[:filled])
	}
}

// columnOf returns where a dense law has a token, which is past its end if it has none.
func (l *law) columnOf(token int32) int32 {
	if l.columnIDs == nil {
		return token
	}
	column, found := slices.BinarySearch(l.columnIDs, token)
	if !found {
		return math.MaxInt32
	}
	return int32(column)
}

func (l *law) tokenOf(column int32) int32 {
	if l.columnIDs == nil {
		return column
	}
	return l.columnIDs[column]
}
