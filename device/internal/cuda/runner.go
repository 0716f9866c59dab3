package cuda

import (
	"errors"
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// runner is the [rowop.Device]: one launch and one wait for each batch. Its methods need the context to be current.
type runner struct {
	stream
	verifier *staging.Verifier

	// The rest is scratch for one launch.
	draws  []drawJob
	laws   []lawJob
	reads  []uint64
	extras [1]extrasJob
	widest int
	batch  batchParameters

	maskedRows []maskedRow
	bitmask    bitmaskParameters
	fetchArgs  [4]uintptr
}

func (r *runner) open(g *gpu) (err error) {
	if err := r.stream.open(g, bounceBytes); err != nil {
		return err
	}
	r.verifier = staging.NewVerifier(g.name, r, r.area)
	if r.bitmask.arrivals, err = g.Alloc(4); err != nil {
		return err
	}
	return g.Write(r.bitmask.arrivals, make([]byte, 4))
}

func (r *runner) close() error {
	if r.gpu == nil {
		return nil
	}
	return errors.Join(r.stream.close(), r.release(r.free, uintptr(r.bitmask.arrivals)))
}

// Run implements [rowop.Device].
func (r *runner) Run(batch *rowop.Batch) error {
	if batch.Empty() {
		return nil
	}
	results, err := r.submit(batch)
	if err != nil {
		return err
	}
	if err := r.await(results); err != nil {
		return err
	}
	decode(batch, results)
	return nil
}

// submit launches a batch, and returns the words that its results will come in.
func (r *runner) submit(batch *rowop.Batch) ([]uint64, error) {
	r.encode(batch)
	if err := r.area.Flush(); err != nil {
		return nil, err
	}
	words := len(batch.Draws)*drawResults + len(batch.Tops)*topResults + len(batch.Laws)*lawResults + len(batch.Reads)
	results, err := r.post(&r.batch.records, words, staging.Bytes(r.draws), staging.Bytes(r.laws), staging.Bytes(r.reads))
	if err != nil {
		return nil, err
	}
	p := &r.batch
	p.results, p.draws, p.tops, p.laws, p.reads = results.addr, uint32(len(r.draws)), uint32(len(batch.Tops)), uint32(len(batch.Laws)), uint32(len(r.reads))

	jobs := len(r.draws) + len(r.laws)
	shape := r.card.geometry(len(r.laws), len(r.draws), r.widest)
	readers := ceilDiv(len(r.reads), shape.threads*shape.clusterBlocks)
	return results.words, r.enqueue(r.runBatch, readers+jobs, shape, unsafe.Pointer(p))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (r *runner) encode(batch *rowop.Batch) {
	r.draws, r.laws, r.reads, r.widest = r.draws[:0], r.laws[:0], r.reads[:0], 0
	for _, d := range batch.Draws {
		r.draws = append(r.draws, drawJob{random: d.Random, fixedCount: uint32(len(d.Fixed))})
		job := &r.draws[len(r.draws)-1]
		if r.encodeLaw(&job.p, d.P); d.Q != nil {
			r.encodeLaw(&job.q, d.Q)
			job.beta = d.Beta
		}
		if copy(job.fewFixed[:], d.Fixed) < len(d.Fixed) {
			job.fixed = r.area.Place(staging.Bytes(d.Fixed), 4)
		}
	}
	for _, t := range batch.Tops {
		r.addLaw(t.Law).topK = uint32(t.N)
	}
	for _, l := range batch.Laws {
		r.addLaw(l)
	}
	for _, read := range batch.Reads {
		r.reads = append(r.reads, read.Addr|uint64(read.Size/4))
	}
}

func (r *runner) addLaw(l *rowop.Law) *lawJob {
	r.laws = append(r.laws, lawJob{})
	job := &r.laws[len(r.laws)-1]
	r.encodeLaw(job, l)
	return job
}

func (r *runner) encodeLaw(job *lawJob, l *rowop.Law) {
	job.values, job.width, job.dtype = r.area.Locate(&l.Values), uint32(l.Values.Len()), l.Values.Type()
	job.mask, job.maskWords = r.locateMask(&l.Mask)
	job.kind, job.lenient, job.scale, job.floor = l.Kind, l.Lenient, l.Scale, l.Floor
	job.topK, job.topP, job.max, job.cutoff = uint32(l.TopK), l.TopP, l.Max, l.Cutoff
	r.widest = max(r.widest, l.Values.Len())
	if l.Allowed.IsNull() && l.Edits.None() {
		return
	}
	e := &r.extras[0]
	e.allowed, e.allowedWords = r.locateMask(&l.Allowed)
	e.seen, e.seenCount = r.area.Share(staging.Bytes(l.Edits.Seen), 4), uint32(len(l.Edits.Seen))
	e.own, e.ownCount = r.area.Place(staging.Bytes(l.Edits.Own), 4), uint32(len(l.Edits.Own))
	e.penalties = l.Edits.Penalties
	job.extras = r.area.Place(staging.Bytes(r.extras[:]), 8)
}

func (r *runner) locateMask(mask *kernels.Row) (addr uint64, words uint32) {
	if mask.IsNull() {
		return 0, anyWords
	}
	return r.area.Locate(mask), maskWords(mask.Len())
}

// maskWords leaves out the words that no row is wide enough for.
func maskWords(words int) uint32 { return uint32(min(words, kernels.MaxVocab/32)) }

func decode(batch *rowop.Batch, results []uint64) {
	for _, d := range batch.Draws {
		d.Total, d.Token, results = results[0], int32(results[1]), results[drawResults:]
	}
	for _, t := range batch.Tops {
		t.Found = 0
		for _, word := range results[:t.N] {
			if e := tokenValue(word); e.Value != rowop.Absent {
				t.Best[t.Found] = e
				t.Found++
			}
		}
		results = results[topResults:]
	}
	for _, l := range batch.Laws {
		best := tokenValue(results[0])
		l.Summary = rowop.Summary{Invalid: -1, Max: best.Value, Argmax: best.Token, Cutoff: math.Float32frombits(uint32(results[1])), Total: results[2]}
		if best.Value > math.MaxFloat32 {
			l.Summary = rowop.Summary{Invalid: best.Token}
		}
		results = results[lawResults:]
	}
	for i, read := range batch.Reads {
		read.Bits = uint32(results[i])
	}
}

func tokenValue(word uint64) rowop.TokenValue {
	return rowop.TokenValue{Token: int32(word), Value: math.Float32frombits(uint32(word >> 32))}
}
