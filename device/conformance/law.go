package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// lawCase is a way of drafting and verifying whose first token must follow the target's law.
type lawCase struct {
	rule kernels.Rule
	tree bool
	// sendsQ is unset for drafts whose law is kept from the round.
	sendsQ bool
	// filtered has the device sample the drafts itself, under filter_drafts.
	filtered bool
}

var lawCases = []lawCase{
	{rule: kernels.Block, sendsQ: true},
	{rule: kernels.Block, sendsQ: true, tree: true},
	{rule: kernels.Token, sendsQ: true},
	{rule: kernels.Token, sendsQ: true, tree: true},
	{rule: kernels.Block},
	{rule: kernels.Block, tree: true},
	{rule: kernels.Block, sendsQ: true, filtered: true},
	{rule: kernels.Invariant, tree: true, filtered: true},
}

// The target and the drafter of those cases, and the target's law under their top-p.
var (
	lawTarget   = []float64{0.1, 0.5, 0.37, 0.03}
	lawDrafter  = []float64{0.6, 0.3, 0.06, 0.04}
	lawFiltered = []float64{0.1 / 0.97, 0.5 / 0.97, 0.37 / 0.97, 0}
)

// filteredLaw checks that sampling is sampling: under top-p, chains and trees
// emit a first token that follows the filtered law, and not the argmax.
func filteredLaw(b bench) error {
	const trials = 2000
	s := newSource(4)
	for _, c := range lawCases {
		rounds := make([]kernels.Round, trials)
		for i := range rounds {
			rounds[i] = s.sampledRound(c)
		}
		if c.filtered {
			if err := b.draftAgain(rounds); err != nil {
				return err
			}
		}
		verdicts, err := b.verify(rounds...)
		if err != nil {
			return err
		}
		counts := make([]float64, len(lawFiltered))
		for _, v := range verdicts {
			if v.Err != nil {
				return v.Err
			}
			counts[v.Tokens[0]]++
		}
		for token, chance := range lawFiltered {
			deviation := math.Sqrt(trials * chance * (1 - chance))
			if !(math.Abs(counts[token]-trials*chance) <= 4.5*deviation) {
				return fmt.Errorf("%+v: first tokens came %v times in %d, expected shares of %.3f", c, counts, trials, lawFiltered)
			}
		}
	}
	return nil
}

func rowOfLaw(law []float64, form func(float64) float64) kernels.Row {
	values := make([]float32, len(law))
	for i, p := range law {
		values[i] = float32(form(p))
	}
	return encode(kernels.Float32, values...)
}

// sampledRound draws two drafts from the drafter, as a chain or as siblings.
func (s source) sampledRound(c lawCase) kernels.Round {
	round := kernels.Round{Request: kernels.NewRequest(s.Uint64()), Logits: repeat(rowOfLaw(lawTarget, math.Log), 3)}
	settings := &round.Request.Settings
	settings.TopP = 0.95
	settings.Rule = c.rule
	settings.FilterDrafts = c.filtered
	for len(round.Drafts) < 2 {
		token := int32(0)
		for point := s.Float64(); int(token) < len(lawDrafter)-1 && point >= lawDrafter[token]; token++ {
			point -= lawDrafter[token]
		}
		if !c.tree || !slices.Contains(round.Drafts, token) {
			round.Drafts = append(round.Drafts, token)
		}
	}
	if c.tree {
		round.Parents = []int32{-1, -1}
	}
	switch {
	case c.sendsQ && c.filtered:
		round.DraftLogits = repeat(rowOfLaw(lawDrafter, math.Log), 2)
	case c.sendsQ:
		round.DraftProbs = repeat(rowOfLaw(lawDrafter, math.Abs), 2)
	}
	return round
}

// draftAgain replaces both drafts of each round with the device's own.
func (b bench) draftAgain(rounds []kernels.Round) error {
	logits := rowOfLaw(lawDrafter, math.Log)
	inputs := make([]kernels.DraftInput, len(rounds))
	for draft := range 2 {
		for i, round := range rounds {
			parents := round.Parents[:min(draft+1, len(round.Parents))]
			inputs[i] = kernels.DraftInput{Request: round.Request, Logits: logits, Earlier: round.Drafts[:draft], Parents: parents}
		}
		drafts, err := b.draft(inputs)
		if err != nil {
			return err
		}
		for i, made := range drafts {
			if made.Err != nil {
				return made.Err
			}
			rounds[i].Drafts[draft] = made.Token
		}
	}
	return nil
}
