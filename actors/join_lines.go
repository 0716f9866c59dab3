package actors

import (
	"container/list"
	"slices"

	"github.com/draftgate/draftgate/arrowio"
)

// This file keeps the joiner's lists of waiting rows. Its methods are called with the joiner's lock held.

// joinKey names the rows of targets or of masks that a round may claim.
type joinKey struct {
	id     string
	number int64
	stream stream
}

// waiter is a round that lacks the row that its key names or, if round is nil, such a row without a round.
type waiter struct {
	part
	round *round
	key   joinKey
	// isStale marks a row that was waiting when its id was cancelled.
	isStale bool
}

func keyOf(entry *arrowio.Entry, s stream) joinKey { return joinKey{entry.Request, entry.Round, s} }

func waiterOf(e *list.Element) *waiter { return e.Value.(*waiter) }

// eachWaiting visits a stream's waiting rows, oldest first, until visit returns false. Visit may remove its row.
func (j *joiner) eachWaiting(s stream, visit func(*list.Element, *waiter) bool) {
	for e := j.waiting[s].Front(); e != nil; {
		next := e.Next()
		if !visit(e, waiterOf(e)) {
			return
		}
		e = next
	}
}

func (j *joiner) oldestUnder(key joinKey) *list.Element {
	if line := j.lines[key]; len(line) > 0 {
		return line[0]
	}
	return nil
}

func (j *joiner) addToLine(e *list.Element) {
	if j.lines == nil {
		j.lines = map[joinKey][]*list.Element{}
	}
	w := waiterOf(e)
	j.lines[w.key] = append(j.lines[w.key], e)
	if w.round != nil {
		j.lacking[w.key.stream]++
	}
}

func (j *joiner) removeFromLine(e *list.Element) {
	w := waiterOf(e)
	line := j.lines[w.key]
	switch i := slices.Index(line, e); {
	case len(line) == 1:
		delete(j.lines, w.key)
	case i == 0: // The usual case must not move the rest of a long line.
		line[0] = nil
		j.lines[w.key] = line[1:]
	default:
		j.lines[w.key] = slices.Delete(line, i, i+1)
	}
	if w.round != nil {
		j.lacking[w.key.stream]--
	}
}

func (j *joiner) removePart(e *list.Element) part {
	w := waiterOf(e)
	j.removeFromLine(e)
	j.waiting[w.key.stream].Remove(e)
	if w.isStale {
		j.stale[w.key.id]--
		if j.stale[w.key.id] == 0 {
			delete(j.stale, w.key.id)
		}
	}
	return w.part
}
