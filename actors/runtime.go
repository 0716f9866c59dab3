package actors

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// maxCrashes is how many panics in a row one piece of work may cause before it is given up.
const maxCrashes = 4

// supervisor restarts an actor that panicked. Both kinds keep their state, and
// the message in hand, in a value that each incarnation is given again.
type supervisor struct{ system *System }

func (s supervisor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	s.system.tally.add(func(stats *Stats) { stats.Restarts++ })
	s.system.logPanic(reason, "an actor panicked and is restarted")
	parent.RestartChildren(child)
}

func (s *System) spawn(state actor.Actor, dispatcher actor.PropsOption) *actor.PID {
	return s.protoActor.Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return state }, dispatcher, s.supervised))
}

// checkpoint marks a place from which an actor can be restarted.
func (s *System) checkpoint() {
	if s.options.sabotage != nil {
		s.options.sabotage()
	}
}

// onSender runs an actor on the goroutine that sends to it, which saves two switches a round.
var onSender = actor.WithDispatcher(actor.NewSynchronizedDispatcher(math.MaxInt))

// ownGoroutine runs one actor on a long-lived goroutine, whose stack has grown already.
type ownGoroutine struct {
	// turns has room for the one turn that a mailbox schedules at a time, and for the nil that stops it.
	turns chan func()

	mu sync.Mutex
	// While holding is set, a turn goes to held, for a stand-in to run.
	holding bool
	held    func()
}

func (g *ownGoroutine) Schedule(turn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holding {
		g.held = turn
	} else {
		g.turns <- turn
	}
}

func (*ownGoroutine) Throughput() int { return math.MaxInt }

func (g *ownGoroutine) run() {
	for turn := <-g.turns; turn != nil; turn = <-g.turns {
		turn()
	}
}

// standIn runs on the caller's goroutine the turn that send schedules. There is none if the actor is running already.
func (g *ownGoroutine) standIn(send func()) {
	g.mu.Lock()
	g.holding = true
	g.mu.Unlock()
	send()
	g.mu.Lock()
	turn := g.held
	g.holding, g.held = false, nil
	g.mu.Unlock()
	if turn != nil {
		turn()
	}
}

// alarm watches deadlines without a timer for each: while it is set, setting it costs one load.
type alarm struct {
	// period is the longest that a deadline can be away. With 0 the alarm never rings.
	period time.Duration
	// ring deals with what is overdue, and returns the time to the next deadline, or 0 for none.
	ring func() time.Duration

	armed   atomic.Bool
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// set is called after a new deadline has become visible to ring.
func (a *alarm) set() {
	if a.period > 0 && !a.armed.Load() {
		a.setIn(a.period)
	}
}

func (a *alarm) setIn(delay time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch wasArmed := a.armed.Swap(true); {
	case a.stopped:
	case a.timer == nil:
		a.timer = time.AfterFunc(delay, a.fire)
	case !wasArmed || delay < a.period:
		a.timer.Reset(delay)
	}
}

func (a *alarm) fire() {
	a.armed.Store(false)
	if delay := a.ring(); delay > 0 {
		// The floor keeps deadlines that lie close together from being swept one by one.
		a.setIn(max(delay, a.period/16))
	}
}

func (a *alarm) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped = true; a.timer != nil {
		a.timer.Stop()
	}
}
