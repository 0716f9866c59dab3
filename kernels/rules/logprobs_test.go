package rules

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

// reportedLaw is the float64 law that a model's log-probabilities come from, after a text.
func (m *model) reportedLaw(text []int32) []float64 {
	pos := m.at(text)
	s := m.settings
	switch s.LogprobsMode {
	case kernels.RawLogprobs:
		return referenceLaw(pos.logits, nil, new(kernels.DefaultSettings()), nil, nil)
	case kernels.TemperedLogprobs:
		s.TopK, s.TopP, s.MinP = 0, 1, 0
	}
	return referenceLaw(pos.logits, pos.allowed, &s, m.prompt, text)
}

func requireLogprob(t *testing.T, p []float64, token int32, got kernels.TokenLogprob) {
	t.Helper()
	require.Equal(t, token, got.Token)
	if p[token] == 0 {
		require.Equal(t, float32(math.Inf(-1)), got.Logprob)
	} else {
		require.InDelta(t, math.Log(p[token]), got.Logprob, 1e-5)
	}
}

func TestLogprobsFollowTheReference(t *testing.T) {
	rounds, models := modelRounds(450)
	for i, m := range models {
		got := verifyOne(t, plainVerifier(), rounds[i])
		require.Len(t, got.Logprobs, len(got.Tokens))
		for k, token := range got.Tokens {
			p := m.reportedLaw(got.Tokens[:k])
			requireLogprob(t, p, token, kernels.TokenLogprob{Token: token, Logprob: got.Logprobs[k]})

			asLikely := slices.DeleteFunc(slices.Clone(p), func(other float64) bool { return other < p[token] })
			require.EqualValues(t, len(asLikely), got.Ranks[k], "model %d", i)

			require.Len(t, got.ChosenLogprobs[k], len(m.settings.LogprobTokenIDs))
			for j, id := range m.settings.LogprobTokenIDs {
				requireLogprob(t, p, id, got.ChosenLogprobs[k][j])
			}

			alternatives := got.TopLogprobs[k]
			for n := 0; n < m.settings.Logprobs && slices.Max(p) > 0; n++ {
				best := likeliest(p)
				requireLogprob(t, p, best, alternatives[0])
				p[best] = 0
				alternatives = alternatives[1:]
			}
			require.Empty(t, alternatives)
		}
	}
}

func TestTemperedLogprobsComeBeforeTheFilters(t *testing.T) {
	request := kernels.NewRequest(1)
	s := &request.Settings
	s.Temperature, s.TopP = 0.5, 0.8
	s.Logprobs, s.LogprobsMode = 0, kernels.TemperedLogprobs
	got := verifyOne(t, plainVerifier(), kernels.Round{Request: request, Logits: rows(1, 0, 1)})
	assert.Equal(t, []int32{1}, got.Tokens)
	assert.InDelta(t, -0.1269, got.Logprobs[0], 1e-4)
}

func TestEqualTokensShareTheLowerRank(t *testing.T) {
	request := kernels.NewRequest(1)
	request.Settings.Temperature = 0
	request.Settings.Logprobs = 0
	got := verifyOne(t, plainVerifier(), kernels.Round{Request: request, Logits: rows(1, 5, 0, 5, 5)})
	assert.Equal(t, []int32{3}, got.Ranks)
}

func TestFilterOrders(t *testing.T) {
	for _, c := range []struct {
		order                   kernels.FilterOrder
		temperature, topP, minP float64
		topK                    int
		given, want             []float64
	}{
		{kernels.VLLMOrder, 1, .7, 0, 3, []float64{.4, .25, .2, .15}, []float64{.615, .385, 0, 0}},
		{kernels.SGLangOrder, 1, .7, 0, 3, []float64{.4, .25, .2, .15}, []float64{.471, .294, .235, 0}},
		{kernels.VLLMOrder, 1, .6, .5, 0, []float64{.5, .3, .1, .1}, []float64{1, 0, 0, 0}},
		{kernels.TransformersOrder, 1, .6, .5, 0, []float64{.5, .3, .1, .1}, []float64{.625, .375, 0, 0}},
		{kernels.VLLMOrder, .5, .8, 0, 0, []float64{.7, .25, .05}, []float64{1, 0, 0}},
		{kernels.LlamaCppOrder, .5, .8, 0, 0, []float64{.7, .25, .05}, []float64{.887, .113, 0}},
	} {
		request := kernels.NewRequest(1)
		s := &request.Settings
		s.FilterOrder, s.Temperature, s.TopK, s.TopP, s.MinP = c.order, c.temperature, c.topK, c.topP, c.minP
		s.LogprobsMode = kernels.ProcessedLogprobs
		s.LogprobTokenIDs = []int32{0, 1, 2, 3}[:len(c.given)]
		got := verifyOne(t, plainVerifier(), kernels.Round{Request: request, Logits: rows(1, logsOf(c.given)...)})
		for token, p := range c.want {
			assert.InDelta(t, p, math.Exp(float64(got.ChosenLogprobs[0][token].Logprob)), 1e-3, "%s, token %d", c.order, token)
		}
	}
}
