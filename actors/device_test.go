package actors

import (
	"bytes"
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
		r, all := newRig(t, launchSizes(&sizes)), byRound(50, 3)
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
		r, all := newRig(t, launchSizes(&sizes)), byRound(4, 1)
		session := r.open(arrowio.Targets)
		r.put(session, arrowio.Drafts|arrowio.Masks, all...)
		r.put(session, arrowio.Targets, all[1:]...)
		synctest.Wait()
		require.Equal(t, []int{3}, sizes)
		r.finish()
	})
	bubble(t, "a launch has a largest size", func(t *testing.T) {
		var sizes []int
		r, all := newRig(t, launchSizes(&sizes)), byRound(maxLaunchRounds+5, 1)
		r.requireTokens(r.verify(all...), all...)
		require.Equal(t, []int{maxLaunchRounds, 5}, sizes)
		r.finish()
	})
}

func TestPlacement(t *testing.T) {
	bubble(t, "requests spread evenly, and devices work at once", func(t *testing.T) {
		slow := func([]kernels.Round) error { time.Sleep(time.Second); return nil }
		r, all, start := newRig(t, nil, newFake("a", slow), newFake("b", slow)), byRound(10, 2), time.Now()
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
		r, all := newRig(t, func(o *Options) { o.Log = zerolog.New(zerolog.SyncWriter(&log)) }, newFake("a", dead), newFake("b", nil)), byRound(4, 3)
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
		r, all, start := newRig(t, nil, d), byRound(3, 2), time.Now()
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
		r, all := newRig(t, func(o *Options) {
			o.Observer = Observer{Rounds: func(int, time.Duration) { panic("rounds") }, Launch: func(string, int, time.Duration) { panic("launch") }}
		}), byRound(2, 2)
		r.requireTokens(r.verify(all...), all...)
		r.finish()
	})
}

func TestActorThatKeepsPanickingGivesUpOneRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		r := newRig(t, func(o *Options) {
			o.sabotage = func() {
				if calls++; calls > 1 && calls <= 1+maxCrashes {
					panic("again")
				}
			}
		})
		r.requireError(r.verify(steps("a", 1)...)[0], kernels.DeviceFailed, "panic")
		r.requireTokens(r.verify(steps("a", 1)...), steps("a", 1)...)
		r.finish()
	})
}

func TestALockstepCallerRunsOneSmallLaunchOnAnIdleCPU(t *testing.T) {
	for _, c := range []struct {
		device string
		rounds int
		lends  bool
	}{{"cpu:0", maxLentRounds, true}, {"cpu:0", maxLentRounds + 1, false}, {"cuda:0", 1, false}} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			gate := make(chan struct{})
			r := newRig(t, nil, newFake(c.device, func([]kernels.Round) error { <-gate; return nil }))
			defer r.finish()
			session, err := r.Open(SessionOptions{Lockstep: true})
			require.NoError(t, err)
			defer session.Close()
			synctest.Wait()
			own, returned := byRound(c.rounds, 1), make(chan struct{}, 1)
			go func() {
				r.put(session, arrowio.AllStreams, own...)
				returned <- struct{}{}
			}()
			synctest.Wait()
			require.Equal(t, c.lends, len(returned) == 0, "whether Put is inside the launch")

			// The caller is not kept for a round that came meanwhile.
			other, late := r.open(0), steps("late", 1)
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
