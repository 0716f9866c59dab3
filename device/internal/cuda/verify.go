package cuda

import (
	"cmp"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rules"
)

const (
	// stagingBytes bounds the host rows that are on the device at one time. A call with more runs in parts.
	stagingBytes = 256 << 20
	// bounceBytes is the pinned memory through which the runner's pageable rows pass.
	bounceBytes = 16 << 20
)

// Verify gives the plain chains to the lanes, and all other rounds to the rules.
func (g *gpu) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	return g.inContext(func() error {
		g.left = g.left[:0]
		for first := 0; first < len(rounds); {
			next, err := g.runLanes(rounds, verdicts, first)
			if first = next; err != nil {
				return err
			}
		}
		if len(g.left) == len(rounds) {
			return g.runRules(rounds, verdicts)
		}
		g.leftRounds, g.leftVerdicts = g.leftRounds[:0], g.leftVerdicts[:0]
		for _, i := range g.left {
			g.leftRounds, g.leftVerdicts = append(g.leftRounds, rounds[i]), append(g.leftVerdicts, verdicts[i])
		}
		err := g.runRules(g.leftRounds, g.leftVerdicts)
		for k, i := range g.left {
			verdicts[i] = g.leftVerdicts[k]
		}
		clear(g.leftRounds)
		clear(g.leftVerdicts)
		return err
	})
}

func (g *gpu) runRules(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	for len(rounds) > 0 {
		count, hostBytes := staging.Fit(rounds, stagingBytes)
		if err := g.runner.verify(rounds[:count], verdicts[:count], chooseLookahead(count, hostBytes)); err != nil {
			return err
		}
		rounds, verdicts = rounds[count:], verdicts[count:]
	}
	return nil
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
