package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// answer is a round whose outcome is the same for every seed. Each stands for a fault that samplers have shipped.
type answer struct {
	name     string
	settings func(*kernels.Settings)
	round    kernels.Round
	tokens   []int32
	finish   kernels.Finish
	code     kernels.ErrorCode
	logprob  float64
}

func greedy(s *kernels.Settings) { s.Temperature = 0 }

func atTemperature(t float64) func(*kernels.Settings) {
	return func(s *kernels.Settings) { s.Temperature = t }
}

// peakAt returns negative logits whose best lies at one token.
func peakAt(width, token int) []float32 {
	values := slices.Repeat([]float32{-50}, width)
	values[token] = -1
	return values
}

func oneRow(row kernels.Row, mask ...kernels.Row) kernels.Round {
	return kernels.Round{Logits: []kernels.Row{row}, Mask: mask}
}

func rowAnswers(dtype kernels.DType) []answer {
	row := func(values ...float32) kernels.Row { return encode(dtype, values...) }
	shortMasked := peakAt(70, 69)
	shortMasked[3] = -10
	return []answer{
		{name: "all NaN", round: oneRow(row(notANumber, notANumber, notANumber)), code: kernels.BadValue},
		{name: "greedy NaN", settings: greedy, round: oneRow(row(1, notANumber, 0)), code: kernels.BadValue},
		{name: "+Inf", round: oneRow(row(1, infinity)), code: kernels.BadValue},
		{name: "masked NaN", round: oneRow(row(notANumber, 1, infinity), allowing(1, 1)), tokens: []int32{1}},
		{name: "all -Inf", round: oneRow(row(-infinity, -infinity)), code: kernels.NoTokenAllowed},
		{name: "tile padding, greedy", settings: greedy, round: oneRow(row(peakAt(8193, 5)...)), tokens: []int32{5}},
		{name: "tile padding, sampled", round: oneRow(row(peakAt(8193, 5)...)), tokens: []int32{5}},
		{name: "best token last", round: oneRow(row(peakAt(8193, 8192)...)), tokens: []int32{8192}},
		{name: "temperature 0", settings: greedy, round: oneRow(row(10, 20, 15)), tokens: []int32{1}},
		{name: "temperature 1e-4", settings: atTemperature(1e-4), round: oneRow(row(10, 20, 15)), tokens: []int32{1}},
		{name: "temperature 1e-40", settings: atTemperature(1e-40), round: oneRow(row(10, 20, 15)), tokens: []int32{1}},
		{name: "tiny top_p", settings: func(s *kernels.Settings) { s.TopP = 1e-8 }, round: oneRow(row(0, 3, 1)), tokens: []int32{1}},
		{name: "greedy tie", settings: greedy, round: oneRow(row(-1, float32(math.Copysign(0, -1)), 0)), tokens: []int32{1}},
		{name: "top_k 1 is greedy", settings: func(s *kernels.Settings) { s.TopK = 1 }, round: oneRow(row(1, 2, 2)), tokens: []int32{1}},
		{name: "short mask", round: oneRow(row(shortMasked...), kernels.MaskRow([]int32{-1, -1})), tokens: []int32{3}},
		{name: "mask of one token", settings: greedy, round: oneRow(row(0, 1, 5), allowing(1, 1)), tokens: []int32{1}},
		{name: "null mask", settings: greedy, round: oneRow(row(0, 1, 5), kernels.Row{}), tokens: []int32{2}},
		{name: "zero mask", settings: greedy, round: oneRow(row(0, 1, 5), allowing(1)), code: kernels.NoTokenAllowed},
		{name: "mask without words", round: oneRow(row(0, 1, 5), allowing(0)), code: kernels.NoTokenAllowed},
		{name: "bits beyond the vocabulary", round: oneRow(row(0, 1, 5), allowing(2, 3, 40)), code: kernels.NoTokenAllowed},
		{name: "top_p 0", settings: func(s *kernels.Settings) { s.TopP = 0 }, round: oneRow(row(0, 1, 9)), tokens: []int32{2}},
		{name: "the grammar wins over min_tokens", settings: func(s *kernels.Settings) { s.StopTokens, s.MinTokens = []int32{2}, 5 },
			round: oneRow(row(0, 9, 1), allowing(1, 2)), tokens: []int32{2}, finish: kernels.FinishStop},
		{name: "padding columns", settings: func(s *kernels.Settings) { s.VocabSize = 2 },
			round: oneRow(row(-40, 1, 99, notANumber)), tokens: []int32{1}},
	}
}

func draftAnswers(dtype kernels.DType) []answer {
	rows := func(n int, values ...float32) []kernels.Row { return repeat(encode(dtype, values...), n) }
	certain := func(tokens ...int) (logits []kernels.Row) {
		for _, token := range tokens {
			logits = append(logits, encode(dtype, peakAt(10, token)...))
		}
		return logits
	}
	return []answer{
		{name: "grammar starts mid-draft", settings: greedy, tokens: []int32{1, 2},
			round: kernels.Round{
				Drafts: []int32{1, 1}, Logits: rows(3, 1, 9, 0), Mask: []kernels.Row{{}, allowing(1, 2), allowing(1, 2)},
			}},
		{name: "padding between drafts", tokens: []int32{1, 4},
			round: kernels.Round{Drafts: []int32{1, -1, 5}, Logits: certain(1, 4, 5, 6)}},
		{name: "padding beside a zero q", tokens: []int32{1},
			round: kernels.Round{Drafts: []int32{-1}, Logits: certain(1, 4), DraftProbs: rows(1, 0, 0)}},
		{name: "draft in the padding", tokens: []int32{2}, settings: func(s *kernels.Settings) { s.VocabSize = 3 },
			round: kernels.Round{Drafts: []int32{3}, Logits: rows(2, 0, 1, 99, 200)}},
		{name: "repeated sibling", tokens: []int32{2, 1},
			round: kernels.Round{Drafts: []int32{2, 0, 0}, Parents: []int32{-1, -1, -1}, Logits: certain(2, 1, 2, 2)}},
		{name: "padded drafts", tokens: []int32{1, 4}, round: kernels.Round{Drafts: []int32{1, -1, -1}, Logits: certain(1, 4, 5, 6)}},
		{name: "draft id V", code: kernels.BadValue, round: kernels.Round{Drafts: []int32{10}, Logits: certain(1, 4)}},
		{name: "impossible draft", tokens: []int32{1},
			round: kernels.Round{Drafts: []int32{0}, Logits: rows(2, -infinity, 0), DraftProbs: rows(1, 0, 1)}},
		{name: "draft with q = 0", tokens: []int32{3, 4},
			round: kernels.Round{Drafts: []int32{3}, Logits: certain(3, 4), DraftProbs: rows(1, 1, 0)}},
		{name: "rubbish after a rejected draft", tokens: []int32{1},
			round: kernels.Round{
				Drafts:     []int32{0, 0},
				Logits:     append(certain(1), rows(2, slices.Repeat([]float32{notANumber}, 10)...)...),
				DraftProbs: append(rows(1, 1), rows(1, -1)...),
			}},
		{name: "all-zero q", code: kernels.BadValue,
			round: kernels.Round{Drafts: []int32{1}, Logits: certain(1, 4), DraftProbs: rows(1, 0, 0)}},
		{name: "negative q", code: kernels.BadValue,
			round: kernels.Round{Drafts: []int32{1}, Logits: certain(1, 4), DraftProbs: rows(1, -0.5, 1)}},
		{name: "stop token", tokens: []int32{1, 9}, finish: kernels.FinishStop,
			round:    kernels.Round{Drafts: []int32{1, 9, 2}, Logits: certain(1, 9, 2, 3)},
			settings: func(s *kernels.Settings) { s.StopTokens, s.MaxTokens = []int32{9}, 3 }},
		{name: "penalty counts earlier drafts", tokens: []int32{0, 1}, round: kernels.Round{Drafts: []int32{0, 0}, Logits: rows(3, 2, 1.5)},
			settings: func(s *kernels.Settings) { s.Temperature, s.FrequencyPenalty = 0, 1 }},
		{name: "second child of a tree", tokens: []int32{2, 5, 7},
			round: kernels.Round{Drafts: []int32{1, 2, 5}, Parents: []int32{-1, -1, 1}, Logits: certain(2, 0, 5, 7)}},
	}
}

func logprobAnswers() []answer {
	masked := oneRow(encode(kernels.Float32, 0, float32(math.Log(3))), allowing(1, 1))
	drafted := kernels.Round{
		Drafts: []int32{1}, Logits: repeat(masked.Logits[0], 2), DraftProbs: repeat(encode(kernels.Float32, 1, 0), 1),
	}
	reporting := func(name string, mode kernels.LogprobsMode, topP float64, round kernels.Round, logprob float64) answer {
		settings := func(s *kernels.Settings) {
			s.Temperature, s.TopP = 0.5, topP
			s.Logprobs, s.LogprobsMode = 1, mode
			s.MaxTokens = 1
		}
		return answer{name: name, settings: settings, round: round, tokens: []int32{1}, finish: kernels.FinishLength, logprob: logprob}
	}
	return []answer{
		reporting("raw logprob", kernels.RawLogprobs, 1, drafted, -0.287682),
		reporting("raw logprob ignores the mask", kernels.RawLogprobs, 1, masked, -0.287682),
		reporting("processed logprob", kernels.ProcessedLogprobs, 1, drafted, -0.105361),
		reporting("tempered logprob ignores the filters", kernels.TemperedLogprobs, 0.8, drafted, -0.105361),
	}
}

// knownAnswers runs all the cases in one call, so that the bad rounds have good neighbours.
func knownAnswers(b bench) error {
	answers := logprobAnswers()
	for _, dtype := range floatTypes {
		answers = slices.Concat(answers, rowAnswers(dtype), draftAnswers(dtype))
	}
	var rounds []kernels.Round
	for i := range 2 * len(answers) {
		a := answers[i/2]
		a.round.Request = kernels.NewRequest(uint64(i))
		a.round.Request.Settings.Rule = []kernels.Rule{kernels.Block, kernels.Token}[i%2]
		if a.settings != nil {
			a.settings(&a.round.Request.Settings)
		}
		rounds = append(rounds, a.round)
	}
	verdicts, err := b.verify(rounds...)
	if err != nil {
		return err
	}
	for i, round := range rounds {
		a := &answers[i/2]
		if err := a.judge(&verdicts[i], round.Request); err != nil {
			return fmt.Errorf("%s, in %v under %s: %w", a.name, round.Logits[0].Type(), round.Request.Settings.Rule, err)
		}
	}
	return nil
}

func (a *answer) judge(v *kernels.Verdict, request *kernels.Request) error {
	var code kernels.ErrorCode
	if v.Err != nil {
		code = v.Err.Code
	}
	switch {
	case code != a.code || !slices.Equal(v.Tokens, a.tokens) || v.Finish != a.finish:
		return fmt.Errorf("gave %s, expected tokens %v, finish %q, error code %q", describe(v), a.tokens, a.finish, a.code)
	case code != "" && v.Generator != request.Generator:
		return errors.New("a failed round moved the generator")
	case a.logprob != 0 && (len(v.Logprobs) != 1 || !(math.Abs(float64(v.Logprobs[0])-a.logprob) < 1e-5)):
		return fmt.Errorf("gave logprobs %v, expected %v", v.Logprobs, a.logprob)
	}
	return nil
}
