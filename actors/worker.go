package actors

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// maxLaunchRounds bounds a device's scratch memory, and how long one launch can take.
const maxLaunchRounds = 1024

// maxLentRounds keeps short the time for which a lent goroutine cannot heed its context.
const maxLentRounds = 128

// worker is the actor of one device. Its rounds wait beside the mailbox, not in
// it, so that they can be taken away from an actor that hangs.
type worker struct {
	system *System
	device Device
	info   device.Info
	// lastResort marks the fallback. Having no one to hand over to, it has no deadline and is never given up.
	lastResort bool
	// borrows is set for a CPU. Any other device may hang, and would take a lent goroutine with it.
	borrows bool

	pid       *actor.PID
	goroutine ownGoroutine
	stopped   chan error
	watchdog  alarm

	requests         atomic.Int64
	launches, rounds atomic.Uint64
	// failed is set under mu, and never cleared.
	failed atomic.Bool

	mu    sync.Mutex
	queue []*round
	// awake is set from the sending of a wake-up until the actor finds the queue empty.
	awake bool
	// inHand holds the rounds being verified. While launchedAt is not 0 the watchdog may take them.
	inHand     []*round
	launchedAt time.Duration
	// hung is set while a launch that was given up has not returned, and pinned holds what it may read.
	hung   bool
	pinned []*batch

	crashes  int
	jobs     []kernels.Round
	verdicts []kernels.Verdict
}

// wakeUp has a worker launch until nothing waits, and launchOnce has it launch once.
type (
	wakeUp     struct{}
	launchOnce struct{}
)

func startWorker(system *System, d Device, lastResort bool) *worker {
	w := &worker{system: system, device: d, info: d.Info(), lastResort: lastResort, stopped: make(chan error, 1)}
	w.borrows, w.goroutine.turns = strings.HasPrefix(w.info.Name, "cpu:"), make(chan func(), 2)
	if !lastResort {
		w.watchdog.period, w.watchdog.ring = system.options.Config.Timeouts.Launch, w.checkDeadline
	}
	w.pid = system.spawn(w, actor.WithDispatcher(&w.goroutine))
	go func() {
		w.goroutine.run()
		w.stopped <- d.Close()
	}()
	return w
}

func (w *worker) stop() error {
	w.watchdog.stop()
	w.goroutine.turns <- nil
	w.mu.Lock()
	hung := w.hung
	w.mu.Unlock()
	if hung {
		return nil
	}
	return <-w.stopped
}

func (w *worker) enqueue(rounds []*round, lend bool) {
	w.mu.Lock()
	if w.failed.Load() {
		w.mu.Unlock()
		w.bounce(rounds, bounced)
		return
	}
	w.queue = append(w.queue, rounds...)
	asleep := !w.awake
	w.awake = true
	w.mu.Unlock()
	if asleep && lend && w.borrows {
		w.goroutine.standIn(func() { w.system.protoActor.Root.Send(w.pid, launchOnce{}) })
		// What came meanwhile is for the worker's own goroutine.
		w.mu.Lock()
		asleep = len(w.queue) > 0
		w.awake = asleep
		w.mu.Unlock()
	}
	if asleep {
		w.system.protoActor.Root.Send(w.pid, wakeUp{})
	}
}

// Receive launches what waits. After a restart it begins with the rounds in hand.
func (w *worker) Receive(ctx actor.Context) {
	switch ctx.Message().(type) {
	case launchOnce:
		w.launchWaiting()
	case wakeUp, *actor.Started:
		for w.launchWaiting() {
			continue
		}
	}
}

// launchWaiting reports whether there were rounds, and the device still works.
func (w *worker) launchWaiting() bool {
	if !w.take() {
		return false
	}
	if w.crashes++; w.crashes > maxCrashes {
		markSuspect(w.inHand, w.info.Name, fmt.Errorf("its actor panicked %d times", maxCrashes))
	} else if !w.verifyInHand() {
		return false
	}
	w.crashes = 0
	w.handBack(w.inHand)
	w.inHand = emptied(w.inHand)
	return true
}

// take reports whether there are rounds in hand, after taking what waits if there were none.
func (w *worker) take() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(w.inHand) > 0:
	case len(w.queue) <= maxLaunchRounds:
		w.inHand, w.queue = w.queue, w.inHand
	default:
		w.inHand = append(w.inHand, w.queue[:maxLaunchRounds]...)
		clear(w.queue[:maxLaunchRounds])
		w.queue = w.queue[maxLaunchRounds:]
	}
	w.awake = len(w.inHand) > 0
	return w.awake
}

// handBack returns rounds to their requests as one wave, so that the rounds they unblock share a launch.
func (w *worker) handBack(rounds []*round) {
	wave := w.system.newWave()
	for _, r := range rounds {
		r.wave = wave
		wave.send(r.owner, comeback{r})
	}
	wave.finish()
	for _, r := range rounds {
		r.batch.session.leftDevice()
	}
}

func (w *worker) bounce(rounds []*round, why outcome) {
	for _, r := range rounds {
		r.outcome = why
	}
	w.handBack(rounds)
}
