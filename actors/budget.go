package actors

import (
	"context"
	"fmt"
	"time"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

// admit takes a batch's cost from its lane's budget. On success the lane is left entering.
func (s *Session) admit(ctx context.Context, b *batch) error {
	if limit := s.system.options.Config.Limits.BatchBytes; b.Bytes > int64(limit) {
		return kernels.Errorf(kernels.TooLarge, "the batch has %d bytes, and limits.batch_bytes is %v", b.Bytes, limit)
	}
	state := &s.lanes[b.lane]
	s.mu.Lock()
	defer s.mu.Unlock()
	err := context.Cause(ctx)
	for err == nil && state.entering {
		err = s.awaitChange(ctx)
	}
	if err != nil {
		return err
	}
	state.entering, state.wanted = true, b.Bytes+b.overhead()
	err = s.awaitRoom(ctx, b)
	if state.wanted = 0; err != nil {
		state.entering = false
		s.announce()
		return err
	}
	s.system.batches.Add(1)
	s.charge(b.lane, b.Bytes+b.overhead())
	b.arrived, b.place = s.system.now(), state.alive.PushBack(b)
	if b.lane == draftsLane {
		s.untaken.PushBack(b)
	}
	return nil
}

func (s *Session) awaitRoom(ctx context.Context, b *batch) error {
	l := b.lane
	for !s.lanes[l].shut {
		if !s.mustWait(b) {
			return nil
		}
		// A change during the relief must not be slept through.
		changed := s.watch()
		if s.stuck() && s.relieve() {
			continue
		}
		err := s.await(ctx, changed)
		if l == draftsLane {
			s.draftsHeldUntil = s.system.now()
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("the %v stream is %w", l.stream(), ErrClosed)
}

func (s *Session) mustWait(b *batch) bool {
	if !s.elastic {
		return s.blocked(b.lane)
	}
	running := s.running.Load() > 0
	if s.blocked(b.lane) && (running || b.lane == draftsLane && s.hasAnswer()) {
		return true
	}
	// Near the limit, whether a request is refused must not depend on how far the earlier ones have got.
	return running && len(b.rounds) > 0 && s.system.requests.liveRequests()+len(b.rounds) > s.system.options.Config.Limits.Requests
}

// blocked reports whether a batch waits for the lane's budget. An empty lane admits any batch.
func (s *Session) blocked(l lane) bool {
	state := &s.lanes[l]
	return state.wanted > 0 && state.used > 0 && state.used+state.wanted > s.budget
}

// stuck reports whether every stream is blocked, and neither a device nor the consumer can change that.
func (s *Session) stuck() bool {
	for l := range lanes {
		if !s.blocked(l) && !s.lanes[l].ended.Load() {
			return false
		}
	}
	return !s.elastic && !s.relieving && s.running.Load() == 0 && !s.hasAnswer()
}

// relieve gives up as little as it can: the unclaimed parts of one batch, or else one round.
// It is called with mu held, gives it up meanwhile, and reports whether it found anything.
func (s *Session) relieve() (found bool) {
	s.relieving = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		if s.relieving = false; found {
			s.announce()
		}
	}()
	for l := targetsLane; l < lanes; l++ {
		if s.Lacking()&l.stream() == 0 {
			continue
		}
		for _, b := range s.aliveBatches(l) {
			if s.dropUnclaimed([]*batch{b}) {
				return true
			}
		}
	}
	for _, b := range s.aliveBatches(draftsLane) {
		for _, p := range b.parts {
			if _, waits := p.awaited(); waits {
				why := fmt.Sprintf("every stream has used up limits.bytes_in_flight, %v, and this is the oldest round that waits", config.Bytes(s.budget))
				s.failWaiting([]*batch{{parts: []*part{p}}}, s.separate, why)
				return true
			}
		}
	}
	return false
}

func (s *Session) charge(l lane, bytes int64) {
	s.lanes[l].used += bytes
	s.system.queued[l].Add(bytes)
	if bytes < 0 {
		s.announce()
	}
}

// batchDone returns a batch's cost. Verdicts keep theirs until they are taken, so a slow consumer holds back its own drafts.
func (s *Session) batchDone(b *batch) {
	cost := b.Bytes
	if b.lane != draftsLane {
		cost += b.overhead()
	}
	s.mu.Lock()
	s.lanes[b.lane].alive.Remove(b.place)
	b.answered = true
	s.charge(b.lane, -cost)
	s.announce()
	s.mu.Unlock()
	if b.lane == draftsLane {
		s.dropIfSpent()
	}
}

// leftDevice lets blocked streams look again once nothing runs.
func (s *Session) leftDevice() {
	if s.running.Add(-1) == 0 && (s.separate != 0 || s.elastic) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.elastic || s.stuck() {
			s.announce()
		}
	}
}

func (s *Session) aliveBatches(l lane) []*batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	var batches []*batch
	for e := s.lanes[l].alive.Front(); e != nil; e = e.Next() {
		batches = append(batches, e.Value.(*batch))
	}
	return batches
}

// tellWaiting has each row that waits for one of these streams dealt with by its actor, if it still waits by then.
func (s *Session) tellWaiting(batches []*batch, streams arrowio.Stream, order func(*request, *part)) (freed bool) {
	waits := func(p *part) bool {
		l, waits := p.awaited()
		return waits && streams&l.stream() != 0
	}
	w := s.system.newWave()
	for _, b := range batches {
		for _, p := range b.parts {
			if waits(p) {
				s.system.requests.tell(p.owner, w, func(r *request) {
					if waits(p) {
						order(r, p)
					}
				})
			}
		}
	}
	return w.finish()
}

func (s *Session) failWaiting(drafts []*batch, lacking arrowio.Stream, why string) {
	s.tellWaiting(drafts, lacking, func(r *request, p *part) { r.giveUp(p, why) })
}

func (s *Session) dropUnclaimed(batches []*batch) (dropped bool) {
	return s.tellWaiting(batches, arrowio.Drafts, func(r *request, p *part) {
		if s.closed.Load() || !r.spokenFor(p) {
			r.drop(p)
		}
	})
}

func (s *Session) dropAll() {
	for l := targetsLane; l < lanes; l++ {
		s.dropUnclaimed(s.aliveBatches(l))
	}
}

// dropIfSpent drops the parts that are left when the last round has its verdict.
func (s *Session) dropIfSpent() {
	if s.separate == 0 || !s.lanes[draftsLane].ended.Load() {
		return
	}
	s.mu.Lock()
	spent := s.lanes[draftsLane].alive.Len() == 0
	s.mu.Unlock()
	if spent {
		s.spent.Store(true)
		s.dropAll()
	}
}

// expireOverdue ends the waits that have passed the join deadline.
func (s *Session) expireOverdue() (next time.Duration) {
	now, period := s.system.now(), s.deadline.period
	s.mu.Lock()
	// Parts are not to blame for the time that their drafts were kept at the door.
	heldUntil := s.draftsHeldUntil
	if s.blocked(draftsLane) {
		heldUntil = now
	}
	s.mu.Unlock()
	for l := range lanes {
		var overdue []*batch
		for _, b := range s.aliveBatches(l) {
			since := b.arrived
			if l != draftsLane {
				since = max(since, heldUntil)
			}
			left := since + period - now
			if left <= 0 {
				overdue = append(overdue, b)
			}
			if next == 0 || max(left, 1) < next {
				next = max(left, 1)
			}
		}
		if l == draftsLane {
			s.failWaiting(overdue, s.separate, fmt.Sprintf("none came within timeouts.join, %v", period))
		} else {
			s.dropUnclaimed(overdue)
		}
	}
	return next
}
