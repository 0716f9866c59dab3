package actors

import (
	"strings"
	"sync"
	"time"

	"github.com/draftgate/draftgate/kernels"
)

// rememberedStarts is how many more requests may start before a finished one is forgotten.
// Counting starts at the door, not finishes, keeps timing out of it.
const rememberedStarts = 1 << 14

// directory finds the actor of an id. An actor is stopped only while no
// message is on its way to it, so none is ever lost as a dead letter.
type directory struct {
	system *System
	idle   alarm

	mu     sync.Mutex
	actors map[string]*request
	// live counts the actors that have a request, or have been sent a round that starts one.
	live   int
	starts uint64
	// finished holds the last verdict of requests that ended, and forgetting lists them oldest first.
	finished   map[string]*receipt
	forgetting []*receipt
}

func (d *directory) init(system *System) {
	d.system, d.actors, d.finished = system, map[string]*request{}, map[string]*receipt{}
	d.idle.period, d.idle.ring = system.options.Config.Timeouts.Idle, d.expireIdle
}

// route gives each row of a batch that has a key its owner.
func (d *directory) route(b *batch) {
	d.mu.Lock()
	for _, p := range b.parts {
		if p.entry.Unkeyed {
			continue
		}
		p.owner = d.actor(p.entry.Request)
		p.owner.expected.Add(1)
		if p.round != nil {
			d.admit(p.round)
		}
	}
	for len(d.forgetting) > 0 && d.forgetting[0].forgottenAt(d.starts) {
		if oldest := d.forgetting[0]; d.finished[oldest.verdict.Request] == oldest {
			delete(d.finished, oldest.verdict.Request)
		}
		d.forgetting[0], d.forgetting = nil, d.forgetting[1:]
	}
	d.mu.Unlock()
	d.idle.set()
}

func (d *directory) actor(id string) *request {
	r := d.actors[id]
	if r == nil {
		r = &request{system: d.system, id: strings.Clone(id), latest: d.finished[id]}
		r.pid = d.system.spawn(r, onSender)
		d.actors[r.id] = r
	}
	return r
}

func (d *directory) admit(r *round) {
	owner := r.owner
	owner.expectedRounds.Add(1)
	owner.usedAt.Store(int64(r.batch.arrived))
	if r.number == 0 || r.entry.State != nil {
		d.starts++
		switch limit := d.system.options.Config.Limits.Requests; {
		case owner.counted:
		case d.live < limit:
			owner.counted = true
			d.live++
		default:
			r.refusal = kernels.Errorf(kernels.TooLarge, "the round starts a request while %d are live, and limits.requests is %d", d.live, limit)
		}
	}
	r.starts = d.starts
}

// settle is called by an actor with no request and no round. It reports whether the actor is to stop.
func (d *directory) settle(r *request) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.counted && r.expectedRounds.Load() == 0 {
		r.counted = false
		d.live--
	}
	if r.expected.Load() > 0 || len(r.waiting) > 0 {
		return false
	}
	delete(d.actors, r.id)
	switch {
	case r.latest == nil || r.latest.forgottenAt(d.starts):
		delete(d.finished, r.id)
	case d.finished[r.id] != r.latest:
		d.finished[r.id] = r.latest
		d.forgetting = append(d.forgetting, r.latest)
	}
	return true
}

// tell sends an order to an actor, unless it has stopped.
func (d *directory) tell(r *request, w *wave, order func(*request)) {
	d.mu.Lock()
	present := d.actors[r.id] == r
	if present {
		r.expected.Add(1)
	}
	d.mu.Unlock()
	if present {
		w.send(r, &command{w, order})
	}
}

func (d *directory) cancel(id string, w *wave) bool {
	d.mu.Lock()
	r := d.actors[id]
	live := r != nil && r.counted
	d.mu.Unlock()
	if live {
		d.tell(r, w, (*request).cancel)
	}
	return live
}

// tellLive sends an order to the actor of each live request that is picked.
func (d *directory) tellLive(pick func(*request) bool, order func(*request)) {
	var picked []*request
	d.mu.Lock()
	for _, r := range d.actors {
		if r.counted && pick(r) {
			picked = append(picked, r)
		}
	}
	d.mu.Unlock()
	w := d.system.newWave()
	for _, r := range picked {
		d.tell(r, w, order)
	}
	w.finish()
}

func (d *directory) expireIdle() (next time.Duration) {
	now := d.system.now()
	timeLeft := func(r *request) time.Duration { return time.Duration(r.usedAt.Load()) + d.idle.period - now }
	d.tellLive(func(r *request) bool {
		left := timeLeft(r)
		if wait := max(left, 1); next == 0 || wait < next {
			next = wait
		}
		return left <= 0
	}, func(r *request) {
		if r.first == nil && r.state != nil && timeLeft(r) <= 0 {
			r.system.log.Debug().Str("request", r.id).Msg("freed an idle request")
			r.forget()
		}
	})
	return next
}

func (d *directory) close() {
	d.idle.stop()
	d.tellLive(func(*request) bool { return true }, (*request).cancel)
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.finished)
	d.forgetting = nil
}

func (d *directory) liveRequests() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.live
}
