package cpu

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// width is enough for a lone round to be shared among threads.
const width = 40_000

func open(t testing.TB, set string, threads int) *device {
	d, err := Open(set, threads)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d.(*device)
}

// someRounds returns rounds of two drafts in a mix of modes.
func someRounds(n, width int) []kernels.Round {
	random := rand.New(rand.NewPCG(1, 1))
	var rows []kernels.Row
	for range 4 {
		values := make([]float32, width)
		for i := range values {
			values[i] = float32(2 * random.NormFloat64())
		}
		rows = append(rows, kernels.Float32Row(values))
	}
	rounds := make([]kernels.Round, n)
	for i := range rounds {
		request := kernels.NewRequest(uint64(i))
		s := &request.Settings
		s.Temperature = float64((i + 1) % 4)
		s.TopP = []float64{0.9, 1}[i/4%2]
		s.TopK = []int{0, 50, 0}[i%3]
		s.RepetitionPenalty = 1.2
		s.Logprobs = []int{kernels.Off, 3}[i/2%2]
		if i%5 == 1 {
			s.Rule = kernels.Invariant
		}
		request.Append([]int32{1, 7})
		rounds[i] = kernels.Round{
			Request:     request,
			Drafts:      []int32{3, 5},
			Logits:      slices.Clone(rows[i%2:][:3]),
			DraftLogits: rows[i%3:][:2],
		}
	}
	return rounds
}

func verify(t *testing.T, d *device, rounds []kernels.Round) []kernels.Verdict {
	verdicts := make([]kernels.Verdict, len(rounds))
	require.NoError(t, d.Verify(rounds, verdicts))
	for _, v := range verdicts {
		require.Nil(t, v.Err)
	}
	return verdicts
}

func TestVerdictsDoNotDependOnThreads(t *testing.T) {
	rounds := someRounds(12, width)
	want := verify(t, open(t, "portable", 1), rounds)
	for _, threads := range []int{2, 3, 16} {
		d := open(t, "", threads)
		for _, batch := range []int{1, 12, 4, 0} {
			assert.Equal(t, want[:batch], verify(t, d, rounds[:batch]), "%d rounds on %d threads", batch, threads)
		}
	}
}

// draftInputs asks for each round's third draft.
func draftInputs(rounds []kernels.Round) (inputs []kernels.DraftInput) {
	for _, round := range rounds {
		inputs = append(inputs, kernels.DraftInput{Request: round.Request, Logits: round.Logits[2], Earlier: round.Drafts})
	}
	return inputs
}

func TestDraftsDoNotDependOnThreads(t *testing.T) {
	inputs := draftInputs(someRounds(24, width))
	want := make([]kernels.Draft, len(inputs))
	require.NoError(t, open(t, "portable", 1).Draft(inputs, want))
	for _, draft := range want {
		require.GreaterOrEqual(t, draft.Token, int32(0), draft.Err)
	}
	for _, threads := range []int{2, 16} {
		d := open(t, "", threads)
		for _, batch := range []int{1, 24, 0} {
			got := make([]kernels.Draft, batch)
			require.NoError(t, d.Draft(inputs[:batch], got))
			assert.Equal(t, want[:batch], got, "%d drafts on %d threads", batch, threads)
		}
	}
}

func bitmaskOver(logits kernels.Row) rowop.Bitmask {
	return rowop.Bitmask{
		Logits: kernels.Matrix{Data: logits, Rows: 1, Width: logits.Len()},
		Mask:   kernels.Matrix{Data: kernels.MaskRow(make([]int32, logits.Len()/32)), Rows: 1, Width: logits.Len() / 32},
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	rounds := someRounds(8, width)
	job := bitmaskOver(kernels.BFloat16Row(make([]uint16, width)))
	verdicts := make([]kernels.Verdict, len(rounds))
	inputs := draftInputs(rounds[:2])
	drafts := make([]kernels.Draft, len(inputs))
	for _, threads := range []int{1, 4} {
		d := open(t, "", threads)
		// The scheduler decides which crew gets a round, so each must have met them all,
		// with the threads that the call deals it.
		require.NoError(t, d.Verify(rounds, verdicts))
		for _, c := range d.crews {
			for i := range rounds {
				require.NoError(t, c.verifier.Verify(rounds[i:i+1], verdicts[i:i+1]))
			}
		}
		var err error
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			err = errors.Join(err, d.Verify(rounds, verdicts), d.Verify(rounds[:1], verdicts[:1]))
			err = errors.Join(err, d.Draft(inputs, drafts), d.ApplyBitmask(job))
		}), "on %d threads", threads)
		require.NoError(t, err)
	}
}

// shrunkRow maps a file of one row, and then cuts the file in half.
func shrunkRow(t *testing.T) kernels.Row {
	file, err := os.Create(filepath.Join(t.TempDir(), "row"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(4*width))
	data, err := unix.Mmap(int(file.Fd()), 0, 4*width, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(data)) })
	require.NoError(t, file.Truncate(2*width))
	return kernels.BytesRow(kernels.Float32, data)
}

// protectedRow returns a row whose memory may be neither read nor written.
func protectedRow(t *testing.T) kernels.Row {
	data, err := unix.Mmap(-1, 0, 4*width, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(data)) })
	return kernels.BytesRow(kernels.Float32, data)
}

func TestMemoryFaultIsAnErrorAndTheDeviceLives(t *testing.T) {
	t.Run("shrunk", func(t *testing.T) { checkFaultIn(t, shrunkRow(t)) })
	t.Run("protected", func(t *testing.T) { checkFaultIn(t, protectedRow(t)) })
}

func checkFaultIn(t *testing.T, row kernels.Row) {
	good, bad := someRounds(6, width), someRounds(6, width)
	bad[5].Logits[0] = row
	for _, set := range InstructionSets() {
		for _, threads := range []int{1, 4} {
			d := open(t, set, threads)
			want := verify(t, d, good)
			assert.ErrorContains(t, d.Verify(bad, make([]kernels.Verdict, 6)), "memory fault")
			assert.ErrorContains(t, d.Verify(bad[5:], make([]kernels.Verdict, 1)), "memory fault")
			assert.ErrorContains(t, d.ApplyBitmask(bitmaskOver(row)), "memory fault")
			assert.Equal(t, want, verify(t, d, good))
		}
	}
	assert.False(t, debug.SetPanicOnFault(false), "the caller's setting is restored")
	tiny := []float32{math.SmallestNonzeroFloat32}
	assert.Equal(t, uint32(2), math.Float32bits(tiny[0]+tiny[0]), "the caller still has subnormals")
}

func TestPanicOnAWorkerReachesTheCaller(t *testing.T) {
	d := open(t, "", 4)
	var begun atomic.Int32
	err := d.launch(4, 4, func(crew int) {
		// No crew ends before all have begun, so each is on a thread of its own.
		begun.Add(1)
		for begun.Load() < 4 {
			time.Sleep(time.Millisecond)
		}
		if crew == 3 {
			panic("crew 3 gave up")
		}
	})
	assert.ErrorContains(t, err, "crew 3 gave up")
	verify(t, d, someRounds(4, width))
}

func TestSmallRoundsStartNoThread(t *testing.T) {
	d := open(t, "", 4)
	verify(t, d, someRounds(8, 100))
	require.NoError(t, d.ApplyBitmask(bitmaskOver(kernels.Float32Row(make([]float32, 1024)))))
	for i := range d.workers {
		assert.False(t, d.workers[i].started, "worker %d", i)
	}
}

func TestWorkersSleepWhenIdle(t *testing.T) {
	d := open(t, "", 4)
	verify(t, d, someRounds(1, width))
	for i := 1; i < 3; i++ {
		require.True(t, d.workers[i].started, "a lone round is shared with worker %d", i)
		assert.Eventually(t, d.workers[i].own.asleep.Load, time.Minute, time.Millisecond)
	}
}

func TestOpenRefusesWhatItCannotGive(t *testing.T) {
	_, err := Open("sve", 1)
	assert.ErrorContains(t, err, `lacks the instruction set "sve"`)
	_, err = Open("", maxThreads+1)
	assert.ErrorContains(t, err, "threads is 4097")
	assert.Equal(t, "cpu:"+InstructionSets()[0], open(t, "", 0).Name())
}
