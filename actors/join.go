package actors

import (
	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// joinKey names the rows of one stream that a round may claim. Its actor stands for the id.
type joinKey struct {
	session *Session
	number  int64
	lane    lane
}

// waitingLine holds either rounds or parts, first in first out, so that an id can be used again.
type waitingLine struct{ first, last *part }

// join claims what a round still lacks, or leaves it waiting. Targets come
// first, as they say whether a zero-draft round needs a mask. So what a round
// claims never depends on the order of arrival.
func (r *request) join(round *round) {
	if round.targets == nil && round.batch.Streams&arrowio.Targets == 0 {
		if round.targets = r.claim(round, targetsLane); round.targets == nil {
			return
		}
	}
	if round.mask == nil && round.needsMaskRow() {
		if round.mask = r.claim(round, masksLane); round.mask == nil {
			return
		}
	}
	round.phase = joined
}

// targetsPart returns the row that holds the round's logits.
func (r *round) targetsPart() *part {
	if r.targets != nil {
		return r.targets
	}
	return &r.part
}

// ownMask returns the mask that stands beside the round's drafts or logits, if one does.
func (r *round) ownMask() []kernels.Row {
	if mask := r.entry.Parts.Mask; len(mask) > 0 {
		return mask
	}
	return r.targetsPart().entry.Parts.Mask
}

// joinedParts returns the round's drafts with the rows that it has claimed.
func (r *round) joinedParts() kernels.Round {
	parts := r.entry.Parts
	if parts.Logits, parts.Mask = r.targetsPart().entry.Parts.Logits, r.ownMask(); r.mask != nil {
		parts.Mask = r.mask.entry.Parts.Mask
	}
	return parts
}

func (r *round) needsMaskRow() bool {
	targets := r.targetsPart()
	switch masked := r.entry.Masked; {
	case len(r.ownMask()) > 0:
		return false
	case r.drafts == 0 && len(targets.entry.Parts.Logits) == 0 && targets.entry.Err == nil:
		return false
	case r.batch.session.separate&arrowio.Masks != 0:
		return masked == nil || *masked
	default:
		// With no mask stream, a null in a mask column allows all, and no column at all does not.
		return masked != nil && *masked && (r.batch.Streams|targets.batch.Streams)&arrowio.Masks == 0
	}
}

// claim returns the oldest part that waits for the round, or else nil.
func (r *request) claim(round *round, l lane) *part {
	session := round.batch.session
	key := joinKey{session, round.number, l}
	if p := r.waiting[key].first; p != nil && p.round == nil {
		r.stopWaiting(p)
		return p
	}
	// A session marks its end before it looks for waiting rounds, so one of the two sees the other.
	r.wait(key, &round.part, l)
	if session.lanes[l].ended.Load() || session.closed.Load() {
		r.giveUp(&round.part, session.endedWithout(l))
	}
	return nil
}

// offer gives a row of targets or masks to the oldest round that waits for it, or leaves it waiting.
func (r *request) offer(p *part) {
	key := joinKey{p.batch.session, p.number, p.batch.lane}
	waiter := r.waiting[key].first
	if waiter == nil || waiter.round == nil {
		if r.wait(key, p, draftsLane); key.session.closed.Load() || key.session.spent.Load() {
			r.drop(p)
		}
		return
	}
	r.stopWaiting(waiter)
	if key.lane == targetsLane {
		waiter.round.targets = p
	} else {
		waiter.round.mask = p
	}
	r.join(waiter.round)
}

func (r *request) wait(key joinKey, p *part, awaited lane) {
	if r.waiting == nil {
		r.waiting = map[joinKey]waitingLine{}
	}
	line := r.waiting[key]
	if line.first == nil {
		line.first = p
	} else {
		line.last.next = p
	}
	line.last = p
	r.waiting[key] = line
	key.session.lanes[awaited].awaited.Add(1)
	p.awaits.Store(uint32(awaited) + 1)
}

// awaited returns the lane whose row the part waits for, if it waits.
func (p *part) awaited() (l lane, waits bool) {
	n := p.awaits.Load()
	return lane(n - 1), n != 0
}

func (r *request) stopWaiting(p *part) {
	awaited, waits := p.awaited()
	if !waits {
		return
	}
	key := joinKey{p.batch.session, p.number, max(awaited, p.batch.lane)}
	line := r.waiting[key]
	var before *part
	link := &line.first
	for *link != p {
		before, link = *link, &(*link).next
	}
	if *link, p.next = p.next, nil; line.last == p {
		line.last = before
	}
	if r.waiting[key] = line; line.first == nil {
		delete(r.waiting, key)
	}
	key.session.lanes[awaited].awaited.Add(-1)
	p.awaits.Store(0)
}

// giveUp ends the wait of a round, which will fail in its turn.
func (r *request) giveUp(p *part, why string) {
	awaited, _ := p.awaited()
	r.stopWaiting(p)
	p.round.phase = joined
	p.round.incomplete = kernels.Errorf(kernels.Incomplete, "the round has no row of %v: %s", awaited.stream(), why)
}

func (r *request) drop(p *part) {
	r.stopWaiting(p)
	gather(r.wave, &r.wave.dropped, p)
}

// spokenFor reports whether a waiting mask has a round that will claim it once its targets have come.
func (r *request) spokenFor(p *part) bool {
	waiter := r.waiting[joinKey{p.batch.session, p.number, targetsLane}].first
	return waiter != nil && waiter.round != nil
}
