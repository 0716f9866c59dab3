package arrowio

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/arrowio/internal/slab"
	"github.com/draftgate/draftgate/kernels"
)

// workspace decodes one record at a time, and holds what its entries point to.
type workspace struct {
	plan    *plan
	regions Regions
	// views is nil for a column that is absent.
	views      [numColumns]*column.View
	refFields  [numColumns]refFields
	latestRefs [numColumns]Ref
	settings   []col
	// foreignViews go with the plan's foreign columns.
	foreignViews []column.View

	// row and entry are being decoded.
	row   int
	entry *Entry
	// spent counts the bytes that the batch has unfolded to, up to allowance.
	spent, allowance int

	// These go back to the pool with the batch.
	entries  []Entry
	rows     slab.Reused[kernels.Row]
	words    slab.Reused[int32]
	floats   slab.Reused[float32]
	releases []func()

	// These outlive the batch.
	text       slab.Kept[byte]
	seeds      slab.Kept[uint64]
	numbers    slab.Kept[float64]
	flags      slab.Kept[bool]
	tokens     slab.Kept[int32]
	updates    slab.Kept[Update]
	lastUpdate *Update
}

func (p *plan) newWorkspace() *workspace {
	w := &workspace{plan: p}
	for _, u := range p.used {
		w.views[u.col], _ = viewOf(u.col, p.schema.Field(u.index)) // newPlan has seen it succeed.
		if columns[u.col].shape == &refShape {
			w.refFields[u.col], _ = findRefFields(w.views[u.col])
		}
		if u.col >= colTemperature {
			w.settings = append(w.settings, u.col)
		}
	}
	for _, f := range p.foreign {
		view, _ := column.New(p.schema.Field(f.index).Type) // newPlan has seen it succeed.
		w.foreignViews = append(w.foreignViews, view)
	}
	return w
}

// bind checks the record, makes room for its entries, and returns the size of its columns.
func (w *workspace) bind(record arrow.Record) (size int, err error) {
	rows := int(record.NumRows())
	arrays := record.Columns()
	if rows < 0 || (rows > 0 && len(arrays) != w.plan.schema.NumFields()) {
		return 0, fmt.Errorf("a record has %d rows in %d columns, and its schema has %d",
			rows, len(arrays), w.plan.schema.NumFields())
	}
	w.spent = 0
	if rows == 0 {
		return 0, nil
	}
	for _, u := range w.plan.used {
		more, err := w.views[u.col].Bind(arrays[u.index].Data(), rows)
		if err != nil {
			return 0, fmt.Errorf("the column %s is damaged: %w", u.col, err)
		}
		size += more
	}
	for i, f := range w.plan.foreign {
		more, err := w.foreignViews[i].Bind(arrays[f.index].Data(), rows)
		if err != nil {
			return 0, fmt.Errorf("the column %s is damaged: %w", f.name, err)
		}
		size += more
	}
	// Nulls, list views and dictionaries let a few bytes stand for a great many values.
	w.allowance = 32<<20 + 4*size + min(64*size, 1<<30)
	if !afford[Entry](w, rows) {
		return 0, fmt.Errorf("a record declares %d rows and holds only %d bytes", rows, size)
	}
	w.entries = slices.Grow(w.entries, rows)[:rows]
	return size, nil
}

// afford takes the memory of n values from the allowance, if there is that much.
func afford[T any](w *workspace, n int) bool {
	size := int(unsafe.Sizeof(*new(T)))
	if n > (w.allowance-w.spent)/size {
		return false
	}
	w.spent += n * size
	return true
}

func (w *workspace) tooLarge(c col, n int) *kernels.Error {
	return kernels.Errorf(kernels.TooLarge, "%s has a list of %d, which takes the batch past the %d bytes that it may unfold to",
		c, n, w.allowance)
}

func (w *workspace) recycle() {
	for _, release := range w.releases {
		release()
	}
	for _, u := range w.plan.used {
		w.views[u.col].Unbind()
	}
	for i := range w.foreignViews {
		w.foreignViews[i].Unbind()
	}
	// One huge batch must not pin its memory for good.
	const mostPooled = 64 << 20
	if w.spent > mostPooled {
		return
	}
	clear(w.releases)
	clear(w.entries)
	clear(w.rows.Reset())
	w.words.Reset()
	w.floats.Reset()
	w.entries = w.entries[:0]
	w.releases = w.releases[:0]
	w.entry = nil
	w.plan.workspaces.Put(w)
}
