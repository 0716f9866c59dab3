package actors

import (
	"container/list"
	"context"
	"fmt"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// SessionOptions say how a session's rounds arrive.
type SessionOptions struct {
	// Separate are the streams that come apart from the drafts: targets, masks, both or neither.
	Separate arrowio.Stream
	// Elastic goes over a budget where waiting could not make room, and keeps timing out of the limit on requests.
	Elastic bool
	// Lockstep lets Put lend its goroutine to an idle CPU, for one small launch.
	Lockstep bool
	// Uncounted keeps the session out of the limit on streams.
	Uncounted bool
}

// Session is up to three input streams and their verdicts. It is safe for concurrent use.
type Session struct {
	system   *System
	separate arrowio.Stream
	streams  int
	budget   int64
	elastic  bool
	lockstep bool
	deadline alarm

	// closed is set once no one will read a verdict, and spent once no round is left to claim a part.
	closed, spent atomic.Bool
	// running counts the rounds that are at a device or being recorded.
	running atomic.Int32

	mu    sync.Mutex
	lanes [lanes]laneState
	// untaken lists the drafts batches whose verdicts Next has not returned.
	untaken list.List
	// changed is closed at the next change, if anyone waits for one.
	changed chan struct{}
	// relieving is set while a blocked stream is making room.
	relieving bool
	// draftsHeldUntil is when the drafts stream last waited for its budget.
	draftsHeldUntil time.Duration
}

type laneState struct {
	// ended is set once the last batch has been delivered.
	ended atomic.Bool
	// awaited counts the rows that wait for a row of this lane.
	awaited atomic.Int64

	// shut admits no more batches, and entering is set while one is at the door.
	shut, entering bool
	// used is the budget taken, and wanted is the cost of the batch that waits for more.
	used, wanted int64
	// alive lists the batches that are not done with, oldest first.
	alive list.List
}

// Open starts a session, which the caller must close.
func (s *System) Open(options SessionOptions) (*Session, error) {
	if options.Separate&^(arrowio.Targets|arrowio.Masks) != 0 {
		return nil, fmt.Errorf("the separate streams are %v, expected targets, masks, both or neither", options.Separate)
	}
	cfg := &s.options.Config
	session := &Session{system: s, separate: options.Separate, budget: int64(cfg.Limits.BytesInFlight), elastic: options.Elastic, lockstep: options.Lockstep}
	if !options.Uncounted {
		session.streams = 1 + bits.OnesCount8(uint8(options.Separate))
	}
	if options.Separate != 0 {
		session.deadline.period, session.deadline.ring = cfg.Timeouts.Join, session.expireOverdue
	}
	for l := targetsLane; l < lanes; l++ {
		session.lanes[l].shut = options.Separate&l.stream() == 0
		session.lanes[l].ended.Store(session.lanes[l].shut)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return nil, fmt.Errorf("the stage is %w", ErrClosed)
	}
	if s.streams+session.streams > cfg.Limits.Streams {
		return nil, kernels.Errorf(kernels.TooLarge, "the session makes %d open streams, and limits.streams is %d", s.streams+session.streams, cfg.Limits.Streams)
	}
	s.streams += session.streams
	s.sessions[session] = struct{}{}
	return session, nil
}

// laneOf returns the lane of a batch that has the columns of these streams.
func laneOf(streams arrowio.Stream) lane { return lane(bits.TrailingZeros8(uint8(streams))) }

// Put waits for room in the budget of the input's first stream, and delivers its rows.
// It takes over the input, and releases it even on an error.
func (s *Session) Put(ctx context.Context, in Input) error {
	b := newBatch(s, laneOf(in.Streams), in)
	if err := s.admit(ctx, b); err != nil {
		in.Owner.Release()
		return err
	}
	b.wave = s.system.newWave()
	s.system.requests.route(b)
	for _, p := range b.parts {
		switch {
		case p.owner != nil:
			b.wave.send(p.owner, p)
		case p.round != nil:
			v := p.round.verdict
			v.Unkeyed, v.NoSeed, v.Err = true, true, p.entry.Err
			b.wave.answered(p.round)
		default:
			gather(b.wave, &b.wave.dropped, p)
		}
	}
	b.wave.lends = s.lockstep
	b.wave.finish()
	s.deadline.set()
	b.partDone()
	s.mu.Lock()
	s.lanes[b.lane].entering = false
	s.announce()
	s.mu.Unlock()
	return nil
}

// End says that these streams have no more batches. Rounds that lack a part of one fail as incomplete.
func (s *Session) End(streams arrowio.Stream) {
	for l := range lanes {
		if streams&l.stream() != 0 {
			s.end(l)
		}
	}
}

func (s *Session) end(l lane) {
	state := &s.lanes[l]
	s.mu.Lock()
	state.shut = true
	s.announce()
	for state.entering {
		_ = s.awaitChange(context.Background())
	}
	state.ended.Store(true)
	s.announce()
	s.mu.Unlock()
	if l != draftsLane && state.awaited.Load() > 0 {
		s.failWaiting(s.aliveBatches(draftsLane), l.stream(), s.endedWithout(l))
	}
	s.dropIfSpent()
}

func (s *Session) endedWithout(l lane) string {
	if s.separate&l.stream() == 0 {
		return "masked is true, and the input has neither a mask column nor a stream of masks"
	}
	return "that stream ended without it"
}

// Lacking returns the streams that a round is waiting for.
func (s *Session) Lacking() (streams arrowio.Stream) {
	for l := targetsLane; l < lanes; l++ {
		if s.lanes[l].awaited.Load() > 0 {
			streams |= l.stream()
		}
	}
	return streams
}

// Next waits for the verdicts of the oldest drafts batch. After the last it returns io.EOF.
func (s *Session) Next(ctx context.Context) (Answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch oldest := s.untaken.Front(); {
		case s.closed.Load():
			return Answer{}, fmt.Errorf("the session is %w", ErrClosed)
		case s.hasAnswer():
			b := s.untaken.Remove(oldest).(*batch)
			s.charge(draftsLane, -b.overhead())
			return b.answer, nil
		case oldest == nil && s.lanes[draftsLane].ended.Load():
			return Answer{}, io.EOF
		}
		if err := s.awaitChange(ctx); err != nil {
			return Answer{}, err
		}
	}
}

func (s *Session) hasAnswer() bool {
	oldest := s.untaken.Front()
	return oldest != nil && oldest.Value.(*batch).answered
}

func (s *Session) awaitAnswers(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for err == nil && s.lanes[draftsLane].alive.Len() > 0 {
		err = s.awaitChange(ctx)
	}
	return err
}

// Close withdraws the rounds that have not reached a device, as if they had
// never been sent. It does not wait for the others. Requests stay live.
func (s *Session) Close() {
	s.mu.Lock()
	again := s.closed.Swap(true)
	for l := range s.lanes {
		s.lanes[l].shut = true
	}
	for s.untaken.Len() > 0 {
		s.charge(draftsLane, -s.untaken.Remove(s.untaken.Front()).(*batch).overhead())
	}
	s.announce()
	s.mu.Unlock()
	if again {
		return
	}
	if s.separate != 0 {
		s.deadline.stop()
		s.failWaiting(s.aliveBatches(draftsLane), s.separate, "the session was closed")
		s.dropAll()
	}
	s.system.mu.Lock()
	defer s.system.mu.Unlock()
	s.system.streams -= s.streams
	delete(s.system.sessions, s)
}

func (s *Session) awaitChange(ctx context.Context) error { return s.await(ctx, s.watch()) }

func (s *Session) watch() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// await is called with mu held, and gives it up while it waits.
func (s *Session) await(ctx context.Context, changed <-chan struct{}) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Session) announce() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
