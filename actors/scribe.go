package actors

import (
	"sync"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// scribe records rounds between their verdict and its delivery. So referenced
// rows are still unchanged, and a slow disk slows the senders instead of filling memory.
type scribe struct {
	system  *System
	wake    chan struct{}
	stopped chan struct{}

	mu    sync.Mutex
	queue []*round
}

func startScribe(system *System) *scribe {
	s := &scribe{system: system, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go s.run()
	return s
}

// add never blocks, so a request's actor can call it, and fix the order of its rounds.
func (s *scribe) add(r *round) {
	r.batch.session.running.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, r)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *scribe) run() {
	defer close(s.stopped)
	var rounds []*round
	var entries []arrowio.Entry
	for range s.wake {
		s.mu.Lock()
		rounds, s.queue = s.queue, rounds
		s.mu.Unlock()
		for _, r := range rounds {
			entries = append(entries, r.recorded())
		}
		s.system.guard(func() { s.system.options.Record(entries) })
		for _, r := range rounds {
			r.letGo()
			r.batch.session.leftDevice()
		}
		rounds, entries = emptied(rounds), emptied(entries)
	}
}

// stop is called when no round is left. A nil scribe has nothing to stop.
func (s *scribe) stop() {
	if s != nil {
		s.mu.Lock()
		close(s.wake)
		s.mu.Unlock()
		<-s.stopped
	}
}

// recorded returns the round as one entry, from which a replay comes to the same verdict.
func (r *round) recorded() arrowio.Entry {
	e, v := *r.entry, r.verdict
	e.Parts, e.Reset, e.Refused, e.Err = r.joinedParts(), r.unknown, v.NoSeed, v.Err
	if e.Round == 0 && e.Seed == nil && e.State == nil && !v.NoSeed {
		e.Seed = &v.Generator.Seed
	}
	// The rules will find a fault in the rows again by themselves.
	if v.Err != nil && r.job.Request != nil && (v.Err.Code == kernels.BadValue || v.Err.Code == kernels.NoTokenAllowed) {
		e.Err = nil
	}
	return e
}
