package analysis

import (
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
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
}

// position describes the chain cut after one draft.
type position struct {
	// kept is the chance that token and block keep this draft, given the drafts.
	kept [2]float64
	// tokens is the mean of the round's tokens under each rule.
	tokens [len(forecastRules)]float64
}

func (o *outlook) reset() { *o = outlook{positions: o.positions[:0], forbidden: -1} }

// ratio is p/q of a draft. A drafter without q was certain of it.
func ratio(s rules.Standing) float64 {
	switch {
	case s.P == 0 || !s.HasQ:
		return s.P
	case s.Q == 0:
		return math.Inf(1)
	}
	return s.P / s.Q
}

// foresee has closed forms for token and block, and simulates magicmtp.
func (p *probe) foresee(st *step) *kernels.Error {
	const trials = 8
	in, o, greedy := p.exact, &st.forecast, st.round.Request.Settings.IsGreedy()
	if len(st.round.Logits) == 0 {
		return nil
	}
	random := rand.New(rand.NewPCG(st.index, 0x7265706f7274))
	products, magic := slices.Repeat([]float64{1}, trials), slices.Repeat([]float64{1}, trials)
	at := position{kept: [2]float64{1, 1}, tokens: [...]float64{1, 1, 1}}
	o.isTree = !in.IsChain()
	for row, child := 0, in.FirstChild(0); child != 0; row, child = child, in.FirstChild(child) {
		draft, odds := st.round.Drafts[child-1], 0.0
		if masks := st.round.Mask; o.forbidden < 0 && len(masks) > 0 && !rowop.Allows(masks[row], draft) {
			o.forbidden = len(o.positions)
		}
		if at.kept[blockRule] > 0 {
			if err := in.Load(row); err != nil {
				return err
			}
			s := in.Look(row, draft)
			if odds = ratio(s); greedy {
				odds = float64(one(s.Logit == s.Best))
			}
			at.kept = [2]float64{at.kept[tokenRule] * min(1, odds), min(1, at.kept[blockRule]*odds)}
		}
		// A draft that ends the output takes the place of the token that would follow it.
		gain := float64(one(in.Finish(child) == ""))
		at.tokens = [...]float64{at.tokens[tokenRule] + gain*at.kept[tokenRule], at.tokens[blockRule] + gain*at.kept[blockRule], 0}
		for i := range products {
			if products[i] *= random.Float64(); products[i] < at.kept[blockRule] {
				magic[i] = float64(len(o.positions)) + 1 + gain
			}
			at.tokens[magicRule] += magic[i] / trials
		}
		o.positions = append(o.positions, at)
	}
	return nil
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
	recorded struct{ tokens, rounds grouped }
}

func (f *forecaster) add(st *step) {
	o := &st.forecast
	if len(o.positions) == 0 {
		return
	}
	in := groups{int(crc32.ChecksumIEEE([]byte(st.entry.Request)) % clusters), f.count % clusters}
	f.count, f.trees, f.greedy = f.count+1, f.trees+one(o.isTree), f.greedy+one(st.round.Request.Settings.IsGreedy())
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
	if f.grammar.Drafts += len(o.positions); o.forbidden >= 0 {
		f.lengths[o.forbidden].forbidden++
		f.grammar.Forbidden++
		f.grammar.Behind += len(o.positions) - o.forbidden - 1
	}
}
