package ascend

import (
	"errors"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// bounceBytes is the pinned memory through which host rows and records pass.
const bounceBytes = 16 << 20

// runner is the [rowop.Device]. It writes a batch's jobs as records, queues the passes that they need, and waits once,
// for all their results. Its methods need the context to be current.
type runner struct {
	link
	// area holds what must last for a whole call of the rules: host rows, edits, and what is known of each law's tiles.
	area   *staging.Area
	bounce []byte
	// results and scratch hold what the kernels write in one batch: for the host, and for later passes.
	results mirror
	scratch arena

	// placed has an entry for each law of the call, by its Slot.
	placed  []placedLaw
	buckets bucketPlacer

	// The rest is the current batch. Each list of records has what to do with each one's result beside it.
	laws       []lawRecord
	jobs       []jobRecord
	jobTargets []jobTarget
	queries    []queryRecord
	addresses  []uint64
	// tiles is the most in any of its rows.
	tiles int

	patches []patchRecord
	zeros   []byte
	best    rowop.List
}

var _ rowop.Extended = (*runner)(nil)

// open leaves a runner that can be closed, even if it fails.
func (r *runner) open(on stream) error {
	r.stream = on
	var err error
	r.bounce, err = r.allocPinned(bounceBytes)
	if err != nil {
		return err
	}
	r.area = staging.New(&r.link, r.bounce, uint64(hostAddr(r.bounce)))
	return nil
}

// close needs the stream to be idle.
func (r *runner) close() error {
	if r.area == nil {
		return nil
	}
	return errors.Join(r.area.Reset(0), r.results.free(r.npu), r.scratch.free(r.npu), r.freePinned(r.bounce))
}

// Features implements [rowop.Extended].
func (r *runner) Features() rowop.Features { return rowop.Races | rowop.Ranks | rowop.FilterOrders }

// Run implements [rowop.Device].
func (r *runner) Run(batch *rowop.Batch) error {
	if err := r.begin(batch); err != nil {
		return err
	}
	for _, law := range batch.Laws {
		r.addLaw(law)
	}
	laws := placeBatch(r, r.laws)
	for i, law := range batch.Laws {
		r.addTotal(law, addressOf[lawRecord](laws.records, i))
	}
	for _, draw := range batch.Draws {
		r.addDraw(draw)
	}
	for _, race := range batch.Races {
		r.addRace(race)
	}
	r.addQueries(batch)
	reads := r.placeReads(batch.Reads)
	if r.results.used == 0 {
		return nil
	}

	if err := r.launchAll(laws, &reads); err != nil {
		return err
	}
	if err := r.download(r.results.pinned[:r.results.used], r.results.addr); err != nil {
		return err
	}
	r.takeSummaries(batch.Laws)
	r.takeOutcomes()
	r.takeAnswers(batch)
	r.takeReads(batch.Reads, &reads)
	return nil
}

// begin forgets the last batch, and makes room for all that this one may write.
func (r *runner) begin(batch *rowop.Batch) error {
	r.laws = r.laws[:0]
	r.jobs = r.jobs[:0]
	r.jobTargets = r.jobTargets[:0]
	r.queries = r.queries[:0]
	r.tiles = 0

	// A law has a job for its total, and a draw may have a second.
	jobs := len(batch.Laws) + 2*len(batch.Draws) + len(batch.Races)
	results := len(batch.Laws)*sizeOf[summaryRecord]() + jobs*sizeOf[outcomeRecord]() + readResultBytes(batch.Reads)
	for _, top := range batch.Tops {
		results += tilesOf(top.Law.Values.Len()) * top.N * sizeOf[bestRecord]()
	}
	for _, rank := range batch.Ranks {
		results += tilesOf(rank.Law.Values.Len()) * sizeOf[uint64]()
	}
	scratch := 0
	for _, law := range batch.Laws {
		if needsShortlists(law) {
			scratch += tilesOf(law.Values.Len()) * shortlistBytes
		}
	}
	for _, draw := range batch.Draws {
		scratch += tilesOf(draw.P.Values.Len()) * totalsBytes
	}
	for _, race := range batch.Races {
		scratch += tilesOf(race.P.Values.Len()) * totalsBytes
	}
	if err := r.results.restart(r.npu, results); err != nil {
		return err
	}
	return r.scratch.restart(r.npu, scratch)
}

// placeBatch puts records on the device. It comes after all their laws have been placed.
func placeBatch[Record any](r *runner, records []Record) batchArgument {
	return batchArgument{records: place(r.area, records...), count: uint32(len(records)), tiles: uint32(r.tiles)}
}

func place[Record any](area *staging.Area, records ...Record) uint64 {
	return area.Place(staging.Bytes(records), 8)
}

func (r *runner) launchAll(laws batchArgument, reads *readsArgument) error {
	jobs := placeBatch(r, r.jobs)
	queries := placeBatch(r, r.queries)
	if err := r.area.Flush(); err != nil {
		return err
	}
	if err := r.summarise(laws, r.anyLawHasTopP()); err != nil {
		return err
	}
	if err := r.pick(jobs, r.anyJobNeedsTotals()); err != nil {
		return err
	}
	if err := r.overTiles(r.kernels.answerQueries, queries); err != nil {
		return err
	}
	return launchOn(r.stream, r.kernels.readElements, ceilDiv(int(reads.count), readsAtOnce), reads)
}
