package rules

// The rules in this file judge a draft together with those that follow it. In a chain, row i follows row i − 1.

// block is the block verification of Sun et al. (2024). It weighs the chain from the root
// down, and then looks from the last draft up for the row at which to stop.
func (v *verification) block() bool {
	if !v.weighChain() {
		return false
	}
	for ; ; v.at-- {
		// The chance to stop here is at most the weight, so most rows are passed without their residual.
		if !v.mayStopAt(v.at) {
			continue
		}
		if v.Nodes[v.at].FirstChild == 0 {
			return v.concludeWithDraw(residual{})
		}
		state := &v.states[v.at]
		left := state.work.after(state.weight)
		if state.weight == 1 {
			return v.concludeWithDraw(left)
		}
		if !v.sample(v.at, left) {
			v.sampleAhead()
			return false
		}
		if v.dice.below(v.at, state.work.keepChance(state.weight)) {
			return v.concludeWithDraw(left)
		}
	}
}

func (v *verification) mayStopAt(row int32) bool {
	weight := v.states[row].weight
	return weight == 1 || v.dice.below(row, weight)
}

// sampleAhead starts on the residuals that block may need after the current one. The root's weight of 1 ends it.
func (v *verification) sampleAhead() {
	left := v.lookahead
	for row := v.at - 1; left > 0 && !v.launcher.buffers.crowded(); row-- {
		state := &v.states[row]
		if v.mayStopAt(row) {
			v.sample(row, state.work.after(state.weight))
			left--
		}
		if state.weight == 1 {
			return
		}
	}
}

// weighChain gives each draft its weight, and stops on the last row whose weight is above 0.
func (v *verification) weighChain() bool {
	for !v.weighed && v.Nodes[v.at].FirstChild != 0 {
		work, ok := v.load(v.at)
		if !ok {
			return false
		}
		child := v.at + 1
		v.states[child].weight = work.odds(v.Nodes[child].Token, v.states[v.at].weight)
		if v.states[child].weight == 0 {
			break
		}
		v.at = child
	}
	v.weighed = true
	return true
}

// magicMTP is vllm-ascend's block verify, which keeps too many drafts to leave the law intact.
func (v *verification) magicMTP() bool {
	if !v.weighChain() {
		return false
	}
	var kept int32
	product := 1.0
	for row := int32(1); row <= v.at; row++ {
		product *= v.dice.uniform(row)
		if product < v.states[row].weight {
			kept = row
		}
	}
	v.at = kept
	if v.Nodes[kept].FirstChild == 0 {
		return v.concludeWithDraw(residual{})
	}
	return v.concludeWithDraw(v.states[kept].work.after(1))
}

// traversal is the traversal verification of Weng et al. (2025): depth first, from the leaves up.
func (v *verification) traversal() bool {
	for {
		state := &v.states[v.at]
		if state.nextChild == 0 || state.weight == 0 {
			if v.mayStopAt(v.at) {
				return v.concludeWithDraw(v.leftHere())
			}
			state.deleted = true
			v.at = v.Nodes[v.at].Parent
			continue
		}
		work, ok := v.load(v.at)
		if !ok {
			return false
		}
		child := state.nextChild
		if !v.states[child].deleted {
			v.states[child].weight = work.odds(v.Nodes[child].Token, state.weight)
			v.at = child
		} else if !v.dropChild() {
			return false
		}
	}
}
