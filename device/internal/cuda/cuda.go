// Package cuda runs the rules on an NVIDIA GPU, through the driver alone.
package cuda

import "github.com/draftgate/draftgate/device/internal/backend"

// Count returns the number of GPUs.
func Count() (int, error) { return 0, backend.ErrNoDriver }

// Open returns the GPU with this ordinal.
func Open(int) (backend.Backend, error) { return nil, backend.ErrNoDriver }
