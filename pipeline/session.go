package pipeline

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/actors"
	"github.com/draftgate/draftgate/arrowio"
)

// SessionOptions say how a session's rounds arrive. The zero value is one stream with all the columns.
type SessionOptions struct {
	// Separate are the streams that come apart from the drafts: arrowio.Targets|arrowio.Masks
	// for three producers, and arrowio.Targets for two without masks.
	Separate arrowio.Stream
	// Elastic is for trusted input whose streams are all fed by one goroutine, as in a replay.
	// Put then waits only while a device or Next can make room, and otherwise goes over the budget.
	Elastic bool
	// Lockstep is for a caller that waits for each batch's verdicts before it does anything else.
	// Put may then verify a few rounds on an idle CPU itself, which saves waking two threads.
	Lockstep bool
	// Regions, if set, resolves this session's *_ref columns in place of those of [WithRegions].
	Regions arrowio.Regions
}

// Session joins up to three input streams, and answers each drafts batch with
// one batch of verdicts, in order. Many batches can be in flight. It is safe
// for concurrent use: give each stream, and Next, a goroutine of its own.
type Session struct {
	stage    *Stage
	inner    *actors.Session
	separate arrowio.Stream
	// idType is 1 more than the arrowio.IDType of the drafts, or 0 before their schema is known.
	idType                 atomic.Uint32
	drafts, targets, masks decoderCache
	unwatch                func() bool
}

// Open starts a session, which lasts until it is closed or ctx ends.
// Requests belong to the stage, and outlive it.
func (s *Stage) Open(ctx context.Context, options SessionOptions) (*Session, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	inner, err := s.system.Open(actors.SessionOptions{
		Separate: options.Separate,
		Elastic:  options.Elastic,
		Lockstep: options.Lockstep,
	})
	if err != nil {
		return nil, err
	}
	session := &Session{stage: s, inner: inner, separate: options.Separate}
	session.unwatch = context.AfterFunc(ctx, inner.Close)
	session.drafts.regions = options.Regions
	session.targets.regions = options.Regions
	session.masks.regions = options.Regions
	return session, nil
}

// input returns the decoders of one of the session's inputs, and the streams whose columns it must have.
func (s *Session) input(stream arrowio.Stream) (*decoderCache, arrowio.Stream, error) {
	switch {
	case stream == arrowio.Drafts || stream == arrowio.AllStreams && s.separate == 0:
		return &s.drafts, (arrowio.Drafts | arrowio.Targets) &^ s.separate, nil
	case stream == arrowio.Targets && s.separate&stream != 0:
		return &s.targets, stream, nil
	case stream == arrowio.Masks && s.separate&stream != 0:
		return &s.masks, stream, nil
	}
	return nil, 0, fmt.Errorf("the session has no stream %q: its streams are %v", stream, arrowio.Drafts|s.separate)
}

// Expect checks the schema of a stream before its first batch. It is optional.
// After the drafts' schema, IDType is known even if no batch follows.
func (s *Session) Expect(stream arrowio.Stream, schema *arrow.Schema) error {
	cache, columns, err := s.input(stream)
	if err != nil {
		return err
	}
	decoder, err := s.stage.decoder(cache, schema, columns)
	if err != nil || cache != &s.drafts {
		return err
	}
	id := uint32(decoder.IDType()) + 1
	if !s.idType.CompareAndSwap(0, id) && s.idType.Load() != id {
		expected := arrowio.VerdictSchema(s.IDType()).Field(0).Type
		return fmt.Errorf("request_id has another type than in the session's earlier drafts, expected %v", expected)
	}
	return nil
}

// IDType returns how the verdicts spell request_id, which follows the drafts. See [arrowio.VerdictSchema].
func (s *Session) IDType() arrowio.IDType { return arrowio.IDType(max(s.idType.Load(), 1) - 1) }

// Put adds a batch to one stream, and waits while that stream's budget is used
// up. A stream with all the columns is arrowio.AllStreams, or arrowio.Drafts.
// After an error none of the batch was taken, and the session can go on.
//
// The record stays the caller's, and is retained for as long as a device may read it.
func (s *Session) Put(ctx context.Context, stream arrowio.Stream, record arrow.Record) error {
	if err := s.Expect(stream, record.Schema()); err != nil {
		return err
	}
	cache, columns, _ := s.input(stream)
	in, _, err := s.stage.decode(cache, record, columns)
	if err != nil {
		return err
	}
	return s.inner.Put(ctx, in)
}

// End says that these streams have no more batches. Rounds that lack a part of one fail as incomplete.
func (s *Session) End(streams arrowio.Stream) { s.inner.End(streams) }

// DropUnclaimed drops the rows of targets or masks in these streams whose rounds have not come. Call it when
// their producer is lost, so that its rows are not joined to the drafts of a successor that uses the same ids.
func (s *Session) DropUnclaimed(streams arrowio.Stream) { s.inner.DropUnclaimed(streams) }

// Lacking returns the streams that a round is waiting for. A round waits for its targets before its mask.
func (s *Session) Lacking() arrowio.Stream { return s.inner.Lacking() }

// Next waits for the verdicts of the oldest drafts batch, which the caller releases.
// Once the drafts have ended and all are answered it returns io.EOF.
func (s *Session) Next(ctx context.Context) (arrow.Record, error) {
	answer, err := s.NextAnswer(ctx)
	if err != nil {
		return nil, err
	}
	return arrowio.EncodeVerdicts(s.stage.allocator, s.IDType(), answer.Verdicts), nil
}

// NextAnswer is Next for a caller that wants Go values. They are the caller's to keep.
func (s *Session) NextAnswer(ctx context.Context) (Answer, error) { return s.inner.Next(ctx) }

// Close withdraws the rounds that have not reached a device, as if they had never
// been sent, and does not wait for the others. Closing twice does nothing.
func (s *Session) Close() {
	s.unwatch()
	s.inner.Close()
}
