package cuda

import (
	"cmp"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rules"
)

// stagingBytes bounds the host rows that are on the device at one time. A call with more runs in parts.
const stagingBytes = 256 << 20

func (g *gpu) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	return g.inContext(func() error {
		for len(rounds) > 0 {
			count, hostBytes := staging.Fit(rounds, stagingBytes)
			if err := g.runner.verify(rounds[:count], verdicts[:count], chooseLookahead(count, hostBytes)); err != nil {
				return err
			}
			rounds, verdicts = rounds[count:], verdicts[count:]
		}
		return nil
	})
}

// verify fails only the rounds whose host memory has gone, which it finds by running each alone.
func (r *runner) verify(rounds []kernels.Round, verdicts []kernels.Verdict, lookahead int) error {
	r.verifier.Lookahead = lookahead
	faulted, err := r.staged(func() error { return r.verifier.Verify(rounds, verdicts) })
	if err != nil || !faulted {
		return err
	}
	r.verifier = rules.NewVerifier(r.name, r)
	if len(rounds) == 1 && lookahead == 0 {
		verdicts[0].Reset()
		verdicts[0].Generator, verdicts[0].Err = rounds[0].Request.Generator, memoryGone()
		return nil
	}
	for i := range rounds {
		if err := r.verify(rounds[i:i+1], verdicts[i:i+1], 0); err != nil {
			return err
		}
	}
	return nil
}

func memoryGone() *kernels.Error {
	return kernels.Errorf(kernels.Incomplete, "a row lies in host memory that is no longer there, expected a mapped file to keep its size")
}

// staged runs work that places host data on the device, and forgets that data afterwards.
func (r *runner) staged(work func() error) (faulted bool, err error) {
	if faulted, err = staging.Guard(work); faulted || err != nil {
		err = cmp.Or(err, r.Wait())
	}
	// Blocks are seldom full, so rows within the bound may take up to twice as much.
	return faulted, cmp.Or(err, r.area.Reset(2*stagingBytes))
}
