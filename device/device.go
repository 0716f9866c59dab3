// Package device finds and opens the hardware that verifies rounds. It needs
// neither Arrow nor the actors, so an inference server written in Go can call
// [Device.Verify] on its own slices.
package device

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// ErrClosed is the error of a call on a device that was closed.
var ErrClosed = errors.New("device is closed")

// Device is one opened CPU or accelerator. Every device gives the same verdicts,
// bit for bit. It is safe for concurrent use, and runs one call at a time.
type Device struct {
	info    Info
	isHost  bool
	backend backend.Backend
	closed  atomic.Bool

	// mu is held for each launch.
	mu   sync.Mutex
	rows []int32
}

// Info describes a device.
type Info struct {
	// Name is what [Open] takes: "cpu:avx2" or "cuda:0".
	Name string `json:"name"`
	// Description names the hardware for a person.
	Description string `json:"description"`
}

// Info returns the device's name and description.
func (d *Device) Info() Info { return d.info }

// IsHost reports whether the device is the host's own cores. A call on it cannot
// hang as an accelerator's can, and it reads only rows in host memory.
func (d *Device) IsHost() bool { return d.isHost }

// Verify overwrites verdicts[i] with the outcome of rounds[i], all in one
// launch. It changes no round and no request: pass each verdict to
// [kernels.Request.Commit] before verifying that request's next round.
//
// A bad round has its error in its verdict. An error from Verify itself means
// that the device failed and no verdict is valid; the same rounds give the same
// verdicts on another device. With verdicts that are reused, Verify does not
// allocate in steady state.
func (d *Device) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	if len(rounds) != len(verdicts) {
		return fmt.Errorf("%d verdicts for %d rounds", len(verdicts), len(rounds))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed.Load() {
		return ErrClosed
	}
	return d.backend.Verify(rounds, verdicts)
}

// ApplyBitmask sets the logits that the mask forbids to -∞, in place. Row i of
// the mask governs row i of the logits. Tokens beyond a narrow mask are
// forbidden, bits beyond the logits' width are ignored, and the bytes between
// rows stay untouched. [Device.Verify] reads masks itself and does not need this.
func (d *Device) ApplyBitmask(logits, mask kernels.Matrix) error {
	if err := d.checkBitmask(logits, mask); err != nil {
		return err
	}
	if mask.Rows != logits.Rows {
		return kernels.Errorf(kernels.BadShape, "mask has %d rows, expected the %d of the logits", mask.Rows, logits.Rows)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.bitmask(rowop.Bitmask{Logits: logits, Mask: mask})
}

// ApplyBitmaskRows is [Device.ApplyBitmask] for the listed rows alone. An empty list masks nothing.
func (d *Device) ApplyBitmaskRows(logits, mask kernels.Matrix, rows []int32) error {
	if err := d.checkBitmask(logits, mask); err != nil || len(rows) == 0 {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rows = append(d.rows[:0], rows...)
	slices.Sort(d.rows)
	for _, row := range [...]int32{d.rows[0], d.rows[len(rows)-1]} {
		if row < 0 || int(row) >= min(logits.Rows, mask.Rows) {
			return kernels.Errorf(kernels.BadValue, "row index is %d, expected one of the %d rows of logits and the %d of the mask",
				row, logits.Rows, mask.Rows)
		}
	}
	return d.bitmask(rowop.Bitmask{Logits: logits, Mask: mask, Rows: slices.Compact(d.rows)})
}

func (d *Device) bitmask(job rowop.Bitmask) error {
	if d.closed.Load() {
		return ErrClosed
	}
	if job.Logits.Rows == 0 || job.Logits.Width == 0 {
		return nil
	}
	return d.backend.ApplyBitmask(job)
}

func (d *Device) checkBitmask(logits, mask kernels.Matrix) error {
	for _, m := range [...]kernels.Matrix{logits, mask} {
		if err := m.Check(); err != nil {
			return err
		}
		if err := rowop.CheckPlace("a matrix", m.Data, d.info.Name); err != nil {
			return err
		}
	}
	switch {
	case !logits.Data.Type().IsFloat() || mask.Data.Type() != kernels.MaskWord:
		return kernels.Errorf(kernels.BadShape, "logits are %v and the mask is %v, expected floats and int32",
			logits.Data.Type(), mask.Data.Type())
	case logits.Width > kernels.MaxVocab:
		return kernels.Errorf(kernels.TooLarge, "logits are %d wide, and the limit is %d", logits.Width, kernels.MaxVocab)
	}
	return plan.CheckPacked(mask.Width, logits.Width, logits.Width).AsError()
}

// Close frees the device's threads and memory. Closing twice does nothing.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed.Swap(true) {
		return nil
	}
	return d.backend.Close()
}
