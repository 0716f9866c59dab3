package actors

import (
	"context"
	"fmt"
	"math/bits"
	"time"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
)

// SessionOptions say how a session's rounds arrive.
type SessionOptions struct {
	// Separate are the streams that come apart from the drafts: targets, masks, both or neither.
	Separate arrowio.Stream
	// Elastic goes over a budget where waiting could not make room, and keeps timing out of the limit on requests.
	Elastic bool
	// Lockstep lets Put run one small launch on an idle CPU itself.
	Lockstep bool
	// Uncounted keeps the session out of the limit on streams.
	Uncounted bool
}

// Session is up to three input streams and their verdicts. It is safe for concurrent use.
type Session struct {
	system  *System
	options SessionOptions
	room    room
	joiner  joiner
	// joinDeadline rings when a row may have waited for timeouts.join.
	joinDeadline alarm
}

// Open starts a session, which the caller must close.
func (s *System) Open(options SessionOptions) (*Session, error) {
	if options.Separate&^(arrowio.Targets|arrowio.Masks) != 0 {
		return nil, fmt.Errorf("the separate streams are %v, expected targets, masks, both or neither", options.Separate)
	}
	session := &Session{
		system:  s,
		options: options,
		room:    room{system: s, budget: int64(s.limits.BytesInFlight), elastic: options.Elastic},
		joiner:  joiner{separate: options.Separate},
	}
	for absent := targetsStream; absent < streamCount; absent++ {
		if options.Separate&absent.bit() == 0 {
			session.room.streams[absent] = streamBudget{shut: true, ended: true}
			session.joiner.ended[absent] = true
		}
	}
	if options.Separate != 0 {
		session.room.relieve = session.relieve
		session.joinDeadline.init(s.options.Config.Timeouts.Join, session.expireJoins)
	}
	if err := s.addSession(session); err != nil {
		return nil, err
	}
	return session, nil
}

// countedStreams is the session's share of limits.streams.
func (s *Session) countedStreams() int {
	if s.options.Uncounted {
		return 0
	}
	return 1 + bits.OnesCount8(uint8(s.options.Separate))
}

// Put waits for room in the budget of the input's first stream, and delivers its rows.
// It takes over the input, and releases it even on an error.
func (s *Session) Put(ctx context.Context, in Input) error {
	b := newBatch(s, in)
	if err := s.room.admit(ctx, b); err != nil {
		in.Owner.Release()
		return err
	}
	d := s.system.newDelivery()
	if b.stream == draftsStream {
		s.deliverRounds(d, b)
	} else {
		s.passOn(d, s.joiner.addParts(b))
	}
	d.settle()
	s.joinDeadline.set()
	b.rowDone()
	// The batch has entered before the launch, so that a launch which hangs on this goroutine holds up nothing else.
	s.room.entered(b.stream)
	d.submit(s.options.Lockstep)
	return nil
}

func (s *Session) deliverRounds(d *delivery, b *batch) {
	s.system.requests.route(b)
	s.passOn(d, s.joiner.addRounds(b))
	for i := range b.rounds {
		round := &b.rounds[i]
		if round.owner != nil {
			round.delivery = d
			d.send(round.owner, arrival{round})
			continue
		}
		round.verdict.Unkeyed = true
		round.verdict.NoSeed = true
		round.verdict.Err = round.entry.Err
		d.answer(round)
	}
}

// passOn does what the joiner's result asks for.
func (s *Session) passOn(d *delivery, result joinResult) {
	for _, round := range result.joined {
		s.system.requests.wake(round.owner, d)
	}
	if len(result.dropped) > 0 && !s.room.closed.Load() {
		s.system.noteDropped(result.dropped)
	}
	for _, p := range result.dropped {
		p.batch.rowDone()
	}
}

// carryOut is passOn for an event that has no delivery yet.
func (s *Session) carryOut(result joinResult) {
	if !result.isEmpty() {
		d := s.system.newDelivery()
		s.passOn(d, result)
		d.finish()
	}
}

// relieve is the way out when every stream waits for its budget, and each holds rows that wait for another's.
func (s *Session) relieve() bool {
	result := s.joiner.relieve(fmt.Sprintf(
		"every stream has used up limits.bytes_in_flight, %v, and this is the oldest round that waits", config.Bytes(s.room.budget)))
	s.carryOut(result)
	return !result.isEmpty()
}

// expireJoins ends the waits that have passed timeouts.join, and returns the time to the next deadline, or 0.
func (s *Session) expireJoins() time.Duration {
	timeout := s.joinDeadline.period
	cutoff := s.system.now() - timeout
	// Parts are not to blame for the time that their drafts were kept out by the budget.
	partsSince := s.room.draftsLastWaited()
	result, oldest := s.joiner.expire(cutoff, partsSince, fmt.Sprintf("none came within timeouts.join, %v", timeout))
	s.carryOut(result)
	if oldest == 0 {
		return 0
	}
	return max(oldest-cutoff, 1)
}

// End says that these streams have no more batches. Rounds that lack a part of one fail as incomplete.
func (s *Session) End(streams arrowio.Stream) {
	for each := range streamCount {
		if streams&each.bit() != 0 {
			s.room.end(each)
			s.carryOut(s.joiner.end(each.bit()))
		}
	}
}

// DropUnclaimed drops the rows of targets or masks in these streams whose rounds have not come.
func (s *Session) DropUnclaimed(streams arrowio.Stream) { s.carryOut(s.joiner.dropUnclaimed(streams)) }

// Lacking returns the streams that a round is waiting for.
func (s *Session) Lacking() arrowio.Stream { return s.joiner.lackingStreams() }

// Next waits for the verdicts of the oldest drafts batch. After the last it returns io.EOF.
func (s *Session) Next(ctx context.Context) (Answer, error) {
	answer, held, err := s.room.nextAnswer(ctx)
	s.system.resume(held)
	return answer, err
}

// Close withdraws the rounds that have not reached a device, as if they had
// never been sent. It does not wait for the others. Requests stay live.
func (s *Session) Close() {
	s.system.resume(s.room.close())
	if s.options.Separate != 0 {
		s.joinDeadline.stop()
		s.carryOut(s.joiner.end(arrowio.AllStreams))
	}
	s.system.removeSession(s)
}
