//go:build !race

package cuda_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

type logitOfRank func(rank int, random *rand.Rand) float64

type namedRows struct {
	name  string
	logit logitOfRank
}

// hardRows are rows that each take the kernels off one of their short cuts.
var hardRows = []namedRows{
	{"peaked", func(rank int, _ *rand.Rand) float64 { return 20 - 2.5*math.Log(float64(rank)) }},
	{"heavy tail", func(rank int, _ *rand.Rand) float64 { return -1.1 * math.Log(float64(rank)) }},
	{"around zero", func(_ int, random *rand.Rand) float64 { return random.NormFloat64() }},
	{"all tied", func(int, *rand.Rand) float64 { return 1 }},
	{"few values", func(_ int, random *rand.Rand) float64 { return float64(random.IntN(4) - 2) }},
	{"too small to count", func(_ int, random *rand.Rand) float64 { return 1e-8 * random.NormFloat64() }},
	{"a cut-off too small to count", func(rank int, random *rand.Rand) float64 {
		return float64(max(0, 4-rank)) + 1e-8*random.NormFloat64()
	}},
	{"too large to count", func(rank int, _ *rand.Rand) float64 { return 300 - 4*math.Log(float64(rank)) }},
	{"too low to count", func(rank int, _ *rand.Rand) float64 { return -250 - math.Log(float64(rank)) }},
	{"nearly all absent", func(rank int, random *rand.Rand) float64 {
		if rank > 9 {
			return math.Inf(-1)
		}
		return random.NormFloat64()
	}},
}

// hardSettings reach the counts, the shortlist and narrowing, with and without edits.
var hardSettings = []func(s *kernels.Settings){
	func(*kernels.Settings) {},
	func(s *kernels.Settings) { s.Temperature = 0 },
	func(s *kernels.Settings) { s.TopP = 0.9 },
	func(s *kernels.Settings) { s.TopP = 0.999 },
	func(s *kernels.Settings) { s.TopK = 20 },
	func(s *kernels.Settings) { s.TopK = 700 },
	func(s *kernels.Settings) { s.MinP = 0.2 },
	func(s *kernels.Settings) {
		s.TopK = 250
		s.TopP = 0.8
		s.MinP = 0.001
		s.Temperature = 0.7
	},
	func(s *kernels.Settings) {
		s.TopK = 3000
		s.TopP = 0.95
		s.Temperature = 1.5
	},
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func hardRequest(random *rand.Rand, vocab int) *kernels.Request {
	request := kernels.NewRequest(random.Uint64())
	s := &request.Settings
	pick(random, hardSettings...)(s)
	s.Rule = pick(random, kernels.Block, kernels.Block, kernels.Token, kernels.Invariant)
	s.FilterOrder = pick(random, s.FilterOrder, kernels.SGLangOrder, kernels.TransformersOrder, kernels.LlamaCppOrder)
	s.FilterDrafts = pick(random, false, true)
	s.Logprobs = pick(random, kernels.Off, kernels.Off, 0, 20)
	s.LogprobsMode = pick(random, kernels.RawLogprobs, kernels.TemperedLogprobs, kernels.ProcessedLogprobs)
	if random.IntN(3) == 0 {
		// Penalties that only lower values leave most edited chunks unsettled, and a heavy one hides the best tokens.
		s.RepetitionPenalty = pick(random, 1.2, 5, 0.7)
		s.FrequencyPenalty = 0.3
		// The longer prompt makes the list of seen tokens move in several batches.
		prompt := make([]int32, pick(random, 100, 3000))
		for i := range prompt {
			prompt[i] = random.Int32N(int32(vocab))
		}
		request.History.SetPrompt(prompt)
	}
	return request
}

// appendFloat cuts a value to an element. A float16 too small to be normal keeps only a few bits.
func appendFloat(data []byte, elements step.Type, value float64) []byte {
	bits := math.Float32bits(float32(value))
	switch elements {
	case step.Float32:
		return binary.LittleEndian.AppendUint32(data, bits)
	case step.BFloat16:
		return binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
	}
	magnitude := (bits&0x7fffffff - (127-15)<<23) >> 13
	if math.IsInf(value, 0) {
		magnitude = 0x7c00
	} else if math.Abs(value) < 0x1p-14 {
		magnitude = bits & 3
	}
	return binary.LittleEndian.AppendUint16(data, uint16(bits>>16&0x8000|magnitude))
}
