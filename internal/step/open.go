package step

import (
	"errors"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
)

// These take a *device.Device. Package device sets them, and so need not promise the step call to Go programs.
var (
	// Open returns new slots on a device, which must outlive them. They check every call.
	Open func(device any, config Config) (Slots, error)
	// ApplyBitmask checks a call and runs it. On an accelerator it only enqueues.
	ApplyBitmask func(device any, call *Bitmask, stream Stream) error
)

// ErrClosed is the error of a call on slots that were closed.
var ErrClosed = errors.New("the slots are closed")

// Checked wraps a device's slots, so that they get only calls that passed their checks and have at least one round.
// Their Start gets a slot in range, and a request that compiles, whose VocabSize is set and holds all its ids.
func Checked(slots Slots, config Config) Slots { return &checked{slots: slots, config: config} }

type checked struct {
	// slots is nil once closed.
	slots  Slots
	config Config
}

func (c *checked) checkSlot(slot int) error {
	if c.slots == nil {
		return ErrClosed
	}
	if slot < 0 || slot >= c.config.Slots {
		return kernels.Errorf(kernels.BadValue, "slot is %d, expected 0 to %d", slot, c.config.Slots-1)
	}
	return nil
}

func (c *checked) Start(slot int, request *kernels.Request, draftTemperature *float64, stream Stream) error {
	if err := c.checkSlot(slot); err != nil {
		return err
	}
	sized := *request
	if sized.Settings.VocabSize == kernels.Off {
		sized.Settings.VocabSize = c.config.Vocab
	}
	if sized.Settings.VocabSize > c.config.Vocab {
		return kernels.Errorf(kernels.BadValue, "vocab_size is %d, expected at most the %d that the slots were made for",
			sized.Settings.VocabSize, c.config.Vocab)
	}
	var settings plan.Settings
	if err := settings.Compile(&sized, draftTemperature); err != nil {
		return err
	}
	if err := settings.CheckTokens(&sized, settings.VocabSize); err != nil {
		return err
	}
	return c.slots.Start(slot, &sized, draftTemperature, stream)
}

func (c *checked) Draft(call *Draft, stream Stream) error {
	if c.slots == nil {
		return ErrClosed
	}
	if err := call.Check(c.config); err != nil {
		return err
	}
	if call.Slots.Rows == 0 {
		return nil
	}
	return c.slots.Draft(call, stream)
}

func (c *checked) Verify(call *Verify, stream Stream) error {
	if c.slots == nil {
		return ErrClosed
	}
	if err := call.Check(c.config); err != nil {
		return err
	}
	if call.Slots.Rows == 0 {
		return nil
	}
	return c.slots.Verify(call, stream)
}

func (c *checked) Generator(slot int, stream Stream) (kernels.Generator, error) {
	if err := c.checkSlot(slot); err != nil {
		return kernels.Generator{}, err
	}
	return c.slots.Generator(slot, stream)
}

func (c *checked) Close() error {
	slots := c.slots
	if slots == nil {
		return nil
	}
	c.slots = nil
	return slots.Close()
}
