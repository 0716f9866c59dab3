package actors

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/draftgate/draftgate/kernels"
)

// room bounds the memory of one session. It admits each batch against its
// stream's byte budget, and keeps the answers until they are read. Answers stay
// charged to the drafts, so a slow reader holds back its own producer and no other.
type room struct {
	system *System
	// budget is limits.bytes_in_flight, which each stream has to itself.
	budget int64
	// elastic goes over the budget where waiting could not make room.
	elastic bool
	// relieve, if set, gives up on some row that waits for another, and reports whether there was one.
	relieve func() bool

	// closed is set once no one will read a verdict.
	closed atomic.Bool
	// active counts the rounds that will move on without help from the session's
	// producers or its reader, such as those at a device or being recorded.
	active atomic.Int32

	mu      sync.Mutex
	streams [streamCount]streamBudget
	// oldest and newest are the ends of the list of drafts batches whose answers have not been read.
	oldest, newest *batch
	// changed is closed at the next change, if anyone waits for one.
	changed chan struct{}
	// relieving is set while relieve runs.
	relieving bool
	// draftsWaitedUntil is when the drafts last waited for their budget.
	draftsWaitedUntil time.Duration
	states            stateBudget
}

type streamBudget struct {
	// shut admits no more batches, and ended is set once the last one has been delivered.
	shut, ended bool
	// entering is set from a batch's turn at admit until its delivery is over, which keeps the batches in order.
	entering bool
	// used is the budget taken, and wanted is the cost of the batch that waits for more.
	used, wanted int64
	// unfinished counts the admitted batches that have rows in use.
	unfinished int
}

// admit waits until the batch fits, and charges it. After success the caller delivers the batch and calls entered.
func (r *room) admit(ctx context.Context, b *batch) error {
	size := b.Bytes - b.CopiedBytes
	if limit := r.system.limits.BatchBytes; size > int64(limit) {
		return kernels.Errorf(kernels.TooLarge, "the batch has %d bytes, and limits.batch_bytes is %v", size, limit)
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	budget := &r.streams[b.stream]
	for budget.entering {
		if err := r.await(ctx, r.nextChange()); err != nil {
			return err
		}
	}
	cost := b.Bytes + b.overhead()
	budget.entering = true
	budget.wanted = cost
	err := r.awaitBudget(ctx, b)
	budget.wanted = 0
	if err != nil {
		budget.entering = false
		r.announce()
		return err
	}

	r.system.batches.Add(1)
	budget.unfinished++
	r.charge(b.stream, cost)
	b.arrived = r.system.now()
	if b.stream == draftsStream {
		r.addUnread(b)
	}
	return nil
}

// entered lets the stream's next batch have its turn.
func (r *room) entered(s stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams[s].entering = false
	r.announce()
}

func (r *room) awaitBudget(ctx context.Context, b *batch) error {
	for !r.streams[b.stream].shut {
		if !r.mustWait(b) {
			return nil
		}
		// Relief gives up the lock, and a change in that time must not be slept through.
		changed := r.nextChange()
		if r.deadlocked() && r.tryRelief() {
			continue
		}
		err := r.await(ctx, changed)
		if b.stream == draftsStream {
			r.draftsWaitedUntil = r.system.now()
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("the %v stream is %w", b.stream.bit(), ErrClosed)
}

func (r *room) mustWait(b *batch) bool {
	if !r.elastic {
		return r.blocked(b.stream)
	}
	isDrafts := b.stream == draftsStream
	if r.active.Load() == 0 {
		// Only the reader can make room now, and only for drafts.
		return isDrafts && r.blocked(b.stream) && r.hasAnswer()
	}
	// Near a limit on requests, whether one is refused must not depend on how far the earlier ones have got.
	return r.blocked(b.stream) || isDrafts && r.system.requests.nearLimit(len(b.rounds))
}

// blocked reports whether a batch waits for the stream's budget. An empty stream admits any batch.
func (r *room) blocked(s stream) bool {
	budget := &r.streams[s]
	return budget.wanted > 0 && budget.used > 0 && budget.used+budget.wanted > r.budget
}

// deadlocked reports whether every stream is blocked, and neither a device nor the reader can change that.
func (r *room) deadlocked() bool {
	for s := range streamCount {
		if !r.blocked(s) && !r.streams[s].ended {
			return false
		}
	}
	return !r.elastic && !r.relieving && r.active.Load() == 0 && !r.hasAnswer()
}

// tryRelief gives up the lock while relieve runs.
func (r *room) tryRelief() bool {
	if r.relieve == nil {
		return false
	}
	r.relieving = true
	r.mu.Unlock()
	found := r.relieve()
	r.mu.Lock()
	r.relieving = false
	if found {
		r.announce()
	}
	return found
}

func (r *room) charge(s stream, bytes int64) {
	r.streams[s].used += bytes
	r.system.queued[s].Add(bytes)
}

// finish returns the cost of a batch whose rows are no longer in use.
func (r *room) finish(b *batch) {
	cost := b.Bytes
	if b.stream != draftsStream {
		cost += b.overhead()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	b.answered = true
	r.streams[b.stream].unfinished--
	r.charge(b.stream, -cost)
	r.announce()
}

// deactivate counts active down. Once nothing is active, a stream that waits may have to do something else.
func (r *room) deactivate() {
	if r.active.Add(-1) > 0 || r.relieve == nil && !r.elastic {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.elastic || r.deadlocked() {
		r.announce()
	}
}

// end admits no more batches to a stream, and waits for the one that is being delivered.
func (r *room) end(s stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams[s].shut = true
	r.announce()
	for r.streams[s].entering {
		_ = r.await(context.Background(), r.nextChange()) // That context never ends.
	}
	r.streams[s].ended = true
	r.announce()
}

// draftsLastWaited returns the latest time at which the drafts were kept out, which may be now.
func (r *room) draftsLastWaited() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.blocked(draftsStream) {
		return r.system.now()
	}
	return r.draftsWaitedUntil
}

// nextAnswer waits for the oldest answer. It also returns the rounds that were held until that was read.
func (r *room) nextAnswer(ctx context.Context) (answer Answer, held []*round, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		switch {
		case r.closed.Load():
			return Answer{}, nil, fmt.Errorf("the session is %w", ErrClosed)
		case r.hasAnswer():
			return r.removeOldest().answer, r.takeHeld(), nil
		case r.oldest == nil && r.streams[draftsStream].ended:
			return Answer{}, nil, io.EOF
		}
		if err := r.await(ctx, r.nextChange()); err != nil {
			return Answer{}, nil, err
		}
	}
}

// awaitVerdicts waits until every admitted round has its verdict, read or not.
func (r *room) awaitVerdicts(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.streams[draftsStream].unfinished > 0 {
		if err := r.await(ctx, r.nextChange()); err != nil {
			return err
		}
	}
	return nil
}

// close admits nothing more and drops the unread answers. It returns the rounds that were held.
func (r *room) close() (held []*round) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed.Store(true)
	for s := range r.streams {
		r.streams[s].shut = true
	}
	for r.oldest != nil {
		r.removeOldest()
	}
	r.announce()
	return r.takeHeld()
}

func (r *room) hasAnswer() bool { return r.oldest != nil && r.oldest.answered }

func (r *room) addUnread(b *batch) {
	if r.oldest == nil {
		r.oldest = b
	} else {
		r.newest.nextUnread = b
	}
	r.newest = b
}

func (r *room) removeOldest() *batch {
	b := r.oldest
	r.oldest = b.nextUnread
	b.nextUnread = nil
	if r.oldest == nil {
		r.newest = nil
	}
	r.charge(draftsStream, -b.overhead())
	r.states.used -= b.stateBytes
	r.announce()
	return b
}

// nextChange, await and announce are a condition variable that heeds a context. Each is called with the lock held.
func (r *room) nextChange() <-chan struct{} {
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

func (r *room) await(ctx context.Context, changed <-chan struct{}) error {
	r.mu.Unlock()
	defer r.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *room) announce() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}
