//go:build linux && !race

package ascend_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/conformance"
	"github.com/draftgate/draftgate/kernels"
)

// Whoever has an NPU checks and times it with:
//
//	go test ./device/internal/ascend -v -run Chip -bench Chip

// openChip skips only where CANN is not set up. Anything else that keeps the NPU from opening is a failure.
func openChip(t testing.TB) *device.Device {
	if os.Getenv("ASCEND_HOME_PATH") == "" {
		t.Skip("this needs an NPU, and CANN's set_env.sh to be sourced")
	}
	npu, err := device.Open("ascend:0", device.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, npu.Close()) })
	return npu
}

func TestChipConforms(t *testing.T) {
	npu := openChip(t)
	t.Log(npu.Info().Description)
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) { assert.NoError(t, check.Run(npu)) })
	}
}

// BenchmarkChip times one verifying step and the wait for its stream. The rounds are not committed, so each step is the same.
func BenchmarkChip(b *testing.B) {
	for _, p := range presets {
		b.Run(p.name, func(b *testing.B) {
			npu := openChip(b)
			logits, drafts := p.inputs()
			for _, rule := range presetRules {
				b.Run(string(rule), func(b *testing.B) { p.benchmark(b, npu, logits, drafts, rule) })
			}
		})
	}
}

func (p *preset) benchmark(b *testing.B, npu *device.Device, logits kernels.Row, drafts []int32, rule kernels.Rule) {
	e := newEngine(b, npu, p.config())
	call := p.call(e, logits, drafts)
	call.Commit = e.results(presetRequests, 1)
	p.start(e, rule)
	for b.Loop() {
		require.NoError(b, e.slots.Verify(call, e.stream))
		// Asking for a generator is the call that only waits.
		_, err := e.slots.Generator(0, e.stream)
		require.NoError(b, err)
	}
	require.Equal(b, make([]int32, presetRequests), e.read(call.Errors))
	tokens := 0
	for _, count := range e.read(call.Counts) {
		tokens += int(count)
	}
	b.ReportMetric(float64(tokens)/presetRequests, "tokens/round")
}

// This is the conformance suite on the emulator, by way of the command above.
func TestTheCommandForAnNPUPassesOnTheEmulator(t *testing.T) {
	requireEmulator(t)
	t.Parallel()
	program, err := os.Executable()
	require.NoError(t, err)
	got := execute(t, nil, program, "-test.v", "-test.run=Chip", "-test.bench=Chip/greedy/invariant", "-test.benchtime=1x")
	require.Zero(t, got.status, got.stdout+got.stderr)
	assert.Contains(t, got.stdout, "--- PASS: TestChipConforms")
	assert.Contains(t, got.stdout, "tokens/round")
}
