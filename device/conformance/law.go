package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// filteredLaw checks that sampling is sampling: under top-p, chains and trees
// emit a first token that follows the filtered law, and not the argmax.
func filteredLaw(b bench) error {
	const trials = 2000
	p, q := []float64{0.1, 0.5, 0.37, 0.03}, []float32{0.6, 0.3, 0.05, 0.05}
	filtered := []float64{0.1 / 0.97, 0.5 / 0.97, 0.37 / 0.97, 0}
	logits := make([]float32, len(p))
	for i := range p {
		logits[i] = float32(math.Log(p[i]))
	}
	s := newSource(4)
	for variant := range 6 {
		rule, tree := []kernels.Rule{kernels.Block, kernels.Token, ""}[variant/2], variant%2 == 1
		rounds := make([]kernels.Round, trials)
		for i := range rounds {
			rounds[i] = s.sampledRound(logits, q, rule, tree)
		}
		verdicts, err := b.verify(rounds...)
		if err != nil {
			return err
		}
		counts := make([]float64, len(p))
		for _, v := range verdicts {
			if v.Err != nil {
				return v.Err
			}
			counts[v.Tokens[0]]++
		}
		for token, chance := range filtered {
			if !(math.Abs(counts[token]-trials*chance) <= 4.5*math.Sqrt(trials*chance*(1-chance))) {
				return fmt.Errorf("rule %q, tree %v: first tokens came %v times in %d, expected shares of %.3f", rule, tree, counts, trials, filtered)
			}
		}
	}
	return nil
}

// sampledRound draws two drafts from q, as a chain or as siblings. Without a rule, q is kept from the round.
func (s source) sampledRound(logits, q []float32, rule kernels.Rule, tree bool) kernels.Round {
	round := kernels.Round{Request: kernels.NewRequest(s.Uint64()), Logits: repeat(encode(kernels.Float32, logits...), 3)}
	round.Request.Settings.TopP = 0.95
	for len(round.Drafts) < 2 {
		token, point := int32(0), s.Float32()
		for ; int(token) < len(q)-1 && point >= q[token]; token++ {
			point -= q[token]
		}
		if !tree || !slices.Contains(round.Drafts, token) {
			round.Drafts = append(round.Drafts, token)
		}
	}
	if tree {
		round.Parents = []int32{-1, -1}
	}
	if rule != "" {
		round.Request.Settings.Rule, round.DraftProbs = rule, repeat(encode(kernels.Float32, q...), 2)
	}
	return round
}
