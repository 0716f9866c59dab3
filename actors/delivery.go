package actors

import (
	"sync"
	"time"
)

// deviceTurn is how long request actors may keep the goroutine of a device before they move to another.
const deviceTurn = 10 * time.Millisecond

// delivery is the messages that one event sends to request actors, such as a batch's
// rows or a launch's verdicts, and what the actors made of them. The sender passes
// that on, so that rounds which became ready together share a launch, and so that no
// request actor ever runs a device or releases a batch.
type delivery struct {
	system *System
	began  time.Duration
	// holdsDevice is set if a device can launch nothing until the delivery is over.
	holdsDevice bool
	unhandled   sync.WaitGroup

	mu sync.Mutex
	// ready rounds go to their devices, done ones have their verdicts, and postponed ones are yet to begin.
	ready, done, postponed []*round
}

var deliveries = sync.Pool{New: func() any { return new(delivery) }}

// newDelivery is followed by finish, or by settle and submit.
func (s *System) newDelivery() *delivery {
	d := deliveries.Get().(*delivery)
	d.system = s
	d.began = s.now()
	d.holdsDevice = false
	return d
}

// send may run the actor before it returns.
func (d *delivery) send(to *requestActor, m message) {
	d.unhandled.Add(1)
	d.system.protoActor.Root.Send(to.pid, m)
}

func (d *delivery) add(rounds *[]*round, r *round) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*rounds = append(*rounds, r)
}

// runOn takes over a round that is ready for a device.
func (d *delivery) runOn(device *deviceQueue, r *round) {
	r.device = device
	r.phase = running
	r.batch.session.room.active.Add(1)
	d.add(&d.ready, r)
}

// answer takes over a round whose verdict is final.
func (d *delivery) answer(r *round) {
	r.phase = answered
	if recorder := d.system.recorder; recorder != nil && r.role != withdrawn {
		recorder.add(r)
	} else {
		d.add(&d.done, r)
	}
}

// postponeIfSlow reports whether a round is to begin later, on another goroutine. Applying
// long lists of settings takes time, and one client's must not keep a device from the others.
func (d *delivery) postponeIfSlow(r *round) bool {
	if !d.holdsDevice || d.system.now()-d.began < deviceTurn {
		return false
	}
	r.batch.session.room.active.Add(1)
	d.add(&d.postponed, r)
	return true
}

// finish waits for the messages, passes on what they led to, and ends the delivery.
func (d *delivery) finish() {
	d.settle()
	d.submit(false)
}

// settle waits until the messages are handled, and releases the rounds that have their verdicts.
// The wait is short: a message is left over only while another goroutine runs its actor.
func (d *delivery) settle() {
	d.unhandled.Wait()
	for _, r := range d.done {
		r.release()
	}
	d.done = emptied(d.done)
	if len(d.postponed) > 0 {
		go d.system.resume(d.postponed)
		d.postponed = nil
	}
}

// submit gives each device all of its ready rounds at once, and ends the delivery.
// With callerWaits, the last device may launch them on this goroutine.
func (d *delivery) submit(callerWaits bool) {
	for rounds := d.ready; len(rounds) > 0; {
		device := rounds[0].device
		count := moveToFront(rounds, device)
		device.add(rounds[:count], callerWaits && count == len(rounds))
		rounds = rounds[count:]
	}
	d.ready = emptied(d.ready)
	d.system = nil
	deliveries.Put(d)
}

// moveToFront gathers the rounds of one device, in their order, and returns their number.
func moveToFront(rounds []*round, device *deviceQueue) (count int) {
	for i, r := range rounds {
		if r.device == device {
			rounds[count], rounds[i] = r, rounds[count]
			count++
		}
	}
	return count
}

// resume wakes the actors of rounds that were held or postponed, and which have been counted as active since.
func (s *System) resume(rounds []*round) {
	if len(rounds) == 0 {
		return
	}
	d := s.newDelivery()
	for _, r := range rounds {
		s.requests.wake(r.owner, d)
	}
	d.finish()
	for _, r := range rounds {
		r.batch.session.room.deactivate()
	}
}

// emptied keeps a list's memory, but nothing that it pointed to.
func emptied[T any](list []T) []T {
	clear(list)
	return list[:0]
}
