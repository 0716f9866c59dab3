// Package hosted runs the step call on the host, over a device's ordinary Verify and Draft.
//
// [Slots] are the CPU's. An accelerator that leaves some rounds to the rules uses
// [Batch] and [DraftBatch] alone, on host copies of the call's small arrays.
package hosted

import (
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// Slot is a request as the host keeps it.
type Slot struct {
	// Request is nil in a slot that was never started.
	Request          *kernels.Request
	DraftTemperature *float64
}

// NewSlot returns a slot that can be committed to without touching the arguments.
func NewSlot(request *kernels.Request, draftTemperature *float64) Slot {
	slot := Slot{Request: request.Clone()}
	if draftTemperature != nil {
		slot.DraftTemperature = new(*draftTemperature)
	}
	return slot
}

// isStarted reports whether an index that came from an array names a request.
func isStarted(slots []Slot, index int64) bool {
	return index >= 0 && index < int64(len(slots)) && slots[index].Request != nil
}

// Device verifies and drafts on rows in host memory, as a device.Device does.
type Device interface {
	Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error
	Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error
}

// Slots is the [step.Slots] of a device that works in host memory. Each call has finished when it returns.
type Slots struct {
	device Device
	slots  []Slot
	batch  Batch
	drafts DraftBatch
}

// New returns slots that must be wrapped by [step.Checked].
func New(device Device, config step.Config) *Slots {
	return &Slots{
		device: device,
		slots:  make([]Slot, config.Slots),
		batch:  Batch{MaxDrafts: config.MaxDrafts},
		drafts: DraftBatch{MaxDrafts: config.MaxDrafts},
	}
}

// Start implements [step.Slots].
func (s *Slots) Start(slot int, request *kernels.Request, draftTemperature *float64, _ step.Stream) error {
	s.slots[slot] = NewSlot(request, draftTemperature)
	return nil
}

// Draft implements [step.Slots].
func (s *Slots) Draft(call *step.Draft, _ step.Stream) error {
	s.drafts.Gather(call, s.slots)
	// The rows point into the caller's memory, which may be freed once the call returns.
	defer clear(s.drafts.Inputs)
	if err := s.device.Draft(s.drafts.Inputs, s.drafts.Drafts); err != nil {
		return err
	}
	s.drafts.Scatter(call)
	return nil
}

// Verify implements [step.Slots].
func (s *Slots) Verify(call *step.Verify, _ step.Stream) error {
	s.batch.Gather(call, s.slots)
	defer s.batch.forgetRows()
	if err := s.device.Verify(s.batch.Rounds, s.batch.Verdicts); err != nil {
		return err
	}
	s.batch.Commit(s.slots)
	s.batch.Scatter(call)
	return nil
}

// Generator implements [step.Slots].
func (s *Slots) Generator(slot int, _ step.Stream) (kernels.Generator, error) {
	request := s.slots[slot].Request
	if request == nil {
		return kernels.Generator{}, kernels.Errorf(kernels.UnknownRequest, "slot %d was never started", slot)
	}
	return request.Generator, nil
}

// Close implements [step.Slots].
func (s *Slots) Close() error {
	*s = Slots{}
	return nil
}

// resized returns a slice of this length that keeps all the elements that it ever had, and so their memory.
func resized[T any](list []T, length int) []T {
	if length > cap(list) {
		return append(list[:cap(list)], make([]T, length-cap(list))...)
	}
	return list[:length]
}
