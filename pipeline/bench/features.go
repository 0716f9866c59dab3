package bench

import (
	"math/rand/v2"

	"github.com/draftgate/draftgate/kernels"
)

// featureSuite times what rules, trees, penalties and sparse rows cost over a plain chain, on one core of a CPU.
func (r *runner) featureSuite() error {
	for _, m := range modes {
		plain, err := r.chains(m)
		if err != nil {
			return err
		}
		for _, f := range r.features(m, plain) {
			name := m.name + ", " + f.name
			if !r.selects(name) || (f.sampledOnly && m == greedyMode) {
				continue
			}
			subject := verifying(name, r.single, f.subject(), r.batch())
			baseline := verifying(f.against, r.single, f.baseline(), r.batch())
			if err := r.compare(subject, baseline, f.cost); err != nil {
				return err
			}
		}
		if err := r.timeSparse(m.name, plain); err != nil {
			return err
		}
	}
	return nil
}

// timeSparse times sparse rounds with and without their masks, whose scattered words can cost more than all the rest.
func (r *runner) timeSparse(mode string, dense []kernels.Round) error {
	for _, masked := range [...]bool{false, true} {
		name := mode + ", sparse rows of 64"
		if masked {
			name += ", masked"
		}
		if !r.selects(name) {
			continue
		}
		rounds := r.standard.sparse(dense)
		if !masked {
			rounds = edited(rounds, func(_ int, round *kernels.Round) { round.Mask = nil })
		}
		if err := sampleDrafts(r.single, rounds); err != nil {
			return err
		}
		if err := r.time(verifying(name, r.single, rounds, 1)); err != nil {
			return err
		}
	}
	return nil
}

type feature struct {
	name, against     string
	subject, baseline func() []kernels.Round
	cost              func(timing) float64
	sampledOnly       bool
}

func (r *runner) features(m mode, plain []kernels.Round) []feature {
	unchanged := func() []kernels.Round { return plain }
	with := func(edit func(int, *kernels.Round)) func() []kernels.Round {
		return func() []kernels.Round { return edited(plain, edit) }
	}
	w := r.placed
	return []feature{
		{name: "block", against: "token", baseline: unchanged, cost: perCall, sampledOnly: true,
			subject: with(func(_ int, round *kernels.Round) { round.Request.Settings.Rule = kernels.Block })},
		{name: "target-only tree of 64", against: "a chain, per token", cost: perToken,
			subject:  func() []kernels.Round { return w.trees(m, 64, 4) },
			baseline: func() []kernels.Round { return w.trees(m, draftsPerRound, 1) }},
		{name: "penalties over 4,096 tokens", against: "none, per token",
			baseline: unchanged, cost: perToken, subject: with(w.penalise)},
		{name: "raw logprobs, top 5", against: "none", baseline: unchanged, cost: perCall,
			subject: with(func(_ int, round *kernels.Round) { round.Request.Settings.Logprobs = 5 })},
	}
}

// trees returns rounds whose drafts are the drafter's best few tokens at each node, breadth first.
func (w *workload) trees(m mode, nodes, branches int) []kernels.Round {
	rounds := make([]kernels.Round, w.rounds)
	for i := range rounds {
		round := &rounds[i]
		round.Request = m.request(i)
		// The rows that are read lie far apart, so neighbouring rounds do not warm the cache for each other.
		position := func(row int) int { return (i*rowsPerRound + row*37) % w.target.Rows }
		for row := range nodes + 1 {
			round.Logits = append(round.Logits, w.target.Row(position(row)))
			round.Mask = append(round.Mask, w.mask.Row(position(row)))
		}
		for draft := range nodes {
			from := position(draft / branches)
			round.Drafts = append(round.Drafts, w.token(from, w.pattern(from).bestDraft[draft%branches]))
			round.Parents = append(round.Parents, int32(draft/branches-1))
		}
	}
	return rounds
}

// penalise switches on all three penalties, over an output of tokens drawn evenly, so that nearly all differ.
func (w *workload) penalise(i int, round *kernels.Round) {
	random := rand.New(rand.NewPCG(uint64(i), 2))
	output := make([]int32, 4096)
	for k := range output {
		output[k] = random.Int32N(int32(w.vocab))
	}
	round.Request.Append(output)
	s := &round.Request.Settings
	s.RepetitionPenalty = 1.1
	s.FrequencyPenalty = 0.1
	s.PresencePenalty = 0.1
}

// sparse keeps the leading tokens of each host row, and the masks.
func (w *workload) sparse(dense []kernels.Round) []kernels.Round {
	leading := func(position int, values []uint16, best []int32) kernels.Row {
		kept := make([]uint16, len(best))
		ids := make([]int32, len(best))
		for i, token := range best {
			kept[i] = values[token]
			ids[i] = w.token(position, token)
		}
		return kernels.BFloat16Row(kept).WithIDs(ids)
	}
	return edited(dense, func(i int, round *kernels.Round) {
		round.Request.Settings.VocabSize = w.vocab
		round.Logits = nil
		round.DraftLogits = nil
		round.Mask = nil
		for position := i * rowsPerRound; position < (i+1)*rowsPerRound; position++ {
			p := w.pattern(position)
			round.Logits = append(round.Logits, leading(position, p.target, p.bestTarget))
			round.Mask = append(round.Mask, w.mask.Row(position))
			round.DraftLogits = append(round.DraftLogits, leading(position, p.draft, p.bestDraft))
		}
		round.DraftLogits = round.DraftLogits[:draftsPerRound]
	})
}
