package kernels

import (
	"fmt"
	"unsafe"
)

// DType is the element type of a [Row].
type DType uint8

// The element types. The zero DType marks a null row.
const (
	Float32 DType = iota + 1
	Float16
	BFloat16
	// MaskWord is an int32 of a token bitmask: token v is bit v%32 of word v/32, and 1 allows.
	MaskWord
)

// Size returns the bytes of one element.
func (t DType) Size() int {
	if t == Float16 || t == BFloat16 {
		return 2
	}
	return 4
}

// IsFloat reports whether t can hold logits or probabilities.
func (t DType) IsFloat() bool { return t >= Float32 && t <= BFloat16 }

func (t DType) String() string {
	if t > MaskWord {
		return fmt.Sprintf("DType(%d)", uint8(t))
	}
	return dtypeNames[t]
}

var dtypeNames = [...]string{"null", "float32", "float16", "bfloat16", "int32"}

// Row is a view of one vector of logits, probabilities or mask words, in host
// or accelerator memory. It never owns or copies that memory, which must stay
// unchanged until the round's verdict. The zero Row is null.
type Row struct {
	host   unsafe.Pointer
	addr   uint64
	device string
	ids    []int32
	length int
	dtype  DType
	sparse bool
}

func hostRow[T any](dtype DType, data []T, length int) Row {
	return Row{host: unsafe.Pointer(unsafe.SliceData(data)), length: length, dtype: dtype}
}

// Float32Row views float32 values.
func Float32Row(values []float32) Row { return hostRow(Float32, values, len(values)) }

// Float16Row views the bits of IEEE half-precision values.
func Float16Row(bits []uint16) Row { return hostRow(Float16, bits, len(bits)) }

// BFloat16Row views the bits of bfloat16 values.
func BFloat16Row(bits []uint16) Row { return hostRow(BFloat16, bits, len(bits)) }

// MaskRow views the words of a token bitmask. Tokens beyond them are forbidden.
func MaskRow(words []int32) Row { return hostRow(MaskWord, words, len(words)) }

// BytesRow views the whole little-endian elements in data, which need not be aligned.
func BytesRow(dtype DType, data []byte) Row { return hostRow(dtype, data, len(data)/dtype.Size()) }

// DeviceRow views length elements at an address in the memory of the named
// device, such as "cuda:0". The address must be a multiple of the element size.
func DeviceRow(device string, addr uint64, dtype DType, length int) Row {
	return Row{device: device, addr: addr, length: length, dtype: dtype}
}

// WithIDs makes the row sparse: element i belongs to token ids[i], and tokens
// that are not listed have probability 0.
func (r Row) WithIDs(ids []int32) Row {
	r.ids, r.sparse = ids, true
	return r
}

// IsNull reports whether the row is absent. A null mask row allows every token.
func (r Row) IsNull() bool { return r.dtype == 0 }

// Type returns the element type.
func (r Row) Type() DType { return r.dtype }

// Len returns the number of elements.
func (r Row) Len() int { return r.length }

// IsSparse reports whether the row came from [Row.WithIDs].
func (r Row) IsSparse() bool { return r.sparse }

// IDs returns the token ids of a sparse row.
func (r Row) IDs() []int32 { return r.ids }

// Device names the device whose memory holds the row, or is empty for host memory.
func (r Row) Device() string { return r.device }

// Addr returns the address of a row in device memory.
func (r Row) Addr() uint64 { return r.addr }

// AddrOn returns the address and length of a dense row of this type on this device, and zeros for any other row.
// It is much quicker than asking each question in turn, which copies the row each time.
func (r *Row) AddrOn(device string, dtype DType) (addr uint64, length int) {
	if r.dtype != dtype || r.sparse || r.addr == 0 || !sameName(r.device, device) {
		return 0, 0
	}
	return r.addr, r.length
}

// sameName is ==, without a call if both are copies of one string, as the names of a device nearly always are.
func sameName(a, b string) bool {
	return len(a) == len(b) && (unsafe.StringData(a) == unsafe.StringData(b) || a == b)
}

// Bytes returns the memory of a host row, or nil for a row in device memory.
func (r Row) Bytes() []byte {
	if r.host == nil {
		return nil
	}
	return unsafe.Slice((*byte)(r.host), r.length*r.dtype.Size())
}

// Slice returns the elements from lo up to hi. It panics if they are out of range.
func (r Row) Slice(lo, hi int) Row {
	if lo < 0 || hi < lo || hi > r.length {
		panic(fmt.Sprintf("kernels: slice [%d:%d] of a row of %d elements", lo, hi, r.length))
	}
	if r.sparse {
		r.ids = r.ids[lo:hi]
	}
	r.length = hi - lo
	switch offset := lo * r.dtype.Size(); {
	case r.device != "":
		r.addr += uint64(offset)
	case r.length > 0: // A pointer just past an allocation would confuse the collector.
		r.host = unsafe.Add(r.host, offset)
	}
	return r
}
