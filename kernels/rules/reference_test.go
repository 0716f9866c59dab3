package rules

import (
	"cmp"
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
		if allowed != nil && !allowed[i] || referenceBans(int32(i), s, output) {
			x[i] = math.Inf(-1)
		}
	}
	top := slices.Max(x)
	if math.IsInf(top, -1) {
		return nil
	}
	if s.Temperature == 0 || s.TopK == 1 {
		p := make([]float64, len(x))
		p[slices.Index(x, top)] = 1
		return p
	}
	tempered := softmax(x, s.Temperature)
	switch s.FilterOrder {
	case kernels.SGLangOrder:
		return onlyWhere(tempered, minP(tempered, s.MinP), topK(tempered, s.TopK), topP(tempered, s.TopP))
	case kernels.TransformersOrder:
		return minP(topP(topK(tempered, s.TopK), s.TopP), s.MinP)
	case kernels.LlamaCppOrder:
		return onlyWhere(tempered, minP(topP(topK(softmax(x, 1), s.TopK), s.TopP), s.MinP))
	default:
		return topP(topK(minP(tempered, s.MinP), s.TopK), s.TopP)
	}
}

func softmax(x []float64, temperature float64) []float64 {
	top := slices.Max(x)
	p := make([]float64, len(x))
	for i := range p {
		p[i] = math.Exp((x[i] - top) / temperature)
	}
	return normalized(p)
}

func minP(p []float64, fraction float64) []float64 {
	least := fraction * slices.Max(p)
	return keepWhile(p, func(own float64, _ int, _ float64) bool { return own >= least })
}

func topK(p []float64, k int) []float64 {
	return keepWhile(p, func(_ float64, larger int, _ float64) bool { return k <= 0 || larger < k })
}

func topP(p []float64, mass float64) []float64 {
	return keepWhile(p, func(_ float64, larger int, above float64) bool { return mass == 1 || larger == 0 || above < mass })
}

// onlyWhere keeps the tokens of p that all the other laws have.
func onlyWhere(p []float64, others ...[]float64) []float64 {
	kept := slices.Clone(p)
	for _, other := range others {
		for i := range kept {
			if other[i] == 0 {
				kept[i] = 0
			}
		}
	}
	return normalized(kept)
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

// keepWhile keeps the tokens that pass a test of their probability, and of how many tokens and how much mass lie strictly above them.
func keepWhile(p []float64, keep func(own float64, larger int, massAbove float64) bool) []float64 {
	order := make([]int, len(p))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(p[b], p[a]) })
	kept := make([]float64, len(p))
	var larger int
	var massAbove, massSoFar float64
	for place, i := range order {
		if place > 0 && p[i] < p[order[place-1]] {
			larger, massAbove = place, massSoFar
		}
		if keep(p[i], larger, massAbove) {
			kept[i] = p[i]
		}
		massSoFar += p[i]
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
	stopped := len(output) > 0 && slices.Contains(s.StopTokens, output[len(output)-1])
	return stopped || s.MaxTokens >= 0 && len(output) >= s.MaxTokens
}
