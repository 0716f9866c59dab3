package rules

// The rules in this file judge a draft together with those that follow it. In a chain, row i follows row i − 1.

// block is the block verification of Sun et al. (2024).
func (w *walk) block() bool {
	if !w.weighChain() {
		return false
	}
	for ; ; w.at-- {
		n := &w.nodes[w.at]
		// The chance to stop here is at most the weight, so most rows are passed without their residual.
		if !w.mayStopAt(w.at) {
			continue
		}
		if n.firstChild == 0 {
			return w.conclude(residual{})
		}
		left := n.work.after(n.weight)
		if n.weight == 1 {
			return w.conclude(left)
		}
		if !w.sample(w.at, left) {
			w.sampleAhead()
			return false
		}
		if w.dice.below(w.at, n.work.keepChance(n.weight)) {
			return w.conclude(left)
		}
	}
}

func (w *walk) mayStopAt(row int32) bool {
	weight := w.nodes[row].weight
	return weight == 1 || w.dice.below(row, weight)
}

// sampleAhead starts on the residuals that block may need after the current one.
func (w *walk) sampleAhead() {
	for row, left := w.at-1, w.shared.lookahead; left > 0; row-- {
		n := &w.nodes[row]
		if w.mayStopAt(row) {
			w.sample(row, n.work.after(n.weight))
			left--
		}
		if n.weight == 1 {
			return
		}
	}
}

// weighChain gives each draft its weight, and stops on the last row whose weight is above 0.
func (w *walk) weighChain() bool {
	for !w.weighed && w.nodes[w.at].firstChild != 0 {
		work, ok := w.need(w.at)
		if !ok {
			return false
		}
		child := &w.nodes[w.at+1]
		if child.weight = work.odds(child.token, w.nodes[w.at].weight); child.weight == 0 {
			break
		}
		w.at++
	}
	w.weighed = true
	return true
}

// magicMTP is vllm-ascend's block verify, which keeps too many drafts to leave the law intact.
func (w *walk) magicMTP() bool {
	if !w.weighChain() {
		return false
	}
	kept, product := int32(0), 1.0
	for row := int32(1); row <= w.at; row++ {
		if product *= w.dice.uniform(row); product < w.nodes[row].weight {
			kept = row
		}
	}
	if w.at = kept; w.nodes[kept].firstChild == 0 {
		return w.conclude(residual{})
	}
	return w.conclude(w.nodes[kept].work.after(1))
}

// traversal is the traversal verification of Weng et al. (2025): depth first, from the leaves up.
func (w *walk) traversal() bool {
	for {
		n := &w.nodes[w.at]
		if n.nextChild == 0 || n.weight == 0 {
			if w.mayStopAt(w.at) {
				return w.conclude(w.leftHere())
			}
			n.deleted, w.at = true, n.parent
			continue
		}
		work, ok := w.need(w.at)
		if !ok {
			return false
		}
		if child := &w.nodes[n.nextChild]; !child.deleted {
			child.weight, w.at = work.odds(child.token, n.weight), n.nextChild
		} else if !w.dropChild() {
			return false
		}
	}
}
