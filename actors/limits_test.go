package actors

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

// longList is a setting that makes a request, and the estimate of its state, about 40 kB.
var longList = `"allowed_tokens": [` + strings.Repeat("0, ", 9999) + "2]"

func TestLiveRequestsHoldNoMoreThanTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 100 * config.KiB
		r := newRig(t, func(o *Options) { o.Config.Limits.LiveBytes = limit })
		verdicts := r.send(line("a", 0, sampled, longList), line("b", 0, sampled, longList), line("c", 0, sampled, longList))
		assert.Nil(t, verdicts[1].Err)
		r.requireError(verdicts[2], kernels.TooLarge, "limits.live_bytes is 100KiB")
		assert.True(t, verdicts[2].NoSeed)
		stats := r.Stats()
		assert.Equal(t, 2, stats.LiveRequests)
		assert.EqualValues(t, 2, stats.Devices[0].Rounds, "the refusal comes before the work")
		assert.InDelta(t, 80_000, stats.LiveBytes, 4000)

		assert.Nil(t, r.send(line("c", 0, sampled))[0].Err)
		r.requireError(r.send(line("c", 1, sampled, longList))[0], kernels.TooLarge, "limits.live_bytes")
		assert.Nil(t, r.send(line("a", 1, sampled, longList, `"last": true`))[0].Err, "a list may be replaced")
		assert.Nil(t, r.send(line("c", 2, sampled, longList))[0].Err, "an ended request makes room")
		r.finish()
	})
}

func TestEndedRequestsGiveUpTheirMemoryOldestFirst(t *testing.T) {
	var all endedRequests
	for _, id := range []string{"a", "b", "c"} {
		all.add(id, &progress{status: ended, request: kernels.NewRequest(0), bytes: rememberedBytes / 2})
	}
	assert.NotNil(t, all.take("b").request)
	oldest := all.take("a")
	assert.Equal(t, ended, oldest.status)
	assert.Nil(t, oldest.request)
	assert.NotNil(t, all.take("c").request)
	assert.Zero(t, all.bytes)
}

func TestStatesAreBounded(t *testing.T) {
	const asks = `"return_state": true`
	twoStates := func(o *Options) { o.Config.Limits.StateBytes = 90 * config.KiB }
	// pipelined sends many batches of one round each, and reads no answer.
	pipelined := func(r *rig, rounds int) *Session {
		r.send(line("a", 0, sampled, longList))
		session := r.open(0)
		for number := 1; number <= rounds; number++ {
			require.NoError(r.t, session.Put(r.t.Context(), r.decode(line("a", number, sampled, asks))))
		}
		synctest.Wait()
		return session
	}
	bubble(t, "in one batch, by refusal", func(t *testing.T) {
		r := newRig(t, twoStates)
		verdicts := r.send(line("a", 0, sampled, longList, asks), line("a", 1, sampled, asks), line("a", 2, sampled, asks),
			line("a", 3, notANumber, asks), line("a", 4, sampled))
		assert.NotEmpty(t, verdicts[1].State)
		for _, v := range verdicts[2:4] {
			r.requireError(v, kernels.TooLarge, "limits.state_bytes is 90KiB")
			assert.Nil(t, v.State)
		}
		assert.Nil(t, verdicts[4].Err)
		r.finish()
	})
	bubble(t, "over many batches, by waiting for the reader", func(t *testing.T) {
		r := newRig(t, twoStates)
		session := pipelined(r, 20)
		assert.EqualValues(t, 1+3, r.Stats().Rounds)
		for range 20 {
			v := r.next(session)[0]
			require.Nil(t, v.Err)
			require.NotEmpty(t, v.State)
		}
		r.finish()
	})
	bubble(t, "a session that closes withdraws the rounds that waited", func(t *testing.T) {
		r := newRig(t, twoStates)
		pipelined(r, 20).Close()
		assert.Nil(t, r.send(line("a", 4, sampled))[0].Err)
		r.finish()
	})
	bubble(t, "a stage that closes does not wait for the reader", func(t *testing.T) {
		r := newRig(t, twoStates)
		session := pipelined(r, 4)
		r.finish()
		for range 3 {
			require.Nil(t, r.next(session)[0].Err)
		}
		r.requireError(r.next(session)[0], kernels.TooLarge, "unread verdicts")
	})
}

func TestCopiesDoNotCountAgainstTheLimitOnABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(o *Options) { o.Config.Limits.BatchBytes = 600 })
		session := r.open(0)
		require.ErrorContains(t, session.Put(t.Context(), r.input(arrowio.AllStreams, steps("a", 1)...)), "limits.batch_bytes")
		in := r.input(arrowio.AllStreams, steps("a", 1)...)
		in.CopiedBytes = in.Bytes / 2
		require.NoError(t, session.Put(t.Context(), in))
		r.finish()
	})
}

func TestOneClientDoesNotStallAnother(t *testing.T) {
	// widened gives each round rows that claim to be this much work. No test device reads them.
	widened := func(in Input, work int) Input {
		row := kernels.Float32Row(make([]float32, work/64))
		for i := range in.Entries {
			in.Entries[i].Parts.Logits = slices.Repeat([]kernels.Row{row}, 64)
		}
		return in
	}
	bubble(t, "a heavy round runs on the spare CPU", func(t *testing.T) {
		spare, open := gatedDevice("spare")
		r := newRig(t, func(o *Options) { o.OpenFallback = func() (Device, error) { return spare, nil } })
		heavy := r.open(0)
		require.NoError(t, heavy.Put(t.Context(), widened(r.input(arrowio.AllStreams, steps("heavy", 1)...), maxLaunchWork)))
		r.requireTokens(r.verify(steps("light", 3)...), steps("light", 3)...)
		assert.EqualValues(t, 3, r.Stats().Rounds, "the heavy round is still running")
		open()
		r.next(heavy)
		assert.EqualValues(t, 1, r.Stats().Devices[1].Rounds)
		r.finish()
	})
	bubble(t, "a long queue on a CPU takes turns with the others", func(t *testing.T) {
		var sizes []int
		gate := make(chan struct{})
		d := newFake("cpu", func([]kernels.Round) error { <-gate; return nil })
		d.isHost = true
		r := newRig(t, launchSizes(&sizes), d)
		heavy, light := r.open(0), r.open(0)
		require.NoError(t, heavy.Put(t.Context(), widened(r.input(arrowio.AllStreams, byRound(8, 1)...), maxLaunchWork/2)))
		synctest.Wait()
		r.put(light, arrowio.AllStreams, steps("light", 1)...)
		gate <- struct{}{}
		gate <- struct{}{}
		r.requireTokens(r.next(light), steps("light", 1)...)
		close(gate)
		r.finish()
		assert.Equal(t, []int{2, 3, 2, 2}, sizes)
	})
}

// A device's goroutine begins the rounds that its verdicts unblock, but only for so long.
func TestSlowRequestActorsLeaveTheDevicesGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		a := steps("a", 2)
		session := r.open(0)
		b := newBatch(session, r.input(arrowio.AllStreams, a...))
		require.NoError(t, session.room.admit(t.Context(), b))
		late := r.newDelivery()
		late.holdsDevice = true
		late.began -= deviceTurn
		session.deliverRounds(late, b)
		require.Empty(t, late.ready)
		require.NotEmpty(t, late.postponed)
		late.finish()
		b.rowDone()
		session.room.entered(draftsStream)
		r.requireTokens(r.next(session), a...)
		r.finish()
		synctest.Wait()
		assert.Zero(t, session.room.active.Load())
	})
}
