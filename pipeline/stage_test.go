package pipeline_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	drafted   = `"draft_tokens": [0, 1], "draft_probs": [[0.6, 0.3, 0.1], [0.2, 0.7, 0.1]], "logits": [[0, 1, 1], [1, 0, 1], [1, 1, 0]]`
	undrafted = `"draft_tokens": [], "logits": [[0, 0, 0]]`
	rowless   = `"draft_tokens": [], "logits": []`
)

func line(id string, round int, fields ...string) string {
	return fmt.Sprintf(`{"request_id": %q, "round": %d, %s}`, id, round, strings.Join(fields, ", "))
}

// seedSeven returns the tokens of twelve draft rounds, with other rounds between and beside them.
func seedSeven(t *testing.T, stage *pipeline.Stage, between []string, neighbours int) (tokens [][]int32) {
	round := 0
	for step := range 12 {
		var lines []string
		for n := range neighbours {
			lines = append(lines, line(fmt.Sprint("unseeded ", n), step, drafted))
		}
		for _, fields := range append(slices.Clone(between), drafted) {
			lines = append(lines, line("seven", round, `"seed": 7`, fields))
			round++
		}
		verdicts := fixture.Verify(t, stage, lines...)
		require.Nil(t, verdicts[len(lines)-1].Err)
		tokens = append(tokens, verdicts[len(lines)-1].Tokens)
	}
	return tokens
}

func TestSeededTokensDependOnNothingElse(t *testing.T) {
	fresh := func() *pipeline.Stage { return fixture.Stage(t, fixture.Config()) }
	expected := seedSeven(t, fresh(), nil, 0)
	assert.Greater(t, len(slices.CompactFunc(slices.Clone(expected), slices.Equal)), 4, "the rounds must differ")

	assert.Equal(t, expected, seedSeven(t, fresh(), []string{undrafted, rowless}, 0), "zero-draft rounds")
	const failing = `"draft_tokens": [0], "logits": [[NaN, NaN, NaN], [0, 0, 0]]`
	assert.Equal(t, expected, seedSeven(t, fresh(), []string{failing}, 0), "failed rounds")
	assert.Equal(t, expected, seedSeven(t, fresh(), []string{undrafted}, 30), "unseeded neighbours")

	used := fresh()
	for batch := range 20 {
		var lines []string
		for i := range 50 {
			lines = append(lines, line(fmt.Sprint(batch, "/", i), 0, drafted, `"last": true`))
		}
		fixture.Verify(t, used, lines...)
	}
	assert.Equal(t, expected, seedSeven(t, used, nil, 0), "after 1,000 other requests")

	cfg := fixture.Config()
	cfg.Devices = []string{"cpu:portable", "cpu"}
	cfg.Threads = 3
	assert.Equal(t, expected, seedSeven(t, fixture.Stage(t, cfg), nil, 5), "other devices")
}

func TestOrderAndErrors(t *testing.T) {
	cfg := fixture.Config()
	cfg.Limits.Drafts = 2
	cfg.Limits.Vocabulary = 3
	cfg.Limits.History = 50
	cfg.Limits.Requests = 2
	stage := fixture.Stage(t, cfg)
	for _, step := range []struct {
		line    string
		code    kernels.ErrorCode
		message string
	}{
		{line("a", 1, drafted), kernels.UnknownRequest, "expected round 0"},
		{line("a", 0, drafted, `"top_p": 1.5`), kernels.BadValue, "top_p is 1.5"},
		{line("a", 1, drafted), "", ""},
		{line("a", 3, drafted), kernels.OutOfOrder, "round is 3, expected 2"},
		{line("a", 2, `"draft_tokens": [0, 0], "draft_parents": [-1, 1], "logits": [[0], [0], [0]]`), kernels.BadShape, "draft_parents"},
		{line("a", 3, `"draft_tokens": [0, 0, 0], "logits": [[0], [0], [0], [0]]`), kernels.TooLarge, "limits.drafts is 2"},
		{line("a", 4, `"draft_tokens": [], "logits": [[0, 0, 0, 0]]`), kernels.TooLarge, "limits.vocabulary is 3"},
		{line("a", 5, undrafted, `"append_tokens": [`+strings.Repeat("0, ", 60)+"0]"), kernels.TooLarge, "limits.history is 50"},
		{line("a", 6, drafted, `"masked": true`), kernels.Incomplete, "mask"},
		{line("b", 0, drafted), "", ""},
		{line("c", 0, drafted), kernels.TooLarge, "limits.requests is 2"},
		{line("a", 7, drafted, `"last": true`), "", ""},
		{line("a", 8, drafted), kernels.Finished, "ended with round 7"},
		{line("a", 0, drafted), "", ""},
	} {
		v := fixture.Verify(t, stage, step.line)[0]
		if step.code == "" {
			assert.Nil(t, v.Err, step.line)
		} else if assert.NotNil(t, v.Err, step.line) {
			assert.Equal(t, step.code, v.Err.Code, step.line)
			assert.Contains(t, v.Err.Message, step.message)
			assert.Empty(t, v.Tokens)
		}
	}
}

func TestStateMovesARequest(t *testing.T) {
	first, second := fixture.Stage(t, fixture.Config()), fixture.Stage(t, fixture.Config())
	saved := fixture.Verify(t, first, line("a", 0, drafted, `"frequency_penalty": 1, "top_k": 2, "return_state": true`))[0]
	for round := 1; round < 9; round++ {
		moved := line("a", round, drafted)
		if round == 1 {
			moved = line("a", round, drafted, stateOf(saved))
		}
		assert.Equal(t, fixture.Verify(t, first, line("a", round, drafted)), fixture.Verify(t, second, moved))
	}
}

func TestThreeStreamsInAnyOrderEqualOne(t *testing.T) {
	parts := [][3]string{
		{`"seed": 1, "draft_tokens": [1]`, `"logits": [[0, 1, 1], [1, 0, 1]]`, `"mask": [[6], null]`},
		{`"draft_tokens": [1]`, `"logits": [[0, 1, 1], [1, null, 1]]`, `"mask": null`},
		{`"draft_tokens": [1, -1]`, `"logits": [[0, 1, 1], [1, 0, 1], [null]]`, `"mask": [[7], [7], [0.5]]`},
		{`"draft_tokens": [1]`, `"logits": [[0, 1, 1], null]`, `"mask": [[0.5], [7]]`},
	}
	var whole []string
	for round, p := range parts {
		whole = append(whole, line("a", round, p[:]...))
	}
	expected := fixture.JSON(fixture.Verify(t, fixture.Stage(t, fixture.Config()), whole...))
	require.Contains(t, expected[1], "logits holds null at position 1")
	require.Contains(t, expected[2], `"error":null`)

	for seed := range uint64(10) {
		stage := fixture.Stage(t, fixture.Config())
		session, err := stage.Open(t.Context(), pipeline.SessionOptions{Separate: arrowio.Targets | arrowio.Masks})
		require.NoError(t, err)
		drafts := 0
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(3 * len(parts)) {
			stream, round := i%3, i/3
			if stream == 0 {
				round = drafts
				drafts++
			}
			require.NoError(t, session.Put(t.Context(), 1<<stream, fixture.Record(t, line("a", round, parts[round][stream]))))
		}
		for round := range parts {
			answer, err := session.NextAnswer(t.Context())
			require.NoError(t, err)
			assert.Equal(t, expected[round], fixture.JSON(answer.Verdicts)[0])
		}
		session.Close()
	}
}

func TestACancelledContextAndAClosedStageRefuse(t *testing.T) {
	stage := fixture.Stage(t, fixture.Config())
	record := fixture.Record(t, line("a", 0, drafted))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := stage.Verify(ctx, record)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, stage.Close())
	_, err = stage.Verify(t.Context(), record)
	require.ErrorIs(t, err, pipeline.ErrClosed)
}

func TestTheSpareCPUKeepsTheChosenInstructionSet(t *testing.T) {
	cfg := fixture.Config()
	cfg.Devices = []string{"cpu:portable"}
	stage := fixture.Stage(t, cfg)
	list := func(entry string, count int) string { return strings.Repeat(entry+",", count-1) + entry }
	// Each row counts for all the request's bad words, which makes the round heavy.
	heavy := fmt.Sprintf(`"draft_tokens": [%s], "logits": [%s], "bad_words": [%s]`,
		list("1", 512), list("[0, 0]", 513), list("[0, 0]", 5000))
	require.Nil(t, fixture.Verify(t, stage, line("a", 0, heavy))[0].Err)
	devices := stage.Stats().Devices
	require.Len(t, devices, 2)
	assert.Equal(t, "cpu:portable", devices[1].Name)
}
