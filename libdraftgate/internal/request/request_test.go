package request

import (
	"math"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func TestEverySettingHasAName(t *testing.T) {
	var settings kernels.Settings
	named := map[uintptr]bool{}
	for _, field := range settingFields {
		named[reflect.ValueOf(field(&settings)).Pointer()] = true
	}
	for field, value := range reflect.ValueOf(&settings).Elem().Fields() {
		assert.True(t, named[value.Addr().Pointer()], field.Name)
	}
}

func TestSettingsAreRead(t *testing.T) {
	parts := Parts{Prompt: []int32{5}, Settings: `{
		"seed": -5, "top_p": 0.5, "min_p": null, "rule": "Token", "draft_temperature": 0, "repetition_penalty": 2,
		"max_tokens": 9223372036854775807, "bad_words": [[1, 2]], "append_tokens": [7, 7],
		"logit_bias": {"1": "-Infinity", "2": 1e300}
	}`}
	request, draftTemperature, err := parts.Build()
	require.NoError(t, err)
	assert.Equal(t, kernels.Generator{Seed: 1<<64 - 5}, request.Generator)
	assert.Equal(t, new(0.0), draftTemperature)
	counts, _ := request.History.Counts()
	assert.Equal(t, []kernels.TokenCount{{Token: 5}, {Token: 7, Count: 2}}, counts)
	assert.ElementsMatch(t, []kernels.TokenBias{{Token: 1, Bias: float32(math.Inf(-1))}, {Token: 2, Bias: math.MaxFloat32}},
		request.Settings.LogitBias)

	expected := kernels.DefaultSettings()
	expected.TopP = 0.5
	expected.Rule = kernels.Token
	expected.RepetitionPenalty = 2
	expected.MaxTokens = math.MaxInt64
	expected.BadWords = [][]int32{{1, 2}}
	expected.LogitBias = request.Settings.LogitBias
	assert.Equal(t, expected, request.Settings)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for settings, message := range map[string]string{
		`[1]`:                            "no JSON object",
		`{"Top_K": 1, "top_p": "high"}`:  `"Top_K" is no setting, expected one of those in docs/formats.md; top_p is "high"`,
		`{"top_k": 1.5}`:                 "top_k is 1.5, expected a whole number",
		`{"seed": 18446744073709551616}`: "seed is 18446744073709551616",
		`{"stop_tokens": [1, null]}`:     "stop_tokens is [1, null]",
		`{"bad_words": [1]}`:             "expected lists of token ids",
		`{"logit_bias": {"a": 1}}`:       "logit_bias is",
		`{"logit_bias": {"1": null}}`:    "logit_bias is",
		`{"filter_drafts": "yes"}`:       "expected true or false",
		`{"prompt_tokens": [1]}`:         "prompt_tokens is given twice",
	} {
		_, _, err := (&Parts{Settings: settings, Prompt: []int32{1}}).Build()
		assert.ErrorContains(t, err, message)
	}
}

func TestAStateKeepsItsPromptUnlessAnotherIsGiven(t *testing.T) {
	first, _, err := (&Parts{Settings: `{"repetition_penalty": 2}`, Prompt: []int32{5}}).Build()
	require.NoError(t, err)
	promptOf := func(parts Parts) []kernels.TokenCount {
		parts.State = first.AppendState(nil, 1)
		request, _, err := parts.Build()
		require.NoError(t, err)
		counts, _ := request.History.Counts()
		return counts
	}
	assert.Equal(t, []kernels.TokenCount{{Token: 5}}, promptOf(Parts{Prompt: []int32{}}))
	assert.Equal(t, []kernels.TokenCount{{Token: 6}}, promptOf(Parts{Prompt: []int32{6}}))
	assert.Empty(t, promptOf(Parts{Settings: `{"prompt_tokens": []}`}))
}

// However often it is preempted, a request's counters never go back to a value that a committed round has used.
func TestResumingRepeatsNoDraw(t *testing.T) {
	var output []int32
	used := map[[2]uint64]bool{}
	for preemption := range 6 {
		request, _, err := (&Parts{Settings: `{"seed": 1}`, Appended: output, Resumed: true}).Build()
		require.NoError(t, err)
		for round := range 5 {
			counter := &request.Generator.DraftRounds
			kind := uint64(preemption * round % 2)
			if kind == 1 {
				counter = &request.Generator.PlainRounds
			}
			assert.False(t, used[[2]uint64{kind, *counter}])
			used[[2]uint64{kind, *counter}] = true
			*counter++
			output = append(output, 0)
		}
	}
}
