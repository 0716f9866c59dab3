package analysis

import (
	"fmt"
	"math"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// evidence is what one round says about the engine.
type evidence struct {
	// fault is the round's first, or nil.
	fault *Fault
	clues faultClues
	// observations has each sampled token, and scores its scores under the filters that were asked for.
	observations []observation
	scores       []scores
	acceptance   score
	// favourite says whether the first draft was the drafter's likeliest token.
	favourite   score
	replacement *replacement
	// inexact counts the tokens whose rows do not show their cut-off, and unknownQ those whose rows do not show their q.
	inexact, unknownQ   int
	isTree, isInvariant bool
}

// faultClues help to tell the causes of a hard fault apart.
type faultClues struct {
	isDraft bool
	// isBonus is set for a token that follows all its drafts, and fitsEarlierRow if the row before, or the first, could give it.
	isBonus, fitsEarlierRow bool
	// betweenMasks is set for a token that its mask forbids in a row that has two neighbours. Their masks may allow it.
	betweenMasks, fitsEarlierMask, fitsLaterMask bool
}

// replacement describes the token that took the place of a chain's rejected draft.
type replacement struct {
	later bool
	// hasNoResidual is set if its p is below its q. IsBest is set if it has the largest p, or the largest p − q.
	hasNoResidual, isBest bool
}

// judge goes along the emitted tokens.
func (p *probe) judge() *kernels.Error {
	emitted := p.st.entry.Emitted
	p.st.audit.isTree = !p.rows.IsChain()
	p.st.audit.isInvariant = !p.mayUseDrafts()
	var row, parent, accepted int
	var luck float64
	if !p.settings.IsGreedy() {
		tokens := min(len(emitted), len(p.round.Logits))
		p.st.audit.observations = make([]observation, 0, tokens)
		p.st.audit.scores = make([]scores, 0, tokens)
	}
	for position, token := range emitted {
		fault := Fault{Request: p.st.entry.Request, Round: p.st.entry.Round, Position: position, Token: token}
		if err := p.checkToken(row, &fault); err != nil {
			return err
		}
		if fault.Kind != "" {
			p.addFault(fault, row, parent)
		}
		// The tokens of an engine that has other filters tell which it has, so they are observed all the same.
		if fault.Kind != "" && fault.Kind != Filtered {
			return nil
		}
		if !p.settings.IsGreedy() {
			luck = p.observe(row, token, luck)
		}
		child := p.rows.Child(row, token)
		following := len(emitted) - 1 - position
		if child == 0 && following > 0 {
			fault.Kind = OffDraft
			fault.Margin = float64(following)
			fault.Detail = fmt.Sprintf("it is no draft there, and %d more followed it", following)
			p.addFault(fault, row, parent)
			return nil
		}
		if child != 0 && (following > 0 || p.rows.Finish(child) != "") {
			accepted++
		}
		parent = row
		row = child
	}
	isSampledChain := p.rows.IsChain() && !p.settings.IsGreedy()
	if len(emitted) > 0 && isSampledChain && p.rows.FirstChild(0) != 0 && p.mayUseDrafts() {
		p.scoreAcceptance(accepted)
	}
	return nil
}

// mayUseDrafts is false under the invariant rule. Its drafts share their noise with tokens, those of later rounds too.
// So neither a draft, nor whether the engine cut it off, is settled before the token beside it.
func (p *probe) mayUseDrafts() bool { return p.settings.Rule != kernels.Invariant }

// checkToken fills in the fault's kind, unless the target model could have emitted its token at this row.
func (p *probe) checkToken(row int, f *Fault) *kernels.Error {
	left := len(p.st.entry.Emitted) - f.Position
	set := func(kind FaultKind, margin float64, format string, args ...any) {
		f.Kind = kind
		f.Margin = margin
		f.Detail = fmt.Sprintf(format, args...)
	}
	if finish := p.rows.Finish(row); finish != "" {
		set(PastEnd, float64(left), "the output had ended (%s), and %d more came", finish, left)
		return nil
	}
	if len(p.round.Logits) == 0 {
		set(OffDraft, float64(left), "the round has no logits to emit it from")
		return nil
	}
	h, err := p.head(row)
	if err != nil && err.Code == kernels.NoTokenAllowed {
		set(Forbidden, 0, "its row allows no token")
		return nil
	}
	if err != nil {
		return err
	}
	standing := p.rows.Look(row, f.Token)
	raw := float64(p.rows.Raw(row, f.Token))
	switch {
	case p.couldGive(row, f.Token):
	case standing.Logit == rowop.Absent && (math.IsInf(raw, 0) || math.IsNaN(raw)):
		set(Forbidden, 0, "its row gives it no finite logit")
	case standing.Logit == rowop.Absent:
		by := "a setting"
		if !p.maskAllows(row, f.Token) {
			by = "the mask"
		}
		margin := raw - float64(h.best)
		set(Forbidden, margin, "%s forbids it; its logit is %+.3g from the best allowed", by, margin)
	case p.settings.IsGreedy():
		margin := float64(h.best - standing.Logit)
		set(NotArgmax, margin, "its logit is %.3g below the best", margin)
	default:
		margin := float64(h.tokens[max(p.law.possible, 1)-1].logit - standing.Logit)
		set(Filtered, margin, "its logit is %.3g below the cut-off of %v", margin, &p.law.filters)
	}
	return nil
}

// couldGive reports whether an honest engine could emit a token from a row that has its head. It leaves that row's law in p.law.
func (p *probe) couldGive(row int, token int32) bool {
	h := p.heads[row]
	logit := p.rows.Look(row, token).Logit
	if p.settings.IsGreedy() {
		return float64(h.best-logit) <= greedySlack(p.settings, h.best)
	}
	asked := filtersOf(p.settings)
	p.law.make(h, &asked)
	return logit != rowop.Absent && !p.law.drops(logit)
}

// greedySlack allows for another order of rounding, where the engine had arithmetic to do.
func greedySlack(s *kernels.Settings, best float32) float64 {
	if s.HasPenalty() || len(s.LogitBias) > 0 {
		return 1e-6 * max(1, math.Abs(float64(best)))
	}
	return 0
}

func (p *probe) maskAllows(row int, token int32) bool {
	masks := p.round.Mask
	return len(masks) == 0 || token < 0 || rowop.Allows(masks[row], token)
}

// addFault keeps a round's first fault. Parent is the row before the fault's.
func (p *probe) addFault(fault Fault, row, parent int) {
	e := &p.st.audit
	if e.fault != nil {
		return
	}
	e.fault = &fault
	if !fault.Kind.concernsRow() || p.heads[row] == nil {
		return
	}
	token := fault.Token
	e.clues.isDraft = p.rows.Child(row, token) != 0
	e.clues.isBonus = row > 0 && p.rows.FirstChild(row) == 0
	if e.clues.isBonus {
		e.clues.fitsEarlierRow = p.couldGive(parent, token) || p.couldGive(0, token)
	}
	// A row at the edge has no neighbour to speak against a shift.
	if !p.maskAllows(row, token) && row > 0 && row+1 < len(p.round.Mask) && p.rows.IsChain() && !e.clues.isBonus {
		e.clues.betweenMasks = true
		e.clues.fitsEarlierMask = p.maskAllows(row-1, token)
		e.clues.fitsLaterMask = p.maskAllows(row+1, token)
	}
}

// observe scores a sampled token. It takes the luck of the drafts before it, and returns that of the token after it.
func (p *probe) observe(row int, token int32, luck float64) float64 {
	e := &p.st.audit
	h := p.heads[row]
	o := observation{
		head: h, filters: filtersOf(p.settings), text: p.st.text, token: token, logit: p.rows.Look(row, token).Logit,
		drafted: p.rows.FirstChild(row) != 0 || !p.mayUseDrafts(), later: row > 0, luck: luck,
	}
	if o.drafted && p.mayUseDrafts() {
		o.hasDrafter = p.knowsQ(row)
		e.unknownQ += int(indicator(!o.hasDrafter))
	}
	if o.hasDrafter {
		for i := range h.tokens {
			h.tokens[i].q = float32(p.q(row, h.tokens[i].id))
		}
	}
	if p.law.head != h {
		p.law.make(h, &o.filters)
	}
	e.inexact += int(indicator(!p.law.isExact()))
	e.observations = append(e.observations, o)
	e.scores = append(e.scores, scores{})
	o.score(&p.law, &e.scores[len(e.scores)-1])
	if !o.hasDrafter {
		return luck
	}
	if p.rows.IsChain() && p.hasQ(row) && p.law.sure > 0 {
		p.noteDraft(row, &o)
	}
	if q := p.q(row, token); q > 0 {
		luck = max(luck, 1-p.law.p(o.logit)/q)
	}
	return luck
}

// noteDraft gathers clues from a chain's sampled draft. They raise no alarm: a lossless
// rule need not replace from the residual, and need not read q. But they explain one.
func (p *probe) noteDraft(row int, o *observation) {
	e := &p.st.audit
	tokens := o.head.tokens
	draft := p.round.Drafts[row]
	if row == 0 {
		favourite := tokens[0]
		for _, token := range tokens {
			if token.q > favourite.q {
				favourite = token
			}
		}
		e.favourite = eventScore(draft == favourite.id, float64(favourite.q))
	}
	if o.token != draft {
		const rounding = 0.99
		e.replacement = &replacement{
			later:         o.later,
			hasNoResidual: p.law.mostP(o.logit) < rounding*p.q(row, o.token),
			isBest:        o.token == tokens[0].id || o.token == tokens[p.law.largestResidual()].id,
		}
	}
}

// testedDrafts is how many of a chain's drafts the acceptance test counts. A score must lie between 0 and 1, and
// may not be scaled by the chain's own length: that depends on its drafts, if the drafter stops when it is unsure.
const testedDrafts = 8

// scoreAcceptance sets a chain's accepted drafts against the sum of block verification's weights.
// On average over the drafts, no lossless rule keeps more. Keeping fewer is slower, and not wrong.
func (p *probe) scoreAcceptance(accepted int) {
	asked := filtersOf(p.settings)
	var limit float64
	weight := 1.0
	for row := 0; row < testedDrafts && weight > 0 && p.rows.FirstChild(row) != 0; row++ {
		h, err := p.head(row)
		if err != nil {
			break // The engine never came to this row, so it may hold rubbish.
		}
		if !p.knowsQ(row) {
			return
		}
		draft := p.round.Drafts[row]
		p.law.make(h, &asked)
		weight = min(1, weight*odds(p.law.mostP(p.rows.Look(row, draft).Logit), p.q(row, draft)))
		limit += weight
	}
	value := float64(min(accepted, testedDrafts)) / testedDrafts
	mean := bounds{0, limit / testedDrafts}
	// Only the sensitivity is reckoned from the variance, so an estimate will do.
	excess := value - mean.most
	p.st.audit.acceptance = score{value: value, mean: mean, variance: excess * excess, isSet: true}
}

// odds is p/q of a draft.
func odds(p, q float64) float64 {
	if p == 0 {
		return 0
	}
	return p / q
}
