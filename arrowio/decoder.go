package arrowio

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/arrowio/internal/jsonl"
)

// DecodeOptions are the optional parts of a [Decoder].
type DecodeOptions struct {
	// Regions resolves the *_ref columns. Without it, a reference fails its round.
	Regions Regions
	// Warn receives one message that names the columns that are not read, if there are any.
	Warn func(message string)
	// Ignore lists further known columns, which are neither read nor warned about.
	Ignore []string
}

// Decoder turns the records of one schema into entries. It is safe for concurrent use.
type Decoder struct {
	options DecodeOptions
	streams Stream
	id      IDType
	// growing is set for JSON Lines from a pipe, whose columns are not all known at the start.
	growing bool
	plan    atomic.Pointer[plan]

	mu     sync.Mutex
	warned []string
}

// NewDecoder finds the columns of the given streams in a schema. A missing,
// repeated or wrongly typed column is an error that names it.
func NewDecoder(schema *arrow.Schema, streams Stream, options DecodeOptions) (*Decoder, error) {
	if schema == nil || streams == 0 || streams&^AllStreams != 0 {
		return nil, errors.New("a decoder needs a schema and at least one of the three streams")
	}
	p, err := newPlan(schema, streams, options.Ignore)
	if err != nil {
		return nil, err
	}
	d := &Decoder{options: options, growing: jsonl.Grows(schema)}
	if !d.growing {
		if streams == AllStreams && !p.has(colMask, colMaskRef) {
			p.streams &^= Masks
		}
		if err := p.checkRequired(); err != nil {
			return nil, err
		}
	}
	d.streams = p.streams
	d.id = idTypeOf(p.newWorkspace().views[colRequest])
	d.plan.Store(p)
	d.warn(p)
	return d, nil
}

func idTypeOf(v *column.View) IDType {
	switch {
	case v == nil || v.Kind() == column.Text || v.Kind() == column.Null:
		return TextID
	case v.Kind() == column.Uint && v.Width() == 8:
		return Uint64ID
	case v.Width() > 8: // Only text holds every value.
		return TextID
	}
	return Int64ID
}

// warn names the columns that are not read and were not named before.
func (d *Decoder) warn(p *plan) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var parts []string
	add := func(format string, names []string) {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(d.warned, name) })
		if len(names) > 0 {
			d.warned = append(d.warned, names...)
			parts = append(parts, fmt.Sprintf(format, quoteNames(names)))
		}
	}
	add("unknown columns are not read: %s", p.unknown)
	add("columns of another stream are not read from "+d.streams.String()+": %s", p.misplaced)
	if len(parts) > 0 && d.options.Warn != nil {
		d.options.Warn(strings.Join(parts, "; "))
	}
}

// Streams returns the streams that were asked for, less Masks if that was AllStreams and there is no mask column.
func (d *Decoder) Streams() Stream { return d.streams }

// IDType returns how verdicts spell this stream's request ids.
func (d *Decoder) IDType() IDType { return d.id }

func (d *Decoder) planFor(schema *arrow.Schema) (*plan, error) {
	p := d.plan.Load()
	if schema == p.schema || p.schema.Equal(schema) {
		return p, nil
	}
	if !d.growing || schema == nil {
		return nil, errors.New("a record's schema differs from that of its stream")
	}
	p, err := newPlan(schema, d.streams, d.options.Ignore)
	if err != nil {
		return nil, err
	}
	d.plan.Store(p)
	d.warn(p)
	return p, nil
}

// Decode returns an entry for each row, and retains the record until the batch
// is released. It fails only for a record that is structurally damaged.
func (d *Decoder) Decode(record arrow.Record) (*Batch, error) {
	p, err := d.planFor(record.Schema())
	if err != nil {
		return nil, err
	}
	w, _ := p.workspaces.Get().(*workspace)
	if w == nil {
		w = p.newWorkspace()
	}
	size, err := w.bind(record)
	if err != nil {
		w.recycle()
		return nil, err
	}
	w.regions = d.options.Regions
	for i := range w.entries {
		w.decode(i)
	}
	record.Retain()
	return &Batch{Entries: w.entries, Bytes: int64(size + w.spent), ColumnBytes: int64(size), record: record, workspace: w}, nil
}

// Batch holds the entries of one record.
type Batch struct {
	Entries []Entry
	// Bytes is the memory that the batch keeps alive: the columns that are read,
	// the entries and any converted values, but not the rows in regions.
	Bytes int64
	// ColumnBytes is the columns alone, as they came. A limit on the size of a batch applies to it.
	ColumnBytes int64

	record    arrow.Record
	workspace *workspace
}

// Release gives back the record and the regions. Entries, and the views in
// them, are reused afterwards; an entry's Request, Err, Masked, Seed and Update
// stay valid for whoever copied them. A second Release does nothing.
func (b *Batch) Release() {
	if w := b.workspace; w != nil {
		b.workspace = nil
		b.Entries = nil
		w.recycle()
		b.record.Release()
	}
}
