package actors

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// recorder is the actor that saves rounds between their verdict and their release. So referenced
// rows are still unchanged, and a slow disk slows the senders instead of filling memory.
type recorder struct {
	system    *System
	pid       *actor.PID
	goroutine ownGoroutine
	// rounds are those that came since the last write.
	rounds []*round
}

// writeRounds is a message from the recorder to itself. It comes after the rounds that were waiting, which so share a write.
type writeRounds struct{}

func startRecorder(system *System) *recorder {
	r := &recorder{system: system}
	r.goroutine.start()
	r.pid = system.spawn(r, actor.WithDispatcher(&r.goroutine))
	return r
}

// add never blocks, so a request actor can call it, and thereby fix the order of its rounds.
func (r *recorder) add(round *round) {
	round.batch.session.room.active.Add(1)
	r.system.protoActor.Root.Send(r.pid, round)
}

func (r *recorder) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *round:
		r.rounds = append(r.rounds, m)
		if len(r.rounds) == 1 {
			ctx.Send(ctx.Self(), writeRounds{})
		}
	case writeRounds:
		r.system.guard(r.write)
		for _, round := range r.rounds {
			round.release()
			round.batch.session.room.deactivate()
		}
		r.rounds = emptied(r.rounds)
	}
}

func (r *recorder) write() {
	entries := make([]arrowio.Entry, len(r.rounds))
	for i, round := range r.rounds {
		entries[i] = round.recorded()
	}
	r.system.options.Record(entries)
}

// stop is called when no round is left.
func (r *recorder) stop() { <-r.goroutine.stop() }

// recorded returns the round as one entry, from which a replay comes to the same verdict.
func (r *round) recorded() arrowio.Entry {
	verdict := r.verdict
	entry := *r.entry
	entry.Parts = r.job()
	entry.Parts.Request = nil
	entry.Reset = r.unknown
	entry.Refused = verdict.NoSeed
	entry.ReturnState = verdict.State != nil
	entry.Err = verdict.Err
	if entry.Round == 0 && entry.Seed == nil && entry.State == nil && !verdict.NoSeed {
		entry.Seed = &verdict.Generator.Seed
	}
	if r.failedOnDevice && r.refusal == nil {
		// The rules will find a fault in the rows again by themselves.
		if code := verdict.Err.Code; code == kernels.BadValue || code == kernels.NoTokenAllowed {
			entry.Err = nil
		}
	}
	return entry
}
