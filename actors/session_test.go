package actors

import (
	"context"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

func oneBatchInFlight(o *Options) { o.Config.Limits.BytesInFlight = 1 }

// putLater starts a Put, and returns once it has finished or is blocked.
func (r *rig) putLater(session *Session, streams arrowio.Stream, steps ...step) chan error {
	done := make(chan error, 1)
	go func() { done <- session.Put(context.Background(), r.input(streams, steps...)) }()
	synctest.Wait()
	return done
}

func TestBackPressure(t *testing.T) {
	all := byRound(4, 1)
	bubble(t, "a slow consumer holds back its own drafts, and no one else's", func(t *testing.T) {
		r := newRig(t, oneBatchInFlight)
		slow := r.open(0)
		r.put(slow, arrowio.AllStreams, all[0])
		second := r.putLater(slow, arrowio.AllStreams, all[1])
		r.requireTokens(r.verify(all[2]), all[2])
		require.Empty(t, second)
		r.requireTokens(r.next(slow), all[0])
		require.NoError(t, <-second)
		third := r.putLater(slow, arrowio.AllStreams, all[3])
		slow.Close()
		require.ErrorIs(t, <-third, ErrClosed)
		r.finish()
	})
	bubble(t, "a fast stream waits, and loses nothing", func(t *testing.T) {
		r := newRig(t, oneBatchInFlight)
		session := r.open(arrowio.Targets)
		r.put(session, arrowio.Targets, all[0])
		second := r.putLater(session, arrowio.Targets, all[1])
		require.Empty(t, second)
		for _, s := range all[:2] {
			r.put(session, arrowio.Drafts|arrowio.Masks, s)
			r.requireTokens(r.next(session), s)
		}
		r.finish()
	})
	bubble(t, "when all are blocked, unclaimed parts go first", func(t *testing.T) {
		r := newRig(t, oneBatchInFlight)
		session := r.open(arrowio.Targets)
		r.put(session, arrowio.Targets, all[3])
		r.put(session, arrowio.Drafts|arrowio.Masks, all[0])
		r.putLater(session, arrowio.Targets, all[0])
		r.putLater(session, arrowio.Drafts|arrowio.Masks, all[1])
		r.requireTokens(r.next(session), all[0])
		require.EqualValues(t, 1, r.Stats().DroppedParts)
		r.finish()
	})
	bubble(t, "and then the oldest unjoined round", func(t *testing.T) {
		r := newRig(t, oneBatchInFlight)
		session := r.open(both)
		r.put(session, arrowio.Drafts, all[:2]...)
		r.put(session, arrowio.Targets, all[0])
		r.put(session, arrowio.Masks, all[1])
		r.putLater(session, arrowio.Targets, all[1])
		r.putLater(session, arrowio.Masks, all[0])
		r.putLater(session, arrowio.Drafts, all[2])
		verdicts := r.next(session)
		r.requireError(verdicts[0], kernels.Incomplete, "limits.bytes_in_flight")
		r.requireTokens(verdicts[1:], all[1])
		r.finish()
	})
}

func TestDeadlines(t *testing.T) {
	a := steps("a", 3)
	bubble(t, "join", func(t *testing.T) {
		r := newRig(t, nil)
		start := time.Now()
		session := r.open(both)
		r.put(session, arrowio.Drafts, a[0])
		r.put(session, arrowio.Targets, a[0], a[2])
		r.requireError(r.next(session)[0], kernels.Incomplete, "no row of masks: none came within timeouts.join")
		require.Equal(t, r.options.Config.Timeouts.Join, time.Since(start))
		time.Sleep(time.Hour)
		r.allocator.AssertSize(t, 0)
		require.False(t, session.joinDeadline.armed.Load() || r.requests.idleDeadline.armed.Load(), "an idle stage has no timer")
		r.finish()
	})
	bubble(t, "idle", func(t *testing.T) {
		r := newRig(t, nil)
		idle := r.options.Config.Timeouts.Idle
		for _, s := range a[:2] {
			r.requireTokens(r.verify(s), s)
			time.Sleep(idle * 3 / 4)
		}
		time.Sleep(idle / 2)
		require.Zero(t, r.Stats().LiveRequests)
		r.requireError(r.verify(a[2])[0], kernels.UnknownRequest, "no request is live")
		r.finish()
	})
}

func TestEndings(t *testing.T) {
	a := steps("a", 3)
	bubble(t, "cancel lets the running round finish", func(t *testing.T) {
		d, open := gatedDevice("gated")
		r := newRig(t, nil, d)
		session := r.open(0)
		r.put(session, arrowio.AllStreams, a[:2]...)
		require.True(t, r.Cancel("a"))
		r.put(session, arrowio.AllStreams, a...)
		open()
		verdicts := r.next(session)
		r.requireTokens(verdicts[:1], a[0])
		r.requireError(verdicts[1], kernels.UnknownRequest, "cancelled")
		r.requireTokens(r.next(session), a...)
		require.False(t, r.Cancel("a"))
		r.finish()
	})
	bubble(t, "a client that leaves mid-round can send it again", func(t *testing.T) {
		r := newRig(t, nil)
		r.verify(a[0])
		session := r.open(both)
		r.put(session, arrowio.Drafts, a[1])
		r.put(session, arrowio.Targets, a[1:]...)
		session.Close()
		r.allocator.AssertSize(t, 0)
		r.requireTokens(r.verify(a[1:]...), a[1:]...)
		r.finish()
	})
	bubble(t, "drain waits for the parts of what it took", func(t *testing.T) {
		r := newRig(t, nil)
		session := r.open(arrowio.Targets)
		r.put(session, arrowio.Drafts|arrowio.Masks, a[0])
		brief, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.ErrorIs(t, r.Drain(brief), context.DeadlineExceeded)
		require.ErrorIs(t, session.Put(t.Context(), r.input(arrowio.Drafts, a[1])), ErrClosed)
		r.put(session, arrowio.Targets, a[0])
		require.NoError(t, r.Drain(t.Context()))
		r.finish()
		r.requireTokens(r.next(session), a[0])
		_, err := session.Next(t.Context())
		require.ErrorIs(t, err, io.EOF)
	})
}

func TestFinishedIDsAreForgottenInTime(t *testing.T) {
	r := newRig(t, nil)
	a := steps("a", 2)
	r.verify(a...)
	others := func(prefix string, n int) {
		batch := make([]step, n)
		for i := range batch {
			batch[i] = step{id: fmt.Sprint(prefix, i), last: true}
		}
		r.verify(batch...)
	}
	others("b", rememberedStarts)
	r.requireTokens(r.verify(a[1]), a[1])
	others("c", 1)
	r.requireError(r.verify(a[1])[0], kernels.UnknownRequest, "no request is live")
	others("d", rememberedStarts)
	assert.LessOrEqual(t, max(len(r.requests.ended.byID), r.requests.ended.order.Len()), rememberedStarts+1)
	r.finish()
}

func TestChosenSeedsAreFrozen(t *testing.T) {
	base := uint64(7)
	require.Equal(t, uint64(3492493151887723448), chooseSeed(&base, "a"))
	require.NotEqual(t, chooseSeed(nil, "a"), chooseSeed(nil, "a"))
}
