package analysis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
	"github.com/draftgate/draftgate/pipeline/replay"
)

var honestEngine = engine{model: smallModel, asked: sampling{temperature: 1, topP: 0.9}}

func withRule(rule kernels.Rule) engine {
	e := honestEngine
	e.rule = rule
	return e
}

func TestFewRoundsAreSaidToBeTooFew(t *testing.T) {
	findings := withRule(kernels.MagicMTP).audit(t, 1, 20)
	assert.True(t, findings.Passed && findings.TooFew)
	assert.Contains(t, findings.Notes[0], "too few rounds to tell")
}

func TestThreadsChangeNoFinding(t *testing.T) {
	var forecasts []*Forecast
	for _, threads := range []int{1, 7} {
		cfg := config.Default()
		cfg.Threads = threads
		forecast, err := report(honestEngine.record(t, 1, 500), Costs{}, cfg)
		require.NoError(t, err)
		forecasts = append(forecasts, forecast)
	}
	assert.Equal(t, forecasts[0], forecasts[1])
}

func typed(t *testing.T, rounds ...string) replay.Input {
	for i, fields := range rounds {
		rounds[i] = fmt.Sprintf(`{"request_id": "<b>a", "round": %d, %s}`, i, fields)
	}
	return replay.Input{Path: fixture.File(t, rounds...)}
}

func TestHardFaults(t *testing.T) {
	const plain = `"draft_tokens": [], `
	const reduced = plain + `"vocab_size": 99, "logit_ids": [[7, 8, 9, 50]], "logits": [[3, 2, 0, -1]], `
	const greedy = `"temperature": 0, "draft_tokens": [1], "logits": [[0, 2, 2], [3, 0, 1]], `
	for _, c := range []struct {
		kind   FaultKind
		margin float64
		rounds []string
	}{
		{"", 0, []string{greedy + `"emitted": [1, 0]`, greedy + `"emitted": [2]`}},
		{"", 0, []string{plain + `"top_k": 2, "logits": [[5, 1, 1, 0]], "emitted": [2]`}},
		{"", 0, []string{plain + `"top_p": 0.7308, "logits": [[1, 0]], "emitted": [1]`}},
		{"", 0, []string{plain + `"logits": [[99, 0]], "emitted": [1]`}},
		{"", 0, []string{`"draft_tokens": [1, -1], "draft_probs": [[1, 1], [1, 1]], "logits": [[0, 0], [0, 0], [0, 0]], "emitted": [1, 0]`}},
		{"", 0, []string{`"draft_tokens": [-1, 1], "draft_parents": [-1, -1], "draft_logits": [[1, 2], [1, 2], null], ` +
			`"logits": [[0, 0], [0, 0], [0, 0]], "emitted": [1, 0]`}},
		{"", 0, []string{reduced + `"logits_rest": [[0, 20, 20]], "top_p": 0.9, "emitted": [50]`}},
		{Filtered, 3, []string{reduced + `"logits_rest": [[0, 1, 1]], "top_p": 0.9, "emitted": [50]`}},
		{Forbidden, 1, []string{reduced + `"logits_rest": [[0, 1, 1]], "mask": [[14]], "emitted": [7]`}},
		{Unreadable, 0, []string{reduced + `"logits_rest": [[0, 1]], "emitted": [7]`}},
		{Unreadable, 0, []string{reduced + `"logits_rest": [[0, -1, 1]], "emitted": [7]`}},
		{NotArgmax, 2, []string{greedy + `"emitted": [1, 2]`}},
		{NotArgmax, 1, []string{greedy + `"emitted": [1, 0], "presence_penalty": 1`, greedy + `"emitted": [1]`}},
		{Filtered, 1, []string{plain + `"top_k": 2, "logits": [[5, 1, 1, 0]], "emitted": [3]`}},
		{Forbidden, 3, []string{plain + `"mask": [[1]], "logits": [[0, 3]], "emitted": [1]`}},
		{Forbidden, 0, []string{plain + `"logits": [[0, 3]], "emitted": [7]`}},
		{OffDraft, 1, []string{greedy + `"emitted": [2, 0]`}},
		{PastEnd, 1, []string{greedy + `"emitted": [1, 0], "stop_tokens": [1]`}},
		{PastEnd, 2, []string{greedy + `"emitted": [1, 0], "max_tokens": 2`, greedy + `"emitted": [1, 0]`}},
		{Unreadable, 0, []string{plain + `"logits": [[0], [0]], "emitted": [0]`}},
	} {
		findings, err := Audit(t.Context(), typed(t, c.rounds...), fixture.Config(), zerolog.Nop())
		require.NoError(t, err)
		if assert.Equal(t, c.kind == "", findings.Passed, c.rounds) && c.kind != "" {
			f := findings.Faults[0]
			assert.Equal(t, []any{c.kind, c.margin, "<b>a", len(c.rounds) - 1},
				[]any{f.Kind, f.Margin, f.Request, int(f.Round)}, c.rounds)
		}
	}
}

func TestARecordingWithoutEmittedCanBeReportedOnButNotAudited(t *testing.T) {
	in := replay.Input{Path: "../../testdata/gpt2"}
	_, err := Audit(t.Context(), in, fixture.Config(), zerolog.Nop())
	require.ErrorIs(t, err, ErrNothingEmitted)
	forecast, err := Report(t.Context(), in, Costs{}, fixture.Config(), zerolog.Nop())
	require.NoError(t, err)
	assert.Len(t, forecast.Lengths, 3)
	assert.Zero(t, forecast.Unreadable)
	assert.Positive(t, forecast.Grammar.Forbidden)
}

// With p = (⅓, ⅔) and q = (⅔, ⅓), three drafts keep 5/3 under block and 38/27 under token.
func TestForecastOfEveryDraftInItsProportion(t *testing.T) {
	var rounds []string
	for n := range 27 {
		rounds = append(rounds, fmt.Sprintf(`"draft_tokens": [%d, %d, %d], "draft_probs": [[2, 1], [2, 1], [2, 1]], "logits": [%s[0, 0]]`,
			n%3/2, n/3%3/2, n/9/2, strings.Repeat("[0, 0.69314718], ", 3)))
	}
	forecast, err := Report(t.Context(), typed(t, rounds...), Costs{Draft: 3, Target: 10}, fixture.Config(), zerolog.Nop())
	require.NoError(t, err)
	assert.InDelta(t, 1+5./3, forecast.Lengths[2].Tokens[kernels.Block].Mean, 1e-6)
	assert.InDelta(t, 1+38./27, forecast.Lengths[2].Tokens[kernels.Token].Mean, 1e-6)
	assert.InDelta(t, 4./9, forecast.Lengths[1].Acceptance[kernels.Token].Mean, 1e-6)
	assert.Equal(t, 3, forecast.Best.K)
	assert.InDelta(t, (1+5./3)/1.9, forecast.Best.Speedup.Mean, 1e-6)
}

func TestForecastsMatchWhatEachRuleDid(t *testing.T) {
	for _, rule := range forecastRules {
		forecast, err := report(withRule(rule).record(t, 7, 20_000), Costs{Draft: 1, Target: 1}, config.Default())
		require.NoError(t, err)
		assert.InDelta(t, forecast.Recorded.Mean, forecast.Lengths[draftCount-1].Tokens[rule].Mean, 0.025, rule)
		assert.Zero(t, forecast.Best.K, "a drafter as dear as the target never pays")
	}
}

func TestIntervalsCoverTheLongRunMean(t *testing.T) {
	tokens := func(seed uint64, rounds int) Estimate {
		forecast, err := report(honestEngine.record(t, seed, rounds), Costs{}, config.Default())
		require.NoError(t, err)
		return forecast.Lengths[draftCount-1].Tokens[kernels.Block]
	}
	truth := tokens(0, 50_000).Mean
	covered := 0
	for seed := range uint64(100) {
		e := tokens(1+seed, 500)
		require.Less(t, e.Margin, 0.25)
		count(&covered, e.Mean-e.Margin < truth && truth < e.Mean+e.Margin)
	}
	assert.GreaterOrEqual(t, covered, 90)
}

func TestThePageKeepsRequestIDsAsTextAndLoadsNothing(t *testing.T) {
	in := typed(t, `"draft_tokens": [1], "logits": [[0, 2], [3, 0]], "mask": [[1], null], "emitted": [1]`)
	forecast, err := Report(t.Context(), in, Costs{Draft: 1, Target: 9}, fixture.Config(), zerolog.Nop())
	require.NoError(t, err)
	var html strings.Builder
	require.NoError(t, forecast.WriteHTML(&html))
	assert.Contains(t, html.String(), "&lt;b&gt;a")
	assert.Contains(t, html.String(), "The grammar forbade 1 of 1 drafts")
	assert.NotRegexp(t, `<b>|<script|src=|href=|NaN|ZgotmplZ`, html.String())
}

func TestThePageLeadsWithAFailedAuditAndKeepsTokensAsText(t *testing.T) {
	in := typed(t, `"temperature": 0, "draft_tokens": [1], "logits": [[0, 2], [3, 0]], "emitted": [0]`)
	forecast, err := Report(t.Context(), in, Costs{}, fixture.Config(), zerolog.Nop())
	require.NoError(t, err)
	forecast.Audit.NameTokens(map[int32]string{0: "<script>\n"})
	var html strings.Builder
	require.NoError(t, forecast.WriteHTML(&html))
	assert.Regexp(t, `(?s)The audit failed.*&lt;script&gt;\\n.*Draft length and rule`, html.String())
	assert.NotContains(t, html.String(), "<script")
}

// With p = (⅓, ⅔) and q = (⅔, ⅓), the best token is kept ⅓ of the time, and a sampled one ⅔, in a race too.
// Top-p then leaves each model only its best token, so that no filtered draft is kept.
func TestWaysOfDrafting(t *testing.T) {
	for settings, expected := range map[string][]float64{
		`"draft_probs": [[2, 1]]`:                       {1. / 3, 2. / 3, 2. / 3, 2. / 3, 2. / 3},
		`"draft_logits": [[0.693147, 0]], "top_p": 0.5`: {0, 1. / 3, 0, 1. / 3, 0},
	} {
		rounds := slices.Repeat([]string{settings + `, "draft_tokens": [0], "logits": [[0, 0.693147], [0, 0]]`}, 2000)
		forecast, err := Report(t.Context(), typed(t, rounds...), Costs{}, fixture.Config(), zerolog.Nop())
		require.NoError(t, err)
		require.Len(t, forecast.Drafting, len(expected))
		for i, way := range forecast.Drafting {
			assert.InDelta(t, expected[i], way.Kept.Mean, 0.04, way.Name)
			assert.InDelta(t, 1+way.Kept.Mean, way.Tokens.Mean, 1e-9)
		}
	}
}

func TestReducedRowsForecastAsWholeOnesDo(t *testing.T) {
	e := engine{model: smallModel, asked: sampling{temperature: 1, topP: 0.95}}
	whole, err := report(e.record(t, 1, 500), Costs{}, config.Default())
	require.NoError(t, err)
	e.top = 8
	reduced, err := report(e.record(t, 1, 500), Costs{}, config.Default())
	require.NoError(t, err)
	tokens := func(f *Forecast) float64 { return f.Lengths[draftCount-1].Tokens[kernels.Block].Mean }
	assert.InEpsilon(t, tokens(whole), tokens(reduced), 0.05)
	assert.Contains(t, strings.Join(reduced.Caveats, "\n"), "500 rounds have reduced rows")
}

// Requests with one seed and one prompt have one text, which is one sample however often it comes.
func TestARepeatedSeedCountsOnce(t *testing.T) {
	lines := make([]string, 200)
	audited := func(seed func(int) int) *Findings {
		for i := range lines {
			lines[i] = fmt.Sprintf(`{"request_id": %d, "round": 0, "seed": %d, "draft_tokens": [], "logits": [[1, 0]], "emitted": [1]}`,
				i, seed(i))
		}
		findings, err := Audit(t.Context(), replay.Input{Path: fixture.File(t, lines...)}, fixture.Config(), zerolog.Nop())
		require.NoError(t, err)
		return findings
	}
	assert.False(t, audited(func(i int) int { return i }).Passed)
	findings := audited(func(int) int { return 7 })
	assert.True(t, findings.Passed && findings.TooFew)
	assert.Contains(t, strings.Join(findings.Notes, "\n"), "199 tokens, as their requests repeat")
}
