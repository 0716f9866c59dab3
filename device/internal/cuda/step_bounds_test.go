//go:build !race

package cuda_test

import (
	"encoding/binary"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/cuda"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// The streamed kernels save work by bounds on a row's total and on its edited values. These tests stand at their edges.

// verifyZeros verifies a chain of so many drafts of token 0, on float32 logits. It returns the tokens, and then their
// ranks and log-probabilities.
func verifyZeros(s *stepper, request *kernels.Request, drafts int, logits []byte) [][]int32 {
	require.NoError(s.t, s.Start(0, request, nil, 0))
	rows := drafts + 1
	call := step.Verify{
		Slots:       s.integers(1, 0),
		DraftCounts: s.integers(1, int32(drafts)),
		Drafts:      s.integers(1, make([]int32, max(drafts, 1))...),
		Logits:      s.array(step.Float32, len(logits)/4/rows, logits),
		Tokens:      s.result(step.Int32, 1, rows),
		Counts:      s.result(step.Int32, 1, 1),
		Errors:      s.result(step.Int32, 1, 1),
		Logprobs:    s.result(step.Float32, 1, rows),
		Ranks:       s.result(step.Int32, 1, rows),
	}
	require.NoError(s.t, s.Verify(&call, 0))
	return s.words(call.Tokens, call.Ranks, call.Logprobs)
}

// A block that streams decides by an estimate of a row's total, unless that is too close to call. Here two adjacent
// floats for the draft's logit give opposite verdicts, which no estimate could tell apart.
func TestCloseCallsGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	const vocab = 4099
	cpu, gpu := newSteppers(t, vocab, 1)
	random := rand.New(rand.NewPCG(11, 1))
	for seed := range 8 {
		cuda.UseTeams(t, cuda.Teams{Blocks: 1 + seed%4, WindowJobs: 1, CountingBlocks: 4})
		var logits []byte
		for range 2 * vocab {
			logits = appendFloat(logits, step.Float32, random.NormFloat64()-9)
		}
		// The draft is token 0, and its logit lies so many tiny steps below 8.
		verify := func(s *stepper, steps int) []int32 {
			binary.LittleEndian.PutUint32(logits, math.Float32bits(float32(8-0x1p-26*float64(steps))))
			return verifyZeros(s, kernels.NewRequest(uint64(seed)), 1, logits)[0]
		}
		rejected := sort.Search(1<<30, func(steps int) bool { return verify(cpu, steps)[0] != 0 })
		require.Zero(t, verify(cpu, rejected-1)[0])
		for _, steps := range []int{rejected - 1, rejected} {
			assert.Equal(t, verify(cpu, steps), verify(gpu, steps), "seed %d", seed)
		}
	}
}

// Top-p uses an estimate too. Here a step of 2⁻⁴⁰ in top_p adds a token to the nucleus, which changes every log-probability.
func TestCloseNucleiGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	const vocab = 4099
	cpu, gpu := newSteppers(t, vocab, 1)
	random := rand.New(rand.NewPCG(12, 1))
	for seed := range 8 {
		cuda.UseTeams(t, cuda.Teams{Blocks: 1 + seed%3, WindowJobs: 1, CountingBlocks: 4})
		var logits []byte
		for _, rank := range random.Perm(vocab) {
			logits = appendFloat(logits, step.Float32, -1.6*math.Log(float64(rank+1))+random.NormFloat64()/9)
		}
		verify := func(s *stepper, steps int) [][]int32 {
			request := kernels.NewRequest(uint64(seed))
			request.Settings.TopP = 0.75 + 0x1p-40*float64(steps)
			request.Settings.Logprobs = 0
			request.Settings.LogprobsMode = kernels.ProcessedLogprobs
			return verifyZeros(s, request, 0, logits)
		}
		narrow := verify(cpu, 0)
		wider := sort.Search(1<<37, func(steps int) bool { return !assert.ObjectsAreEqual(narrow, verify(cpu, steps)) })
		require.Less(t, wider, 1<<37)
		for _, steps := range []int{wider - 1, wider} {
			assert.Equal(t, verify(cpu, steps), verify(gpu, steps), "seed %d", seed)
		}
	}
}

// A block that streams looks at an edited chunk only if its unedited values say that it may hold the best token.
func TestAnEditThatRaisesAValueCanMakeItTheBest(t *testing.T) {
	cudatest.Use(t)
	cuda.UseTeams(t, cuda.Teams{Blocks: 1, WindowJobs: 1, CountingBlocks: 4})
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
		assert.Equal(t, []int32{seen}, verifyZeros(gpu, request, 0, logits)[0], name)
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
			cuda.UseTeams(t, cuda.Teams{Blocks: pick(random, 1, 1, 2), WindowJobs: 1, CountingBlocks: 4})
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

// Each of these rounds has no q, and misses one condition for an estimate of its total or for a draw from its shortlist.
func TestRoundsThatMissAShortCutGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cuda.UseTeams(t, cuda.Teams{Blocks: 1, WindowJobs: 1, CountingBlocks: 4})
	const vocab = 4104
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(14, 1))
	// Under llama.cpp's order, top-p weighs at temperature 1 and the draw at the request's.
	topPBefore := func(temperature float64) func(*kernels.Settings) {
		return func(s *kernels.Settings) {
			s.FilterOrder = kernels.LlamaCppOrder
			s.Temperature = temperature
			s.TopP = 0.9
		}
	}
	for _, c := range []struct {
		name     string
		top      float64
		elements step.Type
		choose   func(*kernels.Settings)
	}{
		{"a hotter draw, counted", 20, step.BFloat16, topPBefore(2)},
		{"a hotter draw", 20, step.Float32, topPBefore(2)},
		{"a colder draw", 20, step.Float32, topPBefore(0.7)},
		{"too large for a table", 300, step.BFloat16, func(*kernels.Settings) {}},
		{"too low for a table", -300, step.BFloat16, func(*kernels.Settings) {}},
		{"too large for an estimate", 8e6, step.Float32, func(*kernels.Settings) {}},
		{"too low for an estimate", -8e6, step.Float32, func(*kernels.Settings) {}},
	} {
		logit := func(rank int, _ *rand.Rand) float64 { return c.top - 1.8*math.Log(float64(rank)) }
		for range 4 {
			round := newHardRound(random, logit, vocab, c.elements)
			round.hasQ = false
			round.request = kernels.NewRequest(random.Uint64())
			c.choose(&round.request.Settings)
			assert.Equal(t, round.play(cpu), round.play(gpu), c.name)
		}
	}
}
