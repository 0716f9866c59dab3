//go:build !race

package cuda_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sort"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/cuda"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// The streamed kernels save work by estimating a row's total, or by counting its values. These tests stand at the edges of both.

// verifyZeros verifies a chain of so many drafts of token 0. It returns the tokens, and then their ranks and log-probabilities.
func verifyZeros(s *stepper, request *kernels.Request, drafts int, elements step.Type, logits []byte) [][]int32 {
	require.NoError(s.t, s.Start(0, request, nil, 0))
	rows := drafts + 1
	call := step.Verify{
		Slots:       s.integers(1, 0),
		DraftCounts: s.integers(1, int32(drafts)),
		Drafts:      s.integers(1, make([]int32, max(drafts, 1))...),
		Logits:      s.array(elements, len(logits)/elements.Size()/rows, logits),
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
		cuda.StreamInOneCrew(t, 1+seed%4)
		var logits []byte
		for range 2 * vocab {
			logits = appendFloat(logits, step.Float32, random.NormFloat64()-9)
		}
		// The draft is token 0, and its logit lies so many tiny steps below 8.
		verify := func(s *stepper, steps int) []int32 {
			binary.LittleEndian.PutUint32(logits, math.Float32bits(float32(8-0x1p-26*float64(steps))))
			return verifyZeros(s, kernels.NewRequest(uint64(seed)), 1, step.Float32, logits)[0]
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
		cuda.StreamInOneCrew(t, 1+seed%3)
		var logits []byte
		for _, rank := range random.Perm(vocab) {
			logits = appendFloat(logits, step.Float32, -1.6*math.Log(float64(rank+1))+random.NormFloat64()/9)
		}
		verify := func(s *stepper, steps int) [][]int32 {
			request := kernels.NewRequest(uint64(seed))
			request.Settings.TopP = 0.75 + 0x1p-40*float64(steps)
			request.Settings.Logprobs = 0
			request.Settings.LogprobsMode = kernels.ProcessedLogprobs
			return verifyZeros(s, request, 0, step.Float32, logits)
		}
		narrow := verify(cpu, 0)
		wider := sort.Search(1<<37, func(steps int) bool { return !assert.ObjectsAreEqual(narrow, verify(cpu, steps)) })
		require.Less(t, wider, 1<<37)
		for _, steps := range []int{wider - 1, wider} {
			assert.Equal(t, verify(cpu, steps), verify(gpu, steps), "seed %d", seed)
		}
	}
}

// Each of these rounds has no q, and misses one condition for an estimate of its total or for a draw from its shortlist.
func TestRoundsThatMissAShortCutGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cuda.StreamInOneCrew(t, 1)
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

// Counting rounds the second and third best values to 0, and top-k cuts between them. Some blocks of the crew hold neither.
func TestACutOffAmongRoundedCountsGivesTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	const vocab = 6144
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(15, 1))
	logit := func(rank int, _ *rand.Rand) float64 { return []float64{4, 2e-11, 1e-11, -5}[min(rank, 4)-1] }
	for _, blocks := range []int{1, 3} {
		cuda.StreamInOneCrew(t, blocks)
		round := newHardRound(random, logit, vocab, step.BFloat16)
		round.request = kernels.NewRequest(random.Uint64())
		round.request.Settings.TopK = 2
		round.request.Settings.Logprobs = 3
		round.request.Settings.LogprobsMode = kernels.ProcessedLogprobs
		assert.Equal(t, round.play(cpu), round.play(gpu), "%d blocks", blocks)
	}
}
