//go:build !linux

package cuda

import "errors"

func openLibrary(string) (findSymbol func(string) (uintptr, error), err error) {
	return nil, errors.New("CUDA needs Linux")
}
