//go:build !race

package cuda_test

import (
	"cmp"
	"fmt"
	"maps"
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

// Most rounds of bfloat16 rows without edits are simple ones, which have code of their own. These tests hold each kind
// to the CPU. They go on in step_pooled_test.go and step_following_test.go.

// simpleRound has aligned bfloat16 rows, whose padding is NaN.
type simpleRound struct {
	request *kernels.Request
	vocab   int
	rows    [][]float64
	// draftRows may be nil, and narrower than the rows. draftTemperature may be nil too.
	draftRows        [][]float64
	draftTemperature *float64
	// draftType is bfloat16 unless it is set.
	draftType step.Type
	// parents is nil for a chain.
	parents  []int32
	areProbs bool
	drafts   []int32
	mask     []int32
}

// newSimpleRound makes most drafts far likelier than any other token, so that a round can end at any row.
func newSimpleRound(random *rand.Rand, logit logitOfRank, vocab, drafts int) *simpleRound {
	r := &simpleRound{request: kernels.NewRequest(random.Uint64()), vocab: vocab}
	for range drafts + 1 {
		row := make([]float64, vocab)
		for token, rank := range random.Perm(vocab) {
			row[token] = logit(rank+1, random)
		}
		r.rows = append(r.rows, row)
	}
	for _, row := range r.rows[:drafts] {
		draft := pick(random, 0, vocab-1, random.IntN(vocab), random.IntN(vocab))
		row[draft] = slices.Max(row) + pick(random, 0, math.Log(float64(vocab)), 16, 16, 16)
		r.drafts = append(r.drafts, int32(draft))
	}
	return r
}

// vary changes what a simple round allows to be changed.
func (r *simpleRound) vary(random *rand.Rand) {
	s := &r.request.Settings
	s.Temperature = pick(random, 1, 1, 1, 0.4, 30)
	s.Logprobs = pick(random, kernels.Off, 0, 0, 1, 5, 20)
	s.LogprobsMode = pick(random, kernels.TemperedLogprobs, kernels.ProcessedLogprobs)
	if random.IntN(3) == 0 {
		for range len(r.rows) * r.maskWords() {
			r.mask = append(r.mask, int32(random.Uint32()|random.Uint32()|random.Uint32()))
		}
	}
}

func (r *simpleRound) maskWords() int { return (r.vocab + 31) / 32 }

func (r *simpleRound) matrix(s *stepper, elements step.Type, rows [][]float64) step.Array {
	width := (r.vocab + 7) / 8 * 8
	var data []byte
	for _, row := range rows {
		for _, value := range slices.Concat(row, slices.Repeat([]float64{math.NaN()}, width-len(row))) {
			data = appendFloat(data, elements, value)
		}
	}
	return s.array(elements, width, data)
}

// play verifies the round three times, each after the one before was committed. It returns every result.
func (r *simpleRound) play(s *stepper) (results [][]int32) {
	require.NoError(s.t, s.Start(0, r.request, r.draftTemperature, 0))
	positions := len(r.rows) + 1
	call := step.Verify{
		Slots:       s.integers(1, 0),
		DraftCounts: s.integers(1, int32(len(r.drafts))),
		Drafts:      s.integers(1, append(slices.Clone(r.drafts), kernels.Padding)...),
		Logits:      r.matrix(s, step.BFloat16, r.rows),
		Tokens:      s.result(step.Int32, 1, positions),
		Path:        s.result(step.Int32, 1, positions),
		Counts:      s.result(step.Int32, 1, 1),
		Errors:      s.result(step.Int32, 1, 1),
		Finish:      s.result(step.Int32, 1, 1),
		Logprobs:    s.result(step.Float32, 1, positions),
		Ranks:       s.result(step.Int32, 1, positions),
		TopTokens:   s.result(step.Int32, positions, 33),
		TopLogprobs: s.result(step.Float32, positions, 33),
	}
	if r.parents != nil {
		call.Parents = s.integers(1, append(slices.Clone(r.parents), 0)...)
	}
	if r.mask != nil {
		call.Mask = s.integers(r.maskWords(), r.mask...)
	}
	if len(r.draftRows) > 0 {
		call.DraftRows = r.matrix(s, cmp.Or(r.draftType, step.BFloat16), r.draftRows)
		call.DraftRows.Width = int64(len(r.draftRows[0]))
		call.DraftRowsAreProbs = r.areProbs
	}
	for range 3 {
		require.NoError(s.t, s.Verify(&call, 0))
		results = append(results, s.words(call.Errors, call.Counts, call.Tokens, call.Path, call.Finish)...)
		results = append(results, s.words(call.Logprobs, call.Ranks, call.TopTokens, call.TopLogprobs)...)
	}
	return results
}

// inSimpleShapes runs a test for teams that have more blocks than a round has rows, and for those that have fewer.
func inSimpleShapes(t *testing.T, test func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper)) {
	shapes := []shape{
		{cuda.Teams{Blocks: 1, WindowJobs: 1}, 3072},
		{cuda.Teams{Blocks: 3, WindowJobs: 3}, 17_001},
		{cuda.Teams{Blocks: 6, WindowJobs: 3}, 13},
		{cuda.Teams{Blocks: 15, WindowJobs: 7}, 4100},
		{cuda.Teams{Blocks: 4, WindowJobs: 4, Staged: true}, 6500},
		{cuda.Teams{Blocks: 5, WindowJobs: 2, Staged: true}, 4100},
		{cuda.Teams{Blocks: 13, WindowJobs: 4, Staged: true}, 17_001},
	}
	if !cudatest.Use(t) {
		shapes = append(shapes,
			shape{cuda.Teams{Blocks: 4, WindowJobs: 4}, 151_936},
			shape{cuda.Teams{Blocks: 33, WindowJobs: 4}, 262_144},
			shape{cuda.Teams{Blocks: 133, WindowJobs: 7, Staged: true}, 151_936},
			shape{cuda.Teams{Blocks: 52, WindowJobs: 4, Staged: true}, 50_257},
		)
	}
	t.Setenv("EMULATED_PROCESSORS", "8")
	for i, shape := range shapes {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			teams := shape.teams
			teams.Simple = true
			cuda.UseTeams(t, teams)
			cpu, gpu := newSteppers(t, shape.vocab, 31)
			test(t, rand.New(rand.NewPCG(uint64(i), 25)), shape.vocab, cpu, gpu)
		})
	}
}

func TestSimpleRoundsGiveTheCPUsResults(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		for _, rows := range slices.Concat(hardRows, denseRows) {
			round := newSimpleRound(random, rows.logit, vocab, pick(random, 0, 1, 3, 3))
			round.vary(random)
			assert.Equal(t, round.play(cpu), round.play(gpu), "%s, drafts %v, mask %v, %+v",
				rows.name, round.drafts, round.mask != nil, round.request.Settings)
		}
	})
}

// At so low a temperature, values that share a bin near 0 differ in weight.
func TestASimpleRowOfTinyValuesIsWeighedTokenByToken(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		round := newSimpleRound(random, func(int, *rand.Rand) float64 { return 1e-8 * random.NormFloat64() }, vocab, 0)
		round.request.Settings.Temperature = 1e-8
		round.request.Settings.Logprobs = 0
		round.request.Settings.LogprobsMode = kernels.TemperedLogprobs
		assert.Equal(t, round.play(cpu), round.play(gpu))
	})
}

// Three blocks take two tiles each of a row that has four, so the third has no part of the rank.
func TestASimpleRankIsWrittenThoughABlockHasNoTiles(t *testing.T) {
	cudatest.Use(t)
	const vocab = 8000
	t.Setenv("EMULATED_PROCESSORS", "8")
	cuda.UseTeams(t, cuda.Teams{Blocks: 6, WindowJobs: 2, Staged: true, Simple: true})
	cpu, gpu := newSteppers(t, vocab, 1)
	round := newStandingChain(rand.New(rand.NewPCG(3, 27)), vocab, 1)
	round.request.Settings.Logprobs = 0
	assert.Equal(t, round.play(cpu), round.play(gpu))
}

// simpleEndings each change a round whose three drafts stand. After the last three most kinds are no longer simple.
var simpleEndings = map[string]func(r *simpleRound){
	"every draft stands":       func(*simpleRound) {},
	"a draft is a stop token":  func(r *simpleRound) { r.request.Settings.StopTokens = r.drafts[1:2] },
	"the output reaches a cap": func(r *simpleRound) { r.request.Settings.MaxTokens = 6 },
	"a draft was not made":     func(r *simpleRound) { r.drafts[1] = kernels.Padding },
	"no draft was made":        func(r *simpleRound) { r.drafts[0] = kernels.Padding },
	"a draft is no token":      func(r *simpleRound) { r.drafts[2] = int32(r.vocab) + 8 },
	"a row is not valid":       func(r *simpleRound) { r.rows[2][r.vocab-2] = math.NaN() },
	"a row allows no token":    func(r *simpleRound) { r.rows[1] = slices.Repeat([]float64{math.Inf(-1)}, r.vocab) },
	"a draft is filtered out": func(r *simpleRound) {
		r.request.Settings.TopK = 2
		copy(r.rows[0][5:], []float64{60.25, 60.25})
	},
	"a draft is infinite": func(r *simpleRound) { r.rows[1][r.drafts[1]] = math.Inf(1) },
	"an early row is masked": func(r *simpleRound) {
		r.request.Settings.Rule = kernels.Block
		r.request.Settings.MinTokens = 5
		r.mask = make([]int32, len(r.rows)*r.maskWords())
	},
	"a bad row is not reached": func(r *simpleRound) {
		r.rows[1][r.drafts[1]] = math.Inf(-1)
		r.rows[2][1] = math.Inf(1)
	},
	"a bad row follows a stop": func(r *simpleRound) {
		r.request.Settings.StopTokens = r.drafts[:1]
		r.rows[1][1] = math.NaN()
	},
	"raw logprobs pass a mask": func(r *simpleRound) {
		r.mask = slices.Repeat([]int32{0x00ff00ff}, len(r.rows)*r.maskWords())
	},
	"raw logprobs are hotter":   func(r *simpleRound) { r.request.Settings.Temperature = 0.5 },
	"the rule is the invariant": func(r *simpleRound) { r.request.Settings.Rule = kernels.Invariant },
}

// simpleKinds each make a round of one kind.
var simpleKinds = map[string]func(r *simpleRound, random *rand.Rand){
	"with logprobs": func(r *simpleRound, _ *rand.Rand) { r.request.Settings.Logprobs = 2 },
	"greedy":        func(r *simpleRound, _ *rand.Rand) { r.request.Settings.Temperature = 0 },
	"filtered":      func(r *simpleRound, _ *rand.Rand) { r.request.Settings.TopK = 5 },
	"with q": func(r *simpleRound, random *rand.Rand) {
		r.request.Settings.Rule = pick(random, kernels.Token, kernels.Block)
		r.addQ(random, 0.5)
	},
}

func TestASimpleRoundEndsAsOnTheCPU(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		for _, kind := range slices.Sorted(maps.Keys(simpleKinds)) {
			for _, ending := range slices.Sorted(maps.Keys(simpleEndings)) {
				round := newStandingChain(random, vocab, 3)
				simpleKinds[kind](round, random)
				simpleEndings[ending](round)
				assert.Equal(t, round.play(cpu), round.play(gpu), "%s: %s", kind, ending)
			}
		}
	})
}

// newStandingChain has drafts that differ, and that all stand.
func newStandingChain(random *rand.Rand, vocab, drafts int) *simpleRound {
	round := newSimpleRound(random, func(int, *rand.Rand) float64 { return random.NormFloat64() }, vocab, drafts)
	for i := range round.drafts {
		round.drafts[i] = int32(2 + i)
		round.rows[i][2+i] = 60
	}
	return round
}

// A warp has a lane for each row, so the last of 32 is the one to watch.
func TestTheLongestSimpleChainCanStand(t *testing.T) {
	cudatest.Use(t)
	const vocab, drafts = 40, 31
	t.Setenv("EMULATED_PROCESSORS", "16")
	cpu, gpu := newSteppers(t, vocab, drafts)
	random := rand.New(rand.NewPCG(31, 25))
	for _, kind := range slices.Sorted(maps.Keys(simpleKinds)) {
		round := newStandingChain(random, vocab, drafts)
		simpleKinds[kind](round, random)
		want := round.play(cpu)
		require.Equal(t, []int32{drafts + 1}, want[1])
		for _, blocks := range []int{1, 4, 32} {
			cuda.UseTeams(t, cuda.Teams{Blocks: blocks, WindowJobs: blocks, Simple: true})
			assert.Equal(t, want, round.play(gpu), "%s, %d blocks", kind, blocks)
		}
	}
}
