package cuda

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

const maxMaskWords = kernels.MaxVocab / 32

// rowTable is the element type of an array whose rows lie anywhere, each described by a tableRow.
const rowTable = step.Int64 + 1

// tableRow is Row in kernels/cuda/step/launch.cuh.
type tableRow struct {
	addr  uint64
	width uint32
	dtype uint32
}

// addRows gives each node an entry in each array. A dropped one is a draft of -1, whose rows no kernel looks at.
func (w *wholeRunner) addRows(p *part, round *plan.Round) {
	v := &w.verifying
	nodes := round.Nodes
	drafts := extend(&v.drafts, len(nodes))
	parents := extend(&v.parents, len(nodes))
	for i := range nodes {
		drafts[i] = nodes[i].Token
		parents[i] = nodes[i].Parent - 1
		if nodes[i].Parent == plan.Dropped {
			drafts[i] = kernels.Padding
			parents[i] = -1
		}
	}
	logits := extend(&v.logits, len(nodes))
	if !w.describeAlike(logits, round.Input.Logits, round.Vocab) {
		for i := range nodes {
			if nodes[i].Parent != plan.Dropped {
				logits[i] = w.locateValues(p, &round.Input.Logits[i], round.Vocab)
			}
		}
	}
	masks := extend(&v.masks, len(nodes))
	if !w.describeAlike(masks, round.Input.Mask, maxMaskWords) {
		for i := range nodes {
			if nodes[i].Parent != plan.Dropped {
				masks[i] = w.locateMask(p, &round.Input.Mask[i])
			}
		}
	}
	// The last node has no children.
	draftRows := extend(&v.draftRows, len(nodes))
	if !w.describeAlike(draftRows[:len(nodes)-1], round.DraftRows, round.Vocab) {
		for i := range nodes {
			if nodes[i].FirstChild != 0 {
				draftRows[i] = w.locateValues(p, &round.DraftRows[i], round.Vocab)
			}
		}
	}
	v.rowStarts = append(v.rowStarts, int32(len(v.logits)))
	v.hasDraftRows = append(v.hasDraftRows, int32(len(round.DraftRows)))
}

// describeAlike is the quick way to fill in the entries of some rows. It reports false, and leaves them all zero, unless
// the rows are on the card, and have one type. If there are no rows, there is nothing to fill in.
func (w *wholeRunner) describeAlike(entries []tableRow, rows []kernels.Row, limit int) bool {
	if len(rows) == 0 {
		return true
	}
	if len(rows) < len(entries) {
		return false
	}
	dtype := rows[0].Type()
	for i := range entries {
		addr, length := rows[i].AddrOn(w.stream.name, dtype)
		if length <= 0 {
			clear(entries)
			return false
		}
		entries[i].addr = addr
		entries[i].width = uint32(min(length, limit))
		entries[i].dtype = uint32(dtype)
	}
	return true
}

// inPlace returns the address at which the card can read a row in pinned host memory.
func (w *wholeRunner) inPlace(row *kernels.Row) (addr uint64, ok bool) {
	addr, ok = w.stream.Pinned(row.Bytes())
	return addr, ok && addr%uint64(row.Type().Size()) == 0
}

// isPageable reports whether some dense rows must be copied to the card, to judge by the first.
func (w *wholeRunner) isPageable(rows []kernels.Row) bool {
	if len(rows) == 0 || rows[0].Device() != "" {
		return false
	}
	_, isPinned := w.inPlace(&rows[0])
	return !isPinned
}

// locateValues leaves a pinned row where it is. Only the rows that the rule comes to then cross the bus.
func (w *wholeRunner) locateValues(p *part, row *kernels.Row, limit int) tableRow {
	addr, ok := w.inPlace(row)
	if !ok {
		return w.locate(row, limit)
	}
	p.readsOverBus = true
	return tableRowAt(addr, row, limit)
}

// locateMask copies even a pinned mask, which the kernels read a byte at a time.
func (w *wholeRunner) locateMask(p *part, mask *kernels.Row) tableRow {
	if mask.IsNull() {
		return tableRow{}
	}
	entry := w.locate(mask, maxMaskWords)
	if entry.width == 0 {
		// A mask without words forbids every token, so it needs some address: a null one would allow them all.
		entry.addr = p.inputs.addr
	}
	return entry
}

// locate describes up to limit elements of a dense row, and starts to copy it if it is on the host.
func (w *wholeRunner) locate(row *kernels.Row, limit int) tableRow {
	return tableRowAt(w.stream.area.Locate(row), row, limit)
}

func tableRowAt(addr uint64, row *kernels.Row, limit int) tableRow {
	return tableRow{addr: addr, width: uint32(min(row.Len(), limit)), dtype: uint32(row.Type())}
}
