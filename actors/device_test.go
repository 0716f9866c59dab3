package actors

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// bubble runs a test under a fake clock, and fails it if a goroutine is left.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// byRound lists round 0 of each of n requests, then round 1, and so on.
func byRound(requests, rounds int) []step {
	all := make([]step, requests*rounds)
	for i := range requests {
		for j, s := range steps(fmt.Sprint("r", i), rounds) {
			all[j*requests+i] = s
		}
	}
	return all
}

func launchSizes(sizes *[]int) func(*Options) {
	return func(o *Options) {
		o.Observer.Launch = func(_ string, rounds int, _ time.Duration) { *sizes = append(*sizes, rounds) }
	}
}

func gatedDevice(name string) (d *fakeDevice, open func()) {
	gate := make(chan struct{})
	return newFake(name, func([]kernels.Round) error { <-gate; return nil }), func() { close(gate) }
}

func TestCoalescing(t *testing.T) {
	bubble(t, "a batch shares a launch, and so do the rounds that it unblocks", func(t *testing.T) {
		var sizes []int
		r := newRig(t, launchSizes(&sizes))
		all := byRound(50, 3)
		r.requireTokens(r.verify(all...), all...)
		require.Equal(t, []int{50, 50, 50}, sizes)
		r.finish()
	})
	bubble(t, "what comes during a launch shares the next", func(t *testing.T) {
		var sizes []int
		d, open := gatedDevice("gated")
		r := newRig(t, launchSizes(&sizes), d)
		session := r.open(0)
		for _, s := range byRound(6, 1) {
			r.put(session, arrowio.AllStreams, s)
			synctest.Wait()
		}
		open()
		r.finish()
		require.Equal(t, []int{1, 5}, sizes)
	})
	bubble(t, "no round waits for one that is incomplete", func(t *testing.T) {
		var sizes []int
		r := newRig(t, launchSizes(&sizes))
		all := byRound(4, 1)
		session := r.open(arrowio.Targets)
		r.put(session, arrowio.Drafts|arrowio.Masks, all...)
		r.put(session, arrowio.Targets, all[1:]...)
		synctest.Wait()
		require.Equal(t, []int{3}, sizes)
		r.finish()
	})
	bubble(t, "a launch has a largest size", func(t *testing.T) {
		var sizes []int
		r := newRig(t, launchSizes(&sizes))
		all := byRound(maxLaunchRounds+5, 1)
		r.requireTokens(r.verify(all...), all...)
		require.Equal(t, []int{maxLaunchRounds, 5}, sizes)
		r.finish()
	})
}

func TestPlacement(t *testing.T) {
	bubble(t, "requests spread evenly, and devices work at once", func(t *testing.T) {
		slow := func([]kernels.Round) error { time.Sleep(time.Second); return nil }
		r := newRig(t, nil, newFake("a", slow), newFake("b", slow))
		all := byRound(10, 2)
		start := time.Now()
		r.requireTokens(r.verify(all...), all...)
		require.Equal(t, 2*time.Second, time.Since(start))
		for _, d := range r.Stats().Devices {
			require.EqualValues(t, 10, d.Rounds)
		}
		r.finish()
	})
	bubble(t, "rows in device memory run where they lie, or nowhere", func(t *testing.T) {
		r := newRig(t, nil, newFake("a", nil), newFake("b", func([]kernels.Round) error { return errors.New("b was asked") }))
		session := r.open(0)
		in := r.input(arrowio.AllStreams, byRound(2, 1)...)
		in.Entries[0].Parts.Logits[0] = kernels.DeviceRow("b", 64, kernels.Float32, testVocab)
		in.Entries[1].Parts.Logits[0] = kernels.DeviceRow("c", 64, kernels.Float32, testVocab)
		require.NoError(t, session.Put(t.Context(), in))
		verdicts := r.next(session)
		r.requireError(verdicts[0], kernels.DeviceFailed, "memory of b, which has failed")
		r.requireError(verdicts[1], kernels.BadValue, `memory of "c"`)
		r.finish()
	})
	bubble(t, "a round without rows visits no device", func(t *testing.T) {
		r := newRig(t, nil)
		require.Nil(t, r.verify(step{id: "a"})[0].Err)
		require.Zero(t, r.Stats().Devices[0].Launches)
		r.finish()
	})
}

func TestPoisonousRoundFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := byRound(5, 1)
		fault := func(rounds []kernels.Round) error {
			if slices.ContainsFunc(rounds, func(r kernels.Round) bool { return r.Request.Generator.Seed == all[0].seed }) {
				return errors.New("memory fault")
			}
			return nil
		}
		r := newRig(t, func(o *Options) {
			o.OpenFallback = func() (Device, error) { return newFake("fallback", fault), nil }
		}, newFake("gpu", fault))
		verdicts := r.verify(all...)
		r.requireError(verdicts[0], kernels.DeviceFailed, "memory fault")
		r.requireTokens(verdicts[1:], all[1:]...)
		r.requireTokens(r.verify(steps("later", 1)...), steps("later", 1)...)
		stats := r.Stats()
		require.Zero(t, stats.Failovers)
		require.EqualValues(t, 5, stats.Devices[0].Rounds, "the device stays in use")
		r.finish()
	})
}

func TestFailover(t *testing.T) {
	dead := func([]kernels.Round) error { return errors.New("fell off the bus") }
	bubble(t, "to another device before the CPU", func(t *testing.T) {
		var log bytes.Buffer
		logged := func(o *Options) { o.Log = zerolog.New(zerolog.SyncWriter(&log)) }
		r := newRig(t, logged, newFake("a", dead), newFake("b", nil))
		all := byRound(4, 3)
		r.requireTokens(r.verify(all...), all...)
		stats := r.Stats()
		require.Len(t, stats.Devices, 2)
		require.True(t, stats.Devices[0].Failed)
		require.EqualValues(t, 1, stats.Failovers)
		r.finish()
		require.Contains(t, log.String(), `"error":"fell off the bus","device":"a"`)
	})
	bubble(t, "with no CPU either", func(t *testing.T) {
		r := newRig(t, func(o *Options) {
			o.OpenFallback = func() (Device, error) { return nil, errors.New("no cores") }
		}, newFake("a", dead))
		r.requireError(r.verify(steps("a", 1)...)[0], kernels.DeviceFailed, "no cores")
		r.finish()
	})
	bubble(t, "a hung launch keeps its buffers, and holds up nothing", func(t *testing.T) {
		d, open := gatedDevice("hung")
		r := newRig(t, nil, d)
		all := byRound(3, 2)
		start := time.Now()
		r.requireTokens(r.verify(all...), all...)
		require.Equal(t, r.options.Config.Timeouts.Launch, time.Since(start))
		require.NoError(t, r.Close())
		require.Positive(t, r.allocator.CurrentAlloc())
		open()
		synctest.Wait()
		r.finish()
	})
}

func TestObserverThatPanicsCostsNoRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(o *Options) {
			o.Observer.Rounds = func(int, time.Duration) { panic("rounds") }
			o.Observer.Launch = func(string, int, time.Duration) { panic("launch") }
		})
		all := byRound(2, 2)
		r.requireTokens(r.verify(all...), all...)
		r.finish()
	})
}

func TestALockstepCallerRunsOneSmallLaunchOnAnIdleCPU(t *testing.T) {
	for _, c := range []struct {
		name     string
		isHost   bool
		rounds   int
		onCaller bool
	}{
		{"cores", true, maxCallerRounds, true},
		{"cores", true, maxCallerRounds + 1, false},
		{"cpu:0 in name alone", false, 1, false},
	} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			gate := make(chan struct{})
			d := newFake(c.name, func([]kernels.Round) error { <-gate; return nil })
			d.isHost = c.isHost
			r := newRig(t, nil, d)
			defer r.finish()
			session, err := r.Open(SessionOptions{Lockstep: true})
			require.NoError(t, err)
			defer session.Close()
			synctest.Wait()
			own := byRound(c.rounds, 1)
			returned := make(chan struct{}, 1)
			go func() {
				r.put(session, arrowio.AllStreams, own...)
				returned <- struct{}{}
			}()
			synctest.Wait()
			require.Equal(t, c.onCaller, len(returned) == 0, "whether Put is inside the launch")

			// The caller is not kept for a round that came meanwhile.
			other := r.open(0)
			late := steps("late", 1)
			defer other.Close()
			r.put(other, arrowio.AllStreams, late...)
			gate <- struct{}{}
			<-returned
			r.requireTokens(r.next(session), own...)
			gate <- struct{}{}
			r.requireTokens(r.next(other), late...)
		})
	}
}

func TestClosingEndsWhileALaunchIsStuck(t *testing.T) {
	a := steps("a", 2)
	// stuck returns once a launch hangs on the goroutine of a lockstep caller.
	stuck := func(t *testing.T, change func(*Options)) (r *rig, session *Session, open func()) {
		d, open := gatedDevice("cores")
		d.isHost = true
		r = newRig(t, change, d)
		session, err := r.Open(SessionOptions{Lockstep: true})
		require.NoError(t, err)
		require.Empty(t, r.putLater(session, arrowio.AllStreams, a...))
		return r, session, open
	}
	bubble(t, "Close moves the rounds to another CPU", func(t *testing.T) {
		start := time.Now()
		r, session, open := stuck(t, nil)
		require.NoError(t, r.Close())
		require.Equal(t, r.options.Config.Timeouts.Launch, time.Since(start))
		r.requireTokens(r.next(session), a...)
		open()
		synctest.Wait()
		r.finish()
	})
	bubble(t, "and fails them if that hangs too", func(t *testing.T) {
		forGood := make(chan struct{})
		r, session, open := stuck(t, func(o *Options) {
			o.OpenFallback = func() (Device, error) {
				return newFake("spare", func([]kernels.Round) error { <-forGood; return nil }), nil
			}
		})
		require.NoError(t, r.Close())
		for _, v := range r.next(session) {
			r.requireError(v, kernels.DeviceFailed, "timeouts.launch")
		}
		open()
		close(forGood)
		synctest.Wait()
		r.finish()
	})
	bubble(t, "Shutdown waits no longer than its context", func(t *testing.T) {
		start := time.Now()
		r, session, open := stuck(t, func(o *Options) { o.Config.Timeouts.Launch = 0 })
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.NoError(t, r.Shutdown(ctx))
		require.Equal(t, time.Second, time.Since(start))
		for _, v := range r.next(session) {
			r.requireError(v, kernels.DeviceFailed, "shut down")
		}
		require.Positive(t, r.allocator.CurrentAlloc(), "the launch may still read its batch")
		open()
		synctest.Wait()
		r.finish()
	})
}
