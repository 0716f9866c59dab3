// Package rules decides which drafts stand and which token follows, and samples
// drafts. The rules are written once, here, over the row operations of package rowop.
//
// A rule is a few scalar decisions between operations on whole rows. When it
// needs such an operation it queues a job and returns false. The verifier runs
// the jobs of all its rounds in one launch, and enters each rule again from the
// top. So every step of a rule must be safe to repeat until it returns true,
// and a rule keeps its place in its [verification] and not on the stack.
package rules

import (
	"github.com/draftgate/draftgate/kernels"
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

	launcher launcher
	// verifications and draftings are pools, with an entry for each round of the largest call so far.
	verifications []*verification
	draftings     []*drafting
	// waiting holds the tasks that have jobs in the next launch.
	waiting []task
	// dice overrides the generator, for tests that enumerate every outcome.
	dice dice
}

// task is a round or a draft on its way.
type task interface {
	// advance goes as far as the results at hand allow, and reports whether the task is done.
	advance() bool
	// release drops the task's references to the caller's memory.
	release()
}

// NewVerifier returns a verifier for a device. Rounds with rows in the memory
// of a device that has another name fail.
func NewVerifier(name string, device rowop.Device) *Verifier {
	v := new(Verifier)
	v.launcher.init(name, device)
	return v
}

// Verify overwrites verdicts[i] with the outcome of rounds[i]. All the rounds
// advance together: each batch that the device gets holds whatever any of them
// waits for. An error is the device's, and leaves no verdict valid.
func (v *Verifier) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	for len(v.verifications) < len(rounds) {
		v.verifications = append(v.verifications, &verification{launcher: &v.launcher})
	}
	v.begin()
	for i := range rounds {
		round := v.verifications[i]
		round.lookahead = v.Lookahead
		round.start(&rounds[i], &verdicts[i], v.dice)
		v.waiting = append(v.waiting, round)
	}
	return v.finish()
}

// Draft overwrites drafts[i] with the next draft for inputs[i]. An error is the device's, and leaves no draft valid.
func (v *Verifier) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	for len(v.draftings) < len(inputs) {
		v.draftings = append(v.draftings, &drafting{launcher: &v.launcher})
	}
	v.begin()
	for i := range inputs {
		draft := v.draftings[i]
		draft.start(&inputs[i], &drafts[i], v.dice)
		v.waiting = append(v.waiting, draft)
	}
	return v.finish()
}

func (v *Verifier) begin() {
	v.launcher.reset()
	v.waiting = v.waiting[:0]
}

// finish alternates between the tasks and the device until no task waits.
func (v *Verifier) finish() error {
	for {
		still := v.waiting[:0]
		for _, t := range v.waiting {
			if t.advance() {
				t.release()
			} else {
				still = append(still, t)
			}
		}
		v.waiting = still
		if len(still) == 0 {
			return nil
		}
		if err := v.launcher.launch(); err != nil {
			return err
		}
	}
}
