//go:build !race

package cuda_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/draftgate/draftgate/kernels"
)

// addQ gives the round a drafter that is near the target.
func (r *simpleRound) addQ(random *rand.Rand, noise float64) {
	for _, row := range r.rows[:len(r.drafts)] {
		q := slices.Clone(row)
		for i := range q {
			q[i] += noise * random.NormFloat64()
		}
		r.draftRows = append(r.draftRows, q)
	}
}

func TestGreedyAndPooledRoundsGiveTheCPUsResults(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		for _, rows := range slices.Concat(hardRows, denseRows, hardRows) {
			round := newSimpleRound(random, rows.logit, vocab, pick(random, 0, 1, 3, 3))
			round.vary(random)
			s := &round.request.Settings
			pick(random, hardSettings...)(s)
			s.Logprobs = kernels.Off
			s.Rule = pick(random, kernels.Block, kernels.Token)
			s.FilterOrder = pick(random, s.FilterOrder, kernels.SGLangOrder, kernels.LlamaCppOrder)
			s.FilterDrafts = pick(random, false, true)
			if random.IntN(4) > 0 {
				round.addQ(random, pick(random, 0, 0.3, 2, 2))
			}
			assert.Equal(t, round.play(cpu), round.play(gpu), "%s, drafts %v, q %v, mask %v, %+v",
				rows.name, round.drafts, round.draftRows != nil, round.mask != nil, *s)
		}
	})
}
