// Package cuda holds the kernels for NVIDIA GPUs, as CUDA C++. The folder step has those
// that run a whole round, rows the row operations, and common what the two share.
// Package device holds their machine code, and loads and launches it.
package cuda

import _ "embed" // for the PTX

//go:generate ./generate.sh

//go:embed rows/rows.ptx
var ptx string

// PTX returns the kernels of the row operations, for compute capability 8.0 and later.
func PTX() string { return ptx }
