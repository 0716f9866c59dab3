package actors

import (
	"container/list"
	"sync"
	"time"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// joiner matches the rounds of one session with their rows of targets and masks, which may
// come before or after them. It sends nothing itself: its methods return what the session is to do.
type joiner struct {
	// separate are the streams that come apart from the drafts.
	separate arrowio.Stream

	mu sync.Mutex
	// lines holds the rows that wait under each key, oldest first, so that an id can be used
	// again. A line holds either rounds or parts, never both: they would have been matched.
	lines map[joinKey][]*list.Element
	// waiting lists each stream's waiting rows, as *waiter, in the order of their arrival.
	waiting [streamCount]list.List
	// lacking counts the rounds that wait for a row of each stream.
	lacking [streamCount]int
	ended   [streamCount]bool
	// stale counts the stale rows of each id.
	stale map[string]int
}

// joinResult is what a change led to.
type joinResult struct {
	// joined rounds have stopped waiting, and their actors must be told.
	joined []*round
	// dropped rows will be claimed by no round, and must be released.
	dropped []part
}

func (r *joinResult) isEmpty() bool { return len(r.joined)+len(r.dropped) == 0 }

// addRounds lets each round of a batch claim what is there, and leaves it waiting for the rest.
func (j *joiner) addRounds(b *batch) (result joinResult) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range b.rounds {
		round := &b.rounds[i]
		if round.entry.Unkeyed {
			continue
		}
		if id := round.entry.Request; round.wouldStart() && j.stale[id] > 0 {
			j.dropParts(&result, func(w *waiter) bool { return w.isStale && w.key.id == id })
		}
		j.claim(round)
	}
	return result
}

// addParts gives each row of targets or masks to the oldest round that waits for it, or leaves it waiting.
func (j *joiner) addParts(b *batch) (result joinResult) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range b.Entries {
		p := part{b, &b.Entries[i]}
		if p.entry.Unkeyed {
			result.dropped = append(result.dropped, p)
			continue
		}
		key := keyOf(p.entry, b.stream)
		oldest := j.oldestUnder(key)
		if oldest == nil || waiterOf(oldest).round == nil {
			j.addToLine(j.waiting[b.stream].PushBack(&waiter{part: p, key: key}))
			continue
		}
		round := waiterOf(oldest).round
		j.removeFromLine(oldest)
		round.attach(p)
		if j.claim(round) {
			result.joined = append(result.joined, round)
		}
	}
	j.dropIfNoRoundIsLeft(&result)
	return result
}

// claim gives a round that stands in no line the parts that wait for it. It reports whether the round is joined.
func (j *joiner) claim(round *round) bool {
	for {
		lacked, lacks := round.lacks(j.separate)
		if !lacks {
			j.finish(round)
			return true
		}
		key := keyOf(round.entry, lacked)
		oldest := j.oldestUnder(key)
		switch {
		case oldest != nil && waiterOf(oldest).round == nil:
			round.attach(j.removePart(oldest))
		case j.ended[lacked]:
			round.incomplete = incomplete(lacked, j.whyNoMore(lacked))
			j.finish(round)
			return true
		default:
			// A round that goes on to wait for its mask keeps its place in the order of arrival.
			if round.waiting == nil {
				round.waiting = j.waiting[draftsStream].PushBack(&waiter{part: round.part, round: round})
			}
			waiterOf(round.waiting).key = key
			j.addToLine(round.waiting)
			return false
		}
	}
}

// finish hands over a round that stands in no line to its request actor.
func (j *joiner) finish(round *round) {
	if round.waiting != nil {
		j.waiting[draftsStream].Remove(round.waiting)
		round.waiting = nil
	}
	round.joined.Store(true)
}

// giveUp ends the wait of a round, which will fail in its turn.
func (j *joiner) giveUp(round *round, why string) {
	round.incomplete = incomplete(waiterOf(round.waiting).key.stream, why)
	j.removeFromLine(round.waiting)
	j.finish(round)
}

func incomplete(lacked stream, why string) *kernels.Error {
	return kernels.Errorf(kernels.Incomplete, "the round has no row of %v: %s", lacked.bit(), why)
}

func (j *joiner) whyNoMore(s stream) string {
	if j.separate&s.bit() == 0 {
		return "masked is true, and the input has neither a mask column nor a stream of masks"
	}
	return "that stream ended without it"
}

// cancel ends the wait of a round whose request was cancelled, if it waits.
func (j *joiner) cancel(round *round) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if round.waiting != nil {
		j.giveUp(round, "the request was cancelled")
	}
}

// end notes that these streams have no more rows.
func (j *joiner) end(streams arrowio.Stream) (result joinResult) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for s := range streamCount {
		j.ended[s] = j.ended[s] || streams&s.bit() != 0
	}
	j.eachWaiting(draftsStream, func(_ *list.Element, w *waiter) bool {
		if lacked := w.key.stream; j.ended[lacked] {
			j.giveUp(w.round, j.whyNoMore(lacked))
			result.joined = append(result.joined, w.round)
		}
		return true
	})
	j.dropIfNoRoundIsLeft(&result)
	return result
}

func (j *joiner) dropIfNoRoundIsLeft(result *joinResult) {
	if j.ended[draftsStream] && j.waiting[draftsStream].Len() == 0 {
		j.dropParts(result, func(*waiter) bool { return true })
	}
}

// markStale keeps the rows that were sent ahead for a cancelled id from the next request under it. They are dropped
// only when that starts, because the old request's rounds may still come, and must not wait for their rows in vain.
func (j *joiner) markStale(id string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.stale == nil {
		j.stale = map[string]int{}
	}
	for s := targetsStream; s < streamCount; s++ {
		j.eachWaiting(s, func(_ *list.Element, w *waiter) bool {
			if w.key.id == id && !w.isStale {
				w.isStale = true
				j.stale[w.key.id]++
			}
			return true
		})
	}
}

// dropUnclaimed drops the rows of these streams whose rounds have not come.
func (j *joiner) dropUnclaimed(streams arrowio.Stream) (result joinResult) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.dropParts(&result, func(w *waiter) bool { return streams&w.key.stream.bit() != 0 && !j.isSpokenFor(w) })
	return result
}

func (j *joiner) dropParts(result *joinResult, picks func(*waiter) bool) {
	for s := targetsStream; s < streamCount; s++ {
		j.eachWaiting(s, func(e *list.Element, w *waiter) bool {
			if picks(w) {
				result.dropped = append(result.dropped, j.removePart(e))
			}
			return true
		})
	}
}

// expire ends the waits that began at or before the cut-off. No part's wait counts as having begun
// before partsSince. It returns when the oldest wait that goes on began, or 0 if there is none.
func (j *joiner) expire(cutoff, partsSince time.Duration, why string) (result joinResult, oldest time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for s := range streamCount {
		j.eachWaiting(s, func(e *list.Element, w *waiter) bool {
			since := w.batch.arrived
			if w.round == nil {
				since = max(since, partsSince)
			}
			switch {
			case since > cutoff || w.round == nil && j.isSpokenFor(w):
				if oldest == 0 || since < oldest {
					oldest = since
				}
			case w.round == nil:
				result.dropped = append(result.dropped, j.removePart(e))
			default:
				j.giveUp(w.round, why)
				result.joined = append(result.joined, w.round)
			}
			return since <= cutoff
		})
	}
	return result, oldest
}

// relieve gives up as little as it can to unblock the session: the unclaimed
// rows of one batch in a stream that a round waits for, or else the oldest round.
func (j *joiner) relieve(why string) (result joinResult) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for s := targetsStream; s < streamCount && result.isEmpty(); s++ {
		if j.lacking[s] == 0 {
			continue
		}
		j.eachWaiting(s, func(e *list.Element, w *waiter) bool {
			if !result.isEmpty() && w.batch != result.dropped[0].batch {
				return false
			}
			if !j.isSpokenFor(w) {
				result.dropped = append(result.dropped, j.removePart(e))
			}
			return true
		})
	}
	if oldest := j.waiting[draftsStream].Front(); oldest != nil && result.isEmpty() {
		round := waiterOf(oldest).round
		j.giveUp(round, why)
		result.joined = append(result.joined, round)
	}
	return result
}

// isSpokenFor reports whether a waiting mask has a round that will claim it once its targets have come.
func (j *joiner) isSpokenFor(mask *waiter) bool {
	oldest := j.oldestUnder(keyOf(mask.entry, targetsStream))
	return oldest != nil && waiterOf(oldest).round != nil
}

func (j *joiner) lackingStreams() (streams arrowio.Stream) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for s, rounds := range j.lacking {
		if rounds > 0 {
			streams |= stream(s).bit()
		}
	}
	return streams
}

func (r *round) attach(p part) {
	if p.batch.stream == targetsStream {
		r.targets = p
	} else {
		r.mask = p
	}
}

// lacks returns the stream that the round needs a row of next. Targets come first, because they say whether
// a zero-draft round needs a mask. So what a round claims never depends on the order of arrival.
func (r *round) lacks(separate arrowio.Stream) (s stream, lacks bool) {
	if r.targets.entry == nil && r.batch.Streams&arrowio.Targets == 0 {
		return targetsStream, true
	}
	return masksStream, r.mask.entry == nil && r.needsMaskRow(separate)
}

func (r *round) needsMaskRow(separate arrowio.Stream) bool {
	logits := r.logitsPart()
	masked := r.entry.Masked
	switch {
	case len(r.maskRows()) > 0:
		return false
	case r.drafts == 0 && len(logits.entry.Parts.Logits) == 0 && logits.entry.Err == nil:
		return false
	case separate&arrowio.Masks != 0:
		return masked == nil || *masked
	default:
		// With no mask stream, a null in a mask column allows all, and no column at all does not.
		hasMaskColumn := (r.batch.Streams|logits.batch.Streams)&arrowio.Masks != 0
		return masked != nil && *masked && !hasMaskColumn
	}
}
