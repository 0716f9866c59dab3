package cuda

import (
	"cmp"
	"errors"
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// runner is the [rowop.Device]. It gives each job of a batch one block, and
// waits once for them all. Its methods need the context to be current.
type runner struct {
	stream
	verifier *staging.Verifier

	// The rest is scratch for one launch.
	jobs []jobRecord
	// resultWords counts the results of those jobs, and widest is their widest row.
	resultWords, widest int
	excluded            []rowop.TokenWeight
	jobsAddr            uint64
	reads               readsParameters

	maskedRows []maskedRow
	bitmask    bitmaskParameters
	// arrivals is the counter by which a bitmask's last block knows itself.
	arrivals  uint64
	fetchArgs [4]uintptr
}

func (r *runner) open(g *gpu) (err error) {
	// bounceBytes is the pinned memory through which pageable rows pass.
	const bounceBytes = 16 << 20
	if err := r.stream.open(g, bounceBytes); err != nil {
		return err
	}
	r.verifier = staging.NewVerifier(g.name, r, r.area)
	r.arrivals, err = g.Alloc(4)
	if err != nil {
		return err
	}
	return g.Write(r.arrivals, make([]byte, 4))
}

func (r *runner) close() error {
	if r.gpu == nil {
		return nil
	}
	return errors.Join(r.stream.close(), r.release(r.free, uintptr(r.arrivals)))
}

// Features implements [rowop.Extended].
func (r *runner) Features() rowop.Features { return rowop.Races | rowop.Ranks | rowop.FilterOrders }

// Run implements [rowop.Device].
func (r *runner) Run(batch *rowop.Batch) error {
	if batch.Empty() {
		return nil
	}
	r.encode(batch)
	if err := r.area.Flush(); err != nil {
		return err
	}
	// The mailbox gets the jobs, the addresses to read, the jobs' results, and the elements that were read.
	jobWords := len(staging.Bytes(r.jobs)) / 8
	room, err := r.take(jobWords + len(batch.Reads) + r.resultWords + len(batch.Reads))
	if err != nil {
		return err
	}
	addresses := room.from(jobWords)
	results := addresses.from(len(batch.Reads))
	results.markPending()
	if err := r.launchJobs(room, results); err != nil {
		return err
	}
	if err := r.launchReads(batch.Reads, addresses, results.from(r.resultWords)); err != nil {
		return err
	}
	if err := r.await(results.words); err != nil {
		return err
	}
	decode(batch, results.words)
	return nil
}

func (r *runner) launchJobs(room, results mapped) error {
	const threadTokens = 16
	if len(r.jobs) == 0 {
		return nil
	}
	for i := range r.jobs {
		r.jobs[i].results += results.addr
	}
	copy(staging.Bytes(room.words), staging.Bytes(r.jobs))
	r.jobsAddr = room.addr
	shape := launchShape{blocks: len(r.jobs), threads: threadsFor(r.widest, threadTokens)}
	return r.enqueue(r.runJobs, shape, unsafe.Pointer(&r.jobsAddr))
}

func (r *runner) launchReads(reads []*rowop.Read, addresses, results mapped) error {
	if len(reads) == 0 {
		return nil
	}
	for i, read := range reads {
		addresses.words[i] = read.Addr | uint64(read.Size/4)
	}
	r.reads = readsParameters{addresses: addresses.addr, results: results.addr, count: uint64(len(reads))}
	threads := threadsFor(len(reads), 1)
	return r.enqueue(r.readElements, launchShape{blocks: ceilDiv(len(reads), threads), threads: threads}, unsafe.Pointer(&r.reads))
}

// encode lists the jobs in the order in which decode expects their results.
func (r *runner) encode(batch *rowop.Batch) {
	r.jobs = r.jobs[:0]
	r.resultWords = 0
	r.widest = 0
	for _, draw := range batch.Draws {
		job := r.addJob(drawOperation, draw.P, drawResults)
		job.random = draw.Random
		r.setFixed(job, draw.Fixed)
		if draw.Q != nil {
			job.q = r.encodeLaw(draw.Q)
			job.beta = draw.Beta
		}
	}
	for _, race := range batch.Races {
		job := r.addJob(raceOperation, race.P, raceResults)
		job.random = race.Key
		job.position = race.Position
		r.excluded = r.excluded[:0]
		for _, token := range race.Without {
			r.excluded = append(r.excluded, rowop.TokenWeight{Token: token})
		}
		r.setFixed(job, r.excluded)
	}
	for _, top := range batch.Tops {
		r.addJob(topOperation, top.Law, top.N).topCount = uint32(top.N)
	}
	for _, rank := range batch.Ranks {
		r.addJob(rankOperation, rank.Law, rankResults).least = rank.Value
	}
	for _, law := range batch.Laws {
		r.addJob(summarizeOperation, law, summaryResults)
	}
}

// addJob gives the job the offset of its results. They get their address when the job is launched.
func (r *runner) addJob(operation rowOperation, law *rowop.Law, resultWords int) *jobRecord {
	r.jobs = append(r.jobs, jobRecord{operation: operation, p: r.encodeLaw(law), results: uint64(8 * r.resultWords)})
	r.resultWords += resultWords
	r.widest = max(r.widest, law.Values.Len())
	return &r.jobs[len(r.jobs)-1]
}

func (r *runner) setFixed(job *jobRecord, fixed []rowop.TokenWeight) {
	job.fixed = r.area.Place(staging.Bytes(fixed), 4)
	job.fixedCount = uint32(len(fixed))
}

func (r *runner) encodeLaw(l *rowop.Law) lawRecord {
	record := lawRecord{
		values:      r.area.Locate(&l.Values),
		width:       uint32(l.Values.Len()),
		dtype:       l.Values.Type(),
		kind:        l.Kind,
		lenient:     l.Lenient,
		seen:        r.area.Share(staging.Bytes(l.Edits.Seen), 4),
		seenCount:   uint32(len(l.Edits.Seen)),
		own:         r.area.Place(staging.Bytes(l.Edits.Own), 4),
		ownCount:    uint32(len(l.Edits.Own)),
		penalties:   l.Edits.Penalties,
		scale:       l.Scale,
		filterScale: cmp.Or(l.FilterScale, l.Scale),
		floor:       l.Floor,
		topK:        uint32(l.TopK),
		topP:        l.TopP,
		order:       l.Order,
		max:         l.Max,
		cutoff:      l.Cutoff,
	}
	record.mask, record.maskWords = locateMask(r.area, &l.Mask)
	record.allowed, record.allowedWords = locateMask(r.area, &l.Allowed)
	return record
}

func locateMask(area *staging.Area, mask *kernels.Row) (addr uint64, words uint32) {
	if mask.IsNull() {
		return 0, anyWords
	}
	return area.Locate(mask), maskWords(mask.Len())
}

func decode(batch *rowop.Batch, results []uint64) {
	next := func(words int) []uint64 {
		taken := results[:words]
		results = results[words:]
		return taken
	}
	for _, draw := range batch.Draws {
		words := next(drawResults)
		draw.Total = words[0]
		draw.Token = int32(words[1])
	}
	for _, race := range batch.Races {
		race.Token = int32(next(raceResults)[0])
	}
	for _, top := range batch.Tops {
		top.Found = 0
		for i, word := range next(top.N) {
			top.Best[i] = tokenValue(word)
			if top.Best[i].Value != rowop.Absent {
				top.Found++
			}
		}
	}
	for _, rank := range batch.Ranks {
		rank.Count = int32(next(rankResults)[0])
	}
	for _, law := range batch.Laws {
		law.Summary = decodeSummary(next(summaryResults))
	}
	for i, read := range batch.Reads {
		read.Bits = uint32(results[i])
	}
}

func decodeSummary(words []uint64) rowop.Summary {
	best := tokenValue(words[0])
	if best.Value > math.MaxFloat32 {
		return rowop.Summary{Invalid: best.Token}
	}
	cutoff := math.Float32frombits(uint32(words[1]))
	return rowop.Summary{Invalid: -1, Max: best.Value, Argmax: best.Token, Cutoff: cutoff, Total: words[2]}
}

func tokenValue(word uint64) rowop.TokenValue {
	return rowop.TokenValue{Token: int32(word), Value: math.Float32frombits(uint32(word >> 32))}
}
