//go:build !windows

package ascend

import "github.com/ebitengine/purego"

// openLibrary loads a shared library. The symbols of a shared one can be used by libraries that are loaded later.
func openLibrary(path string, shared bool) (uintptr, error) {
	if shared {
		return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	}
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }
