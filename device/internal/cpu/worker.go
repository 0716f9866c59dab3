package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A thread that waits spins for spinTime before it sleeps. That spans the gaps
	// between the passes over a round, and is about what waking it would take.
	spinTime = 100 * time.Microsecond
	// yieldTime is how long it spins between offers of its core to other goroutines.
	yieldTime = 25 * time.Microsecond
)

// The states of a worker, as bits so that a thread can wait for any of several.
const (
	idle = 1 << iota
	offered
	busy
	stopped
)

// job is a range of a crew's parts.
type job struct {
	crew       *crew
	do         func(part int)
	first, end int
}

// worker is a goroutine that starts with its first job. It has one client at a
// time, who owns job and failure whenever the worker is idle.
type worker struct {
	state   atomic.Uint32
	job     job
	failure error
	// own is where the worker sleeps, and client where the one who waits for it does.
	own, client sleeper
	started     bool
	running     *sync.WaitGroup
	// This keeps the next worker's state out of the same pair of cache lines.
	_ [128]byte
}

func (w *worker) init(running *sync.WaitGroup) {
	w.running, w.own.bell, w.client.bell = running, make(chan struct{}, 1), make(chan struct{}, 1)
	w.state.Store(idle)
}

func (w *worker) offer(j job) {
	w.job = j
	w.state.Store(offered)
	if !w.started {
		w.started = true
		w.running.Go(w.work)
	}
	w.own.wake()
}

// retract takes back the job on offer, unless the worker has begun it.
func (w *worker) retract() bool {
	return w.state.Load() == offered && w.state.CompareAndSwap(offered, idle)
}

// result waits for the job that the worker has begun.
func (w *worker) result() error {
	w.client.await(&w.state, idle)
	return w.failure
}

func (w *worker) stop() {
	w.state.Store(stopped)
	w.own.wake()
}

func (w *worker) work() {
	for w.own.await(&w.state, offered|stopped) != stopped {
		if w.state.CompareAndSwap(offered, busy) {
			w.failure = w.job.crew.guarded(w.job.do, w.job.first, w.job.end)
			w.state.Store(idle)
			w.client.wake()
		}
	}
}

// sleeper lets one goroutine at a time wait for a state.
type sleeper struct {
	asleep atomic.Bool
	bell   chan struct{}
}

// await returns the state once it is among those wanted.
func (s *sleeper) await(state *atomic.Uint32, wanted uint32) uint32 {
	for {
		if now := spin(state, wanted); now != 0 {
			return now
		}
		s.asleep.Store(true)
		if state.Load()&wanted == 0 {
			<-s.bell
		}
		s.asleep.Store(false)
	}
}

// wake follows each change of state that may be awaited. A ring too many only starts another spin.
func (s *sleeper) wake() {
	if s.asleep.Load() {
		select {
		case s.bell <- struct{}{}:
		default:
		}
	}
}

// spin returns the state once it is among those wanted, or 0 after spinTime.
func spin(state *atomic.Uint32, wanted uint32) uint32 {
	if now := state.Load() & wanted; now != 0 {
		return now
	}
	start, nextYield := time.Now(), yieldTime
	for {
		waited := time.Since(start)
		if now := state.Load() & wanted; now != 0 || waited >= spinTime {
			return now
		}
		if waited >= nextYield {
			runtime.Gosched()
			nextYield += yieldTime
		}
	}
}
