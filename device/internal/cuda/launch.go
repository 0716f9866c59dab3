package cuda

import (
	"fmt"
	"unsafe"
)

// Numbers from cuda.h.
const (
	jitErrorLog      = 5
	jitErrorLogBytes = 6

	launchCooperative = 2
)

// module is one .cu file's kernels, loaded on a card until the card is closed.
type module struct {
	*driver
	handle uintptr
}

// loadModule takes an image that kernels/cuda/generate.sh made. The driver picks the card's own
// machine code from it, and compiles the image's PTX only for a card that has none. The context must be current.
func (g *gpu) loadModule(image string) (module, error) {
	// The driver wants the image aligned, as embedded data need not be.
	aligned := make([]uint64, len(image)/8+1)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&aligned[0])), len(image)), image)

	log := new([1024]byte)
	options := [...]uint32{jitErrorLog, jitErrorLogBytes}
	values := struct {
		log   *byte
		bytes uintptr
	}{&log[0], uintptr(len(log))}
	var handle uintptr
	err := g.call(g.loadImage, uintptr(unsafe.Pointer(&handle)), uintptr(unsafe.Pointer(&aligned[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err != nil {
		return module{}, fmt.Errorf("%w (compiler log: %q)", err, stringIn(log[:]))
	}
	// The driver may load each kernel only when it is asked for, from the image.
	g.modules = append(g.modules, loadedModule{handle: handle, image: aligned})
	return module{driver: g.driver, handle: handle}, nil
}

type loadedModule struct {
	handle uintptr
	image  []uint64
}

// kernel finds a kernel by its name in the source.
func (m module) kernel(name string) (uintptr, error) {
	var kernel uintptr
	symbol := append([]byte(name), 0)
	err := m.call(m.moduleFunction, uintptr(unsafe.Pointer(&kernel)), m.handle, uintptr(unsafe.Pointer(&symbol[0])))
	if err != nil {
		return 0, fmt.Errorf("kernel %s: %w", name, err)
	}
	return kernel, nil
}

// launchShape is how a kernel is spread over the card.
type launchShape struct {
	blocks, threads int
	// blockRows, if above 1, makes the grid so many rows of blocks.
	blockRows int
	// sharedBytes is each block's dynamic shared memory.
	sharedBytes int
	// cooperative starts all the blocks together, so that they may wait for each other.
	cooperative bool
}

// launchConfig is a CUlaunchConfig.
type launchConfig struct {
	grid, block    [3]uint32
	sharedBytes    uint32
	stream         uintptr
	attributes     *launchAttribute
	attributeCount uint32
}

// launchAttribute is a CUlaunchAttribute.
type launchAttribute struct {
	id, _ uint32
	value [16]uint32
}

// launcher holds every argument of a launch itself, so that a launch allocates nothing.
// It must lie on the heap, where Go never moves it, and serves one goroutine at a time.
type launcher struct {
	*driver
	config      launchConfig
	cooperative launchAttribute
	parameter   unsafe.Pointer
	args        [4]uintptr
}

// launch enqueues a kernel of one parameter, which the driver copies before it returns. The context must be current.
func (l *launcher) launch(kernel, stream uintptr, shape launchShape, parameter unsafe.Pointer) error {
	l.config = launchConfig{
		grid:        [3]uint32{uint32(shape.blocks), uint32(max(shape.blockRows, 1)), 1},
		block:       [3]uint32{uint32(shape.threads), 1, 1},
		sharedBytes: uint32(shape.sharedBytes),
		stream:      stream,
		attributes:  &l.cooperative,
	}
	if shape.cooperative {
		l.cooperative = launchAttribute{id: launchCooperative, value: [16]uint32{1}}
		l.config.attributeCount = 1
	}
	l.parameter = parameter
	l.args = [...]uintptr{uintptr(unsafe.Pointer(&l.config)), kernel, uintptr(unsafe.Pointer(&l.parameter)), 0}
	return l.check(l.launchKernel.name, l.launchKernel.status(l.args[:]))
}
