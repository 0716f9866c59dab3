package rules

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// referenceLaw is the judge of the law: the documented steps from logits to p,
// in float64, sharing no code with the kernels.
func referenceLaw(logits []float32, allowed []bool, s *kernels.Settings, prompt, output []int32) []float64 {
	x := make([]float64, len(logits))
	for i := range x {
		x[i] = referenceLogit(float64(logits[i]), int32(i), s, prompt, output)
		if !allowed[i] || referenceBans(int32(i), s, output) {
			x[i] = math.Inf(-1)
		}
	}
	top := slices.Max(x)
	if math.IsInf(top, -1) {
		return nil
	}
	p := make([]float64, len(x))
	if s.Temperature == 0 || s.TopK == 1 {
		p[slices.Index(x, top)] = 1
		return p
	}
	for i := range p {
		if p[i] = math.Exp((x[i] - top) / s.Temperature); p[i] < s.MinP {
			p[i] = 0
		}
	}
	if s.TopK > 0 {
		p = keepWhile(p, func(larger int, _ float64) bool { return larger < s.TopK })
	}
	return keepWhile(normalized(p), func(_ int, massAbove float64) bool { return s.TopP == 1 || massAbove < s.TopP })
}

func referenceLogit(x float64, token int32, s *kernels.Settings, prompt, output []int32) float64 {
	for _, b := range s.LogitBias {
		if b.Token == token {
			x += float64(b.Bias)
		}
	}
	if slices.Contains(prompt, token) || slices.Contains(output, token) {
		if x > 0 {
			x /= s.RepetitionPenalty
		} else {
			x *= s.RepetitionPenalty
		}
	}
	for _, t := range output {
		if t == token {
			x -= s.FrequencyPenalty
		}
	}
	if slices.Contains(output, token) {
		x -= s.PresencePenalty
	}
	return x
}

func referenceBans(token int32, s *kernels.Settings, output []int32) bool {
	text := append(slices.Clone(output), token)
	for _, word := range s.BadWords {
		if len(word) <= len(text) && slices.Equal(word, text[len(text)-len(word):]) {
			return true
		}
	}
	return len(s.AllowedTokens) > 0 && !slices.Contains(s.AllowedTokens, token) ||
		len(output) < s.MinTokens && slices.Contains(s.StopTokens, token)
}

// keepWhile keeps the tokens that pass a test of how many tokens, and how much mass, lie strictly above them.
func keepWhile(p []float64, keep func(larger int, massAbove float64) bool) []float64 {
	kept := make([]float64, len(p))
	for i := range p {
		larger, mass := 0, 0.0
		for _, other := range p {
			if other > p[i] {
				larger, mass = larger+1, mass+other
			}
		}
		if keep(larger, mass) {
			kept[i] = p[i]
		}
	}
	return normalized(kept)
}

func normalized(p []float64) []float64 {
	total := 0.0
	for _, x := range p {
		total += x
	}
	out := make([]float64, len(p))
	for i := range p {
		out[i] = p[i] / total
	}
	return out
}

func referenceEnded(s *kernels.Settings, output []int32) bool {
	return len(output) > 0 && slices.Contains(s.StopTokens, output[len(output)-1]) || s.MaxTokens >= 0 && len(output) >= s.MaxTokens
}
