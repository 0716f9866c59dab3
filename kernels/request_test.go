package kernels

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func counts(r *Request) []TokenCount {
	c, _ := r.History.Counts()
	return c
}

func TestHistoryCountsPromptAndOutputApart(t *testing.T) {
	r := NewRequest(1)
	r.History.SetPrompt([]int32{9, 4, 9})
	r.Commit(&Verdict{Tokens: []int32{4, 2, 4}})
	r.Append(slices.Repeat([]int32{7}, 100))
	assert.Equal(t, []TokenCount{{2, 1}, {4, 2}, {7, 100}, {9, 0}}, counts(r))
	assert.Equal(t, 103, r.History.Len())

	r.History.SetPrompt([]int32{1})
	assert.Equal(t, []TokenCount{{1, 0}, {2, 1}, {4, 2}, {7, 100}}, counts(r))
}

func TestTailKeepsWhatABadWordCanSpan(t *testing.T) {
	r := NewRequest(1)
	var output []int32
	for token := range int32(500) {
		output = append(output, token)
		r.Commit(&Verdict{Tokens: []int32{token}})
		require.Equal(t, output[max(0, len(output)-MaxBadWordTokens):], r.History.Tail())
	}
}

func TestACopyLeavesItsOriginalAlone(t *testing.T) {
	r := NewRequest(1)
	r.Settings.PresencePenalty = 1
	r.Commit(&Verdict{Tokens: []int32{3, 5, 8}})
	before := r.AppendState(nil, 0)
	trial := *r
	trial.Append([]int32{3, 4})
	trial.History.SetPrompt([]int32{1})
	assert.Equal(t, before, r.AppendState(nil, 0))
}

func TestAFailedRoundCommitsNothing(t *testing.T) {
	r := NewRequest(1)
	r.Commit(&Verdict{Generator: Generator{DraftRounds: 5}, Err: Errorf(BadValue, "no")})
	assert.Equal(t, NewRequest(1), r)
}

func TestCheckNamesEverySettingOutOfRange(t *testing.T) {
	defaults := DefaultSettings()
	require.Nil(t, defaults.Check())
	s := Settings{
		Temperature: math.NaN(), TopK: -2, TopP: 1.5, MinP: -0.1, Rule: "fast\n", FilterOrder: "mine",
		FrequencyPenalty: 3, PresencePenalty: math.Inf(-1),
		MinTokens: 4, MaxTokens: 3, Logprobs: 21, ThresholdSingle: 2,
		LogitBias: []TokenBias{{Bias: float32(math.Inf(1))}}, BadWords: [][]int32{{}},
	}
	err := s.Check()
	require.Equal(t, BadValue, err.Code)
	for _, want := range []string{
		"temperature is NaN", "top_k is -2", "top_p is 1.5", "min_p is -0.1", `rule is "fast\n"`, "vocab_size is 0",
		`filter_order is "mine"`, "repetition_penalty is 0",
		"frequency_penalty is 3", "presence_penalty is -Inf", "min_tokens is 4", "logprobs is 21", `logprobs_mode is ""`,
		"threshold_single is 2", "threshold_acc is 0", "logit_bias is +Inf", "bad_words is 0",
	} {
		assert.Contains(t, err.Message, want)
	}
}

func TestASuccessfulCheckIsNoError(t *testing.T) {
	s := DefaultSettings()
	require.NoError(t, s.Validate())
	require.NoError(t, s.Check().AsError())
	var asInterface error = s.Check()
	assert.Equal(t, "<nil>", asInterface.Error())
	s.TopK = -2
	assert.ErrorContains(t, s.Validate(), "top_k is -2")
}

func TestAnAppendedStopTokenEndsTheOutputFromMinTokensOn(t *testing.T) {
	for minTokens, want := range map[int]Finish{Off: FinishStop, 2: FinishStop, 3: "", 9: ""} {
		r := NewRequest(1)
		r.Settings.StopTokens = []int32{8, 7, 6, 5, 4}
		r.Settings.MinTokens = minTokens
		r.Append([]int32{1})
		r.Append([]int32{2, 5, 3})
		assert.Equal(t, want, r.Finish, "min_tokens %d", minTokens)
	}
}
