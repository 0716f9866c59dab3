package actors

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// maxCallerRounds keeps short the time for which a caller's goroutine cannot heed its context.
const maxCallerRounds = 128

var (
	// errGivenUp is the error of a launch that returned too late. Its rounds are no longer this device's.
	errGivenUp = errors.New("the launch was given up")
	// errShutDown gives up the devices of a stage that can wait for them no longer.
	errShutDown = errors.New("the stage is shut down")
)

// deviceQueue is the side of a device that other goroutines see. Its rounds wait
// here, and not in the actor's mailbox, so that they can be taken from an actor that hangs.
type deviceQueue struct {
	system *System
	device Device
	info   device.Info
	// isSpare marks a CPU that the stage opened for itself. No error makes it fail, as there is nowhere else to go.
	isSpare bool
	// isHost marks a CPU. Any other device may hang in its driver, so it never gets a caller's goroutine.
	isHost bool

	actor     deviceActor
	pid       *actor.PID
	goroutine ownGoroutine
	// watchdog rings when a launch may have taken timeouts.launch.
	watchdog alarm

	requests         atomic.Int64
	launches, rounds atomic.Uint64
	// failed is never cleared.
	failed atomic.Bool

	mu      sync.Mutex
	backlog backlog
	// busy is set while the actor, or a caller in its place, has the right to launch.
	busy bool
	// inHand holds the rounds of the current launch.
	inHand []*round
	// calledAt is when the device was called, or 0 between calls. Only during a call can inHand be taken away.
	calledAt time.Duration
	// hung is set while a call that was given up has not returned, and pinned holds the batches that it may read.
	hung   bool
	pinned []*batch
	// closeOnReturn leaves it to a hung call to close the device.
	closeOnReturn bool
}

func startDevice(system *System, d Device, isSpare bool) *deviceQueue {
	q := &deviceQueue{system: system, device: d, info: d.Info(), isSpare: isSpare}
	if located, ok := d.(interface{ IsHost() bool }); ok {
		q.isHost = located.IsHost()
	}
	q.actor.queue = q
	q.watchdog.init(system.options.Config.Timeouts.Launch, q.checkDeadline)
	q.goroutine.start()
	q.pid = system.spawn(&q.actor, actor.WithDispatcher(&q.goroutine))
	return q
}

// stop closes the device, now or when its hung call returns.
func (q *deviceQueue) stop() error {
	q.watchdog.stop()
	stopped := q.goroutine.stop()
	q.mu.Lock()
	hung := q.hung
	q.closeOnReturn = hung
	q.mu.Unlock()
	if hung {
		return nil
	}
	<-stopped
	return q.device.Close()
}

// add queues rounds, and sees to it that they are launched. CallerWaits says that this goroutine has nothing else to do.
func (q *deviceQueue) add(rounds []*round, callerWaits bool) {
	q.mu.Lock()
	if q.failed.Load() {
		q.mu.Unlock()
		q.sendBack(rounds, bounced)
		return
	}
	q.backlog.add(rounds)
	wasIdle := !q.busy
	q.busy = true
	q.mu.Unlock()
	switch {
	case !wasIdle:
	case callerWaits && q.isHost && len(rounds) <= maxCallerRounds && !q.isSpare:
		q.launchOnCaller()
	default:
		q.wakeActor()
	}
}

func (q *deviceQueue) wakeActor() { q.system.protoActor.Root.Send(q.pid, wakeUp{}) }

// launchOnCaller runs one launch on the caller's goroutine, which saves waking the actor's and
// then the caller's again. The caller found the device idle and made it busy, so the actor is
// asleep and its state is the caller's to use. Whatever is left, or came meanwhile, is the actor's.
func (q *deviceQueue) launchOnCaller() {
	defer func() {
		if reason := recover(); reason != nil {
			q.system.noteRestart(reason)
		}
		if !q.idleIfDone() {
			q.wakeActor()
		}
	}()
	q.actor.launchNext()
}

// take returns the rounds in hand, after taking a launch from the backlog if there were none.
func (q *deviceQueue) take() []*round {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.inHand) == 0 {
		// An accelerator needs large launches, and is done with even the largest in milliseconds.
		maxWork := int64(math.MaxInt64)
		if q.isHost {
			maxWork = maxLaunchWork
		}
		q.inHand = q.backlog.take(q.inHand, maxLaunchRounds, maxWork)
	}
	return q.inHand
}

// idleIfDone gives up the right to launch, unless there are rounds left.
func (q *deviceQueue) idleIfDone() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.busy = len(q.inHand) > 0 || !q.backlog.isEmpty()
	return !q.busy
}

// call runs the device under the watchdog, and turns its panic into an error.
func (q *deviceQueue) call(jobs []kernels.Round, verdicts []kernels.Verdict) (err error) {
	q.mu.Lock()
	if q.failed.Load() {
		q.mu.Unlock()
		return errShutDown // Nothing else fails a device between two calls.
	}
	q.calledAt = q.system.now()
	q.mu.Unlock()
	q.watchdog.set()
	defer func() {
		if reason := recover(); reason != nil {
			q.system.logPanic(reason, "a device panicked")
			err = fmt.Errorf("panic: %v", reason)
		}
		if !q.endCall() {
			err = errGivenUp
		}
	}()
	return q.device.Verify(jobs, verdicts)
}

// endCall reports whether the call returned in time. Otherwise it frees what was kept for the call.
func (q *deviceQueue) endCall() bool {
	q.mu.Lock()
	wasHung := q.hung
	pinned := q.pinned
	mustClose := q.closeOnReturn
	q.calledAt = 0
	q.hung = false
	q.pinned = nil
	q.mu.Unlock()
	for _, b := range pinned {
		b.readerDone()
	}
	if mustClose {
		if err := q.device.Close(); err != nil {
			q.system.log.Warn().Err(err).Str("device", q.info.Name).Msg("a device that had hung could not be closed")
		}
	}
	return !wasHung
}

func (q *deviceQueue) countLaunch(rounds int, took time.Duration) {
	q.launches.Add(1)
	q.rounds.Add(uint64(rounds))
	if observe := q.system.options.Observer.Launch; observe != nil {
		q.system.guard(func() { observe(q.info.Name, rounds, took) })
	}
}

// returnInHand gives the rounds of a launch back to their requests, each with the outcome that it has.
func (q *deviceQueue) returnInHand() {
	q.mu.Lock()
	rounds := q.inHand
	q.inHand = rounds[:0]
	q.mu.Unlock()
	q.deliver(rounds)
	clear(rounds)
}

func (q *deviceQueue) sendBack(rounds []*round, why outcome) {
	for _, r := range rounds {
		r.outcome = why
	}
	q.deliver(rounds)
}

// deliver returns rounds in one delivery, so that the rounds which they unblock share a launch.
func (q *deviceQueue) deliver(rounds []*round) {
	d := q.system.newDelivery()
	d.holdsDevice = !q.failed.Load()
	for _, r := range rounds {
		r.delivery = d
		d.send(r.owner, comeback{r})
	}
	d.finish()
	for _, r := range rounds {
		r.batch.session.room.deactivate()
	}
}

// checkDeadline gives the device up if its call is overdue. Otherwise it returns the time that the call has left, or 0.
func (q *deviceQueue) checkDeadline() time.Duration {
	timeout := q.watchdog.period
	q.mu.Lock()
	if q.calledAt == 0 || q.hung {
		q.mu.Unlock()
		return 0
	}
	if left := q.calledAt + timeout - q.system.now(); left > 0 {
		q.mu.Unlock()
		return left
	}
	q.failAndUnlock(fmt.Errorf("a launch has taken longer than timeouts.launch, %v", timeout), q.abandonCall(), abandoned)
	return 0
}

// abort gives the device up at once, whatever it is doing.
func (q *deviceQueue) abort() {
	q.mu.Lock()
	q.failAndUnlock(errShutDown, q.abandonCall(), abandoned)
}

// failInHand is how the actor gives up a device that has stopped working.
func (q *deviceQueue) failInHand(cause error) {
	q.mu.Lock()
	rounds := q.inHand
	q.inHand = nil
	q.failAndUnlock(cause, rounds, bounced)
}

// abandonCall takes the rounds from the call in progress, if there is one, and pins their batches. The lock is held.
func (q *deviceQueue) abandonCall() []*round {
	if q.calledAt == 0 || q.hung {
		return nil
	}
	q.hung = true
	rounds := q.inHand
	q.inHand = nil
	for _, r := range rounds {
		r.eachBatch(func(b *batch) {
			b.readers.Add(1)
			q.pinned = append(q.pinned, b)
		})
	}
	return rounds
}

// failAndUnlock marks the device as failed, and sends the launched rounds and the backlog back to find another.
func (q *deviceQueue) failAndUnlock(cause error, launched []*round, why outcome) {
	hadFailed := q.failed.Swap(true)
	waiting := q.backlog.take(nil, math.MaxInt, math.MaxInt64)
	q.mu.Unlock()
	if !hadFailed && !errors.Is(cause, errShutDown) {
		q.system.count(func(stats *Stats) { stats.Failovers++ })
		q.system.log.Error().Err(cause).Str("device", q.info.Name).Int64("requests", q.requests.Load()).
			Msg("a device has failed, and its requests move to another")
	}
	q.sendBack(launched, why)
	q.sendBack(waiting, bounced)
}
