package analysis

import (
	"cmp"
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/cpu"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// probe is one thread's view of a round.
type probe struct {
	st *step
	// round is the step's, as the rules can read it, and settings are those that were recorded.
	round    kernels.Round
	settings *kernels.Settings
	// rows has the round open. Unfiltered sums a wide row without its filters.
	rows, unfiltered *rules.Inspector
	// verifier tries out the ways of drafting.
	verifier *rules.Verifier

	// heads has an entry for each row, which is nil until it is needed.
	heads []*head
	// The others are scratch.
	masks  [][]int32
	listed []rowop.TokenValue
	law    law
}

func newCPU() rowop.Device {
	device, _ := cpu.New(cpu.InstructionSets()[0], nil) // The processor has this set.
	return device
}

func newProbe() *probe {
	return &probe{
		rows:       rules.NewInspector(newCPU()),
		unfiltered: rules.NewInspector(newCPU()),
		verifier:   rules.NewVerifier("", newCPU()),
	}
}

// open checks a step's round, and makes it the current one.
func (p *probe) open(st *step) *kernels.Error {
	p.st = st
	p.round = st.round
	p.settings = &st.round.Request.Settings
	p.heads = append(p.heads[:0], make([]*head, len(p.round.Logits))...)
	if err := p.checkReduced(); err != nil {
		return err
	}
	p.widenMasks()
	// That rule would not read q, which a forecast for the others needs.
	if p.settings.Rule == kernels.Invariant && len(p.round.Parents) == 0 {
		request := *p.round.Request
		request.Settings.Rule = kernels.Block
		p.round.Request = &request
	}
	return p.rows.Open(&p.round)
}

// head returns the head of a row, and loads that row. After an error, no other row of the round can be loaded.
func (p *probe) head(row int) (*head, *kernels.Error) {
	if p.heads[row] != nil {
		return p.heads[row], nil
	}
	if err := p.rows.Load(row); err != nil {
		return nil, err
	}
	h := &head{best: p.rows.Look(row, kernels.Padding).Best, floor: rowop.Absent, vocab: vocabOf(&p.round)}
	const mostTokensToList = 1024
	var err *kernels.Error
	switch {
	case p.settings.IsGreedy():
	case p.st.entry.LogitsRest != nil:
		err = p.readReduced(h, row)
	case p.round.Logits[row].Len() > mostTokensToList:
		err = p.readWide(h, row)
	default:
		p.list(h, row)
	}
	if err != nil {
		return nil, err
	}
	p.heads[row] = h
	return h, nil
}

// list fills a head with the tokens above its floor.
func (p *probe) list(h *head, row int) {
	p.listed = p.rows.AppendAbove(p.listed[:0], row, h.floor)
	h.setTokens(p.listed)
}

func (h *head) setTokens(listed []rowop.TokenValue) {
	slices.SortFunc(listed, func(a, b rowop.TokenValue) int {
		if a.Value != b.Value {
			return cmp.Compare(b.Value, a.Value)
		}
		return cmp.Compare(a.Token, b.Token)
	})
	h.tokens = make([]headToken, len(listed))
	for i, entry := range listed {
		h.tokens[i] = headToken{id: entry.Token, logit: entry.Value}
	}
}

// readWide lists the likely tokens of a whole row, and all that its filters may keep.
// Sorting the others would take most of the audit's time, and tell next to nothing.
func (p *probe) readWide(h *head, row int) *kernels.Error {
	const leastProbability = 1.0 / 4096
	asked := filtersOf(p.settings)
	temperatures := [2]float64{asked.temperature, 1}
	var totals [2]float64
	for i, temperature := range temperatures {
		var err *kernels.Error
		totals[i], err = p.totalWeight(row, temperature)
		if err != nil {
			return err
		}
	}
	depth := -asked.temperature * math.Log(min(totals[0]*leastProbability, 0.5))
	if cutoff := p.rows.Look(row, kernels.Padding).Cutoff; cutoff != rowop.Absent {
		depth = max(depth, float64(h.best-cutoff)+asked.temperature/2)
	}
	for ; ; depth *= 2 {
		h.floor = math.Nextafter32(h.best-float32(depth), rowop.Absent)
		p.list(h, row)
		for i, temperature := range temperatures {
			h.tails[i] = tail{temperature, max(0, totals[i]-h.weightOfTokens(temperature))}
		}
		p.law.make(h, &asked)
		if !asked.any() || !p.law.mayKeepTail {
			return nil
		}
	}
}

// totalWeight returns the sum of a row's weights before the filters, where the best token weighs 1.
func (p *probe) totalWeight(row int, temperature float64) (float64, *kernels.Error) {
	request := *p.round.Request
	request.Settings.Temperature = temperature
	request.Settings.TopK = kernels.Off
	request.Settings.TopP = 1
	request.Settings.MinP = 0
	round := p.round
	round.Request = &request
	round.DraftProbs = nil
	round.DraftLogits = nil
	if err := p.unfiltered.Open(&round); err != nil {
		return 0, err
	}
	if err := p.unfiltered.Load(row); err != nil {
		return 0, err
	}
	best := p.unfiltered.Look(row, kernels.Padding).Best
	p.listed = p.unfiltered.AppendAbove(p.listed[:0], row, math.Nextafter32(best, rowop.Absent))
	return 1 / p.unfiltered.Look(row, p.listed[0].Token).P, nil
}

// q returns the chance that the drafter drew a token after a loaded row. A drafter without q was certain of its drafts.
func (p *probe) q(row int, token int32) float64 {
	standing := p.rows.Look(row, token)
	if !standing.HasQ {
		return indicator(p.rows.Child(row, token) != 0)
	}
	return standing.Q * p.listedShareOfQ(row)
}

// hasQ reports whether the drafts after a loaded row were sampled from a recorded law.
func (p *probe) hasQ(row int) bool { return p.rows.Look(row, kernels.Padding).HasQ }

func indicator(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
