package cuda

import (
	"fmt"

	"github.com/ebitengine/purego"
)

func openLibrary(name string) (findSymbol func(string) (uintptr, error), err error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("the NVIDIA driver is not installed (%w)", err)
	}
	return func(symbol string) (uintptr, error) { return purego.Dlsym(handle, symbol) }, nil
}
