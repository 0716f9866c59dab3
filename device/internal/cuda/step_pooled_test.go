//go:build !race

package cuda_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/draftgate/draftgate/device/internal/cuda"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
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

// filter gives a round that has no log-probabilities any temperature and filters.
func (r *simpleRound) filter(random *rand.Rand) {
	r.vary(random)
	s := &r.request.Settings
	pick(random, hardSettings...)(s)
	s.Logprobs = kernels.Off
	s.Rule = pick(random, kernels.Block, kernels.Token)
	s.FilterOrder = pick(random, s.FilterOrder, kernels.SGLangOrder, kernels.LlamaCppOrder)
	s.FilterDrafts = pick(random, false, true)
}

func TestSimpleRoundsWithQOrFiltersGiveTheCPUsResults(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		for i, rows := range slices.Repeat(slices.Concat(hardRows, denseRows), 2) {
			round := newSimpleRound(random, rows.logit, vocab, pick(random, 0, 1, 3, 3))
			round.filter(random)
			if i >= len(hardRows)+len(denseRows) {
				round.addQ(random, pick(random, 0, 0.3, 2, 2))
			}
			assert.Equal(t, round.play(cpu), round.play(gpu), "%s, drafts %v, q %v, mask %v, %+v",
				rows.name, round.drafts, round.draftRows != nil, round.mask != nil, round.request.Settings)
		}
	})
}

// newDoubtfulChain has drafts that the drafter likes more than the target does. The block rule then weighs several residuals.
func newDoubtfulChain(random *rand.Rand, vocab int) *simpleRound {
	round := newSimpleRound(random, func(rank int, _ *rand.Rand) float64 { return 9 - 2*math.Log(float64(rank)) }, vocab, 3)
	for i, draft := range round.drafts {
		round.rows[i][draft] = 8
		// The edge of a row is read in a way of its own.
		round.rows[i][vocab-1] = 8
	}
	round.addQ(random, 0.3)
	for i, draft := range round.drafts {
		round.draftRows[i][draft] = 8.75
	}
	round.request.Settings.Rule = pick(random, kernels.Block, kernels.Block, kernels.Token)
	return round
}

// drafters each change the q of such a chain.
var drafters = map[string]func(r *simpleRound){
	"as it is":      func(*simpleRound) {},
	"is hotter":     func(r *simpleRound) { r.draftTemperature = new(1.5) },
	"is greedy":     func(r *simpleRound) { r.draftTemperature = new(0.0) },
	"is not valid":  func(r *simpleRound) { r.draftRows[1][0] = math.NaN() },
	"is too large":  func(r *simpleRound) { r.draftRows[1][1] = 300 },
	"lacks a draft": func(r *simpleRound) { r.draftRows[0][r.drafts[0]] = math.Inf(-1) },
	"is filtered": func(r *simpleRound) {
		r.request.Settings.TopK = 4
		r.request.Settings.FilterDrafts = true
		// The filter takes from q the token that has the most weight in p.
		for i, row := range r.draftRows {
			copy(row[1:], []float64{12, 12, 12, 12, 11.9})
			row[r.drafts[i]] = 12.25
			r.rows[i][5] = 9
		}
	},
	"meets a filter": func(r *simpleRound) { r.request.Settings.TopP = 0.9 },
	"is narrower": func(r *simpleRound) {
		for i := range r.draftRows {
			r.draftRows[i] = r.draftRows[i][:r.vocab-3]
		}
	},
	"gives probabilities": func(r *simpleRound) {
		r.areProbs = true
		for _, row := range r.draftRows {
			for i := range row {
				row[i] = math.Exp(row[i] - 10)
			}
		}
	},
	"is of float32": func(r *simpleRound) { r.draftType = step.Float32 },
	// The bits of such small values would also pass for a row of bfloat16.
	"is of float16": func(r *simpleRound) {
		r.draftType = step.Float16
		for _, row := range r.draftRows {
			for i := range row {
				row[i] -= 9
			}
		}
	},
	// The draft has no weight in either law, so it falls, and nothing is left of p without q.
	"is the target": func(r *simpleRound) {
		r.request.Settings.Rule = kernels.Token
		r.rows[0][r.drafts[0]] = math.Inf(-1)
		r.draftRows[0] = r.rows[0]
	},
}

func TestASimpleRoundTakesAnyDrafterAsTheCPUDoes(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		for _, name := range slices.Sorted(maps.Keys(drafters)) {
			round := newDoubtfulChain(random, vocab)
			drafters[name](round)
			assert.Equal(t, round.play(cpu), round.play(gpu), "the drafter %s", name)
		}
	})
}

// The token rule divides only if a draft is within a thousandth of its limit. This test closes in on that limit.
func TestADraftThatBarelyStandsOrFallsIsJudgedAsOnTheCPU(t *testing.T) {
	cudatest.Use(t)
	const vocab = 8
	cpu, gpu := newSteppers(t, vocab, 1)
	random := rand.New(rand.NewPCG(5, 26))
	for range 2 {
		round := newSimpleRound(random, func(int, *rand.Rand) float64 { return 0 }, vocab, 1)
		round.request.Settings.Rule = kernels.Token
		round.rows[0] = make([]float64, vocab)
		round.rows[0][round.drafts[0]] = -8
		round.addQ(random, 0)
		// The drafter's temperature moves the limit, and halving finds where the draft begins to stand.
		stands, falls := 1.0, 1e6
		for range 24 {
			round.draftTemperature = new(math.Sqrt(stands * falls))
			want := round.play(cpu)
			assert.Equal(t, want, round.play(gpu), "draft temperature %v", *round.draftTemperature)
			if want[1][0] == 2 {
				stands = *round.draftTemperature
			} else {
				falls = *round.draftTemperature
			}
		}
	}
}

// A block that has a long share looks for the strips that a filter leaves, before it weighs any.
func TestALongShareOfAFilteredRowIsDrawnFromAsOnTheCPU(t *testing.T) {
	cudatest.Use(t)
	const vocab = 25_003
	cpu, gpu := newSteppers(t, vocab, 3)
	random := rand.New(rand.NewPCG(3, 26))
	for _, blocks := range []int{1, 2} {
		cuda.UseTeams(t, cuda.Teams{Blocks: blocks, WindowJobs: blocks, Simple: true})
		for _, topK := range []int{2, 3, 3, 40, 5000} {
			round := newDoubtfulChain(random, vocab)
			round.request.Settings.TopK = topK
			assert.Equal(t, round.play(cpu), round.play(gpu), "%d blocks, top_k %d", blocks, topK)
		}
	}
}
