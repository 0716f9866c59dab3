package device

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func open(t *testing.T, name string) *Device {
	t.Helper()
	d, err := Open(name, Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func TestOpenTellsAWrongNameFromAnAbsentDevice(t *testing.T) {
	for _, name := range []string{"", "gpu", "cpu:sse", "cuda", "cuda:-1", "cuda:x"} {
		_, err := Open(name, Options{})
		assert.ErrorIs(t, err, ErrBadName, name)
	}
	_, err := OpenAll([]string{"cpu", "cuda:999"}, Options{})
	require.ErrorContains(t, err, "cuda:999")
	assert.NotErrorIs(t, err, ErrBadName)
}

func TestAutoOpensTheBestDevice(t *testing.T) {
	assert.Equal(t, Names(nil)[0], open(t, Auto).Info().Name)
}

func TestAClosedDeviceSaysSo(t *testing.T) {
	d := open(t, "cpu")
	require.NoError(t, d.Close())
	assert.ErrorIs(t, d.Verify(nil, nil), ErrClosed)
	_, err := d.Upload([]byte{1})
	assert.ErrorIs(t, err, ErrClosed)
}

func TestTheCPUHasNoMemoryOfItsOwn(t *testing.T) {
	d := open(t, "cpu")
	_, err := d.Upload([]byte{1})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	unpin, err := d.Pin([]byte{1})
	require.NoError(t, err)
	assert.NoError(t, unpin())
}

func TestBitmaskRefusesWhatItCannotApply(t *testing.T) {
	d, values := open(t, "cpu"), []float32{1, 2, 3, 4}
	logits := kernels.Matrix{Data: kernels.Float32Row(values), Rows: 2, Width: 2}
	mask := kernels.Matrix{Data: kernels.MaskRow([]int32{0, 0}), Rows: 2, Width: 1}
	short, elsewhere := mask, logits
	short.Rows, elsewhere.Data = 1, kernels.DeviceRow("cuda:0", 256, kernels.Float32, 4)

	assert.ErrorContains(t, d.ApplyBitmask(logits, short), "mask has 1 rows")
	assert.ErrorContains(t, d.ApplyBitmask(mask, logits), "expected floats and int32")
	assert.ErrorContains(t, d.ApplyBitmask(elsewhere, mask), "lies in the memory of cuda:0")
	assert.ErrorContains(t, d.ApplyBitmaskRows(logits, mask, []int32{0, 2}), "row index is 2")
	assert.ErrorContains(t, d.ApplyBitmaskRows(logits, mask, []int32{-1}), "row index is -1")
	assert.NoError(t, d.ApplyBitmaskRows(logits, mask, nil))
	assert.Equal(t, []float32{1, 2, 3, 4}, values)
}

// wideRounds returns sampled rounds that are wide enough to be spread over threads.
func wideRounds(count int) []kernels.Round {
	values := make([]float32, 100_000)
	for i := range values {
		values[i] = float32(i*7919%1000) / 50
	}
	row := kernels.Float32Row(values)
	rounds := make([]kernels.Round, count)
	for i := range rounds {
		rounds[i] = kernels.Round{
			Request: kernels.NewRequest(uint64(i)), Drafts: []int32{321, 642},
			Logits: []kernels.Row{row, row, row}, DraftProbs: []kernels.Row{row, row},
		}
		rounds[i].Request.Settings.TopP = 0.9
	}
	return rounds
}

func TestVerifyAllocatesNothingInSteadyState(t *testing.T) {
	for _, name := range Names(nil) {
		d, rounds, verdicts := open(t, name), wideRounds(1), make([]kernels.Verdict, 1)
		verify := func() { _ = d.Verify(rounds, verdicts) }
		verify()
		require.NotEmpty(t, verdicts[0].Tokens)
		// The runtime allocates once for each thread that sleeps, so the runs must outnumber the cores.
		assert.Zero(t, testing.AllocsPerRun(10+2*runtime.NumCPU(), verify), name)
	}
}

func TestCallersMayShareADevice(t *testing.T) {
	d, rounds := open(t, Auto), wideRounds(4)
	want, got := make([]kernels.Verdict, len(rounds)), make([]kernels.Verdict, len(rounds))
	require.NoError(t, d.Verify(rounds, want))
	var callers sync.WaitGroup
	for i := range rounds {
		callers.Go(func() { assert.NoError(t, d.Verify(rounds[i:i+1], got[i:i+1])) })
	}
	callers.Wait()
	assert.Equal(t, want, got)
}
