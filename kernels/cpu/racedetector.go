//go:build race

package cpu

import (
	"runtime"
	"unsafe"
)

// Go's race detector cannot see into assembly, so it is told what that touches of the caller's memory.

func noteRead(data []byte) {
	runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(data)), len(data))
}

func noteWrite(data []byte) {
	runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(data)), len(data))
}
