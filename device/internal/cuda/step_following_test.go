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
	"github.com/draftgate/draftgate/kernels"
)

// These tests are for simple rounds that are trees, or greedy.

// newLikelyTree gives each node three children, which are among its five likeliest tokens. So any branch may be taken.
func newLikelyTree(random *rand.Rand, vocab, drafts int) *simpleRound {
	round := newSimpleRound(random, func(int, *rand.Rand) float64 { return random.NormFloat64() }, vocab, drafts)
	for row := range round.rows {
		for child, token := range random.Perm(vocab)[:5] {
			round.rows[row][token] = 40 - float64(child)/2
			if draft := 3*row + child; child < 3 && draft < drafts {
				round.drafts[draft] = int32(token)
				round.parents = append(round.parents, int32(row-1))
			}
		}
	}
	return round
}

// treeChanges each change such a tree. After the last two, a pooled round that has dropped some drafts gives up.
var treeChanges = []func(r *simpleRound){
	func(*simpleRound) {},
	func(r *simpleRound) { r.request.Settings.StopTokens = r.drafts[1:2] },
	func(r *simpleRound) { r.request.Settings.MaxTokens = 5 },
	func(r *simpleRound) { r.drafts[0] = kernels.Padding },
	func(r *simpleRound) { copy(r.drafts, slices.Repeat([]int32{kernels.Padding}, 3)) },
	func(r *simpleRound) { r.parents[4] = 7 },
	func(r *simpleRound) { r.drafts[4] = int32(r.vocab) + 8 },
	// All the drafts follow one that was not made, whose own parent does not count. So the round has none.
	func(r *simpleRound) {
		r.drafts[0] = kernels.Padding
		copy(r.parents, []int32{11, 0, 0})
	},
	// The filters leave out a draft that has weight.
	func(r *simpleRound) {
		r.rows[0][r.drafts[0]] = 37.75
		r.rows[0][slices.Index(r.rows[0], slices.Min(r.rows[0]))] = 39.5
	},
	// The best token is a later child's, twice over.
	func(r *simpleRound) {
		r.rows[0][r.drafts[2]] = 50
		r.rows[3][r.drafts[10]] = 50
	},
	func(r *simpleRound) {
		r.drafts[2] = r.drafts[1]
		r.rows[0][r.drafts[0]] = 300
	},
	func(r *simpleRound) {
		r.drafts[2] = r.drafts[1]
		r.rows[1][0] = math.NaN()
	},
}

// treeSettings each leave a row of such a tree at most its five likeliest tokens.
var treeSettings = map[string]func(s *kernels.Settings){
	"greedy": func(s *kernels.Settings) { s.Temperature = 0 },
	"top_k":  func(s *kernels.Settings) { s.TopK = 5 },
	// This filter makes no shortlist to draw from.
	"min_p": func(s *kernels.Settings) { s.MinP = 0.2 },
}

func TestAFilteredOrGreedyTreeGivesTheCPUsResults(t *testing.T) {
	inSimpleShapes(t, func(t *testing.T, random *rand.Rand, vocab int, cpu, gpu *stepper) {
		for _, name := range slices.Sorted(maps.Keys(treeSettings)) {
			for i, change := range treeChanges {
				round := newLikelyTree(random, vocab, 12)
				treeSettings[name](&round.request.Settings)
				change(round)
				assert.Equal(t, round.play(cpu), round.play(gpu), "%s, change %d", name, i)
			}
		}
	})
}

// Of tokens that tie, the lowest is the best, whichever lane, warp, run or block has the others.
func TestAGreedySimpleRoundTakesTheFirstOfItsBestTokens(t *testing.T) {
	cudatest.Use(t)
	const vocab = 40_003
	_, gpu := newSteppers(t, vocab, 3)
	random := rand.New(rand.NewPCG(4, 26))
	for _, blocks := range []int{1, 2} {
		cuda.UseTeams(t, cuda.Teams{Blocks: blocks, WindowJobs: 1, Simple: true})
		for _, apart := range []int{1, 8, 248, 256, 768, 1024, 15 * 1024, 20 * 1024} {
			round := newSimpleRound(random, func(int, *rand.Rand) float64 { return random.Float64() }, vocab, 0)
			round.request.Settings.Temperature = 0
			first := 1024*random.IntN(4) + 8 + random.IntN(7)
			round.rows[0][first] = 2
			round.rows[0][first+apart] = 2
			assert.Equal(t, []int32{int32(first), kernels.Padding}, round.play(gpu)[2], "%d blocks, %d apart", blocks, apart)
		}
	}
}
