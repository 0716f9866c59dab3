package replay

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

func replayed(t *testing.T, in Input, cfg config.Config) (lines []string, err error) {
	r, err := Open(in, cfg)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	_, err = r.Run(t.Context(), func(answer pipeline.Answer) error {
		lines = append(lines, fixture.JSON(answer.Verdicts)...)
		return nil
	})
	return lines, err
}

// The last folder was written by a stage of recording format 1, and must open for ever.
func TestRecordingsGiveTheirGoldenVerdictsOnEveryDevice(t *testing.T) {
	for _, folder := range []string{"../../testdata/gpt2", "../../testdata/gpt2-tree", "testdata/recording-v1"} {
		golden, err := os.ReadFile(filepath.Join(folder, "verdicts.jsonl"))
		require.NoError(t, err)
		choices := [][]string{device.Names(nil)}
		for _, name := range choices[0] {
			choices = append(choices, []string{name})
		}
		for i, devices := range choices {
			cfg := config.Default()
			cfg.Devices = devices
			cfg.Threads = 1 + i
			lines, err := replayed(t, Input{Path: folder}, cfg)
			require.NoError(t, err)
			assert.Equal(t, string(golden), strings.Join(lines, "\n")+"\n", "%s on %v", folder, devices)
		}
	}
}

// eventful sends rounds whose verdicts depend on more than their rows: random seeds, a cancel, a limit and faults.
func eventful(t *testing.T, folder string) (verdicts []string) {
	cfg := fixture.Config()
	cfg.Limits.Requests = 2
	stage := fixture.Stage(t, cfg, pipeline.WithRecording(folder))
	const chain = `"draft_tokens": [0, 1], "draft_logits": [[1, 0, 0], [0, 1, 0]], "logits": [[0, 1, 1], [1, 0, 1], [1, 1, 0]]`
	send := func(id string, round int, fields string) {
		line := fmt.Sprintf(`{"request_id": %s, "round": %d, %s}`, id, round, fields)
		verdicts = append(verdicts, fixture.JSON(fixture.Verify(t, stage, line))...)
	}
	send(`"a"`, 0, chain+`, "logit_bias": {"1": 0.5}, "bad_words": [[0, 0]], `+
		`"prompt_tokens": [2], "repetition_penalty": 1.3, "logprobs": 2`)
	send(`"a"`, 0, chain)
	send(`"a"`, 1, chain+`, "mask": [[3], null, [5]], "rule": "token", "append_tokens": [1], `+
		`"return_state": true, "draft_temperature": 0.5`)
	send(`"a"`, 2, `"draft_tokens": [], "logits": [[NaN, 0, 0]]`)
	send(`"a"`, 3, `"draft_tokens": [0.5], "logits": [[0], [0]]`)
	send(`"a"`, 4, chain+`, "masked": true`)
	send(`"a"`, 9, chain)
	send(`"b"`, 0, `"draft_tokens": [7, 9], "draft_parents": [-1, -1], "vocab_size": 10, `+
		`"logits": [[1, 2], [0], [0]], "logit_ids": [[9, 7], [3], [4]], `+
		`"draft_probs": [[0.5, 0.5], null, null], "draft_ids": [[7, 9], null, null]`)
	send(`"c"`, 0, chain)
	send(`null`, 0, chain)
	require.True(t, stage.Cancel("a"))
	send(`"a"`, 5, chain)
	send(`"a"`, 0, `"draft_tokens": [], "logits": []`)
	send(`"a"`, 1, chain+`, "max_tokens": 1`)
	send(`"a"`, 2, chain)
	send(`"a"`, 0, chain+`, "last": true`)
	require.NoError(t, stage.Close())
	return verdicts
}

func TestARecordingReproducesItsStage(t *testing.T) {
	folder := t.TempDir()
	expected := eventful(t, folder)
	got, err := replayed(t, Input{Path: folder}, fixture.Config())
	require.NoError(t, err)
	assert.Equal(t, expected, got)

	_, err = pipeline.New(fixture.Config(), pipeline.WithRecording(folder))
	assert.ErrorContains(t, err, "holds a recording already")
}

func TestACutRecordingIsRefusedOrSalvaged(t *testing.T) {
	folder := t.TempDir()
	expected := eventful(t, folder)
	drafts := filepath.Join(folder, "drafts.arrow")
	info, err := os.Stat(drafts)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(drafts, info.Size()/2))

	_, err = replayed(t, Input{Path: folder}, fixture.Config())
	require.ErrorIs(t, err, arrowio.ErrTruncated)
	got, err := replayed(t, Input{Path: folder, Salvage: true}, fixture.Config())
	require.NoError(t, err)
	require.True(t, len(got) > 3 && len(got) < len(expected), "%d rounds", len(got))
	assert.Equal(t, expected[:len(got)], got)
}
