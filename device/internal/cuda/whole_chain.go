package cuda

import (
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// Most rounds are chains whose rows lie on the card. The kernels check drafts for themselves, and read no row beyond
// its width, so such a round is safe to launch once its settings and addresses are known to be good. The rest of its
// plan, which takes the host longer than that, is completed while the card works. If it then turns out to be a round
// for the rules, the card's answer is thrown away.

// addChain gives the vectors a round whose plan has only begun. It reports false unless that is such a chain.
func (w *wholeRunner) addChain(p *part, round *plan.Round) bool {
	input := round.Input
	drafts := len(input.Drafts)
	var draftRows []kernels.Row
	if round.MayReadDraftRows() {
		draftRows = round.InputDraftRows()
		draftRows = draftRows[:min(len(draftRows), drafts)]
	}
	hasAllRows := len(input.Logits) == drafts+1 && allOrNone(input.Mask, drafts+1) && allOrNone(draftRows, drafts)
	if !hasAllRows || !isUnbrokenChain(round) || !suitsKernels(round) || round.CheckTokens(input.Request, round.Vocab) != nil {
		return false
	}

	v := &w.verifying.vectors
	first := v.firstRow(p.count)
	name := w.stream.name
	isOnCard := describeValues(v.logits[first:], input.Logits, name, round.Vocab) &&
		describeValues(v.draftRows[first:], draftRows, name, round.Vocab) &&
		describeRows(v.masks[first:], input.Mask, name, kernels.MaskWord, maxMaskWords)
	// A vocabulary that the rows do not have must not size the launch.
	if !isOnCard || int(v.logits[first].width) != round.Vocab {
		return false
	}
	if len(input.Mask) == 0 {
		clear(v.masks[first:][:drafts+1])
	}
	for i, token := range input.Drafts {
		v.drafts[first+1+i] = token
		v.parents[first+1+i] = int32(i - 1)
	}
	v.add(p.count, drafts+1, len(draftRows) > 0)
	p.coverRows(round, drafts, drafts, len(draftRows) > 0)
	return true
}

// isUnbrokenChain reports whether a round's drafts are a chain, none of which is dropped.
func isUnbrokenChain(round *plan.Round) bool {
	drafts := round.Input.Drafts
	isChain := len(round.Input.Parents) == 0 && len(drafts) <= step.MaxChainDrafts
	return isChain && !slices.ContainsFunc(drafts, func(token int32) bool { return token < 0 || int(token) >= round.Vocab })
}

func allOrNone(rows []kernels.Row, all int) bool { return len(rows) == 0 || len(rows) == all }

// completeChains is for a part that has been launched. It takes the number of rounds in the call.
func (w *wholeRunner) completeChains(p *part, rounds int) {
	for _, i := range p.incomplete {
		p.isRefused[i] = !w.completesWhole(&p.plans[i], rounds)
	}
}
