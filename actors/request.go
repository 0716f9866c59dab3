package actors

import (
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/draftgate/draftgate/kernels"
)

// request is the actor of one id. Requests that use the id one after another may share it.
type request struct {
	system *System
	id     string
	pid    *actor.PID

	// expected counts the rows and commands on their way here, and expectedRounds the
	// rows of drafts among them. They rise only under the directory's lock, which also guards counted.
	expected, expectedRounds atomic.Int32
	counted                  bool
	// usedAt is the time of the latest round or verdict.
	usedAt atomic.Int64

	// inHand is the message until it is accepted, and wave is its wave until all that follows from it is done.
	inHand message
	wave   *wave

	// waiting holds the rounds that lack a part, and the parts that lack a round.
	waiting map[joinKey]waitingLine
	// first and last are the ends of the queue of rounds without a verdict.
	first, last *round

	// state is nil while no request is live under this id.
	state  *kernels.Request
	next   int64
	latest *receipt
	worker *worker
	// cancelled is set if the request is to be freed once its running round is back.
	cancelled bool
}

// message is what a request actor receives.
type message interface {
	itsWave() *wave
	// accept does only the bookkeeping. Work that can fail is left to request.advance.
	accept(*request)
}

func (p *part) itsWave() *wave { return p.batch.wave }

func (p *part) accept(r *request) {
	r.expected.Add(-1)
	if p.round == nil {
		r.offer(p)
		return
	}
	r.expectedRounds.Add(-1)
	if r.first == nil {
		r.first = p.round
	} else {
		r.last.later = p.round
	}
	r.last = p.round
	r.join(p.round)
}

// comeback is a round that its worker hands back.
type comeback struct{ *round }

func (c comeback) itsWave() *wave  { return c.wave }
func (c comeback) accept(*request) { c.phase = returned }

// command is a rare order from outside: a cancel, or a deadline that has passed.
type command struct {
	wave  *wave
	order func(*request)
}

func (c *command) itsWave() *wave { return c.wave }

func (c *command) accept(r *request) {
	r.expected.Add(-1)
	c.order(r)
}

// Receive handles a message or, after a restart, goes on with the one that was in hand.
func (r *request) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case message:
		r.inHand, r.wave = m, m.itsWave()
	case *actor.Started:
		if r.wave == nil {
			return
		}
	default:
		return
	}
	if m := r.inHand; m != nil {
		r.system.checkpoint()
		r.inHand = nil
		m.accept(r)
	}
	r.advance()
	if r.state == nil && r.first == nil && r.system.requests.settle(r) {
		ctx.Stop(r.pid)
	}
	w := r.wave
	r.wave = nil
	w.unhandled.Done()
}

// advance takes the rounds in their order, as far as they can go. Each step can be repeated after a panic.
func (r *request) advance() {
	for r.first != nil && (r.first.phase == joined || r.first.phase == returned) {
		round := r.first
		if round.crashes++; round.crashes > maxCrashes {
			r.reject(round, kernels.Errorf(kernels.DeviceFailed, "the round made its actor panic %d times: see the log", maxCrashes))
			continue
		}
		r.system.checkpoint()
		if round.phase == joined {
			r.begin(round)
		} else {
			r.takeBack(round)
		}
		round.crashes = 0
	}
}

// dismiss passes on the first round, whose verdict is written.
func (r *request) dismiss(round *round) {
	round.verdict.Request = r.id
	if r.first, round.later = round.later, nil; r.first == nil {
		r.last = nil
	}
	if r.cancelled {
		r.forget()
	}
	r.usedAt.Store(int64(r.wave.now))
	r.wave.answered(round)
}

func (r *request) cancel() {
	refusal := kernels.Errorf(kernels.UnknownRequest, "the request was cancelled before the round could run")
	for round := r.first; round != nil; round = round.later {
		if round.phase == running {
			r.cancelled = true
			continue
		}
		r.stopWaiting(&round.part)
		round.phase, round.refusal = joined, refusal
	}
	if !r.cancelled {
		r.forget()
	}
}

// forget frees the request and leaves no trace of it.
func (r *request) forget() {
	r.free()
	r.latest, r.cancelled = nil, false
}

func (r *request) free() {
	r.assign(nil)
	r.state = nil
}
