package analysis

import (
	"math"

	"github.com/draftgate/draftgate/kernels"
)

// DraftingWay is what one way of drafting would make of the recorded drafter.
type DraftingWay struct {
	// Name is best_token, sampled, filtered, invariant or invariant_filtered. Settings says in words how to get it.
	Name     string `json:"name"`
	Settings string `json:"settings"`
	// Kept is the chance that a round's first draft is kept.
	Kept Estimate `json:"kept"`
	// Tokens is the tokens per round at the longest recorded K, if each later draft had that same chance.
	Tokens Estimate `json:"tokens_per_round"`
}

var draftingWays = [...]struct {
	name, settings           string
	rule                     kernels.Rule
	takesBest, filtersDrafts bool
}{
	{name: "best_token", settings: "the drafter's best token", rule: kernels.Token, takesBest: true},
	{name: "sampled", settings: "sampled from q", rule: kernels.Token},
	{name: "filtered", settings: "sampled, with filter_drafts", rule: kernels.Token, filtersDrafts: true},
	{name: "invariant", settings: "rule invariant", rule: kernels.Invariant},
	{name: "invariant_filtered", settings: "rule invariant, with filter_drafts", rule: kernels.Invariant, filtersDrafts: true},
}

// keptByWay says for each way of drafting whether its draft was kept.
type keptByWay [len(draftingWays)]bool

// tryDrafting drafts and verifies the round's first draft again in each way, with the rules themselves. Only the first
// can be tried, as the recording has no rows after other drafts than its own. It returns nil for a round without q.
func (p *probe) tryDrafting() *keptByWay {
	round, ok := p.firstDraftAlone()
	if !ok {
		return nil
	}
	var kept keptByWay
	for i, way := range draftingWays {
		request := *p.round.Request
		request.Settings.Rule = way.rule
		request.Settings.FilterDrafts = way.filtersDrafts
		request.Settings.ThresholdSingle = 1
		request.Settings.ThresholdAcc = 1
		request.Settings.Logprobs = kernels.Off
		request.Settings.LogprobTokenIDs = nil
		tried := round
		tried.Request = &request
		if way.takesBest {
			tried.DraftTemperature = new(float64)
		}
		request.Generator = kernels.Generator{Seed: p.st.index}
		kept[i] = p.keepsNewDraft(tried)
	}
	return &kept
}

// firstDraftAlone returns the round cut to one draft, with q as logits. The row after that draft is a stand-in.
func (p *probe) firstDraftAlone() (kernels.Round, bool) {
	round := kernels.Round{Logits: []kernels.Row{p.round.Logits[0], p.round.Logits[0]}}
	if len(p.round.Mask) > 0 {
		round.Mask = []kernels.Row{p.round.Mask[0], p.round.Mask[0]}
	}
	switch {
	case len(p.round.DraftProbs) > 0:
		probs := p.round.DraftProbs[0]
		logits := make([]float32, probs.Len())
		for i := range logits {
			logits[i] = float32(math.Log(valueAt(probs, i)))
		}
		row := kernels.Float32Row(logits)
		if probs.IsSparse() {
			row = row.WithIDs(probs.IDs())
		}
		round.DraftLogits = []kernels.Row{row}
		unchanged := 1.0
		round.DraftTemperature = &unchanged
	case len(p.round.DraftLogits) > 0:
		round.DraftLogits = p.round.DraftLogits[:1]
		// A drafter that took its best token would sample at the request's temperature.
		if t := p.round.DraftTemperature; t != nil && *t > 0 {
			round.DraftTemperature = t
		}
	default:
		return round, false
	}
	return round, true
}

// keepsNewDraft is false too if the settings leave the drafter no token.
func (p *probe) keepsNewDraft(round kernels.Round) bool {
	input := kernels.DraftInput{Request: round.Request, Logits: round.DraftLogits[0], Temperature: round.DraftTemperature}
	var draft [1]kernels.Draft
	if p.verifier.Draft([]kernels.DraftInput{input}, draft[:]) != nil || draft[0].Token == kernels.Padding {
		return false
	}
	round.Drafts = []int32{draft[0].Token}
	var verdict [1]kernels.Verdict
	return p.verifier.Verify([]kernels.Round{round}, verdict[:]) == nil && verdict[0].Accepted() == 1
}

// draftingSums are the sums over the rounds whose first draft was tried.
type draftingSums struct {
	rounds grouped
	kept   [len(draftingWays)]grouped
	count  int
}

func (d *draftingSums) add(in groups, kept *keptByWay) {
	if kept == nil {
		return
	}
	d.count++
	d.rounds.add(in, 1)
	for way, wasKept := range kept {
		d.kept[way].add(in, indicator(wasKept))
	}
}

func (d *draftingSums) tabulate(drafts int) []DraftingWay {
	ways := []DraftingWay{}
	if d.count == 0 {
		return ways
	}
	for i, way := range draftingWays {
		kept := d.kept[i].over(&d.rounds)
		tokens := Estimate{Mean: 1}
		for k := 1; k <= drafts; k++ {
			tokens.Mean += math.Pow(kept.Mean, float64(k))
			tokens.Margin += float64(k) * math.Pow(kept.Mean, float64(k-1)) * kept.Margin
		}
		ways = append(ways, DraftingWay{Name: way.name, Settings: way.settings, Kept: kept, Tokens: tokens})
	}
	return ways
}
