package actors

import (
	"math"
	"sync/atomic"
	"time"
)

// alarm watches many deadlines with one timer. While it is armed, a new deadline costs one load.
// The zero value never rings.
type alarm struct {
	// period is the longest that a deadline can be away.
	period time.Duration
	// ring deals with what is overdue, and returns the time to the next deadline, or 0 for none.
	ring  func() time.Duration
	timer *time.Timer
	// Whoever sets armed resets the timer.
	armed, stopped atomic.Bool
}

// init does nothing for a period of 0.
func (a *alarm) init(period time.Duration, ring func() time.Duration) {
	if period > 0 {
		a.period = period
		a.ring = ring
		a.timer = time.AfterFunc(math.MaxInt64, a.fire)
		a.timer.Stop()
	}
}

// set is called after a new deadline has become visible to ring.
func (a *alarm) set() {
	if a.timer != nil && !a.armed.Load() && a.armed.CompareAndSwap(false, true) {
		a.reset(a.period)
	}
}

func (a *alarm) fire() {
	delay := a.ring()
	if delay == 0 {
		a.armed.Store(false)
		// A deadline that came during the ring found the alarm armed, and so did not set it.
		delay = a.ring()
		if delay == 0 || !a.armed.CompareAndSwap(false, true) {
			return
		}
	}
	// The floor keeps deadlines that lie close together from being swept one by one.
	a.reset(max(delay, a.period/16))
}

func (a *alarm) reset(delay time.Duration) {
	a.timer.Reset(delay)
	if a.stopped.Load() {
		a.timer.Stop()
	}
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.stopped.Store(true)
		a.timer.Stop()
	}
}
