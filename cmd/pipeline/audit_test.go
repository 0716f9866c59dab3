package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/pipeline/analysis"
)

func TestTheDemoServesEveryCommand(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, "demo")
	assert.Regexp(t, `with-grammar .*" \w+`, succeed(t, "run", "draftgate-demo"))
	assert.Contains(t, succeed(t, "audit", "draftgate-demo"), "audit: no fault found")
	page := filepath.Join(t.TempDir(), "report.html")
	report := succeed(t, "report", "draftgate-demo", "--draft-cost", "1", "--target-cost", "20", "--out", page)
	assert.Contains(t, report, "best: K = 3 with block")
	assert.Contains(t, fileText(t, page), "<svg")
	assert.Contains(t, invoke(t, "demo").stderr, "holds a recording already")
	assert.Equal(t, exitWrongUsage, invoke(t, "report", "draftgate-demo", "--draft-cost", "1").status)
}

func TestAFailedAuditGatesWithItsStatus(t *testing.T) {
	wrong := `{"request_id":"a","round":0,"temperature":0,"draft_tokens":[],"logits":[[0,2]],"emitted":[0]}`
	got := invocation{stdin: wrong}.run(t, "audit", "-", "--json")
	assert.Equal(t, exitFailures, got.status)
	var findings analysis.Findings
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &findings))
	assert.Equal(t, map[analysis.FaultKind]int{analysis.NotArgmax: 1}, findings.FaultCounts)

	got = invoke(t, "audit", gpt2)
	assert.Equal(t, exitCouldNotRun, got.status)
	assert.Contains(t, got.stderr, "pass emitted=")
}

func TestAReportLeadsWithAFailedAuditAndBothCommandsNameTokens(t *testing.T) {
	tokens := filepath.Join(t.TempDir(), "tokens.json")
	require.NoError(t, os.WriteFile(tokens, []byte(`{"0": "<i>\u001b[2J"}`), 0o600))
	wrong := invocation{stdin: `{"request_id":"a","round":0,"temperature":0,"draft_tokens":[1],"logits":[[0,2],[0,2]],"emitted":[0]}`}
	assert.Contains(t, wrong.run(t, "audit", "-", "--tokens", tokens).stdout, `token 0 "<i>\x1b[2J"`)
	page := filepath.Join(t.TempDir(), "report.html")
	assert.Regexp(t, `^audit: FAILED`, wrong.run(t, "report", "-", "--tokens", tokens, "--out", page).stdout)
	assert.Contains(t, fileText(t, page), `&lt;i&gt;\x1b[2J`)
}

func TestOnlyAnAuditTakesReducedRows(t *testing.T) {
	reduced := invocation{stdin: `{"request_id":"a","round":0,"draft_tokens":[],"vocab_size":9,"logit_ids":[[4,5]],"logits":[[0,2]],` +
		`"logits_rest":[[0,1,1]],"emitted":[5]}`}
	assert.Contains(t, reduced.run(t, "audit", "-").stdout, "no fault found in 1 tokens")
	got := reduced.run(t, "run", "-")
	assert.Equal(t, exitFailures, got.status)
	assert.Contains(t, got.stdout, "serves only audit and report")
}
