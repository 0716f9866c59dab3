package rules

import "github.com/draftgate/draftgate/kernels/rowop"

// residual names what is left of a row's p. The zero value is p itself.
type residual struct {
	// beta, if above 0, takes away that multiple of the weights of q.
	beta float64
	// withoutChildren takes away the row's drafts.
	withoutChildren bool
}

// sample totals a residual of a loaded row and draws from it, and reports
// whether the results are in the row's draw. Each residual of a row uses the
// same random bits, as at most one of those draws is emitted.
func (v *verification) sample(row int32, from residual) bool {
	work := v.states[row].work
	if work.ticket != 0 && work.drawnFrom == from {
		return v.launcher.done(work.ticket)
	}
	if from.beta > 0 && !v.alignDraft(work, row) {
		return false
	}
	draw := &work.draw
	*draw = rowop.Draw{Fixed: draw.Fixed[:0], Random: v.dice.bits(row)}
	if from.withoutChildren {
		for child := v.Nodes[row].FirstChild; child != 0; child = v.Nodes[child].Sibling {
			draw.Fixed = append(draw.Fixed, rowop.TokenWeight{Token: v.Nodes[child].Token})
		}
	}
	var q *law
	switch {
	case from.beta == 0:
	case work.q.sparse && !work.p.sparse:
		work.subtractSparse(rowop.Saturate(from.beta))
	default:
		q = &work.q
		draw.Beta = rowop.Saturate(from.beta)
	}
	sortByToken(draw.Fixed)
	work.drawnFrom = from
	work.ticket = work.p.draw(draw, q)
	return v.launcher.done(work.ticket)
}

// alignDraft scatters a q that has stayed narrow, since a device subtracts column from column.
// It reports whether q is ready for a draw.
func (v *verification) alignDraft(work *rowWork, row int32) bool {
	if work.q.columnIDs != nil && !work.p.sparse {
		v.openDraft(&work.q, row, false)
		work.q.summarize()
	}
	return v.draftIsUsable(&work.q, row)
}

// subtractSparse turns a sparse q into fixed weights, so that the device draws from p alone.
func (work *rowWork) subtractSparse(beta float32) {
	taken := work.q.list.Weights()
	for i, token := range work.q.Values.IDs() {
		if taken[i] > 0 {
			weight := rowop.ResidualWeight(work.p.weight(token), taken[i], beta)
			work.draw.Fixed = append(work.draw.Fixed, rowop.TokenWeight{Token: token, Weight: weight})
		}
	}
}

// odds returns min(1, weight · p/q) for a token, with p and q as the failed
// children left them. Without q, the draft was certain.
func (work *rowWork) odds(token int32, weight float64) float64 {
	p := work.p.weight(token)
	q := uint32(1)
	draftTotal := uint64(1)
	if work.hasQ {
		q = work.q.weight(token)
		draftTotal = work.draftTotal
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
