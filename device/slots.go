package device

import (
	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/internal/step/hosted"
)

// The step call is promised in C and Python, and not in Go. The C library and the conformance suite reach it here.
func init() {
	step.Open = func(d any, config step.Config) (step.Slots, error) { return d.(*Device).openSlots(config) }
	step.ApplyBitmask = func(d any, call *step.Bitmask, stream step.Stream) error {
		return d.(*Device).enqueueBitmask(call, stream)
	}
}

func (d *Device) openSlots(config step.Config) (step.Slots, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	if d.isHost {
		return step.Checked(hosted.New(d, config), config), nil
	}
	stepper, err := part[backend.Stepper](d, "has no step call")
	if err != nil {
		return nil, err
	}
	slots, err := stepper.NewSlots(config)
	if err != nil {
		return nil, err
	}
	return step.Checked(slots, config), nil
}

func (d *Device) enqueueBitmask(call *step.Bitmask, stream step.Stream) error {
	if err := call.Check(); err != nil {
		return err
	}
	listsNoRow := call.Rows.Present() && call.Rows.Rows == 0
	if listsNoRow || call.Logits.Span() == 0 || call.Mask.Rows == 0 {
		return nil
	}
	if d.isHost {
		return hosted.ApplyBitmask(d, call)
	}
	masker, err := part[backend.StreamMasker](d, "cannot mask on a stream")
	if err != nil {
		return err
	}
	return masker.EnqueueBitmask(call, stream)
}
