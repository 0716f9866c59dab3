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

// Peaks let the kernels pass over most of a row. These tests have rows in which a peak could mislead them.

// A block that streams looks at an edited chunk only if its unedited values say that it may hold the best token.
func TestAnEditThatRaisesAValueCanMakeItTheBest(t *testing.T) {
	cudatest.Use(t)
	cuda.StreamInOneCrew(t, 1)
	const vocab = 20_480
	const seen = 3
	gpu := newStepper(t, "cuda:0", step.Config{Slots: 1, Vocab: vocab, MaxDrafts: 1})
	for name, c := range map[string]struct {
		own, others float64
		edit        func(*kernels.Settings)
	}{
		"bias":       {-3, -1, func(s *kernels.Settings) { s.LogitBias = []kernels.TokenBias{{Token: seen, Bias: 9}} }},
		"repetition": {-3, -1, func(s *kernels.Settings) { s.RepetitionPenalty = 0.1 }},
		"frequency":  {-2, -1, func(s *kernels.Settings) { s.FrequencyPenalty = -2 }},
		"presence":   {-2, -1, func(s *kernels.Settings) { s.PresencePenalty = -2 }},
		// The penalty flushes this value to 0, and the lowest id wins the tie.
		"the least float": {-0x1p-126, 0, func(s *kernels.Settings) { s.PresencePenalty = 1e-60 }},
	} {
		var logits []byte
		for token := range vocab {
			switch {
			case token == seen:
				logits = appendFloat(logits, step.Float32, c.own)
			case token < 8:
				logits = appendFloat(logits, step.Float32, -50)
			default:
				logits = appendFloat(logits, step.Float32, c.others)
			}
		}
		request := kernels.NewRequest(1)
		request.Settings.Temperature = 0
		c.edit(&request.Settings)
		request.Append([]int32{seen})
		assert.Equal(t, []int32{seen}, verifyZeros(gpu, request, 0, step.Float32, logits)[0], name)
	}
}

// An edited chunk that is left unsettled keeps the peak of its unedited values. Here those of the best tokens are all too high.
func TestEditsThatLowerTheBestTokensGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	const vocab = 8200
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(13, 1))
	for i, choose := range []func(*kernels.Settings){
		func(s *kernels.Settings) { s.Temperature = 0 },
		func(s *kernels.Settings) { s.TopK = 20 },
		func(s *kernels.Settings) { s.TopP = 0.9 },
		func(s *kernels.Settings) { s.Logprobs = kernels.MaxLogprobs },
	} {
		for _, bias := range []float32{-0.5, -8, float32(math.Inf(-1))} {
			cuda.StreamInOneCrew(t, pick(random, 1, 1, 2))
			// If the best token is spared, a bound from it alone would leave all the others unsettled.
			firstLowered := pick(random, 1, 2)
			lowered := map[int32]bool{}
			written := 0
			logit := func(rank int, _ *rand.Rand) float64 {
				if rank >= firstLowered && rank <= 30 {
					lowered[int32(written%vocab)] = true
				}
				written++
				return 20 - 2.5*math.Log(float64(rank))
			}
			round := newHardRound(random, logit, vocab, pick(random, step.BFloat16, step.Float32))
			round.request = kernels.NewRequest(random.Uint64())
			settings := &round.request.Settings
			settings.LogprobsMode = kernels.ProcessedLogprobs
			choose(settings)
			for _, token := range slices.Sorted(maps.Keys(lowered)) {
				settings.LogitBias = append(settings.LogitBias, kernels.TokenBias{Token: token, Bias: bias})
			}
			assert.Equal(t, round.play(cpu), round.play(gpu), "settings %d, bias %v", i, bias)
		}
	}
}

// Each row lies far above the one before, so the peaks that a later row left on the stage are no bound for an earlier one.
func TestAReportAfterAResidualGivesTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cuda.UseTeams(t, cuda.Teams{Blocks: 1, WindowJobs: 1, Staged: true})
	const vocab = 2048
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(16, 1))
	for i := range 12 {
		written := 0
		logit := func(int, *rand.Rand) float64 {
			row := written / vocab
			written++
			return 10*float64(row) + random.NormFloat64()
		}
		round := newHardRound(random, logit, vocab, step.Float32)
		round.hasQ = true
		round.request = kernels.NewRequest(random.Uint64())
		round.request.Settings.Temperature = 0.3
		round.request.Settings.Logprobs = kernels.MaxLogprobs
		round.request.Settings.LogprobsMode = kernels.ProcessedLogprobs
		assert.Equal(t, round.play(cpu), round.play(gpu), "round %d", i)
	}
}

// The output ends with the first draft, so the last law that the block opened is q, of the row that it must report.
func TestAReportAfterAKeptDraftIsOfTheTarget(t *testing.T) {
	cudatest.Use(t)
	cuda.StreamInOneCrew(t, 1)
	const vocab = 2048
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(21, 1))
	for i := range 6 {
		round := newUnfilteredRound(random, hardRows[0].logit, vocab)
		round.hasQ = true
		round.request.Settings.MaxTokens = 1
		assert.Equal(t, round.play(cpu), round.play(gpu), "round %d", i)
	}
}
