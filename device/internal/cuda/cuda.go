// Package cuda runs rounds on an NVIDIA GPU, through the driver alone. docs/cuda.md is the guide.
//
//	Slots.Verify, Slots.Draft ─▶ step_*.go ──┐
//	                                         ├─▶ kernels/cuda/step: a whole round in one launch
//	Device.Verify, Device.Draft ─▶ whole*.go ┘
//	    └─ what those kernels lack ─▶ package rules ─▶ runner.go ─▶ kernels/cuda/rows: one job in each block
//
// Beneath them, driver.go binds the driver, launch.go launches a kernel, and stream.go carries jobs and results.
package cuda

import (
	_ "embed" // for the kernels
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/kernels"
)

//go:embed images/rows.fatbin
var rowsImage string

// gpu is one opened card. It works in the primary context, which PyTorch and the CUDA runtime use too.
type gpu struct {
	*driver
	name, description, uuid string
	card                    card
	context                 context
	// modules lists what Close must unload.
	modules []loadedModule

	runJobs, readElements, applyBitmask, copyIn uintptr
	step                                        stepKernels
	// transfers is the stream of Read and Write, which may run beside a launch.
	transfers uintptr
	runner    runner
	masker    streamMasker
	whole     wholeRunner
	// leftRounds and leftDrafts hold what whole leaves to the rules, which run on runner.
	leftRounds subset[kernels.Round, kernels.Verdict]
	leftDrafts subset[kernels.DraftInput, kernels.Draft]

	pinsMu sync.RWMutex
	pins   []pin
}

var (
	_ backend.Sharing      = (*gpu)(nil)
	_ backend.Drafter      = (*gpu)(nil)
	_ backend.StreamMasker = (*gpu)(nil)
)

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
	if err := g.context.retain(g.driver, g.card.handle); err != nil {
		return nil, err
	}
	if err := g.inContext(g.start); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *gpu) start() error {
	if err := g.loadKernels(); err != nil {
		return err
	}
	if err := g.step.load(g, stepImage); err != nil {
		return err
	}
	if err := g.call(g.createStream, uintptr(unsafe.Pointer(&g.transfers)), streamNonBlocking); err != nil {
		return err
	}
	g.masker.launcher.driver = g.driver
	if err := g.runner.open(g); err != nil {
		return err
	}
	return g.whole.open(&g.runner.stream)
}

func (g *gpu) loadKernels() error {
	module, err := g.loadModule(rowsImage)
	if err != nil {
		return err
	}
	for name, kernel := range map[string]*uintptr{
		"run_jobs":      &g.runJobs,
		"read_elements": &g.readElements,
		"apply_bitmask": &g.applyBitmask,
		"copy_in":       &g.copyIn,
	} {
		*kernel, err = module.kernel(name)
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *gpu) inContext(work func() error) error { return g.context.run(work) }

func (g *gpu) Name() string        { return g.name }
func (g *gpu) Description() string { return g.description }
func (g *gpu) UUID() string        { return g.uuid }

// Close also undoes an Open that failed half way.
func (g *gpu) Close() error {
	err := g.inContext(func() error {
		err := errors.Join(g.runner.close(), g.whole.close(), g.release(g.destroyStream, g.transfers))
		for _, module := range g.modules {
			err = errors.Join(err, g.call(g.unloadModule, module.handle))
		}
		return err
	})
	return errors.Join(err, g.context.release())
}

// release frees a resource, unless it was never made.
func (g *gpu) release(with function, resource uintptr) error {
	if resource == 0 {
		return nil
	}
	return g.call(with, resource)
}
