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

// One warp does much of a round's work, with a lane for each row, entry or tile. These tests have about as many of those
// as it has lanes, and tokens that lie in another block's share.

// threeTiles gives each block of a crew of three one tile.
const threeTiles = 3 * 2048

var crewsOfThree = []cuda.Teams{{Blocks: 3, WindowJobs: 1, Staged: true}, {Blocks: 3, WindowJobs: 1}}

func float32Row(vocab int, logit func(token int) float64) (row []byte) {
	for token := range vocab {
		row = appendFloat(row, step.Float32, logit(token))
	}
	return row
}

// reportingRound is a chain of two drafts without q, whose rows are all the same.
func reportingRound(seed uint64, row []byte, alternatives int) *hardRound {
	request := kernels.NewRequest(seed)
	request.Settings.Logprobs = alternatives
	request.Settings.LogprobsMode = kernels.ProcessedLogprobs
	rows := slices.Repeat(row, 3)
	return &hardRound{request: request, elements: step.Float32, vocab: len(row) / 4, parents: []int32{-1, 0}, logits: rows, draftRows: rows}
}

func TestEveryDraftOfAChainAboutAsLongAsAWarpCanStand(t *testing.T) {
	cudatest.Use(t)
	gpu := newStepper(t, "cuda:0", step.Config{Slots: 1, Vocab: 2, MaxDrafts: 33})
	request := kernels.NewRequest(1)
	request.Settings.Temperature = 0
	row := float32Row(2, func(token int) float64 { return -float64(token) })
	for drafts := 30; drafts <= 33; drafts++ {
		tokens := verifyZeros(gpu, request, drafts, step.Float32, slices.Repeat(row, drafts+1))[0]
		assert.Equal(t, make([]int32, drafts+1), tokens, "%d drafts", drafts)
	}
}

// The nodes are read before the round has been checked.
func TestACountBeyondTheDraftsFailsItsRoundAndReadsNoneOfThem(t *testing.T) {
	cudatest.Use(t)
	const count = step.MaxTreeDrafts
	gpu := newStepper(t, "cuda:0", step.Config{Slots: 1, Vocab: 2, MaxDrafts: count})
	require.NoError(t, gpu.Start(0, kernels.NewRequest(1), nil, 0))
	call := step.Verify{
		Slots:       gpu.integers(1, 0),
		DraftCounts: gpu.integers(1, count),
		Drafts:      gpu.integers(1, 0),
		Parents:     gpu.integers(1, -1),
		Logits:      gpu.result(step.Float32, count+1, 2),
		Tokens:      gpu.result(step.Int32, 1, count+1),
		Counts:      gpu.result(step.Int32, 1, 1),
		Errors:      gpu.result(step.Int32, 1, 1),
	}
	require.NoError(t, gpu.Verify(&call, 0))
	assert.Equal(t, [][]int32{{int32(step.BadShape)}}, gpu.words(call.Errors))
}

// The second block lists so many tokens, of which the filter keeps all. The first block draws from them if they are few.
func TestListsAboutAsLongAsAWarpGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cpu, gpu := newSteppers(t, threeTiles, 2)
	for _, teams := range crewsOfThree {
		cuda.UseTeams(t, teams)
		for _, listed := range []int{3, 30, 31, 32, 33} {
			round := reportingRound(uint64(listed), float32Row(threeTiles, func(token int) float64 {
				if token >= 2048 && token < 2048+listed {
					return float64(token) / 1024
				}
				return -100
			}), 0)
			round.request.Settings.TopP = 0.9999
			assert.Equal(t, round.play(cpu), round.play(gpu), "%+v, %d tokens", teams, listed)
		}
	}
}

// The first block's ties fill the list, and the second best token lies in the last block.
func TestAlternativesAmongTiesGiveTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cpu, gpu := newSteppers(t, threeTiles, 2)
	best := map[int]float64{2: 2, threeTiles - 1: 1}
	round := reportingRound(1, float32Row(threeTiles, func(token int) float64 { return best[token] }), 3)
	for _, teams := range crewsOfThree {
		cuda.UseTeams(t, teams)
		assert.Equal(t, round.play(cpu), round.play(gpu), "%+v", teams)
	}
}

// Each lane then stands for two tiles, and the tokens that have weight lie all over the row.
func TestADrawFromMoreTilesThanLanesGivesTheCPUsResults(t *testing.T) {
	cudatest.Use(t)
	cuda.StreamInOneCrew(t, 1)
	const vocab = 33 * 2048
	cpu, gpu := newSteppers(t, vocab, 2)
	random := rand.New(rand.NewPCG(17, 1))
	round := reportingRound(1, float32Row(vocab, func(token int) float64 {
		if token%1000 == 0 {
			return random.Float64()
		}
		return math.Inf(-1)
	}), kernels.Off)
	assert.Equal(t, round.play(cpu), round.play(gpu))
}
