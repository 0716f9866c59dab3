package actors

import (
	"sync"
	"time"
)

// wave is a countdown shared by the messages that one event sends to request
// actors: a batch's rows, or a launch's verdicts. It gathers what they lead to,
// so that rounds which become ready together share a launch, and so that no
// request actor ever calls a session, a device or the embedder.
type wave struct {
	system    *System
	now       time.Duration
	unhandled sync.WaitGroup
	// lends is set if the goroutine that finishes the wave would only wait afterwards.
	lends bool

	mu sync.Mutex
	// ready rounds go to their workers, done ones have their verdict, and dropped parts were claimed by no round.
	ready, done []*round
	dropped     []*part
}

var waves = sync.Pool{New: func() any { return new(wave) }}

func (s *System) newWave() *wave {
	w := waves.Get().(*wave)
	w.system, w.now, w.lends = s, s.now(), false
	return w
}

// send must be called with no lock held, as the actor may run before it returns.
func (w *wave) send(to *request, m message) {
	w.unhandled.Add(1)
	w.system.protoActor.Root.Send(to.pid, m)
}

func gather[T any](w *wave, list *[]T, item T) {
	w.mu.Lock()
	*list = append(*list, item)
	w.mu.Unlock()
}

// answered passes on a round whose verdict is written.
func (w *wave) answered(r *round) {
	if scribe := w.system.scribe; scribe != nil && !r.withdrawn {
		scribe.add(r)
	} else {
		gather(w, &w.done, r)
	}
}

// finish waits for the messages, passes on what they led to, and ends the wave.
// The wait is short: a message is left over only while another goroutine runs its actor.
// It reports whether any round or part was let go.
func (w *wave) finish() (freed bool) {
	w.unhandled.Wait()
	submit(w.ready, w.lends && len(w.ready) <= maxLentRounds)
	for _, r := range w.done {
		r.letGo()
	}
	w.warnOfDropped()
	for _, p := range w.dropped {
		p.batch.partDone()
	}
	freed = len(w.done)+len(w.dropped) > 0
	w.system, w.ready, w.done, w.dropped = nil, emptied(w.ready), emptied(w.done), emptied(w.dropped)
	waves.Put(w)
	return freed
}

func (w *wave) warnOfDropped() {
	if len(w.dropped) == 0 || w.dropped[0].batch.session.closed.Load() {
		return
	}
	first := w.dropped[0]
	event := w.system.log.Warn().Stringer("stream", first.batch.lane.stream()).Int("rows", len(w.dropped))
	if first.entry.Unkeyed {
		event = event.AnErr("first", first.entry.Err)
	} else {
		event = event.Str("first_request", first.entry.Request).Int64("first_round", first.number)
	}
	event.Msg("dropped rows that no round claimed")
	w.system.tally.add(func(stats *Stats) { stats.DroppedParts += uint64(len(w.dropped)) })
}

// emptied keeps a list's memory, but nothing that it pointed to.
func emptied[T any](list []T) []T {
	clear(list)
	return list[:0]
}
