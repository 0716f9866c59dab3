// Package cpu runs the rules on the host's cores.
package cpu

import (
	"errors"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// InstructionSets lists those that this processor has, best first.
func InstructionSets() []string { return []string{"portable"} }

// Open returns a device with the named instruction set, or the best for "", on this many threads, or all for 0.
func Open(string, int) (backend.Backend, error) {
	return plain{rules.NewVerifier("cpu:portable", new(rowop.Plain))}, nil
}

type plain struct{ *rules.Verifier }

func (plain) Name() string                     { return "cpu:portable" }
func (plain) Description() string              { return "plain Go" }
func (plain) ApplyBitmask(rowop.Bitmask) error { return errors.ErrUnsupported }
func (plain) Close() error                     { return nil }
