package rules

import (
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// verification is one round on its way through a rule. Its steps return false
// when they have queued a job, and also when they have failed the round.
type verification struct {
	plan.Round
	launcher  *launcher
	batch     *rowop.Batch
	lookahead int
	out       *kernels.Verdict
	err       *kernels.Error

	editor    editor
	dice      dice
	generator generator

	// states has an entry for each node.
	states []nodeState
	// rows is a pool, of which the nodes hold the first rowsUsed.
	rows     []*rowWork
	rowsUsed int
	padding  paddingCheck

	// at is the row that the rule stands on.
	at int32
	// weighed is set once a block rule has its weights, and concluded once the verdict has its tokens.
	weighed, concluded bool
	// reported counts the tokens whose log-probabilities are in the verdict.
	reported int
}

// nodeState is what a rule has found out about a node.
type nodeState struct {
	// nextChild is the first child that has not failed.
	nextChild int32
	// deleted is set by traversal.
	deleted bool
	// weight is w of the block and traversal rules.
	weight float64
	// work is nil until the node's row is read.
	work *rowWork
}

// start checks a round. The dice are nil, except in tests.
func (v *verification) start(round *kernels.Round, out *kernels.Verdict, given dice) {
	v.out = out
	v.rowsUsed = 0
	v.at = 0
	v.weighed = false
	v.concluded = false
	v.reported = 0
	v.padding.restart()
	v.prefetchMask(round, 0)
	v.err = v.check(round)
	if v.err != nil || v.Method == plan.Nothing {
		return
	}
	v.editor.start(&v.Settings, &round.Request.History, v.Nodes)
	v.states = slices.Grow(v.states[:0], len(v.Nodes))[:len(v.Nodes)]
	for row := range v.Nodes {
		v.states[row] = nodeState{nextChild: v.Nodes[row].FirstChild}
	}
	v.states[0].weight = 1

	counter, tokenPurpose := v.Counter()
	v.generator = generator{seed: round.Request.Generator.Seed, counter: counter, tokenPurpose: tokenPurpose}
	v.dice = given
	if given == nil {
		v.dice = &v.generator
	}
}

func (v *verification) check(round *kernels.Round) *kernels.Error {
	if err := v.Open(round, v.launcher.name); err != nil {
		return err
	}
	if err := v.checkSparseIDs(); err != nil {
		return err
	}
	var err *kernels.Error
	v.batch, err = v.launcher.batchFor(v.Needs, v.Method, round.Logits, round.Mask, v.DraftRows)
	return err
}

func (v *verification) checkSparseIDs() *kernels.Error {
	if v.Needs&plan.SparseRows == 0 {
		return nil
	}
	draftRows := v.CheckedDraftRows()
	for row := range v.Nodes {
		if v.Nodes[row].Parent == plan.Dropped {
			continue
		}
		if row < len(v.Input.Logits) {
			if err := v.launcher.checkIDs("logit_ids", row, &v.Input.Logits[row], v.Vocab); err != nil {
				return err
			}
		}
		if row < len(draftRows) {
			if err := v.launcher.checkIDs("draft_ids", row, &draftRows[row], v.Vocab); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *verification) advance() bool {
	done := v.err == nil && v.decide() && v.report()
	if v.err != nil {
		v.Fail(v.err, v.out)
		return true
	}
	return done
}

// decide works towards the verdict's tokens.
func (v *verification) decide() bool {
	if v.concluded {
		return true
	}
	if v.Method == plan.Nothing {
		return v.conclude(0)
	}
	if len(v.PaddingRows) > 0 && !v.paddingWasNotSampled() {
		return false
	}
	switch v.Method {
	case plan.Greedy, plan.Race:
		return v.followWinners()
	case plan.Rejection:
		return v.rejection()
	case plan.Block:
		return v.block()
	case plan.Traversal:
		return v.traversal()
	case plan.MagicMTP:
		return v.magicMTP()
	default:
		return v.targetOnly()
	}
}

// conclude ends the round with the drafts that lead to the current row and, unless the output ends there, one token more.
func (v *verification) conclude(token int32) bool {
	v.Conclude(plan.Answer{Row: v.at, Token: token}, v.out)
	v.err = v.out.Err
	v.concluded = true
	return v.err == nil
}

// concludeWithDraw ends the round at the current row, with a draw from what is left of it.
func (v *verification) concludeWithDraw(from residual) bool {
	if v.Nodes[v.at].Finish != "" {
		return v.conclude(0)
	}
	work, ok := v.load(v.at)
	if !ok {
		return false
	}
	if !work.exhausted {
		if !v.sample(v.at, from) {
			return false
		}
		work.exhausted = work.draw.Total == 0
	}
	if work.exhausted && !v.sample(v.at, residual{}) {
		return false
	}
	return v.conclude(work.draw.Token)
}

func (v *verification) release() {
	for _, work := range v.rows[:v.rowsUsed] {
		work.release()
	}
	v.padding.release()
	v.editor.release()
	v.Close()
	v.out = nil
}
