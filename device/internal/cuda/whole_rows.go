package cuda

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
)

const maxMaskWords = kernels.MaxVocab / 32

// addNodes gives the vectors a round whose plan is complete. A dropped node is a draft of -1, whose rows no kernel looks at.
func (w *wholeRunner) addNodes(p *part, round *plan.Round) {
	v := &w.verifying.vectors
	input := round.Input
	hasDraftRows := len(round.DraftRows) > 0
	depth := 0
	for i := range round.Nodes {
		node := &round.Nodes[i]
		row := v.firstRow(p.count) + i
		v.drafts[row] = kernels.Padding
		v.parents[row] = -1
		v.logits[row] = tableRow{}
		v.masks[row] = tableRow{}
		v.draftRows[row] = tableRow{}
		if node.Parent == plan.Dropped {
			continue
		}
		depth = max(depth, int(node.Depth))
		v.drafts[row] = node.Token
		v.parents[row] = node.Parent - 1
		v.logits[row] = w.locateValues(p, &input.Logits[i], round.Vocab)
		if len(input.Mask) > 0 {
			v.masks[row] = w.locateMask(p, &input.Mask[i])
		}
		if hasDraftRows && node.FirstChild != 0 {
			v.draftRows[row] = w.locateValues(p, &round.DraftRows[i], round.Vocab)
		}
	}
	v.add(p.count, len(round.Nodes), hasDraftRows)
	p.hasTrees = p.hasTrees || !round.IsChain
	p.coverRows(round, len(round.Nodes)-1, depth, hasDraftRows)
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
