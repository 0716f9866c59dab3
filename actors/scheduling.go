package actors

import (
	"math"

	"github.com/asynkron/protoactor-go/actor"
)

// maxCrashes is how many panics in a row one piece of work may cause before it is given up.
const maxCrashes = 4

// supervisor restarts an actor that panicked. Each incarnation is given the same value, and so keeps its state.
type supervisor struct{ system *System }

func (s supervisor) HandleFailure(
	_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any,
) {
	s.system.noteRestart(reason)
	parent.RestartChildren(child)
}

func (s *System) noteRestart(reason any) {
	s.count(func(stats *Stats) { stats.Restarts++ })
	s.logPanic(reason, "an actor panicked and is restarted")
}

func (s *System) spawn(state actor.Actor, dispatcher actor.PropsOption) *actor.PID {
	producer := func() actor.Actor { return state }
	return s.protoActor.Root.Spawn(actor.PropsFromProducer(producer, dispatcher, s.supervised))
}

// onSendersGoroutine runs an actor on the goroutine that sends to it, which saves two switches a round.
var onSendersGoroutine = actor.WithDispatcher(actor.NewSynchronizedDispatcher(math.MaxInt))

// ownGoroutine runs one actor on a long-lived goroutine. Proto.Actor's default starts
// a new one for each turn, and growing its stack costs more than a small launch.
type ownGoroutine struct {
	turns   chan func()
	stopped chan struct{}
}

func (g *ownGoroutine) start() {
	// There is room for the one turn that a mailbox schedules at a time, and for the nil that stops the goroutine.
	g.turns = make(chan func(), 2)
	g.stopped = make(chan struct{})
	go func() {
		defer close(g.stopped)
		for turn := <-g.turns; turn != nil; turn = <-g.turns {
			turn()
		}
	}()
}

// stop returns a channel that is closed once the current turn is over.
func (g *ownGoroutine) stop() <-chan struct{} {
	g.turns <- nil
	return g.stopped
}

func (g *ownGoroutine) Schedule(turn func()) { g.turns <- turn }

func (*ownGoroutine) Throughput() int { return math.MaxInt }
