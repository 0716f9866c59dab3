// Package cudatest gives tests a GPU on a machine that has none.
//
// The emulator in testdata is a stand-in for NVIDIA's driver library. It holds the
// project's own kernel sources, compiled by g++, and runs them on the CPU with every
// access checked. [Use] loads it under the driver's name, so the code under test finds
// it just as it finds the real driver. docs/cuda.md says what it can and cannot show.
package cudatest

import (
	"runtime"
	"sync"
	"testing"

	"github.com/ebitengine/purego"
)

const driverName = "libcuda.so.1"

// Counters say what the process has asked of the emulator so far.
type Counters struct {
	// Waits counts the calls that wait for the card, or poll a stream.
	Waits int64
	// Allocations counts device memory, pinned memory and registrations.
	Allocations int64
	// Launches and Copies count the calls that enqueue them, so a graph's replay adds none.
	Launches, Copies int64
	// Live counts the allocations, modules, streams and events that have not been released.
	Live int64
}

// readCounters is set once the emulator is loaded.
var readCounters func(*Counters) uint32

var hasRealDriver = sync.OnceValue(func() bool {
	library, err := purego.Dlopen(driverName, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return false
	}
	// LD_LIBRARY_PATH may have led to an emulator that was built elsewhere.
	if address, err := purego.Dlsym(library, "cuEmulatorCounts"); err == nil {
		purego.RegisterFunc(&readCounters, address)
	}
	return readCounters == nil
})

// load relies on the dynamic loader, which gives a library that is already loaded to whoever asks for its name.
var load = sync.OnceValue(func() error {
	path, err := build()
	if err != nil {
		return err
	}
	library, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	purego.RegisterLibFunc(&readCounters, library, "cuEmulatorCounts")
	return nil
})

// Use makes sure that the process has a CUDA driver, and reports whether that is the
// emulator. It must come before the process first looks for a GPU. It skips the test
// if there is neither a real driver nor a way to build the emulator.
func Use(t testing.TB) (emulated bool) {
	t.Helper()
	if hasRealDriver() {
		return false
	}
	if readCounters != nil {
		return true
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" || !hasCompiler() {
		t.Skip("needs a GPU, or Linux on x86-64 with g++ 11 or later to emulate one")
	}
	if err := load(); err != nil {
		t.Fatal(err)
	}
	return true
}

// UseEmulator is [Use] for a test that a real card cannot run, and skips it there.
func UseEmulator(t testing.TB) {
	t.Helper()
	if !Use(t) {
		t.Skip("needs the emulator, and this machine has a real driver")
	}
}

// Counts returns the emulator's counters, or zeros with a real driver.
func Counts() Counters {
	var counters Counters
	if readCounters != nil {
		readCounters(&counters)
	}
	return counters
}

// LibraryPath returns the value of LD_LIBRARY_PATH that gives the emulator to another process. It follows [UseEmulator].
func LibraryPath(t testing.TB) string {
	t.Helper()
	directory, err := libraryDirectory()
	if err != nil {
		t.Fatal(err)
	}
	return directory
}
