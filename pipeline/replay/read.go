package replay

import (
	"cmp"
	"context"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

// A chunk ends at whichever of these it reaches first.
const (
	chunkRounds = 1024
	chunkBytes  = 64 << 20
)

// Read yields a recording's rounds without verifying them: in the order of the
// drafts, a chunk at a time, each entry with the rows of all three streams. The rows are valid until yield returns.
func Read(ctx context.Context, in Input, cfg config.Config, log zerolog.Logger, yield func([]arrowio.Entry) error) error {
	sources, err := in.sources()
	if err != nil {
		return err
	}
	j := &joiner{}
	defer j.close()
	for _, s := range sources {
		t := &table{source: s, waiting: map[roundKey][]heldRow{}}
		j.tables = append(j.tables, t)
		if err := t.open(in, cfg, log, len(sources)); err != nil {
			return err
		}
	}
	for drafts := j.tables[0]; !drafts.ended; {
		err := cmp.Or(context.Cause(ctx), j.joinBatch())
		if err == nil && (drafts.ended || len(j.chunk) >= chunkRounds || j.bytes >= chunkBytes) {
			err = yield(j.chunk)
			j.letGo()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type roundKey struct {
	request string
	round   int64
}

// heldBatch is released with its last row.
type heldBatch struct {
	*arrowio.Batch
	rows int
}

type heldRow struct {
	*arrowio.Entry
	batch *heldBatch
}

func (r heldRow) letGo() {
	r.batch.rows--
	if r.batch.rows == 0 {
		r.batch.Release()
	}
}

// table is one stream, and its rows that were read before their round.
type table struct {
	*source
	decoder *arrowio.Decoder
	waiting map[roundKey][]heldRow
}

func (t *table) open(in Input, cfg config.Config, log zerolog.Logger, files int) (err error) {
	if err := t.source.open(in, arrowio.Limits{BatchBytes: int64(cfg.Limits.BatchBytes)}); err != nil {
		return err
	}
	streams := t.stream
	if files == 1 {
		streams |= arrowio.Targets
	}
	if arrowio.HasMask(t.reader.Schema()) || files == 1 {
		streams |= arrowio.Masks
	}
	warn := func(message string) { log.Warn().Msg(message) }
	t.decoder, err = arrowio.NewDecoder(t.reader.Schema(), streams, arrowio.DecodeOptions{Warn: warn})
	return t.blame(err)
}

// read returns no rows at the end of the file.
func (t *table) read() (rows []heldRow, err error) {
	record, err := t.next()
	if record == nil {
		return nil, err
	}
	defer record.Release()
	batch, err := t.decoder.Decode(record)
	if err != nil {
		return nil, t.blame(err)
	}
	held := &heldBatch{batch, len(batch.Entries)}
	for i := range batch.Entries {
		rows = append(rows, heldRow{&batch.Entries[i], held})
	}
	if len(rows) == 0 {
		batch.Release()
	}
	return rows, nil
}

type joiner struct {
	// tables has the drafts, then the targets and the masks where those have files.
	tables []*table
	chunk  []arrowio.Entry
	held   []heldRow
	bytes  int64
}

func (j *joiner) hold(row heldRow) {
	j.held = append(j.held, row)
	j.bytes += row.batch.Bytes / int64(len(row.batch.Entries))
}

func (j *joiner) letGo() {
	for _, row := range j.held {
		row.letGo()
	}
	j.chunk = j.chunk[:0]
	j.held = j.held[:0]
	j.bytes = 0
}

func (j *joiner) close() {
	j.letGo()
	for _, t := range j.tables {
		for _, rows := range t.waiting {
			for _, row := range rows {
				row.letGo()
			}
		}
		t.close()
	}
}

func (j *joiner) joinBatch() error {
	rows, err := j.tables[0].read()
	for _, row := range rows {
		j.hold(row)
		e := *row.Entry
		for _, t := range j.tables[1:] {
			if err == nil && !e.Unkeyed && (t.stream == arrowio.Targets || waitsForMask(&e)) {
				err = j.claim(t, &e)
			}
		}
		demandsMask := e.Masked != nil && *e.Masked && waitsForMask(&e)
		if demandsMask && len(j.tables) == 2 && !j.hasMaskColumn() {
			e.Err = cmp.Or(e.Err, kernels.Errorf(kernels.Incomplete, "masked is true, and the input has no mask"))
		}
		e.Err = cmp.Or(e.Err, e.RowFault.For(&e.Parts))
		e.RowFault = nil
		j.chunk = append(j.chunk, e)
	}
	return err
}

func (j *joiner) hasMaskColumn() bool {
	return (j.tables[0].decoder.Streams()|j.tables[1].decoder.Streams())&arrowio.Masks != 0
}

func waitsForMask(e *arrowio.Entry) bool {
	isMasked := e.Masked == nil || *e.Masked
	hasRowsToMask := len(e.Parts.Logits) > 0 || e.Err != nil // A fault may have left the rows unread.
	return isMasked && hasRowsToMask && len(e.Parts.Mask) == 0
}

// claim reads a stream as far as the round's row.
func (j *joiner) claim(t *table, e *arrowio.Entry) error {
	key := roundKey{e.Request, e.Round}
	for len(t.waiting[key]) == 0 {
		if t.ended {
			e.Err = cmp.Or(e.Err, kernels.Errorf(kernels.Incomplete, "the round has no row of %v: that stream ended without it",
				t.stream))
			return nil
		}
		rows, err := t.read()
		if err != nil {
			return err
		}
		for _, row := range rows {
			other := roundKey{row.Request, row.Round}
			t.waiting[other] = append(t.waiting[other], row)
		}
	}
	row := t.waiting[key][0]
	t.waiting[key] = t.waiting[key][1:]
	if len(t.waiting[key]) == 0 {
		delete(t.waiting, key)
	}
	j.hold(row)
	if t.stream == arrowio.Targets {
		e.Parts.Logits = row.Parts.Logits
		e.LogitsRest = row.LogitsRest
	}
	if len(e.Parts.Mask) == 0 {
		e.Parts.Mask = row.Parts.Mask
	}
	e.Err = cmp.Or(e.Err, row.Err)
	if e.Err == arrowio.ErrReduced { // It must hide no real fault, as an audit passes over it.
		e.Err = cmp.Or(row.Err, e.Err)
	}
	e.RowFault = e.RowFault.Earlier(row.RowFault)
	return nil
}
