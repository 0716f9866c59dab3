package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// summarize sets the summary of a row's law, and the findings of its slot.
func (k *Kernels) summarize(r *row) {
	r.resetFindings()
	r.law.Summary = rowop.Summary{Invalid: -1, Max: rowop.Absent, Cutoff: rowop.Absent}
	if !k.fillSummary(r) {
		r.law.Summary = rowop.Summary{Invalid: 0, Max: rowop.Absent, Cutoff: rowop.Absent}
	}
}

// fillSummary is not ok if its passes contradict each other, which means that the row has changed.
func (k *Kernels) fillSummary(r *row) (ok bool) {
	law := r.law
	k.findMaxima(r)
	largest, valid := k.largestMaximum(r, law.Kind)
	if !valid {
		law.Invalid = k.findInvalid(r)
		if law.Invalid >= 0 {
			return true
		}
	}
	if !valid || !law.Edits.None() {
		largest, ok = k.largestEdited(r)
		if !ok {
			return false
		}
	}
	law.Max = largest

	switch {
	case law.Empty():
		return true
	case law.Kind == rowop.Greedy:
		law.Argmax = k.argmax(r)
		return law.Argmax >= 0
	case law.Kind == rowop.Probs:
		law.Total = k.sumsOf(r, k.expectsRace).total
		return law.Max > 0 && law.Total > 0
	default:
		return k.filter(r) && law.Total > 0
	}
}

// argmax returns the first token that has the law's maximum, or -1 if none has it any longer.
func (k *Kernels) argmax(r *row) int32 {
	best := r.law.Max
	k.listed = r.blocksFrom(k.listed, best)
	for i, block := range k.listed {
		for at, x := range r.load(k.scratch[0], k.listed[i:i+1]) {
			if rowop.Flush(x) == best {
				return block*tile.Block + int32(at)
			}
		}
	}
	return -1
}
