package analysis

import (
	"hash/crc32"
	"math/rand/v2"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

var forecastRules = [...]kernels.Rule{tokenRule: kernels.Token, blockRule: kernels.Block, magicRule: kernels.MagicMTP}

const (
	tokenRule = iota
	blockRule
	magicRule
)

// outlook is what each rule would make of one round's chain, or of a tree's first branch.
type outlook struct {
	positions []position
	// forbidden is the first position whose draft the mask forbids, or -1.
	forbidden int
	isTree    bool
	// byWay is nil for a round without q.
	byWay *keptByWay
}

// position describes the chain cut after one draft.
type position struct {
	// kept is the chance that token and block keep this draft, given the drafts.
	kept [2]float64
	// tokens is the mean of the round's tokens under each rule.
	tokens [len(forecastRules)]float64
}

// foresee has closed forms for token and block, and simulates magicmtp.
func (p *probe) foresee() *kernels.Error {
	o := &p.st.forecast
	o.forbidden = -1
	if len(p.round.Logits) == 0 {
		return nil
	}
	o.isTree = !p.rows.IsChain()
	magic := newMagicTrials(p.st.index)
	at := position{kept: [2]float64{1, 1}, tokens: [...]float64{1, 1, 1}}
	for row := 0; p.rows.FirstChild(row) != 0; row = p.rows.FirstChild(row) {
		child := p.rows.FirstChild(row)
		draft := p.round.Drafts[child-1]
		if o.forbidden < 0 && !p.maskAllows(row, draft) {
			o.forbidden = len(o.positions)
		}
		// No rule reads a row behind a draft that cannot stand, so it may hold rubbish.
		if at.kept[blockRule] > 0 {
			ratio, err := p.draftOdds(row, draft)
			if err != nil {
				return err
			}
			at.kept[tokenRule] *= min(1, ratio)
			at.kept[blockRule] = min(1, at.kept[blockRule]*ratio)
		}
		// A draft that ends the output takes the place of the token that would follow it.
		gain := indicator(p.rows.Finish(child) == "")
		at.tokens[tokenRule] += gain * at.kept[tokenRule]
		at.tokens[blockRule] += gain * at.kept[blockRule]
		at.tokens[magicRule] = magic.step(at.kept[blockRule], float64(len(o.positions)+1)+gain)
		o.positions = append(o.positions, at)
	}
	if len(o.positions) > 0 {
		o.byWay = p.tryDrafting()
	}
	return nil
}

// draftOdds returns p/q of a draft. Under a greedy request it is 1 or 0.
func (p *probe) draftOdds(row int, draft int32) (float64, *kernels.Error) {
	if err := p.rows.Load(row); err != nil {
		return 0, err
	}
	standing := p.rows.Look(row, draft)
	switch {
	case p.settings.IsGreedy():
		return indicator(standing.Logit == standing.Best), nil
	case p.st.entry.LogitsRest == nil:
		return odds(standing.P, p.q(row, draft)), nil
	}
	h, err := p.head(row)
	if err != nil {
		return 0, err
	}
	asked := filtersOf(p.settings)
	p.law.make(h, &asked)
	return odds(p.law.p(standing.Logit), p.q(row, draft)), nil
}

// magicTrials runs magicmtp on one chain several times over.
type magicTrials struct {
	random *rand.Rand
	// Each trial has the product of its uniforms so far, and the tokens that it would emit.
	products, tokens []float64
}

func newMagicTrials(seed uint64) magicTrials {
	const trials = 8
	ones := slices.Repeat([]float64{1}, trials)
	return magicTrials{random: rand.New(rand.NewPCG(seed, 0x7265706f7274)), products: ones, tokens: slices.Clone(ones)}
}

// step takes the next draft's block weight, and the round's tokens if that draft is its last. It returns the mean tokens.
func (m *magicTrials) step(weight, tokensIfKept float64) float64 {
	for i := range m.products {
		m.products[i] *= m.random.Float64()
		if m.products[i] < weight {
			m.tokens[i] = tokensIfKept
		}
	}
	return sum(m.tokens) / float64(len(m.tokens))
}

// lengthSums are the sums over rounds for one cap on the number of drafts.
type lengthSums struct {
	// offered counts the rounds that have a draft at this position, and kept its chances.
	offered grouped
	kept    [2]grouped
	// gained is the tokens that this position adds under each rule.
	gained    [len(forecastRules)]grouped
	forbidden int
}

type forecaster struct {
	rounds   grouped
	lengths  []lengthSums
	grammar  GrammarLoss
	count    int
	trees    int
	greedy   int
	reduced  int
	drafting draftingSums
	recorded struct{ tokens, rounds grouped }
}

func (f *forecaster) add(st *step) {
	o := &st.forecast
	if len(o.positions) == 0 {
		return
	}
	in := groups{int(crc32.ChecksumIEEE([]byte(st.entry.Request)) % clusters), f.count % clusters}
	f.count++
	count(&f.trees, o.isTree)
	count(&f.greedy, st.round.Request.Settings.IsGreedy())
	count(&f.reduced, st.isReduced())
	f.drafting.add(in, o.byWay)
	f.rounds.add(in, 1)
	if emitted := st.entry.Emitted; emitted != nil {
		f.recorded.tokens.add(in, float64(len(emitted)))
		f.recorded.rounds.add(in, 1)
	}
	before := [...]float64{1, 1, 1}
	for i, at := range o.positions {
		if i == len(f.lengths) {
			f.lengths = append(f.lengths, lengthSums{})
		}
		sums := &f.lengths[i]
		sums.offered.add(in, 1)
		for rule, chance := range at.kept {
			sums.kept[rule].add(in, chance)
		}
		for rule, tokens := range at.tokens {
			sums.gained[rule].add(in, tokens-before[rule])
		}
		before = at.tokens
	}
	f.grammar.Drafts += len(o.positions)
	if o.forbidden >= 0 {
		f.lengths[o.forbidden].forbidden++
		f.grammar.Forbidden++
		f.grammar.Behind += len(o.positions) - o.forbidden - 1
	}
}
