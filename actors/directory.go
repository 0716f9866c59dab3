package actors

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/draftgate/draftgate/kernels"
)

// directory finds the actor of an id, and keeps the limits on all requests together.
// An actor is stopped only while no message is on its way to it, so none is ever lost.
type directory struct {
	system *System
	// idleDeadline rings when a request may have had no round for timeouts.idle.
	idleDeadline alarm
	// live counts the actors that have a request, or have been sent a round that starts one. It changes under the lock.
	live atomic.Int64
	// bytes is the memory of the live requests.
	bytes atomic.Int64

	mu     sync.Mutex
	actors map[string]*requestActor
	ended  endedRequests
	// starts counts the rounds that would start a request.
	starts uint64
}

func (d *directory) init(system *System) {
	d.system = system
	d.actors = map[string]*requestActor{}
	d.idleDeadline.init(system.options.Config.Timeouts.Idle, d.expireIdle)
}

// route gives each round of a batch its owner, which then expects it.
func (d *directory) route(b *batch) {
	d.mu.Lock()
	for i := range b.rounds {
		round := &b.rounds[i]
		if round.entry.Unkeyed {
			continue
		}
		round.owner = d.actor(round.entry.Request)
		d.expect(round)
	}
	d.ended.forgetOld(d.starts)
	d.mu.Unlock()
	d.idleDeadline.set()
}

// actor spawns one if need be. All that a new actor does on this goroutine is to note that it has started.
func (d *directory) actor(id string) *requestActor {
	a := d.actors[id]
	if a == nil {
		// The id is copied, so that it does not keep its neighbours in the batch alive.
		a = &requestActor{system: d.system, id: strings.Clone(id), progress: d.ended.take(id)}
		a.pid = d.system.spawn(a, onSendersGoroutine)
		d.actors[a.id] = a
	}
	return a
}

// expect applies limits.requests here, in the order of arrival, so that timing has no say in who is refused.
func (d *directory) expect(round *round) {
	owner := round.owner
	owner.expected.Add(1)
	owner.expectedRounds.Add(1)
	owner.usedAt.Store(int64(round.batch.arrived))
	if round.wouldStart() {
		d.starts++
		live := d.live.Load()
		switch limit := d.system.limits.Requests; {
		case owner.counted:
		case live < int64(limit):
			owner.counted = true
			d.live.Add(1)
		default:
			round.refusal = kernels.Errorf(kernels.TooLarge,
				"the round starts a request while %d are live, and limits.requests is %d", live, limit)
		}
	}
	round.starts = d.starts
}

// received notes that an actor has a message that it expected. A running round keeps its actor alive by itself.
func (d *directory) received(a *requestActor, m message) {
	switch m.(type) {
	case arrival:
		a.expected.Add(-1)
		a.expectedRounds.Add(-1)
	case *command:
		a.expected.Add(-1)
	}
}

// retire is called by an actor that has no live request and no round. It reports whether the actor is to stop.
func (d *directory) retire(a *requestActor) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if a.counted && a.expectedRounds.Load() == 0 {
		a.counted = false
		d.live.Add(-1)
	}
	if a.expected.Load() > 0 {
		return false
	}
	delete(d.actors, a.id)
	if a.progress.status == ended && !isForgotten(&a.progress, d.starts) {
		d.ended.add(a.id, &a.progress)
	}
	return true
}

// setBytes records the size of an actor's request. Only that actor calls it.
func (d *directory) setBytes(a *requestActor, bytes int64) {
	if bytes != a.bytes {
		d.bytes.Add(bytes - a.bytes)
		a.bytes = bytes
	}
}

// reserveBytes is setBytes for a request that is to grow, if limits.live_bytes allows that.
func (d *directory) reserveBytes(a *requestActor, bytes int64) *kernels.Error {
	limit := d.system.limits.LiveBytes
	for bytes > a.bytes {
		total := d.bytes.Load()
		grown := total + bytes - a.bytes
		if limit > 0 && grown > int64(limit) {
			return kernels.Errorf(kernels.TooLarge,
				"the request would hold %d bytes and all live requests %d, and limits.live_bytes is %v", bytes, grown, limit)
		}
		if d.bytes.CompareAndSwap(total, grown) {
			a.bytes = bytes
		}
	}
	return nil
}

// nearLimit reports whether so many more rounds might meet a limit on the live requests.
func (d *directory) nearLimit(rounds int) bool {
	limits := d.system.limits
	tooMany := d.live.Load()+int64(rounds) > int64(limits.Requests)
	halfFull := limits.LiveBytes > 0 && d.bytes.Load() > int64(limits.LiveBytes)/2
	return rounds > 0 && (tooMany || halfFull)
}

// tell sends an order to an actor, unless it has stopped.
func (d *directory) tell(a *requestActor, via *delivery, order func(*requestActor)) {
	d.mu.Lock()
	present := d.actors[a.id] == a
	if present {
		a.expected.Add(1)
	}
	d.mu.Unlock()
	if present {
		via.send(a, &command{via, order})
	}
}

// wake has an actor look at its first round again.
func (d *directory) wake(a *requestActor, via *delivery) { d.tell(a, via, nil) }

// cancel leaves no trace of an id, and reports whether a request was live under it.
func (d *directory) cancel(id string) bool {
	d.mu.Lock()
	a := d.actors[id]
	wasLive := a != nil && a.counted
	d.ended.take(id)
	if a != nil {
		// Were the lock given up first, as tell does, the actor could stop and leave an ended request behind.
		a.expected.Add(1)
	}
	d.mu.Unlock()
	if a != nil {
		via := d.system.newDelivery()
		via.send(a, &command{via, (*requestActor).cancel})
		via.finish()
	}
	return wasLive
}

// tellLive sends an order to the actor of each live request that is picked.
func (d *directory) tellLive(picks func(*requestActor) bool, order func(*requestActor)) {
	var picked []*requestActor
	d.mu.Lock()
	for _, a := range d.actors {
		if a.counted && picks(a) {
			picked = append(picked, a)
		}
	}
	d.mu.Unlock()
	via := d.system.newDelivery()
	for _, a := range picked {
		d.tell(a, via, order)
	}
	via.finish()
}

func (d *directory) idleTimeLeft(a *requestActor) time.Duration {
	return time.Duration(a.usedAt.Load()) + d.idleDeadline.period - d.system.now()
}

// expireIdle frees the requests that have passed timeouts.idle, and returns the time to the next deadline, or 0.
func (d *directory) expireIdle() (next time.Duration) {
	isOverdue := func(a *requestActor) bool {
		left := d.idleTimeLeft(a)
		// An overdue request may turn out to be busy, so it too is looked at again.
		if wait := max(left, 1); next == 0 || wait < next {
			next = wait
		}
		return left <= 0
	}
	d.tellLive(isOverdue, (*requestActor).expire)
	return next
}

// close is called when no round is left.
func (d *directory) close() {
	d.idleDeadline.stop()
	d.tellLive(func(*requestActor) bool { return true }, (*requestActor).cancel)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ended = endedRequests{}
}
