package cuda

import (
	"cmp"
	"fmt"
	"unsafe"
)

// Numbers from cuda.h.
const (
	attributeMultiprocessors = 16
	attributeMajor           = 75
	attributeMinor           = 76
	attributeBlockShared     = 97
)

const (
	// leastCapability is Ampere's, the first with bfloat16 and with reductions over a warp.
	leastCapability = 80
	// leastDriverVersion is CUDA 12.4, the first that reads the compression of the images.
	leastDriverVersion = 12040
)

// card is what the kernels and their launches depend on.
type card struct {
	handle          int32
	multiprocessors int
	// blockSharedBytes is the most shared memory that a block can have.
	blockSharedBytes int
	// capability is the compute capability times ten: 80 for an A100, 89 for an L4, 90 for an H100.
	capability int
}

// identify describes the card, and refuses one that cannot run the kernels.
func (g *gpu) identify(ordinal int) error {
	if err := g.call(g.device, uintptr(unsafe.Pointer(&g.card.handle)), uintptr(ordinal)); err != nil {
		return err
	}
	var version, major, minor, multiprocessors, blockShared int32
	var memory uint64
	var name [256]byte
	var uuid [16]byte
	handle := uintptr(g.card.handle)
	if err := cmp.Or(
		g.call(g.version, uintptr(unsafe.Pointer(&version))),
		g.call(g.deviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), handle),
		g.call(g.deviceUUID, uintptr(unsafe.Pointer(&uuid)), handle),
		g.call(g.deviceMemory, uintptr(unsafe.Pointer(&memory)), handle),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&major)), attributeMajor, handle),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&minor)), attributeMinor, handle),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&multiprocessors)), attributeMultiprocessors, handle),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&blockShared)), attributeBlockShared, handle),
	); err != nil {
		return err
	}
	model := stringIn(name[:])
	g.card.multiprocessors = int(multiprocessors)
	g.card.blockSharedBytes = int(blockShared)
	g.card.capability = int(10*major + minor)
	g.description = fmt.Sprintf("%s, %d multiprocessors, %d GiB", model, multiprocessors, memory>>30)
	g.uuid = fmt.Sprintf("GPU-%x-%x-%x-%x-%x", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
	return checkSupport(model, g.card.capability, int(version))
}

func checkSupport(model string, capability, driverVersion int) error {
	switch {
	case capability < leastCapability:
		return fmt.Errorf("%s has compute capability %d.%d, expected 8.0 (Ampere) or later", model, capability/10, capability%10)
	case driverVersion < leastDriverVersion:
		major, minor := driverVersion/1000, driverVersion%1000/10
		return fmt.Errorf("the NVIDIA driver supports CUDA %d.%d, expected 12.4 (release 550) or later", major, minor)
	}
	return nil
}
