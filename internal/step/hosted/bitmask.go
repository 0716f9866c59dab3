package hosted

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// Masker is a device that masks rows in host memory.
type Masker interface {
	ApplyBitmask(logits, mask kernels.Matrix) error
	ApplyBitmaskRows(logits, mask kernels.Matrix, rows []int32) error
}

// ApplyBitmask runs a checked call whose arrays are in host memory.
func ApplyBitmask(device Masker, call *step.Bitmask) error {
	logits := matrixOf(&call.Logits)
	mask := matrixOf(&call.Mask)
	if !call.Rows.Present() {
		return device.ApplyBitmask(logits, mask)
	}
	rows := make([]int32, 0, call.Rows.Rows)
	for i := range call.Rows.Rows {
		row := load(&call.Rows, i, 0)
		if holds(&call.Logits, row, 1) && holds(&call.Mask, row, 1) {
			rows = append(rows, int32(row))
		}
	}
	return device.ApplyBitmaskRows(logits, mask, rows)
}

func matrixOf(a *step.Array) kernels.Matrix {
	matrix := kernels.Matrix{Data: view(a, "", 0, int64(a.Span()/a.Type.Size())), Rows: int(a.Rows), Width: int(a.Width)}
	if a.Rows > 1 && a.Width > 0 {
		matrix.Stride = int(a.Stride)
	}
	return matrix
}
