//go:build !race

package cuda_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/cuda"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// A block that streams many bfloat16 tokens with weight looks those up in tables, and may keep no peaks.
// These tests have the rows that a table cannot hold, and the teams that read a share again.

// denseRows have some values at each edge of a table.
var denseRows = []namedRows{
	{"around zero", func(_ int, random *rand.Rand) float64 { return 2 * random.NormFloat64() }},
	{"of every small size", func(_ int, random *rand.Rand) float64 {
		return math.Ldexp(random.NormFloat64(), -random.IntN(30))
	}},
	{"all in one binade", func(_ int, random *rand.Rand) float64 { return 3*random.NormFloat64() - 100 }},
	// Ranks count all four of these as 0.
	{"zeros and subnormals", func(_ int, random *rand.Rand) float64 {
		return pick(random, 0, math.Copysign(0, -1), 1e-39, -1e-39, -2)
	}},
	// At temperature 1, the values without weight end just above 0, and then just below it.
	{"weightless from zero down", belowOneToken(22.5)},
	{"weightless from minus one down", belowOneToken(21.5)},
}

// belowOneToken spreads all tokens but the best over the values at which weights end.
func belowOneToken(best float64) logitOfRank {
	return func(rank int, random *rand.Rand) float64 {
		if rank == 1 {
			return best
		}
		return 4*random.Float64() - 2
	}
}

// newUnfilteredRound has the default settings, and reports the ranks and the log-probabilities of p, which show its total.
func newUnfilteredRound(random *rand.Rand, logit logitOfRank, vocab int) *hardRound {
	round := newHardRound(random, logit, vocab, step.BFloat16)
	round.request = kernels.NewRequest(random.Uint64())
	round.request.Settings.Logprobs = 0
	round.request.Settings.LogprobsMode = pick(random, kernels.RawLogprobs, kernels.TemperedLogprobs)
	return round
}

func TestDenseRowsGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cuda.StreamInOneCrew(t, 1)
	const vocab = 17_001
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(7, 1))
	for _, rows := range denseRows[:2] {
		for i := range 6 {
			round := newUnfilteredRound(random, rows.logit, vocab)
			round.hasQ = i < 4
			if !round.hasQ {
				round.request.Settings.Logprobs = kernels.Off
			}
			round.request.Settings.RepetitionPenalty = 1 + float64(i%2)
			assert.Equal(t, round.play(cpu), round.play(gpu), "%s, round %d", rows.name, i)
		}
	}
}

// The rows are aligned, and wider than the vocabulary, so that its last chunk is ragged.
func TestShortSharesGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	t.Setenv("EMULATED_PROCESSORS", "4")
	const vocab, width = 16_413, 16_416
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(17, 1))
	for _, teams := range []cuda.Teams{
		{Blocks: 3, WindowJobs: 3, ShortTiles: 9},
		{Blocks: 4, WindowJobs: 2, ShortTiles: 9, CountingBlocks: 4},
		// Only the crew of a window that has one job has short shares.
		{Blocks: 2, WindowJobs: 2, ShortTiles: 5, CountingBlocks: 4},
	} {
		cuda.UseTeams(t, teams)
		// This leaves peaks in the scratch that no later row reaches.
		high := newUnfilteredRound(random, func(int, *rand.Rand) float64 { return 200 }, width)
		high.request.Settings.MinP = 0.1
		high.play(gpu)
		for _, rows := range denseRows {
			round := newUnfilteredRound(random, rows.logit, width)
			round.request.Settings.Logprobs = pick(random, 0, 0, 5)
			assert.Equal(t, round.play(cpu), round.play(gpu), "%s, %+v", rows.name, teams)
		}
	}
}

// A warp takes the chunks that its tables left out after every few batches. This share has more batches than that.
func TestALongDenseShareGivesTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cuda.UseTeams(t, cuda.Teams{Blocks: 1, WindowJobs: 1, ShortTiles: 100})
	const vocab = 150_000
	cpu, gpu := newSteppers(t, vocab, 1)
	random := rand.New(rand.NewPCG(18, 1))
	var logits []byte
	for range vocab {
		value := random.NormFloat64()
		if random.IntN(300) == 0 {
			value = 0
		}
		logits = appendFloat(logits, step.BFloat16, value)
	}
	request := kernels.NewRequest(1)
	request.Settings.Logprobs = 0
	assert.Equal(t, verifyZeros(cpu, request, 0, step.BFloat16, logits), verifyZeros(gpu, request, 0, step.BFloat16, logits))
}

// Raw log-probabilities are of the row without its mask, where a NaN counts as absent.
func TestANaNThatTheMaskHidIsLeftOutOfADenseTotal(t *testing.T) {
	cudatest.Use(t)
	cuda.StreamInOneCrew(t, 1)
	const vocab, hidden = 16_384, 5
	cpu, gpu := newSteppers(t, vocab, 6)
	random := rand.New(rand.NewPCG(20, 1))
	written := 0
	logit := func(int, *rand.Rand) float64 {
		token := written % vocab
		written++
		if token%32 == hidden {
			return pick(random, math.NaN(), math.Inf(1))
		}
		return random.NormFloat64()
	}
	round := newUnfilteredRound(random, logit, vocab)
	round.request.Settings.LogprobsMode = kernels.RawLogprobs
	round.mask = slices.Repeat([]int32{^(1 << hidden)}, (len(round.parents)+1)*vocab/32)
	round.draftRows = make([]byte, len(round.logits))
	want := round.play(cpu)
	require.Equal(t, []int32{int32(step.OK)}, want[1])
	assert.Equal(t, want, round.play(gpu))
}
