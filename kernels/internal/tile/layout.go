package tile

import (
	"math"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Layout holds the bits of some elements of one type.
type Layout struct {
	// Infinity is +∞ and Absent is -∞.
	Infinity, Absent uint32
	// Negligible is the largest magnitude that counts as zero, being subnormal as a float32.
	Negligible uint32
}

// LayoutOf returns the layout of a type of float.
func LayoutOf(dtype kernels.DType) Layout {
	switch dtype {
	case kernels.Float16:
		return Layout{Infinity: 0x7c00, Absent: 0xfc00}
	case kernels.BFloat16:
		return Layout{Infinity: 0x7f80, Absent: 0xff80, Negligible: 0x7f}
	default:
		return Layout{Infinity: 0x7f800000, Absent: 0xff800000, Negligible: 0x7fffff}
	}
}

// NegativeLimit returns the bits of the largest magnitude that a negative element may have in a kind of law.
func NegativeLimit(dtype kernels.DType, kind rowop.Kind) uint32 {
	if kind == rowop.Probs {
		return LayoutOf(dtype).Negligible
	}
	return LayoutOf(dtype).Infinity
}

// IsValid reports whether a kind of law may hold an element, which need not be flushed.
func IsValid(x float32, kind rowop.Kind) bool {
	const leastNormal = 0x1p-126
	// NaN fails every comparison.
	return x <= math.MaxFloat32 && (kind != rowop.Probs || x > -leastNormal)
}
