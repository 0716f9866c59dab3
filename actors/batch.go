package actors

import (
	"container/list"
	"sync/atomic"
	"time"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// rowBytes is what a row costs its stream's budget besides its data: its entry, its round and its verdict.
const rowBytes = 1024

// Input is one decoded batch.
type Input struct {
	Entries []arrowio.Entry
	// Streams are those whose columns the batch has.
	Streams arrowio.Stream
	// Bytes is the memory that the batch keeps alive.
	Bytes int64
	// Owner is released once, when nothing can read the entries any more.
	Owner interface{ Release() }
}

// Answer is the verdicts of one drafts batch, in the order of its rows.
type Answer struct {
	Verdicts []arrowio.Verdict
	// Drafts holds the number of draft tokens in each round, without padding.
	Drafts []int32
}

// lane numbers a session's input streams.
type lane uint8

const (
	draftsLane lane = iota
	targetsLane
	masksLane
	lanes
)

func (l lane) stream() arrowio.Stream { return 1 << l }

// batch is an input on its way through the actors.
type batch struct {
	Input
	session *Session
	lane    lane
	arrived time.Duration
	// wave is the one that delivers the rows.
	wave *wave
	// parts has an element for each row. In a drafts batch they lie within rounds.
	parts  []*part
	rounds []round
	answer Answer

	// pending counts the rows that are not done with, and one for the door.
	pending atomic.Int32
	// readers counts the hung launches that may still read the batch, and one until pending is 0.
	readers atomic.Int32

	// place and answered are guarded by the session's lock.
	place    *list.Element
	answered bool
}

// part is one row of a batch.
type part struct {
	batch  *batch
	entry  *arrowio.Entry
	owner  *request
	number int64
	// round is nil unless this is a row of the drafts stream.
	round *round
	// awaits is 1 more than the lane whose row this one waits for, or 0. Only the owner writes it.
	awaits atomic.Uint32
	// next links the parts that wait under one key.
	next *part
}

// round is a row of the drafts stream, with all that gathers round it. It belongs to its
// request's actor, except while it is running, when it belongs to its worker.
type round struct {
	part
	targets, mask *part
	verdict       *arrowio.Verdict
	// later links the request's rounds in their order.
	later *round
	phase phase
	// starts is the directory's count of starting rounds when this one came.
	starts uint64
	// incomplete is set if a part never came, and refusal if the round is not to touch its request.
	incomplete, refusal *kernels.Error
	// drafts counts the draft tokens, and depth those of the longest path.
	drafts, depth int32
	// resent and withdrawn say why a round that is done did not run.
	resent, withdrawn bool
	// unknown is set if nothing was known of the id when the round began.
	unknown bool
	crashes uint8

	// job is what the device verifies.
	job     kernels.Round
	worker  *worker
	outcome outcome
	// wave is the one that brings the round back from its worker.
	wave *wave
}

type phase uint8

const (
	joining phase = iota
	joined
	running
	returned
)

func newBatch(session *Session, l lane, in Input) *batch {
	b := &batch{Input: in, session: session, lane: l, parts: make([]*part, len(in.Entries))}
	b.pending.Store(int32(len(in.Entries)) + 1)
	b.readers.Store(1)
	if l == draftsLane {
		b.makeRounds()
	} else {
		parts := make([]part, len(in.Entries))
		for i := range parts {
			b.parts[i] = &parts[i]
		}
	}
	for i, p := range b.parts {
		p.batch, p.entry, p.number = b, &in.Entries[i], in.Entries[i].Round
	}
	return b
}

// makeRounds gives the rounds, their verdicts and the verdicts' tokens one allocation each.
func (b *batch) makeRounds() {
	const usualDrafts = 16 // The few verdicts that accept more grow by themselves.
	room := func(i int) int { return min(len(b.Entries[i].Parts.Drafts), usualDrafts) }
	rows := len(b.Entries)
	size := rows
	for i := range rows {
		size += 2*room(i) + 1
	}
	ints := make([]int32, size)
	take := func(n int) []int32 {
		taken := ints[:0:n]
		ints = ints[n:]
		return taken
	}
	b.rounds = make([]round, rows)
	b.answer = Answer{Verdicts: make([]arrowio.Verdict, rows), Drafts: take(rows)[:rows]}
	for i := range b.rounds {
		r, drafts := &b.rounds[i], b.Entries[i].Parts.Drafts
		for len(drafts) > 0 && drafts[len(drafts)-1] == kernels.Padding {
			drafts = drafts[:len(drafts)-1]
		}
		r.round, r.verdict, r.drafts = r, &b.answer.Verdicts[i], int32(len(drafts))
		r.verdict.Round, r.verdict.Tokens, r.verdict.Path = b.Entries[i].Round, take(room(i)+1), take(room(i))
		b.parts[i], b.answer.Drafts[i] = &r.part, r.drafts
	}
}

// overhead is the part of a batch's cost that a drafts batch keeps until its verdicts are taken.
func (b *batch) overhead() int64 { return rowBytes * int64(len(b.parts)+1) }

// eachBatch visits the batch of each part that the round holds.
func (r *round) eachBatch(visit func(*batch)) {
	for _, p := range [...]*part{r.targets, r.mask, &r.part} {
		if p != nil {
			visit(p.batch)
		}
	}
}

// letGo gives up the parts of a round that has its verdict.
func (r *round) letGo() {
	r.job = kernels.Round{}
	r.eachBatch((*batch).partDone)
}

func (b *batch) partDone() {
	if b.pending.Add(-1) > 0 {
		return
	}
	system := b.session.system
	b.doneReading()
	if b.lane == draftsLane {
		system.count(b)
	}
	b.session.batchDone(b)
	system.batches.Done()
}

func (b *batch) doneReading() {
	if b.readers.Add(-1) == 0 {
		b.session.system.guard(b.Owner.Release)
	}
}

// copyVerdict reuses the memory of dst, and shares none with src.
func copyVerdict(dst, src *kernels.Verdict) {
	dst.Tokens, dst.Path = append(dst.Tokens[:0], src.Tokens...), append(dst.Path[:0], src.Path...)
	dst.Logprobs = append(dst.Logprobs[:0], src.Logprobs...)
	tokens, path, logprobs := dst.Tokens, dst.Path, dst.Logprobs
	*dst = *src
	dst.Tokens, dst.Path, dst.Logprobs, dst.TopLogprobs = tokens, path, logprobs, nil
	for _, top := range src.TopLogprobs {
		dst.TopLogprobs = append(dst.TopLogprobs, append([]kernels.TokenLogprob{}, top...))
	}
}
