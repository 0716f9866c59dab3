package pipeline_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
	"github.com/draftgate/draftgate/pipeline/replay"
)

// laterSettings are those that need a state of version 2.
var laterSettings = []string{
	`"rule": "invariant"`,
	`"filter_order": "llama.cpp"`,
	`"filter_drafts": true`,
	`"logprobs_mode": "tempered"`,
	`"logprob_token_ids": [2, 0]`,
	`"draft_id_map": [1, 0, 2]`,
}

const (
	withDraftLogits = `"draft_tokens": [0, 1], "draft_logits": [[1, 1, 0], [1, 1, 0]], "logits": [[0, 1, 2], [1, 0, 2], [2, 1, 0]]`
	commonSettings  = `"seed": 3, "temperature": 0.8, "top_p": 0.95, "logprobs": 1, "return_state": true`
)

func stateOf(v arrowio.Verdict) string {
	return fmt.Sprintf(`"state": %q`, base64.StdEncoding.EncodeToString(v.State))
}

func TestEachSettingSurvivesAResendAndAMove(t *testing.T) {
	for _, setting := range laterSettings {
		t.Run(setting, func(t *testing.T) {
			stage := fixture.Stage(t, fixture.Config())
			start := line("a", 0, withDraftLogits, commonSettings, setting)
			latest := fixture.Verify(t, stage, start)[0]
			require.Nil(t, latest.Err)
			assert.Len(t, latest.Ranks, len(latest.Tokens))
			assert.Equal(t, latest, fixture.Verify(t, stage, start)[0])

			without := fixture.Verify(t, stage, line("a", 0, withDraftLogits, commonSettings))[0]
			require.NotNil(t, without.Err, "a repeat that lacks the setting is another round")
			assert.Contains(t, without.Err.Message, "other settings")

			other := fixture.Stage(t, fixture.Config())
			for round := 1; round < 6; round++ {
				other.Cancel("a")
				moved := fixture.Verify(t, other, line("a", round, withDraftLogits, `"return_state": true`, stateOf(latest)))[0]
				latest = fixture.Verify(t, stage, line("a", round, withDraftLogits, `"return_state": true`))[0]
				require.Nil(t, latest.Err)
				require.Equal(t, latest, moved)
			}
		})
	}
}

func TestRanksAndChosenLogprobsReachTheCaller(t *testing.T) {
	round := line("a", 0, `"draft_tokens": [], "logits": [[0, 0.6931472, 0]], "allowed_tokens": [2], "logprob_token_ids": [1]`)
	v := fixture.Verify(t, fixture.Stage(t, fixture.Config()), round)[0]
	assert.Equal(t, []int32{3}, v.Ranks)
	require.Len(t, v.ChosenLogprobs, 1)
	assert.EqualValues(t, 1, v.ChosenLogprobs[0][0].Token)
	assert.InDelta(t, -0.6931472, v.ChosenLogprobs[0][0].Logprob, 1e-5)
}

func TestARecordingKeepsWhichRepeatsWereResends(t *testing.T) {
	const greedy = `"temperature": 0, "draft_tokens": [], "logits": [[0, 1, 9]]`
	rounds := []struct {
		line string
		code kernels.ErrorCode
	}{
		{line("a", 0, drafted, `"top_k": 2`), ""},
		{line("a", 0, drafted, `"top_k": 2`), ""},
		{line("a", 0, drafted), kernels.OutOfOrder},
		{line("a", 1, greedy, `"stop_tokens": [2]`), ""},
		{line("a", 1, `"temperature": 0, "draft_tokens": [], "logits": [[9, 1, 0]], "stop_tokens": [2]`), kernels.OutOfOrder},
		{line("a", 1, greedy, `"stop_tokens": [2]`), ""},
		{line("a", 0, drafted), kernels.Finished},
		{line("b", 0, `"draft_tokens": [], "logits": [[NaN]]`), kernels.BadValue},
		{line("b", 0, `"draft_tokens": [], "logits": [[NaN]]`), kernels.BadValue},
		{line("b", 1, drafted, `"masked": true`), kernels.Incomplete},
		{line("b", 1, drafted), kernels.Incomplete},
		{line("b", 2, drafted), ""},
	}
	folder := t.TempDir()
	stage := fixture.Stage(t, fixture.Config(), pipeline.WithRecording(folder))
	var live, replayed []string
	for _, round := range rounds {
		verdicts := fixture.Verify(t, stage, round.line)
		var code kernels.ErrorCode
		if verdicts[0].Err != nil {
			code = verdicts[0].Err.Code
		}
		assert.Equal(t, round.code, code, round.line)
		live = append(live, fixture.JSON(verdicts)...)
	}
	require.NoError(t, stage.Close())

	recording, err := replay.Open(replay.Input{Path: folder}, fixture.Config())
	require.NoError(t, err)
	defer recording.Close()
	summary, err := recording.Run(t.Context(), func(answer pipeline.Answer) error {
		replayed = append(replayed, fixture.JSON(answer.Verdicts)...)
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, live, replayed)
	assert.Equal(t, stage.Stats().Resends, summary.Resends)
}
