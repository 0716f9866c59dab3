// Package backend says what each kind of hardware supplies to package device.
package backend

import (
	"errors"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// ErrNoDriver is wrapped by the error of an accelerator whose software is not installed, or finds no hardware.
var ErrNoDriver = errors.New("no driver")

// Backend is one opened device. It gets one call at a time, from any goroutine.
type Backend interface {
	// Name is the device's full name, such as "cpu:avx2", and Description names its hardware.
	Name() string
	Description() string
	// Verify gets as many verdicts as rounds, and runs the rules over its row operations.
	Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error
	// ApplyBitmask gets at least one row of at least one logit.
	ApplyBitmask(job rowop.Bitmask) error
	Close() error
}

// Drafter is the part of a backend that samples drafts. It gets as many drafts as inputs.
type Drafter interface {
	Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error
}

// Stepper is the part of a backend that keeps requests in slots, for the step call. It gets a config that was
// checked, and the slots get calls whose arrays were checked. They do not share the backend's one call at a time.
type Stepper interface {
	NewSlots(config step.Config) (step.Slots, error)
}

// StreamMasker is the part of an accelerator that masks logits on its caller's stream, without waiting.
// It gets checked arrays with at least one row of at least one logit. Calls may come at any time.
type StreamMasker interface {
	EnqueueBitmask(call *step.Bitmask, stream step.Stream) error
}

// Memory is the part of an accelerator that holds rows for its caller. Calls may come at any time.
type Memory interface {
	Alloc(bytes int) (addr uint64, err error)
	Free(addr uint64) error
	Write(addr uint64, data []byte) error
	Read(data []byte, addr uint64) error
}

// Sharing is the part of an accelerator that reaches memory it did not allocate. Calls may come at any time.
type Sharing interface {
	Memory
	// Pin makes copies from this host memory fast until Unpin, which gets the same slice.
	Pin(data []byte) error
	Unpin(data []byte) error
	// Attach maps the whole allocation that another process exported as this handle.
	Attach(handle []byte) (addr uint64, bytes int, err error)
	Detach(addr uint64) error
}
