//go:build linux && !race

package ascend_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

const presetVocab, presetRequests = 151_936, 8

var presetRules = []kernels.Rule{kernels.Invariant, kernels.Block}

// preset is a workload that people run. The token of rank r has the logit 20 − slope · ln r.
type preset struct {
	name   string
	dtype  kernels.DType
	drafts int
	slope  float64
	set    func(s *kernels.Settings)
}

func nucleus(s *kernels.Settings) {
	s.Temperature = 0.6
	s.TopP = 0.9
}

var presets = []preset{
	{"greedy", kernels.BFloat16, 3, 2.5, func(s *kernels.Settings) { s.Temperature = 0 }},
	{"temp", kernels.BFloat16, 3, 2.5, func(*kernels.Settings) {}},
	{"nucleus", kernels.BFloat16, 3, 2.5, nucleus},
	{"top-k", kernels.BFloat16, 3, 2.5, func(s *kernels.Settings) {
		s.Temperature = 0.6
		s.TopK = 20
		s.TopP = 0.95
	}},
	{"penalised", kernels.BFloat16, 3, 2.5, func(s *kernels.Settings) {
		s.Temperature = 0.7
		s.TopK = 20
		s.TopP = 0.8
		s.RepetitionPenalty = 1.05
	}},
	{"rollout", kernels.BFloat16, 3, 2.5, func(s *kernels.Settings) { s.Logprobs = 0 }},
	{"logprobs", kernels.BFloat16, 3, 2.5, func(s *kernels.Settings) { s.Logprobs = 5 }},
	{"float32", kernels.Float32, 3, 2.5, nucleus},
	{"long", kernels.BFloat16, 16, 4, func(*kernels.Settings) {}},
}

// inputs returns the rows of all the requests, end to end, and each request's drafts: the best tokens under noise.
func (p *preset) inputs() (logits kernels.Row, drafts []int32) {
	random := rand.New(rand.NewPCG(1, 2))
	byRank := make([]float32, presetVocab)
	for rank := range byRank {
		byRank[rank] = float32(20 - p.slope*math.Log(float64(rank+1)))
	}
	tokens := random.Perm(presetVocab)
	values := make([]float32, presetRequests*(p.drafts+1)*presetVocab)
	for row := range presetRequests * (p.drafts + 1) {
		// Turning one shuffle is much quicker than making another for each row.
		turn := random.IntN(presetVocab)
		tokens = slices.Concat(tokens[turn:], tokens[:turn])
		for rank, token := range tokens {
			values[row*presetVocab+token] = byRank[rank]
		}
		if row%(p.drafts+1) < p.drafts {
			drafts = append(drafts, int32(tokens[bestUnderNoise(random, byRank[:64])]))
		}
	}
	if p.dtype == kernels.Float32 {
		return kernels.Float32Row(values), drafts
	}
	halves := make([]uint16, len(values))
	for i, value := range values {
		halves[i] = uint16(math.Float32bits(value) >> 16)
	}
	return kernels.BFloat16Row(halves), drafts
}

func bestUnderNoise(random *rand.Rand, logits []float32) int {
	noisy := make([]float64, len(logits))
	for i, logit := range logits {
		noisy[i] = float64(logit) + 0.7*random.NormFloat64()
	}
	return slices.Index(noisy, slices.Max(noisy))
}

// request has a prompt of 1,000 tokens.
func (p *preset) request(seed uint64, rule kernels.Rule) *kernels.Request {
	request := kernels.NewRequest(seed)
	request.Settings.Rule = rule
	p.set(&request.Settings)
	random := rand.New(rand.NewPCG(seed, 3))
	prompt := make([]int32, 1000)
	for i := range prompt {
		prompt[i] = random.Int32N(presetVocab)
	}
	request.History.SetPrompt(prompt)
	return request
}

func (p *preset) call(e *engine, logits kernels.Row, drafts []int32) *step.Verify {
	call := e.chains(presetRequests, drafts, e.array(logits.Bytes(), step.Type(p.dtype), presetVocab))
	width := p.drafts + 1
	if alternatives := p.request(0, kernels.Block).Settings.Logprobs; alternatives != kernels.Off {
		call.Logprobs = e.floats(width, make([]float32, presetRequests*width))
		call.Ranks = e.results(presetRequests, width)
		call.TopTokens = e.results(presetRequests*width, 5)
		call.TopLogprobs = e.floats(5, make([]float32, presetRequests*width*5))
	}
	return call
}

func (p *preset) config() step.Config {
	return step.Config{Slots: presetRequests, Vocab: presetVocab, MaxDrafts: p.drafts}
}

// start returns once the slots are on the device.
func (p *preset) start(e *engine, rule kernels.Rule) {
	for slot := range presetRequests {
		require.NoError(e.t, e.slots.Start(slot, p.request(uint64(slot), rule), nil, e.stream))
	}
	_, err := e.slots.Generator(0, e.stream)
	require.NoError(e.t, err)
}

// run returns the tokens of one step, and the work that the NPU did for it.
func (p *preset) run(e *engine, call *step.Verify, rule kernels.Rule) ([]int32, counters) {
	p.start(e, rule)
	takeCounters(e.t)
	require.NoError(e.t, e.slots.Verify(call, e.stream))
	// The emulator does queued work only when it is waited for. That wait is the test's own.
	e.callInContext("aclrtSynchronizeStream", uintptr(e.stream))
	work := takeCounters(e.t)
	work.waits--
	return e.read(call.Tokens), work
}

// released is the work of the first release on the presets that have top-p, counted by this emulator on these inputs,
// in Device.Verify under the block rule.
var released = map[string]counters{
	"nucleus":   {instructions: 128_296, vectors: 8_709_032},
	"float32":   {instructions: 128_296, vectors: 8_709_032},
	"top-k":     {instructions: 136_169, vectors: 9_244_180},
	"penalised": {instructions: 128_690, vectors: 8_736_972},
}

// With -v this prints the table of docs/ascend.md.
func TestTheWorkOfEachPreset(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		fmt.Println("| Preset | Rule | Launches | Waits | kB with the host | MB in the cores | Instructions | Vectors |")
		for _, p := range presets {
			t.Run(p.name, func(t *testing.T) {
				logits, drafts := p.inputs()
				cpu := cpuEngine(t, p.config())
				e := newEngine(t, npu, p.config())
				cpuCall := p.call(cpu, logits, drafts)
				call := p.call(e, logits, drafts)
				for _, rule := range presetRules {
					expected, _ := p.run(cpu, cpuCall, rule)
					tokens, work := p.run(e, call, rule)
					assert.Equal(t, expected, tokens)
					fmt.Printf("| %s | %s | %d | %d | %d | %.1f | %d | %d |\n", p.name, rule, work.launches, work.waits,
						work.hostBytes/1000, float64(work.coreBytes)/1e6, work.instructions, work.vectors)
					p.check(t, rule, work)
				}
			})
		}
	})
}

func (p *preset) check(t *testing.T, rule kernels.Rule, work counters) {
	settings := p.request(0, rule).Settings
	switch {
	case settings.HasLogprobs():
	case settings.IsGreedy() || rule == kernels.Invariant:
		assert.Equal(t, uint64(stepLaunches), work.launches)
		assert.Zero(t, work.waits)
		assert.Zero(t, work.hostBytes)
	default:
		assert.LessOrEqual(t, work.waits, uint64(3))
	}
	if before, hasTopP := released[p.name]; hasTopP {
		assert.LessOrEqual(t, work.vectors, before.vectors/4)
		assert.LessOrEqual(t, work.instructions, before.instructions/4)
	}
}
