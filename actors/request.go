package actors

import (
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/draftgate/draftgate/kernels"
)

// requestActor owns the order of the rounds under one id, and the state of their request.
// Requests that use the id one after another may share it.
type requestActor struct {
	system *System
	id     string
	pid    *actor.PID

	// expected counts the rounds and commands on their way here, and expectedRounds the rounds
	// among them. They rise only under the directory's lock, which also guards counted.
	expected, expectedRounds atomic.Int32
	// counted is set while the id counts against limits.requests.
	counted bool
	// bytes is what the request counts against limits.live_bytes.
	bytes int64
	// usedAt is the time of the latest round or verdict.
	usedAt atomic.Int64

	// inHand is the message that is being handled, and delivery is the one that brought it.
	inHand   message
	delivery *delivery
	// accepted is set once the message itself has had its effect.
	accepted bool
	// crashes counts the panics since a round last left the queue.
	crashes int

	// first and last are the ends of the queue of rounds without a verdict.
	first, last *round
	progress    progress
	// device is where the request's rounds run, unless a round has a reason to run elsewhere.
	device *deviceQueue
	// cancelled is set if the request is to be freed once its running round is back.
	cancelled bool
}

// message is an arrival, a comeback or a *command.
type message interface{ itsDelivery() *delivery }

type (
	// arrival is a new round, which may still lack parts.
	arrival struct{ round *round }
	// comeback is a round that a device hands back.
	comeback struct{ round *round }
	// command is any other event. The actor looks at its first round afterwards, so a nil order only wakes it.
	command struct {
		delivery *delivery
		order    func(*requestActor)
	}
)

func (m arrival) itsDelivery() *delivery  { return m.round.delivery }
func (m comeback) itsDelivery() *delivery { return m.round.delivery }
func (m *command) itsDelivery() *delivery { return m.delivery }

// Receive is the part of the actor that a restart does not repeat. Proto.Actor drops
// the message that an actor panicked over, so this keeps it until it has been handled.
func (a *requestActor) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case message:
		a.system.requests.received(a, m)
		a.inHand = m
		a.delivery = m.itsDelivery()
		a.accepted = false
	case *actor.Started:
		if a.inHand == nil {
			return
		}
		a.crashes++
	default:
		return
	}
	a.handle()
	d := a.delivery
	a.inHand, a.delivery = nil, nil
	if a.first == nil && a.progress.status != live && a.system.requests.retire(a) {
		ctx.Stop(a.pid)
	}
	d.unhandled.Done()
}

func (a *requestActor) handle() {
	if !a.accepted {
		a.accept()
		a.accepted = true
	}
	for a.first != nil {
		if !a.step(a.first) {
			return
		}
	}
}

func (a *requestActor) accept() {
	switch m := a.inHand.(type) {
	case arrival:
		a.enqueue(m.round)
	case comeback:
		m.round.phase = returned
	case *command:
		if m.order != nil {
			m.order(a)
		}
	}
}

// step takes the first round to its next phase, and reports false if the round has to wait.
func (a *requestActor) step(round *round) bool {
	if a.crashes >= maxCrashes && round.phase != running && round.phase != answered {
		a.giveUp(round)
	}
	switch round.phase {
	case queued:
		if a.mustWait(round) {
			return false
		}
		a.begin(round)
	case prepared:
		a.dispatch(round)
	case running:
		return false
	case returned:
		a.takeBack(round)
	case verified:
		a.judge(round)
	case judged:
		a.conclude(round)
	case answered:
		a.dequeue()
	}
	return true
}

func (a *requestActor) mustWait(round *round) bool {
	if !round.joined.Load() {
		return true
	}
	if round.entry.ReturnState && round.refusal == nil && round.batch.session.room.holdForReader(round) {
		return true
	}
	return a.delivery.postponeIfSlow(round)
}

// giveUp refuses a round over which the actor keeps panicking, so that those behind it can go on.
func (a *requestActor) giveUp(round *round) {
	round.batch.session.joiner.cancel(round)
	round.refusal = kernels.Errorf(kernels.DeviceFailed, "the round made its actor panic %d times: see the log", maxCrashes)
	round.phase = judged
}

func (a *requestActor) enqueue(round *round) {
	if a.last == round {
		return
	}
	if a.last == nil {
		a.first = round
	} else {
		a.last.later = round
	}
	a.last = round
}

// dequeue removes the first round, which has been answered.
func (a *requestActor) dequeue() {
	if a.cancelled {
		a.forget()
	}
	a.account()
	a.usedAt.Store(int64(a.delivery.began))
	a.crashes = 0
	if a.first == a.last {
		a.last = nil
	}
	a.first = a.first.later
}

// cancel refuses the rounds that have not reached a device, and frees the request as soon as none is there.
func (a *requestActor) cancel() {
	refusal := kernels.Errorf(kernels.UnknownRequest, "the request was cancelled before the round could run")
	for round := a.first; round != nil; round = round.later {
		if round.phase == running {
			a.cancelled = true
			continue
		}
		round.batch.session.joiner.cancel(round)
		round.refusal = refusal
	}
	if !a.cancelled {
		a.forget()
	}
}

// expire frees a request that has had no round for timeouts.idle.
func (a *requestActor) expire() {
	if a.first == nil && a.progress.status == live && a.system.requests.idleTimeLeft(a) <= 0 {
		a.system.log.Debug().Str("request", a.id).Msg("freed an idle request")
		a.forget()
	}
}

// forget frees the request and leaves no trace of it.
func (a *requestActor) forget() {
	a.system.requests.setBytes(a, 0)
	a.system.devices.assign(a, nil)
	a.progress = progress{}
	a.cancelled = false
}

// account brings the request's share of the memory and of its device up to date.
func (a *requestActor) account() {
	if a.progress.status == live {
		a.system.requests.setBytes(a, a.progress.bytes)
		return
	}
	a.system.requests.setBytes(a, 0)
	a.system.devices.assign(a, nil)
}
