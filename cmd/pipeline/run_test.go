package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/replay"
)

const (
	gpt2      = "../../testdata/gpt2"
	goodRound = `{"request_id":"a","round":0,"draft_tokens":[1],"logits":[[0,99],[0,0]]}` + "\n"
)

func TestRunPrintsVerdictsAndASummary(t *testing.T) {
	out := succeed(t, "run", gpt2)
	for _, part := range []string{"json-sampled", "(finish: stop)", "tokens per round", "at position 2", "device", "rounds/s"} {
		assert.Contains(t, out, part)
	}
	files := []string{"--drafts", gpt2 + "/drafts.arrow", "--targets", gpt2 + "/targets.arrow", "--masks", gpt2 + "/masks.arrow"}
	assert.Equal(t, fileText(t, gpt2+"/verdicts.jsonl"), succeed(t, append(files, "run", "--json")...))
}

func TestEqualRunsWriteEqualBytes(t *testing.T) {
	input := tempFile(t, "in.jsonl", goodRound)
	write := func(args ...string) string {
		out := filepath.Join(t.TempDir(), "out.arrow")
		succeed(t, append([]string{"run", input, "--out", out}, args...)...)
		return fileText(t, out)
	}
	assert.Equal(t, write("--seed", "1"), write("--seed", "1", "--device", "cpu:portable", "--threads", "3"))
	assert.NotEqual(t, write("--seed", "1"), write("--seed", "2"))
}

func TestABadRoundFailsAlone(t *testing.T) {
	const badRound = `{"request_id":"\u001b[2J","round":0,"draft_tokens":[5],"logits":[[0],[0]]}` + "\n"
	got := invocation{stdin: badRound + goodRound}.run(t, "run", "-")
	assert.Equal(t, exitFailures, got.status)
	assert.Contains(t, got.stdout, "bad_value: draft_tokens holds 5")
	assert.Contains(t, got.stdout, "1 of 1")
	assert.NotContains(t, got.stdout, "\x1b")
}

func TestABadFileGivesOneLineAndNoOutput(t *testing.T) {
	targets := fileText(t, gpt2+"/targets.arrow")
	cut := tempFile(t, "cut.arrow", targets[:len(targets)/2])
	for cause, args := range map[string][]string{
		"line 201":       {tempFile(t, "late.jsonl", strings.Repeat(goodRound, 200)+"{")},
		"cut short":      {"--drafts", gpt2 + "/drafts.arrow", "--targets", cut},
		"Parquet":        {tempFile(t, "rounds.arrow", "PAR1....")},
		"looks like CSV": {tempFile(t, "rounds.csv", "request_id,round\na,0\n")},
		"no such file":   {"absent.arrow"},
		"drafts.arrow":   {t.TempDir()},
	} {
		folder := t.TempDir()
		for _, out := range [][]string{nil, {"--out", filepath.Join(folder, "out.arrow")}} {
			got := invoke(t, append(append([]string{"run"}, args...), out...)...)
			assert.Equal(t, outcome{exitCouldNotRun, "", got.stderr}, got)
			assert.Contains(t, got.stderr, cause)
			assert.Equal(t, 1, strings.Count(got.stderr, "\n"), got.stderr)
		}
		left, err := os.ReadDir(folder)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestRunPrintsRanksAndChosenLogprobs(t *testing.T) {
	const round = `{"request_id":"a","round":0,"temperature":0,"draft_tokens":[],"logits":[[0,1]],"logprob_token_ids":[0]}`
	assert.Contains(t, succeed(t, "run", tempFile(t, "in.jsonl", round)), "logprob of 1: -0.3133, rank 1, chosen 0:-1.3133")
}

func TestAnInterruptedRunDoesNotWaitForItsLaunch(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	launchEnds := make(chan struct{})
	defer close(launchEnds)
	stuck := pipeline.WithObserver(pipeline.Observer{Launch: func(string, int, time.Duration) {
		interrupt()
		<-launchEnds
	}})
	cfg := config.Default()
	cfg.Devices = []string{"cpu"}
	recording, err := replay.Open(replay.Input{Path: tempFile(t, "in.jsonl", goodRound)}, cfg, stuck)
	require.NoError(t, err)
	_, err = recording.Run(ctx, func(pipeline.Answer) error { return nil })
	require.ErrorIs(t, err, context.Canceled)
	closeReplay(ctx, recording)
}

func TestWrongUsage(t *testing.T) {
	for _, args := range []string{
		"run", "walk", "run a b", "run a --drafts b", "run a --fast", "run a --seed x", "run " + gpt2 + " --device gpu",
		"run " + gpt2 + " --out " + gpt2 + "/drafts.arrow", "bench --suite fast", "devices --selftest --cluster etcd://127.0.0.1:1",
	} {
		got := invoke(t, strings.Fields(args)...)
		assert.Equal(t, exitWrongUsage, got.status, args)
		assert.Contains(t, got.stderr, "--help")
	}
}

func TestAnAbsentDeviceIsAnError(t *testing.T) {
	got := invocation{environ: []string{"DRAFTGATE_DEVICE=cuda:99"}}.run(t, "run", gpt2)
	assert.Equal(t, exitCouldNotRun, got.status)
	assert.Contains(t, got.stderr, "cuda:99")
}

func TestDevicesVersionAndCompletion(t *testing.T) {
	assert.Regexp(t, `cpu:portable .* (\d+) of (\d+) checks passed`, succeed(t, "devices", "--selftest", "--device", "cpu:portable"))
	assert.Contains(t, succeed(t, "--version"), "pipeline version")
	assert.Contains(t, succeed(t, "__complete", "run", "--device", ""), "cpu:portable")
}
