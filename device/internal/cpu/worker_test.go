package cpu

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

// Each announcement is made just as the other goroutine falls asleep.
func TestNoAnnouncementIsSleptThrough(t *testing.T) {
	const trials = 100_000
	var shared struct {
		sleeper
		_     [128]byte
		state atomic.Uint32
		_     [128]byte
		trial atomic.Uint32
	}
	shared.wakeup = make(chan struct{}, 1)
	// The states take turns, so that each trial waits for a new one.
	stateOf := func(trial uint32) uint32 { return 1 << (trial % 2) }
	done := make(chan struct{})
	go func() {
		defer close(done)
		for trial := uint32(1); trial <= trials; trial++ {
			shared.trial.Store(trial)
			for shared.state.Load() != stateOf(trial) {
				shared.sleep(&shared.state, stateOf(trial))
			}
		}
	}()
	for trial := uint32(1); trial <= trials; trial++ {
		began := time.Now()
		for looks := 1; shared.trial.Load() != trial; looks++ {
			if looks%1000 != 0 {
				continue
			}
			runtime.Gosched()
			if time.Since(began) > time.Minute {
				t.Fatalf("announcement %d was slept through", trial-1)
			}
		}
		shared.announce(&shared.state, stateOf(trial))
	}
	<-done
}
