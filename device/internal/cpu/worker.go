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
//
//	idle ── client offers ──▶ offered ── worker begins ──▶ busy ── worker ends ──▶ idle
//	                          offered ── client retracts ──▶ idle
//
// Both ways out of offered are a compare-and-swap, so exactly one side gets the job.
const (
	idle = 1 << iota
	offered
	busy
	stopped
)

// job is a range of the parts that a group of threads runs.
type job struct {
	group      *threadGroup
	do         func(part int)
	first, end int
}

// worker is a goroutine that starts with its first job. It has one client at a
// time, who owns job and err whenever the worker is idle.
type worker struct {
	state atomic.Uint32
	job   job
	err   error
	// own is where the worker sleeps, and client where the one who waits for it does.
	own, client sleeper
	started     bool
	running     *sync.WaitGroup
	// This keeps the next worker's state out of the same pair of cache lines.
	_ [128]byte
}

func (w *worker) init(running *sync.WaitGroup) {
	w.running = running
	w.own.wakeup = make(chan struct{}, 1)
	w.client.wakeup = make(chan struct{}, 1)
	w.state.Store(idle)
}

// offer gives an idle worker a job. The client must then retract it, or wait for its result.
func (w *worker) offer(j job) {
	w.job = j
	w.own.announce(&w.state, offered)
	if !w.started {
		w.started = true
		w.running.Go(w.work)
	}
}

// retract takes back the job on offer, unless the worker has begun it.
func (w *worker) retract() bool {
	// A load leaves the cache line shared, where a failed swap would take it from the worker.
	return w.state.Load() == offered && w.state.CompareAndSwap(offered, idle)
}

// result waits for the job that the worker has begun.
func (w *worker) result() error {
	w.client.await(&w.state, idle)
	return w.err
}

func (w *worker) stop() { w.own.announce(&w.state, stopped) }

func (w *worker) work() {
	for w.own.await(&w.state, offered|stopped) != stopped {
		if !w.state.CompareAndSwap(offered, busy) {
			continue
		}
		w.err = w.job.group.runParts(w.job.do, w.job.first, w.job.end)
		w.client.announce(&w.state, idle)
	}
}

// sleeper lets one goroutine at a time wait for a state.
//
// The sleeper sets its flag before its last look at the state, and whoever changes the state then looks at the flag.
// So one of the two always sees the other. Both write by swapping: when QEMU 7.2 runs arm64 code on x86, a load can
// overtake the atomic store before it, and both would then sleep for ever.
type sleeper struct {
	asleep atomic.Bool
	wakeup chan struct{}
}

// await returns the state once it is one of the awaited.
func (s *sleeper) await(state *atomic.Uint32, awaited uint32) uint32 {
	for {
		if now := spin(state, awaited); now != 0 {
			return now
		}
		s.sleep(state, awaited)
	}
}

// sleep returns at the next announcement, or at once if the state is one of the awaited.
func (s *sleeper) sleep(state *atomic.Uint32, awaited uint32) {
	s.asleep.Swap(true)
	if state.Load()&awaited == 0 {
		<-s.wakeup
	}
	s.asleep.Store(false)
}

// announce makes each change of state that may be awaited. A wake-up too many only starts another spin.
func (s *sleeper) announce(state *atomic.Uint32, next uint32) {
	state.Swap(next)
	if !s.asleep.Load() {
		return
	}
	select {
	case s.wakeup <- struct{}{}:
	default:
	}
}

// spin returns the state once it is one of the awaited, or 0 after spinTime.
func spin(state *atomic.Uint32, awaited uint32) uint32 {
	if now := state.Load() & awaited; now != 0 {
		return now
	}
	start := time.Now()
	nextYield := yieldTime
	for {
		waited := time.Since(start)
		if now := state.Load() & awaited; now != 0 {
			return now
		}
		if waited >= spinTime {
			return 0
		}
		if waited >= nextYield {
			runtime.Gosched()
			nextYield += yieldTime
		}
	}
}
