package rules

// The rules in this file go down from the root and never turn back. A chain is
// a tree in which each row has one child.

// greedy follows the child that equals the argmax.
func (w *walk) greedy() bool {
	for w.nodes[w.at].finish == "" {
		work, ok := w.need(w.at)
		if !ok {
			return false
		}
		child := w.nodes[w.at].firstChild
		for child != 0 && w.nodes[child].token != work.p.Argmax {
			child = w.nodes[child].sibling
		}
		if child == 0 {
			return w.emit(work.p.Argmax)
		}
		w.at = child
	}
	return w.keep()
}

// targetOnly verifies drafts that have no law: it takes the first child at which the running sum of p passes one draw.
func (w *walk) targetOnly() bool {
	for w.nodes[w.at].firstChild != 0 {
		work, ok := w.need(w.at)
		if !ok {
			return false
		}
		child := w.firstTaken(&work.p)
		if child == 0 {
			return w.conclude(residual{withoutChildren: true})
		}
		w.at = child
	}
	return w.conclude(residual{})
}

func (w *walk) firstTaken(p *law) int32 {
	var running uint64
	total := float64(p.Total)
	for child := w.nodes[w.at].firstChild; child != 0; child = w.nodes[child].sibling {
		weight := uint64(p.weight(w.nodes[child].token))
		if weight == 0 {
			continue
		}
		running += weight
		if float64(weight)/total >= w.settings.ThresholdSingle || w.dice.below(w.at, float64(running)/total/w.settings.ThresholdAcc) {
			return child
		}
	}
	return 0
}

// rejection is the token rule: it keeps a draft with probability min(1, p/q), and tries its next sibling against the residual.
func (w *walk) rejection() bool {
	for w.nodes[w.at].nextChild != 0 {
		work, ok := w.need(w.at)
		if !ok {
			return false
		}
		if child := w.nodes[w.at].nextChild; w.dice.below(child, work.odds(w.nodes[child].token, 1)) {
			w.at, w.nodes[child].weight = child, 1
		} else if !w.dropChild() {
			return false
		}
	}
	return w.conclude(w.leftHere())
}

// dropChild takes the current row's next child out of its p and q, and updates its weight.
func (w *walk) dropChild() bool {
	n := &w.nodes[w.at]
	work, child := n.work, &w.nodes[n.nextChild]
	left := work.after(n.weight)
	if !w.sample(w.at, left) {
		return false
	}
	n.weight, n.nextChild = work.keepChance(n.weight), child.sibling
	work.draftTotal -= uint64(work.q.weight(child.token))
	if work.draw.Total > 0 {
		work.left, work.leftTotal = left, work.draw.Total
	}
	return true
}

// leftHere returns what the failed children have left of the current row.
func (w *walk) leftHere() residual {
	if work := w.nodes[w.at].work; work != nil {
		return work.left
	}
	return residual{}
}
