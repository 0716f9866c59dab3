package rules

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// The rules in this file go down from the root and never turn back. A chain is
// a tree in which each row has one child.

// followWinners is greedy decoding and the invariant rule. Each row has one token,
// whatever was drafted, and the drafts only say how many rows this round may use.
func (v *verification) followWinners() bool {
	for v.Nodes[v.at].Finish == "" {
		token, ok := v.winner(v.at)
		if !ok {
			return false
		}
		child := v.Child(v.at, token)
		if child == 0 {
			return v.conclude(token)
		}
		v.at = child
	}
	return v.conclude(0)
}

func (v *verification) winner(row int32) (token int32, ok bool) {
	work, ok := v.load(row)
	if !ok {
		return 0, false
	}
	if v.Method == plan.Greedy {
		return work.p.Argmax, true
	}
	if work.ticket == 0 {
		v.startRace(row)
		v.raceAhead(row)
	}
	return work.race.Token, v.launcher.done(work.ticket)
}

func (v *verification) startRace(row int32) {
	work := v.states[row].work
	request := v.Input.Request
	work.race = rowop.Race{
		Key:      request.Generator.Seed ^ plan.RaceSalt,
		Position: uint32(request.History.Len()) + uint32(v.Nodes[row].Depth),
	}
	work.ticket = work.p.race(&work.race)
}

// raceAhead starts the races of the rows that were read ahead. Each would otherwise cost a launch of its own.
func (v *verification) raceAhead(row int32) {
	left := v.lookahead
	for next := row + 1; left > 0 && int(next) < len(v.Nodes) && !v.launcher.buffers.crowded(); next++ {
		work := v.states[next].work
		if work == nil || work.ticket != 0 || !v.DescendsFrom(next, row) {
			continue
		}
		if work.p.summarized() && work.p.Invalid < 0 && !work.p.Empty() {
			v.startRace(next)
			left--
		}
	}
}

// targetOnly verifies drafts that have no law: it takes the first child at which the running sum of p passes one draw.
func (v *verification) targetOnly() bool {
	for v.Nodes[v.at].FirstChild != 0 {
		work, ok := v.load(v.at)
		if !ok {
			return false
		}
		child := v.firstTaken(&work.p)
		if child == 0 {
			return v.concludeWithDraw(residual{withoutChildren: true})
		}
		v.at = child
	}
	return v.concludeWithDraw(residual{})
}

func (v *verification) firstTaken(p *law) int32 {
	var running uint64
	total := float64(p.Total)
	for child := v.Nodes[v.at].FirstChild; child != 0; child = v.Nodes[child].Sibling {
		weight := uint64(p.weight(v.Nodes[child].Token))
		if weight == 0 {
			continue
		}
		running += weight
		if float64(weight)/total >= v.ThresholdSingle || v.dice.below(v.at, float64(running)/total/v.ThresholdAcc) {
			return child
		}
	}
	return 0
}

// rejection is the token rule: it keeps a draft with probability min(1, p/q), and tries its next sibling against the residual.
func (v *verification) rejection() bool {
	for v.states[v.at].nextChild != 0 {
		work, ok := v.load(v.at)
		if !ok {
			return false
		}
		child := v.states[v.at].nextChild
		if v.dice.below(child, work.odds(v.Nodes[child].Token, 1)) {
			v.at = child
			v.states[child].weight = 1
		} else if !v.dropChild() {
			return false
		}
	}
	return v.concludeWithDraw(v.leftHere())
}

// dropChild takes the current row's next child out of its p and q, and updates its weight.
func (v *verification) dropChild() bool {
	state := &v.states[v.at]
	work := state.work
	child := &v.Nodes[state.nextChild]
	left := work.after(state.weight)
	if !v.sample(v.at, left) {
		return false
	}
	state.weight = work.keepChance(state.weight)
	state.nextChild = child.Sibling
	work.draftTotal -= uint64(work.q.weight(child.Token))
	if work.draw.Total > 0 {
		work.left = left
		work.leftTotal = work.draw.Total
	}
	return true
}

// leftHere returns what the failed children have left of the current row.
func (v *verification) leftHere() residual {
	if work := v.states[v.at].work; work != nil {
		return work.left
	}
	return residual{}
}
