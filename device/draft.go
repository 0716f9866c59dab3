package device

import (
	"fmt"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/kernels"
)

// Draft overwrites drafts[i] with the next draft for inputs[i], all in one launch. It changes no request.
//
// A draft is sampled from the very law that [Device.Verify] will take for q, if
// the round is given the same rows as its DraftLogits. Under [kernels.Invariant]
// it is the winner of the race that the target will run at that position, and the
// round needs no draft rows. A greedy request takes the best token.
//
// A bad input has its error in its draft. An error from Draft itself means that the device failed.
func (d *Device) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	if len(inputs) != len(drafts) {
		return fmt.Errorf("%d drafts for %d inputs", len(drafts), len(inputs))
	}
	drafter, err := part[backend.Drafter](d, "samples no drafts")
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed.Load() {
		return ErrClosed
	}
	return drafter.Draft(inputs, drafts)
}
