package column

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// Span is the elements of one list.
type Span struct {
	view   *View
	lo, hi int
}

// Len returns the number of elements.
func (s Span) Len() int { return s.hi - s.lo }

// At returns element i, or null past the end.
func (s Span) At(i int) Cell {
	if i >= s.Len() {
		return Cell{}
	}
	return s.view.At(s.lo + i)
}

// Packed returns the memory of the elements, if they are numbers that lie side by side with no null among them.
func (s Span) Packed() (data []byte, kind Kind, width int, ok bool) {
	v := s.view
	if v == nil || v.layout != fixedWidth {
		return nil, Null, 0, false
	}
	lo := v.offset + s.lo
	hi := v.offset + s.hi
	if v.valid != nil && !allSet(v.valid, lo, hi) {
		return nil, Null, 0, false
	}
	return v.values[lo*v.width : hi*v.width : hi*v.width], v.kind, v.width, true
}

func allSet(valid []byte, lo, hi int) bool {
	for lo < hi {
		switch {
		case lo%8 == 0 && hi-lo >= 64:
			if bits.OnesCount64(binary.LittleEndian.Uint64(valid[lo/8:])) != 64 {
				return false
			}
			lo += 64
		case !bit(valid, lo):
			return false
		default:
			lo++
		}
	}
	return true
}

// Int32s stores the low 32 bits of each element in out. It stops at the first
// that is not a whole number from -2³¹ to most, and returns how many it stored.
func (s Span) Int32s(out []int32, most int64) int {
	// Python's integers arrive as int64, so that has a loop of its own.
	if data, kind, width, ok := s.Packed(); ok && kind == Int && width == 8 {
		for i := range out {
			n := int64(binary.LittleEndian.Uint64(data[8*i:]))
			if n < math.MinInt32 || n > most {
				return i
			}
			out[i] = int32(n)
		}
		return len(out)
	}
	for i := range out {
		c := s.At(i)
		if c.IsNull() {
			return i
		}
		n, ok := c.Int(math.MinInt32, most)
		if !ok {
			return i
		}
		out[i] = int32(n)
	}
	return len(out)
}

// Float32s stores each element in out, as [Narrow] does, taking uint16 for the
// bits of bfloat16. It stops at the first null, and returns how many it stored.
func (s Span) Float32s(out []float32) int {
	if data, kind, width, ok := s.Packed(); ok && kind == Float && width == 8 {
		for i := range out {
			out[i] = Narrow(math.Float64frombits(binary.LittleEndian.Uint64(data[8*i:])))
		}
		return len(out)
	}
	for i := range out {
		switch c := s.At(i); {
		case c.IsNull():
			return i
		case c.Kind() == Uint:
			out[i] = math.Float32frombits(uint32(c.raw()) << 16)
		default:
			out[i] = Narrow(c.Float())
		}
	}
	return len(out)
}

// Narrow rounds to float32, and keeps a finite number finite.
func Narrow(x float64) float32 {
	if size := math.Abs(x); size > math.MaxFloat32 && size <= math.MaxFloat64 {
		return float32(math.Copysign(math.MaxFloat32, x))
	}
	return float32(x)
}
