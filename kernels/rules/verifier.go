// Package rules decides which drafts stand and which token follows. The rules
// are written once, here, over the row operations of package rowop.
package rules

import (
	"strings"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/sparse"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Verifier runs the rules on one device, for one goroutine at a time. It keeps
// its scratch memory between calls, and so does not allocate in steady state.
type Verifier struct {
	// Lookahead is how many more target rows, with their draft rows, are
	// summarised along with one that a rule needs. With 0 no row is read in
	// vain, which suits a CPU; more suits a device whose launches are dear. It
	// never changes a verdict.
	Lookahead int

	device rowop.Device
	walks  []*walk
	active []*walk
	shared shared
}

// shared is what the rounds of one call have in common.
type shared struct {
	// place is the name of the device.
	place     string
	lookahead int
	batch     rowop.Batch
	slots     int
	// dice overrides the generator, for tests that enumerate every outcome.
	dice   dice
	sparse *sparse.Kernels
}

// NewVerifier returns a verifier for a device. Rounds with rows in the memory
// of a device that has another name fail.
func NewVerifier(name string, device rowop.Device) *Verifier {
	return &Verifier{device: device, shared: shared{place: name, sparse: sparse.New(strings.TrimPrefix(name, "cpu:"))}}
}

// Verify overwrites verdicts[i] with the outcome of rounds[i]. All the rounds
// advance together: each batch that the device gets holds whatever any of them
// waits for. An error is the device's, and leaves no verdict valid.
func (v *Verifier) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	for len(v.walks) < len(rounds) {
		v.walks = append(v.walks, &walk{shared: &v.shared})
	}
	v.shared.lookahead, v.shared.slots = v.Lookahead, 0
	v.active = v.active[:0]
	for i := range rounds {
		if w := v.walks[i]; w.start(&rounds[i], &verdicts[i]) {
			v.active = append(v.active, w)
		}
	}
	for {
		v.shared.batch.Reset()
		waiting := v.active[:0]
		for _, w := range v.active {
			if !w.advance() {
				waiting = append(waiting, w)
			}
		}
		if v.active = waiting; len(waiting) == 0 {
			return nil
		}
		if err := v.device.Run(&v.shared.batch); err != nil {
			return err
		}
	}
}
