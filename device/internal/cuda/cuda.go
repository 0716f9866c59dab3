// Package cuda runs the rules on an NVIDIA GPU, through the driver alone.
package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/kernels"
	cudakernels "github.com/draftgate/draftgate/kernels/cuda"
)

// gpu is one opened card. It works in the primary context, which PyTorch and the CUDA runtime use too.
type gpu struct {
	*driver
	name, description string
	handle            int32
	card              card
	// push and pop are the arguments that make the context current, and undo that.
	push, pop [1]uintptr

	module                                   uintptr
	runBatch, applyBitmask, copyIn           uintptr
	walkChains, surveyChains, concludeChains uintptr
	walkGreedyChains, surveyGreedyChains     uintptr
	// transfers is the stream of Read and Write, which may run beside a launch.
	transfers uintptr
	runner    runner
	lanes     [laneCount]lane
	// left indexes the rounds of a call that the lanes leave to the runner.
	left         []int
	leftRounds   []kernels.Round
	leftVerdicts []kernels.Verdict

	pinsMu sync.RWMutex
	pins   []pin
}

var _ backend.Sharing = (*gpu)(nil)

// Count returns the number of GPUs.
func Count() (int, error) {
	d, err := loadedDriver()
	if err != nil {
		return 0, err
	}
	var count int32
	err = d.call(d.deviceCount, uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// Open returns the GPU with this ordinal.
func Open(ordinal int) (backend.Backend, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal >= count {
		return nil, fmt.Errorf("%w: there is no GPU %d, as the NVIDIA driver finds %d", backend.ErrNoDriver, ordinal, count)
	}
	g := &gpu{name: fmt.Sprint("cuda:", ordinal)}
	g.driver, _ = loadedDriver()
	if err := g.identify(ordinal); err != nil {
		return nil, err
	}
	if err := g.call(g.retainContext, uintptr(unsafe.Pointer(&g.push[0])), uintptr(g.handle)); err != nil {
		return nil, err
	}
	if err := g.inContext(g.start); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// identify describes the card, and refuses one that cannot run the kernels.
func (g *gpu) identify(ordinal int) error {
	if err := g.call(g.device, uintptr(unsafe.Pointer(&g.handle)), uintptr(ordinal)); err != nil {
		return err
	}
	var version, major, minor, multiprocessors int32
	var memory uint64
	var name [256]byte
	card := uintptr(g.handle)
	if err := cmp.Or(
		g.call(g.version, uintptr(unsafe.Pointer(&version))),
		g.call(g.deviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), card),
		g.call(g.deviceMemory, uintptr(unsafe.Pointer(&memory)), card),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&major)), attributeMajor, card),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&minor)), attributeMinor, card),
		g.call(g.deviceAttribute, uintptr(unsafe.Pointer(&multiprocessors)), attributeMultiprocessors, card),
	); err != nil {
		return err
	}
	model := unix.ByteSliceToString(name[:])
	g.card.multiprocessors = int(multiprocessors)
	g.description = fmt.Sprintf("%s, %d multiprocessors, %d GiB", model, multiprocessors, memory>>30)
	return checkSupport(model, major, minor, version)
}

func checkSupport(model string, major, minor, driverVersion int32) error {
	switch {
	case major < 9:
		return fmt.Errorf("%s has compute capability %d.%d, expected 9.0 (Hopper) or later: the kernels use thread block clusters", model, major, minor)
	case driverVersion < leastDriverVersion:
		return fmt.Errorf("the NVIDIA driver supports CUDA %d.%d, expected 12.4 (release 550) or later", driverVersion/1000, driverVersion%1000/10)
	}
	return nil
}

func (g *gpu) start() error {
	if err := g.loadKernels(); err != nil {
		return err
	}
	if err := g.call(g.createStream, uintptr(unsafe.Pointer(&g.transfers)), streamNonBlocking); err != nil {
		return err
	}
	for i := range g.lanes {
		if err := g.lanes[i].open(g); err != nil {
			return err
		}
	}
	return g.runner.open(g)
}

// loadKernels has the driver compile the PTX, or fetch the result from its cache.
func (g *gpu) loadKernels() error {
	text, log := append([]byte(cudakernels.PTX()), 0), new([1024]byte)
	options := [...]uint32{jitErrorLog, jitErrorLogBytes}
	values := struct {
		log   *byte
		bytes uintptr
	}{&log[0], uintptr(len(log))}
	if err := g.call(g.loadModule, uintptr(unsafe.Pointer(&g.module)), uintptr(unsafe.Pointer(&text[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values))); err != nil {
		return fmt.Errorf("%w (compiler log: %q)", err, unix.ByteSliceToString(log[:]))
	}
	for name, kernel := range map[string]*uintptr{
		"run_batch": &g.runBatch, "walk_chains": &g.walkChains, "survey_chains": &g.surveyChains, "conclude_chains": &g.concludeChains,
		"walk_greedy_chains": &g.walkGreedyChains, "survey_greedy_chains": &g.surveyGreedyChains, "apply_bitmask": &g.applyBitmask, "copy_in": &g.copyIn,
	} {
		symbol := append([]byte(name), 0)
		if err := g.call(g.moduleFunction, uintptr(unsafe.Pointer(kernel)), g.module, uintptr(unsafe.Pointer(&symbol[0]))); err != nil {
			return err
		}
		if err := g.call(g.setAttribute, *kernel, functionLargeClusters, 1); err != nil {
			return err
		}
	}
	var limit int32
	config := launchConfig{grid: [3]uint32{maxClusterBlocks, 1, 1}, block: [3]uint32{maxThreads, 1, 1}}
	err := g.call(g.largestCluster, uintptr(unsafe.Pointer(&limit)), g.runBatch, uintptr(unsafe.Pointer(&config)))
	g.card.clusterLimit = min(int(limit), maxClusterBlocks)
	return err
}

// inContext runs work on one thread with the context current, and leaves that thread as it found it.
func (g *gpu) inContext(work func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := g.check(g.pushContext.name, g.pushContext.status(g.push[:])); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.check(g.popContext.name, g.popContext.status(g.pop[:]))) }()
	return work()
}

func (g *gpu) Name() string        { return g.name }
func (g *gpu) Description() string { return g.description }

// Close also undoes an Open that failed half way.
func (g *gpu) Close() error {
	err := g.inContext(func() (err error) {
		for i := range g.lanes {
			err = errors.Join(err, g.lanes[i].close())
		}
		return errors.Join(err, g.runner.close(), g.release(g.destroyStream, g.transfers), g.release(g.unloadModule, g.module))
	})
	return errors.Join(err, g.call(g.releaseContext, uintptr(g.handle)))
}

// release frees a resource, unless it was never made.
func (g *gpu) release(with function, resource uintptr) error {
	if resource == 0 {
		return nil
	}
	return g.call(with, resource)
}
