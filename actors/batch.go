package actors

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/draftgate/draftgate/arrowio"
)

// Input is one decoded batch.
type Input struct {
	Entries []arrowio.Entry
	// Streams are those whose columns the batch has.
	Streams arrowio.Stream
	// Bytes is the memory that the batch keeps alive.
	Bytes int64
	// CopiedBytes is the part of Bytes that decoding added. It does not count against limits.batch_bytes.
	CopiedBytes int64
	// Recorded is set for a batch of a recording. A repeated round without settings then has those of
	// its original, because the stage that recorded it took it for a resend.
	Recorded bool
	// Owner is released once, when nothing can read the entries any more.
	Owner interface{ Release() }
}

// Answer is the verdicts of one drafts batch, in the order of its rows.
type Answer struct {
	Verdicts []arrowio.Verdict
	// Drafts holds the number of draft tokens in each round, without padding.
	Drafts []int32
}

// stream numbers a session's input streams, to index arrays with.
type stream uint8

const (
	draftsStream stream = iota
	targetsStream
	masksStream
	streamCount
)

// streamOf returns the stream that carries a batch with these columns.
func streamOf(columns arrowio.Stream) stream { return stream(bits.TrailingZeros8(uint8(columns))) }

func (s stream) bit() arrowio.Stream { return 1 << s }

// rowBytes is what a row costs its stream's budget besides its data: its entry, its round and its verdict.
const rowBytes = 1024

// batch is an input on its way through the stage.
type batch struct {
	Input
	session *Session
	stream  stream
	arrived time.Duration
	// rounds and answer have an element for each row of a drafts batch. Other batches have none.
	rounds []round
	answer Answer

	// pending counts the rows that are still in use, and one more until Put is done.
	pending atomic.Int32
	// readers counts the hung launches that may still read the batch, and one more until pending is 0.
	readers atomic.Int32

	// The room's lock guards the rest.
	answered   bool
	nextUnread *batch
	// stateBytes is the memory that is set aside for the states in the answer.
	stateBytes int64
}

func newBatch(session *Session, in Input) *batch {
	b := &batch{Input: in, session: session, stream: streamOf(in.Streams)}
	b.pending.Store(int32(len(in.Entries)) + 1)
	b.readers.Store(1)
	if b.stream == draftsStream {
		b.makeRounds()
	}
	return b
}

// makeRounds gives the rounds, their verdicts and the verdicts' tokens one allocation each.
func (b *batch) makeRounds() {
	const usualAccepted = 16 // The few verdicts that accept more grow by themselves.
	pathCapacity := func(i int) int { return min(len(b.Entries[i].Parts.Drafts), usualAccepted) }
	rows := len(b.Entries)
	size := rows
	for i := range rows {
		size += 2*pathCapacity(i) + 1
	}
	free := make([]int32, size)
	take := func(capacity int) []int32 {
		taken := free[:0:capacity]
		free = free[capacity:]
		return taken
	}

	b.rounds = make([]round, rows)
	b.answer = Answer{Verdicts: make([]arrowio.Verdict, rows), Drafts: take(rows)[:rows]}
	for i := range b.rounds {
		entry := &b.Entries[i]
		verdict := &b.answer.Verdicts[i]
		verdict.Round = entry.Round
		verdict.Tokens = take(pathCapacity(i) + 1)
		verdict.Path = take(pathCapacity(i))

		r := &b.rounds[i]
		r.part = part{batch: b, entry: entry}
		r.verdict = verdict
		r.drafts = countDrafts(&entry.Parts)
		b.answer.Drafts[i] = r.drafts
	}
}

// overhead is the part of a batch's cost that a drafts batch keeps until its verdicts are read.
func (b *batch) overhead() int64 { return rowBytes * int64(len(b.Entries)+1) }

// rowDone counts pending down, and finishes the batch with its last row.
func (b *batch) rowDone() {
	if b.pending.Add(-1) > 0 {
		return
	}
	system := b.session.system
	b.readerDone()
	if b.stream == draftsStream {
		system.countRounds(b)
	}
	b.session.room.finish(b)
	system.batches.Done()
}

func (b *batch) readerDone() {
	if b.readers.Add(-1) == 0 {
		b.session.system.guard(b.Owner.Release)
	}
}
