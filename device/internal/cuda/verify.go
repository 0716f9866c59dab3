package cuda

import "github.com/draftgate/draftgate/kernels"

// Verify gives the plain chains to the lanes, and all other rounds to the rules.
func (g *gpu) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	return g.inContext(func() error {
		if g.card.capability < 90 {
			return g.runner.verifier.Verify(rounds, verdicts)
		}
		if g.card.clusterLimit == 0 {
			if err := g.openLanes(); err != nil {
				return err
			}
		}
		g.left = g.left[:0]
		for first := 0; first < len(rounds); {
			next, err := g.runLanes(rounds, verdicts, first)
			if first = next; err != nil {
				return err
			}
		}
		if len(g.left) == len(rounds) {
			return g.runner.verifier.Verify(rounds, verdicts)
		}
		g.leftRounds, g.leftVerdicts = g.leftRounds[:0], g.leftVerdicts[:0]
		for _, i := range g.left {
			g.leftRounds, g.leftVerdicts = append(g.leftRounds, rounds[i]), append(g.leftVerdicts, verdicts[i])
		}
		err := g.runner.verifier.Verify(g.leftRounds, g.leftVerdicts)
		for k, i := range g.left {
			verdicts[i] = g.leftVerdicts[k]
		}
		clear(g.leftRounds)
		clear(g.leftVerdicts)
		return err
	})
}

// Draft implements [backend.Drafter].
func (g *gpu) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	return g.inContext(func() error { return g.runner.verifier.Draft(inputs, drafts) })
}
