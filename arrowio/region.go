package arrowio

import "github.com/draftgate/draftgate/kernels"

// Ref is one value of a *_ref column: rows that lie in a registered memory region.
type Ref struct {
	// Region names the region. An integer is spelled in decimal.
	Region string
	// Offset and Stride are in bytes, and Width is in elements. None is negative,
	// and Stride is at least the bytes of one row.
	Offset, Rows, Width, Stride int64
	Type                        kernels.DType
}

// Regions finds the memory that references point into.
type Regions interface {
	// Resolve returns the rows of a reference, which it must check against the
	// region's bounds. They stay valid until release, which may be nil, is called.
	// It must be safe for concurrent use.
	Resolve(Ref) (m kernels.Matrix, release func(), err *kernels.Error)
}
