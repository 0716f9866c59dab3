// Package cuda holds the row kernels for NVIDIA GPUs, as CUDA C++ and as the
// PTX generated from it. Package device loads and launches them.
package cuda

import _ "embed" // for the PTX

//go:generate ./generate.sh

//go:embed kernels.ptx
var ptx string

// PTX returns the kernels, for compute capability 9.0 and later.
func PTX() string { return ptx }
