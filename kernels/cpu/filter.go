package cpu

import (
	"cmp"
	"math"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// filter sets the cut-off and the total of a law of logits. It is not ok if the row has changed.
func (k *Kernels) filter(r *row) (ok bool) {
	law := r.law
	if law.Order == rowop.TopPLast && law.FilterScale == 0 {
		return k.applyFilters(r, law.Floor, law.TopK, law.TopP)
	}

	// Any other order is the usual one in two stages. The first ends with top-p, at its own scale.
	floorFirst, floorAfter := rowop.Absent, law.Floor
	if law.Order == rowop.TopPLast {
		floorFirst, floorAfter = floorAfter, floorFirst
	}
	topKFirst, topKAfter := law.TopK, int32(0)
	if law.Order == rowop.TopPFirst {
		topKFirst, topKAfter = topKAfter, topKFirst
	}
	k.upToTopP = *law
	k.upToTopP.Scale = cmp.Or(law.FilterScale, law.Scale)
	r.law = &k.upToTopP
	ok = k.applyFilters(r, floorFirst, topKFirst, law.TopP)
	r.law = law
	r.hasSums = false
	law.Cutoff = k.upToTopP.Cutoff
	return ok && k.applyFilters(r, floorAfter, topKAfter, 0)
}

// applyFilters raises a law's cut-off by min-p, top-k and top-p, in that order, and sets its total.
func (k *Kernels) applyFilters(r *row, floor float32, topK int32, topP uint64) (ok bool) {
	law := r.law
	if floor != rowop.Absent {
		law.Cutoff = max(law.Cutoff, rowop.MinPCutoff(law.Max, floor))
	}
	// Top-k's search mostly ends with all that it keeps in its interval. The row then need not be read again.
	var kept *interval
	if topK != 0 {
		kth := k.searchRow(r, goal{amount: uint64(topK)}, leastWithWeight(law))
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
		law.Total = k.sumsOf(r, k.expectsRace && topP == 0).total
	}
	if topP == 0 {
		return true
	}

	mass := goal{weights: law, amount: rowop.TopPMass(law.Total, topP)}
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
