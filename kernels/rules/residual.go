package rules

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// residual names what is left of a row's p. The zero value is p itself.
type residual struct {
	// beta, if above 0, takes away that multiple of the weights of q.
	beta float64
	// withoutChildren takes away the row's drafts.
	withoutChildren bool
}

// sample totals a residual of a needed row and draws from it, and reports
// whether the results are in the row's draw. Each residual of a row uses the
// same random bits, as at most one of those draws is emitted.
func (w *walk) sample(row int32, from residual) bool {
	work := w.nodes[row].work
	if work.drawTicket != 0 && work.drawnFrom == from {
		return w.done(work.drawTicket)
	}
	draw := &work.draw
	*draw = rowop.Draw{P: &work.p.Law, Fixed: draw.Fixed[:0], Random: w.dice.bits(row)}
	if from.beta > 0 {
		draw.Q, draw.Beta = &work.q.Law, rowop.Saturate(from.beta)
	}
	if from.withoutChildren {
		for child := w.nodes[row].firstChild; child != 0; child = w.nodes[child].sibling {
			draw.Fixed = append(draw.Fixed, rowop.TokenWeight{Token: w.nodes[child].token})
		}
	}
	work.drawnFrom, work.drawTicket = from, w.wave
	if work.p.Values.IsSparse() {
		if draw.Q != nil && draw.Q.Values.IsSparse() {
			work.q.list.Index()
		}
		w.shared.sparse.Draw(&work.p.list, work.q.weight, draw)
		return true
	}
	if draw.Q != nil && draw.Q.Values.IsSparse() {
		work.subtractSparse()
	}
	slices.SortFunc(draw.Fixed, func(a, b rowop.TokenWeight) int { return cmp.Compare(a.Token, b.Token) })
	work.drawTicket++
	w.shared.batch.Draws = append(w.shared.batch.Draws, draw)
	return false
}

// subtractSparse turns a sparse q into fixed weights, so that the device draws from p alone.
func (work *rowWork) subtractSparse() {
	draw, taken := &work.draw, work.q.list.Weights()
	for i, token := range work.q.Values.IDs() {
		if taken[i] > 0 {
			draw.Fixed = append(draw.Fixed, rowop.TokenWeight{Token: token, Weight: rowop.ResidualWeight(work.p.weight(token), taken[i], draw.Beta)})
		}
	}
	draw.Q, draw.Beta = nil, 0
}

// odds returns min(1, weight · p/q) for a token, with p and q as the failed
// children left them. Without q, the draft was certain.
func (work *rowWork) odds(token int32, weight float64) float64 {
	p, q, draftTotal := work.p.weight(token), uint32(1), uint64(1)
	if work.hasQ {
		q, draftTotal = work.q.weight(token), work.draftTotal
	}
	if work.left.beta > 0 {
		p = rowop.ResidualWeight(p, q, rowop.Saturate(work.left.beta))
	}
	switch {
	case p == 0 || weight == 0:
		return 0
	case q == 0:
		return 1
	}
	return min(1, weight*(float64(p)/float64(work.leftTotal))/(float64(q)/float64(draftTotal)))
}

// after returns (weight · p − q)₊, with p and q as the failed children left
// them. However deep they nest, such residuals differ from the first only in beta.
func (work *rowWork) after(weight float64) residual {
	switch {
	case !work.hasQ:
		return residual{withoutChildren: true}
	case work.draftTotal == 0:
		return work.left
	}
	return residual{beta: work.left.beta + float64(work.leftTotal)/float64(weight*float64(work.draftTotal))}
}

// keepChance returns S/(S + 1 − weight), with 0/0 as 1, where S is the mass of the residual just sampled.
func (work *rowWork) keepChance(weight float64) float64 {
	if weight == 1 {
		return 1
	}
	mass := float64(weight * (float64(work.draw.Total) / float64(work.leftTotal)))
	return mass / (mass + (1 - weight))
}
