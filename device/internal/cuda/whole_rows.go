package cuda

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
)

const maxMaskWords = kernels.MaxVocab / 32

// addNodes gives the vectors a round whose plan is complete. A dropped node is a draft of -1, whose rows no kernel looks at.
func (w *wholeRunner) addNodes(p *part, round *plan.Round) {
	v := &w.verifying.vectors
	first := v.firstRow(p.count)
	nodes := round.Nodes
	depth := 0
	for i := range nodes {
		node := &nodes[i]
		if node.Parent == plan.Dropped {
			v.drafts[first+i] = kernels.Padding
			v.parents[first+i] = -1
			continue
		}
		depth = max(depth, int(node.Depth))
		v.drafts[first+i] = node.Token
		v.parents[first+i] = node.Parent - 1
	}
	w.addLogits(p, round, v.logits[first:][:len(nodes)])
	w.addMasks(p, round, v.masks[first:][:len(nodes)])
	hasDraftRows := len(round.DraftRows) > 0
	if hasDraftRows {
		// The last node has no children.
		w.addDraftRows(p, round, v.draftRows[first:][:len(nodes)-1])
	}
	v.add(p.count, len(nodes), hasDraftRows)
	p.hasTrees = p.hasTrees || !round.IsChain
	p.coverRows(round, len(nodes)-1, depth, hasDraftRows)
}

// These three fill in the entries of a round's nodes: all at once if their rows lie alike on the card, and else one by one.

func (w *wholeRunner) addLogits(p *part, round *plan.Round, entries []tableRow) {
	rows := round.Input.Logits[:len(entries)]
	if describeValues(entries, rows, w.stream.name, round.Vocab) {
		return
	}
	clear(entries)
	for i := range entries {
		if round.Nodes[i].Parent != plan.Dropped {
			entries[i] = w.locateValues(p, &rows[i], round.Vocab)
		}
	}
}

func (w *wholeRunner) addMasks(p *part, round *plan.Round, entries []tableRow) {
	rows := round.Input.Mask[:min(len(round.Input.Mask), len(entries))]
	if len(rows) > 0 && describeRows(entries, rows, w.stream.name, kernels.MaskWord, maxMaskWords) {
		return
	}
	clear(entries)
	for i := range rows {
		if round.Nodes[i].Parent != plan.Dropped {
			entries[i] = w.locateMask(p, &rows[i])
		}
	}
}

func (w *wholeRunner) addDraftRows(p *part, round *plan.Round, entries []tableRow) {
	rows := round.DraftRows
	if len(rows) >= len(entries) && describeValues(entries, rows[:len(entries)], w.stream.name, round.Vocab) {
		return
	}
	clear(entries)
	for i := range entries {
		if round.Nodes[i].FirstChild != 0 {
			entries[i] = w.locateValues(p, &rows[i], round.Vocab)
		}
	}
}

// describeValues is describeRows for floats of any one type.
func describeValues(entries []tableRow, rows []kernels.Row, device string, limit int) bool {
	if len(rows) == 0 {
		return true
	}
	dtype := rows[0].Type()
	return dtype.IsFloat() && describeRows(entries, rows, device, dtype, limit)
}

// describeRows fills in an entry for each row. It reports false unless all have the type, and lie aligned on the device.
func describeRows(entries []tableRow, rows []kernels.Row, device string, dtype kernels.DType, limit int) bool {
	entries = entries[:len(rows)]
	var addrBits uint64
	for i := range rows {
		addr, length := rows[i].AddrOn(device, dtype)
		if length <= 0 {
			return false
		}
		addrBits |= addr
		entries[i] = tableRow{addr: addr, width: uint32(min(length, limit)), dtype: uint32(dtype)}
	}
	return addrBits&uint64(dtype.Size()-1) == 0
}

// inPlace returns the address at which the card can read a row in pinned host memory.
func (w *wholeRunner) inPlace(row *kernels.Row) (addr uint64, ok bool) {
	if row.Device() != "" {
		return 0, false
	}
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
