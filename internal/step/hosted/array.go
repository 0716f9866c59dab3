package hosted

import (
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// ArrayOf views a slice as a matrix of adjacent rows. An address does not keep memory alive or in place,
// so the slice must be on the heap, and the caller must hold it for as long as the array is used.
func ArrayOf[T any](data []T, elements step.Type, rows, width int) step.Array {
	addr := uintptr(unsafe.Pointer(unsafe.SliceData(data)))
	return step.Array{Addr: uint64(addr), Rows: int64(rows), Width: int64(width), Stride: int64(width), Type: elements}
}

// pointerTo returns an element of an array in host memory.
func pointerTo(a *step.Array, row, column int64) unsafe.Pointer {
	// The address was a pointer in the caller's hands, and the caller keeps what it points to.
	base := *(*unsafe.Pointer)(unsafe.Pointer(&a.Addr))
	return unsafe.Add(base, (row*a.Stride+column)*int64(a.Type.Size()))
}

// load reads an integer. One that needs more than 32 bits becomes the nearest that does not, which no
// slot, token or row can be. So sums of these cannot overflow.
func load(a *step.Array, row, column int64) int64 {
	if a.Type == step.Int32 {
		return int64(*(*int32)(pointerTo(a, row, column)))
	}
	return min(max(*(*int64)(pointerTo(a, row, column)), math.MinInt32), math.MaxInt32)
}

// isSet reads an entry of an optional vector of flags, which are all set if it is absent.
func isSet(a *step.Array, row int64) bool { return !a.Present() || load(a, row, 0) != 0 }

// store writes an integer, unless the array is absent.
func store(a *step.Array, row, column int64, value int32) {
	switch a.Type {
	case step.Int32:
		*(*int32)(pointerTo(a, row, column)) = value
	case step.Int64:
		*(*int64)(pointerTo(a, row, column)) = int64(value)
	}
}

func storeFloat(a *step.Array, row, column int64, value float32) {
	*(*float32)(pointerTo(a, row, column)) = value
}

// view returns a range of elements of floats or mask words, in the memory of the named device, or the host's for "".
func view(a *step.Array, device string, row, elements int64) kernels.Row {
	// Int32 has the value of kernels.MaskWord.
	dtype := kernels.DType(a.Type)
	switch {
	case elements == 0:
		return kernels.BytesRow(dtype, nil)
	case device != "":
		return kernels.DeviceRow(device, a.Addr+uint64(row*a.Stride)*uint64(dtype.Size()), dtype, int(elements))
	}
	return kernels.BytesRow(dtype, unsafe.Slice((*byte)(pointerTo(a, row, 0)), int(elements)*dtype.Size()))
}

// appendRows appends a view of each of so many rows.
func appendRows(rows []kernels.Row, a *step.Array, device string, first, count int64) []kernels.Row {
	for row := first; row < first+count; row++ {
		rows = append(rows, view(a, device, row, a.Width))
	}
	return rows
}

// holds reports whether an array has so many rows from the first on.
func holds(a *step.Array, first, count int64) bool {
	return count == 0 || first >= 0 && first+count <= a.Rows
}
