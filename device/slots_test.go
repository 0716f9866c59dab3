package device_test

import (
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/internal/step/hosted"
	"github.com/draftgate/draftgate/kernels"
)

func openSlots(t *testing.T, config step.Config) step.Slots {
	d, err := device.Open("cpu", device.Options{Threads: 1})
	require.NoError(t, err)
	slots, err := step.Open(d, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, slots.Close())
		assert.NoError(t, d.Close())
	})
	return slots
}

// heapArray returns an array that holds the values, and stays in place until the test ends.
func heapArray[T any](t *testing.T, elements step.Type, width int, values ...T) step.Array {
	t.Cleanup(func() { runtime.KeepAlive(values) })
	return hosted.ArrayOf(values, elements, len(values)/width, width)
}

// A count takes in the runtime's own allocations, for a timer or a thread, which come now and then. Each trial
// has new slots and the same seeds, so what the steps allocate is in every count.
func TestTheCPUsStepsAllocateNothing(t *testing.T) {
	fewest := math.Inf(1)
	for range 5 {
		fewest = min(fewest, allocationsOfSteps(t))
	}
	assert.Zero(t, fewest)
}

// allocationsOfSteps counts all the allocations of many steps, after as many that warm the slots up.
func allocationsOfSteps(t *testing.T) float64 {
	const vocab = 4
	slots := openSlots(t, step.Config{Slots: 2, Vocab: vocab, MaxDrafts: 1})
	request := kernels.NewRequest(1)
	request.Settings.TopP = 0.9
	request.Settings.PresencePenalty = 0.1
	request.Settings.Logprobs = 2
	request.Settings.BadWords = [][]int32{{1, 2}}
	require.NoError(t, slots.Start(0, request, nil, 0))
	require.NoError(t, slots.Start(1, kernels.NewRequest(2), nil, 0))

	integers := func(rows, width int) step.Array { return heapArray(t, step.Int32, width, make([]int32, rows*width)...) }
	floats := func(rows, width int) step.Array {
		return heapArray(t, step.Float32, width, make([]float32, rows*width)...)
	}
	draft := &step.Draft{Slots: heapArray[int32](t, step.Int32, 1, 1, 0), Logits: floats(2, vocab), Tokens: integers(2, 1)}
	verify := &step.Verify{
		Slots: draft.Slots, DraftCounts: heapArray[int32](t, step.Int32, 1, 1, 1), Drafts: draft.Tokens,
		Logits: floats(4, vocab), DraftRows: draft.Logits,
		Tokens: integers(2, 2), Counts: integers(2, 1), Errors: integers(2, 1),
		Logprobs: floats(2, 2), Ranks: integers(2, 2), TopTokens: integers(4, 2), TopLogprobs: floats(4, 2),
	}
	const stepsPerRun = 200
	var err error
	steps := func() {
		for i := 0; i < stepsPerRun && err == nil; i++ {
			err = slots.Draft(draft, 0)
			if err == nil {
				err = slots.Verify(verify, 0)
			}
		}
	}
	// AllocsPerRun first makes one run that it does not count.
	allocations := testing.AllocsPerRun(1, steps)
	require.NoError(t, err)
	generator, err := slots.Generator(0, 0)
	require.NoError(t, err)
	assert.EqualValues(t, 2*stepsPerRun, generator.DraftRounds)
	assert.Zero(t, request.History.Len(), "the slot must hold a copy")
	return allocations
}

func TestClosedSlotsRefuseEveryCall(t *testing.T) {
	slots := openSlots(t, step.Config{Slots: 1, Vocab: 1})
	require.NoError(t, slots.Close())
	assert.ErrorIs(t, slots.Start(0, kernels.NewRequest(1), nil, 0), step.ErrClosed)
	assert.ErrorIs(t, slots.Draft(&step.Draft{}, 0), step.ErrClosed)
	assert.ErrorIs(t, slots.Verify(&step.Verify{}, 0), step.ErrClosed)
	_, err := slots.Generator(0, 0)
	assert.ErrorIs(t, err, step.ErrClosed)
}
