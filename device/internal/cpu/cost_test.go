package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

const (
	realVocab   = 151_936
	chainDrafts = 4
)

// mode is some settings whose cost is measured.
type mode struct {
	name        string
	rule        kernels.Rule
	temperature float64
	topK        int
	topP        float64
}

var (
	temperatureMode = mode{name: "temp", rule: kernels.Token, temperature: 1, topP: 1}
	topPMode        = mode{name: "top_p", rule: kernels.Token, temperature: 1, topP: 0.95}
	modes           = []mode{
		{name: "greedy", rule: kernels.Token, topP: 1},
		temperatureMode,
		topPMode,
		{name: "top_k_p", rule: kernels.Token, temperature: 1, topK: 50, topP: 0.95},
		{name: "invariant", rule: kernels.Invariant, temperature: 1, topP: 1},
		{name: "invariant_k_p", rule: kernels.Invariant, temperature: 1, topK: 50, topP: 0.95},
	}
)

// zipfRows returns the rows of a chain, in which the token of rank n has the logit −1.5 · ln n. Each call gives the same values.
func zipfRows(dtype kernels.DType) (rows []kernels.Row) {
	random := rand.New(rand.NewPCG(1, 1))
	logits := make([]float32, realVocab)
	for rank, token := range random.Perm(realVocab) {
		logits[token] = float32(-1.5 * math.Log(float64(rank+1)))
	}
	for range chainDrafts + 1 {
		shift := random.IntN(realVocab)
		rotated := slices.Concat(logits[shift:], logits[:shift])
		if dtype == kernels.Float32 {
			rows = append(rows, kernels.Float32Row(rotated))
			continue
		}
		halves := make([]uint16, realVocab)
		for i, x := range rotated {
			halves[i] = uint16(math.Float32bits(x) >> 16)
		}
		rows = append(rows, kernels.BFloat16Row(halves))
	}
	return rows
}

// chain is a round whose drafts are all kept, so that every rule reads the same rows. The drafter's logits equal the target's.
type chain struct {
	device   *device
	rounds   []kernels.Round
	verdicts []kernels.Verdict
	inputs   []kernels.DraftInput
	drafts   []kernels.Draft
}

func newChain(t testing.TB, d *device, m mode, target, drafter []kernels.Row) *chain {
	request := kernels.NewRequest(1)
	request.Settings.Rule = m.rule
	request.Settings.Temperature = m.temperature
	request.Settings.TopK = m.topK
	request.Settings.TopP = m.topP
	round := kernels.Round{Request: request, Logits: target}
	if m.rule != kernels.Invariant && m.temperature > 0 {
		round.DraftLogits = drafter[:chainDrafts]
	}

	c := &chain{device: d, verdicts: make([]kernels.Verdict, 1), drafts: make([]kernels.Draft, chainDrafts)}
	// Filtered drafts are never tokens that the target's filters drop. The round itself takes q unfiltered, which costs less.
	request.Settings.FilterDrafts = true
	for i := range chainDrafts {
		c.inputs = append(c.inputs, kernels.DraftInput{Request: request, Logits: drafter[i], Earlier: round.Drafts})
		require.NoError(t, d.Draft(c.inputs[i:], c.drafts[i:i+1]))
		round.Drafts = append(round.Drafts, c.drafts[i].Token)
	}
	filtering := *request
	for i := range c.inputs {
		c.inputs[i].Request = &filtering
	}
	request.Settings.FilterDrafts = false

	c.rounds = []kernels.Round{round}
	require.NoError(t, c.verify())
	require.Equal(t, chainDrafts, c.verdicts[0].Accepted(), c.verdicts[0].Err)
	return c
}

func (c *chain) verify() error { return c.device.Verify(c.rounds, c.verdicts) }

func (c *chain) draft() error { return c.device.Draft(c.inputs, c.drafts) }

// BenchmarkRaceAndDrafts reports costs as ratios to a round of the token rule with q, or to one
// of its rows. The four take turns, and each counts with its best time, so load distorts them little.
func BenchmarkRaceAndDrafts(b *testing.B) {
	target, drafter := zipfRows(kernels.BFloat16), zipfRows(kernels.BFloat16)
	d := open(b, "", 1)
	for _, m := range []mode{temperatureMode, topPMode} {
		token := newChain(b, d, m, target, drafter)
		m.rule = kernels.Invariant
		invariant := newChain(b, d, m, target, drafter)
		b.Run(m.name, func(b *testing.B) {
			calls := []func() error{token.verify, invariant.verify, token.draft, invariant.draft}
			best := slices.Repeat([]float64{math.Inf(1)}, len(calls))
			for b.Loop() {
				for i, call := range calls {
					// The first call leaves the caches as a stream of such calls would.
					require.NoError(b, call())
					start := time.Now()
					require.NoError(b, call())
					best[i] = min(best[i], time.Since(start).Seconds())
				}
			}
			row := best[0] / (chainDrafts + 1)
			b.ReportMetric(best[1]/best[0], "invariant/round")
			b.ReportMetric(best[2]/chainDrafts/row, "drawn-draft/row")
			b.ReportMetric(best[3]/chainDrafts/row, "raced-draft/row")
		})
	}
}

// countFile names the file in which the qemu plugin of .ci/arm64 leaves a thread's count, when the thread calls getppid.
var countFile = os.Getenv("DRAFTGATE_INSTRUCTION_COUNT")

func instructionsSoFar(t *testing.T) int {
	os.Getppid()
	text, err := os.ReadFile(countFile)
	require.NoError(t, err)
	count, err := strconv.Atoi(string(text))
	require.NoError(t, err)
	return count
}

func TestNEONRunsAFifthOfTheInstructions(t *testing.T) {
	if countFile == "" {
		t.Skip("needs an emulator that counts: run .ci/arm64 instructions")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, dtype := range []kernels.DType{kernels.BFloat16, kernels.Float32} {
		target, drafter := zipfRows(dtype), zipfRows(dtype)
		for _, m := range modes {
			counts := map[string]int{}
			for _, set := range []string{"portable", "neon"} {
				c := newChain(t, open(t, set, 1), m, target, drafter)
				before := instructionsSoFar(t)
				require.NoError(t, c.verify())
				counts[set] = instructionsSoFar(t) - before
			}
			ratio := float64(counts["portable"]) / float64(counts["neon"])
			line := fmt.Sprintf("%-8v %-13s portable %9d  neon %8d  ratio %4.1f", dtype, m.name, counts["portable"], counts["neon"], ratio)
			t.Log(line)
			assert.GreaterOrEqual(t, ratio, 5.0, line)
		}
	}
}
