//go:build linux && !race

package ascend_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

const presetVocab, presetRequests = 151_936, 8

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
func (p *preset) request(seed uint64) *kernels.Request {
	request := kernels.NewRequest(seed)
	p.set(&request.Settings)
	random := rand.New(rand.NewPCG(seed, 3))
	prompt := make([]int32, 1000)
	for i := range prompt {
		prompt[i] = random.Int32N(presetVocab)
	}
	request.History.SetPrompt(prompt)
	return request
}

func (p *preset) rounds(logits kernels.Row, drafts []int32) []kernels.Round {
	rows := kernels.Matrix{Data: logits, Rows: presetRequests * (p.drafts + 1), Width: presetVocab}.AppendRows(nil)
	rounds := make([]kernels.Round, presetRequests)
	for i := range rounds {
		rounds[i] = kernels.Round{
			Request: p.request(uint64(i)),
			Drafts:  drafts[i*p.drafts:][:p.drafts],
			Logits:  rows[i*(p.drafts+1):][:p.drafts+1],
		}
	}
	return rounds
}

func TestTheWorkOfEachPreset(t *testing.T) {
	onEmulator(t, func(npu *device.Device) {
		for _, p := range presets {
			logits, drafts := p.inputs()
			rounds := p.rounds(upload(t, npu, logits), drafts)
			takeCounters(t)
			require.NoError(t, npu.Verify(rounds, make([]kernels.Verdict, len(rounds))))
			t.Logf("%s %+v", p.name, takeCounters(t))
		}
	})
}
