package rules

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// walk is one round on its way through a rule.
//
// A step that needs the device queues a job and returns false, as does a step
// that fails the round. The rule is then entered again from the top once the
// batch has run, so it keeps its place in the walk and in the nodes.
type walk struct {
	shared   *shared
	round    *kernels.Round
	settings *kernels.Settings
	out      *kernels.Verdict

	// drafts is how many drafts come before the padding.
	drafts int
	vocab  int
	// draftRows is empty if there is no q.
	draftRows   []kernels.Row
	draftColumn string
	// target and draft are what all the laws of each kind have in common.
	target, draft rowop.Law
	edits         roundEdits

	nodes []node
	// rows is a pool, of which the nodes hold the first rowsUsed.
	rows     []*rowWork
	rowsUsed int

	rule      func(*walk) bool
	dice      dice
	generator generator
	// wave counts the calls of advance. A job is done once wave reaches its ticket.
	wave int
	// at is the row that the rule stands on.
	at int32
	// weighed is set once a block rule has its weights, and decided once the tokens are known.
	weighed, decided bool
}

// node is a row of the round: the root, or the text that ends with a draft.
// The root is no one's child, so row 0 also stands for none.
type node struct {
	token                  int32
	parent, sibling, depth int32
	firstChild, nextChild  int32
	// finish is set if the output ends with this node. It then has no children.
	finish kernels.Finish
	// weight is w of the block and traversal rules.
	weight float64
	// deleted is set by traversal.
	deleted bool
	work    *rowWork
}

// start checks a round and chooses its rule. It reports whether there is anything to run.
func (w *walk) start(round *kernels.Round, out *kernels.Verdict) bool {
	out.Reset()
	if round.Request == nil {
		out.Err = kernels.Errorf(kernels.BadValue, "the round has no request")
		return false
	}
	w.round, w.settings, w.out = round, &round.Request.Settings, out
	w.rowsUsed, w.wave, w.at, w.weighed, w.decided = 0, 0, 0, false, false
	out.Generator = round.Request.Generator
	w.prefetchMask(0)
	if out.Err = w.check(); out.Err != nil {
		return false
	}
	if out.Finish = w.nodes[0].finish; out.Finish != "" || len(round.Logits) == 0 {
		return false
	}
	w.prepareLaws()
	w.chooseRule()
	return true
}

func (w *walk) chooseRule() {
	counters := &w.out.Generator
	switch {
	case w.settings.IsGreedy():
		w.rule, w.draftRows = (*walk).greedy, nil
		return
	case w.drafts == 0:
		w.generator = generator{seed: counters.Seed, counter: counters.PlainRounds, tokenPurpose: forPlainToken}
		counters.PlainRounds++
	default:
		w.generator = generator{seed: counters.Seed, counter: counters.DraftRounds, tokenPurpose: forToken}
		counters.DraftRounds++
		w.out.Lossy = w.settings.Rule == kernels.MagicMTP || w.relaxed()
	}
	if w.dice = w.shared.dice; w.dice == nil {
		w.dice = &w.generator
	}
	switch {
	case w.settings.Rule == kernels.MagicMTP:
		w.rule = (*walk).magicMTP
	case len(w.draftRows) == 0:
		w.rule = (*walk).targetOnly
	case w.settings.Rule == kernels.Token:
		w.rule = (*walk).rejection
	case w.isChain():
		w.rule = (*walk).block
	default:
		w.rule = (*walk).traversal
	}
}

// relaxed reports whether a threshold makes target-only lossy.
func (w *walk) relaxed() bool { return w.settings.ThresholdSingle < 1 || w.settings.ThresholdAcc < 1 }

// advance goes as far as the results at hand allow, and reports whether the verdict is complete.
func (w *walk) advance() bool {
	w.wave++
	w.decided = w.decided || w.rule(w)
	if err := w.out.Err; err != nil {
		w.out.Reset()
		w.out.Err, w.out.Generator = err, w.round.Request.Generator
		return true
	}
	return w.decided && (w.settings.Logprobs == kernels.Off || w.logprobs())
}

// done reports whether the job with this ticket has run. Ticket 0 was never queued.
func (w *walk) done(ticket int) bool { return ticket != 0 && ticket <= w.wave }

// keep writes the drafts that lead to the current row into the verdict, and
// reports whether the output ends with them.
func (w *walk) keep() (ended bool) {
	for row := w.at; row != 0; row = w.nodes[row].parent {
		w.out.Tokens = append(w.out.Tokens, w.nodes[row].token)
		w.out.Path = append(w.out.Path, row-1)
	}
	slices.Reverse(w.out.Tokens)
	slices.Reverse(w.out.Path)
	w.out.Finish = w.nodes[w.at].finish
	return w.out.Finish != ""
}

// emit ends the round with the drafts that lead to the current row, and one token more.
func (w *walk) emit(token int32) bool {
	w.keep()
	w.out.Tokens = append(w.out.Tokens, token)
	w.out.Finish = w.finishAfter(token, len(w.out.Tokens))
	return true
}

// conclude ends the round at the current row, with a draw from what is left of it.
func (w *walk) conclude(from residual) bool {
	if w.nodes[w.at].finish != "" {
		return w.keep()
	}
	work, ok := w.need(w.at)
	if !ok {
		return false
	}
	if !work.exhausted {
		if !w.sample(w.at, from) {
			return false
		}
		work.exhausted = work.draw.Total == 0
	}
	if work.exhausted && !w.sample(w.at, residual{}) {
		return false
	}
	return w.emit(work.draw.Token)
}
