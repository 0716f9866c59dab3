package cpu

import (
	"math"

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
		law.Total = k.sumsOf(r).total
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

// filter sets the cut-off and the total of a law of logits. It is not ok if the row has changed.
func (k *Kernels) filter(r *row) (ok bool) {
	law := r.law
	if law.Floor != rowop.Absent {
		law.Cutoff = rowop.MinPCutoff(law.Max, law.Floor)
	}
	// Top-k's search mostly ends with all that it keeps in its interval. The row then need not be read again.
	var kept *interval
	if law.TopK != 0 {
		kth := k.searchRow(r, goal{amount: uint64(law.TopK)}, leastWithWeight(law))
		if kth.rowChanged {
			return false
		}
		law.Cutoff = max(law.Cutoff, kth.value)
		if k.search.interval.high == law.Max {
			kept = &k.search.interval
		}
	}
	if kept != nil {
		law.Total = k.weighInterval(kept, law)
	} else {
		law.Total = k.sumsOf(r).total
	}
	if law.TopP == 0 {
		return true
	}

	mass := goal{weights: law, amount: rowop.TopPMass(law.Total, law.TopP)}
	var found threshold
	if kept != nil {
		found = k.searchInterval(kept, mass)
	} else {
		found = k.searchRow(r, mass, leastWithWeight(law))
	}
	law.Cutoff = found.value
	law.Total = found.amount
	r.hasSums = false
	return found.value != rowop.Absent
}

// leastWithWeight returns a finite value below which a law's weights are all 0.
func leastWithWeight(law *rowop.Law) float32 {
	if law.Kind == rowop.Probs {
		return leastNormal
	}
	// The exponent has a step to spare, and the result another, for rounding.
	distance := (rowop.LeastExponent - 1) / float64(law.Scale)
	least := float32(max(float64(law.Max)+distance, -math.MaxFloat32))
	return max(law.Cutoff, nextBelow(rowop.Flush(least)), -math.MaxFloat32)
}
