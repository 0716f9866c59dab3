package bench

import (
	"errors"
	"slices"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// mappedVocab is the vocabulary of an EAGLE-3 drafter.
const mappedVocab = 32_000

// draftingSuite sets the invariant rule, drafting and a drafter with a vocabulary of its own against the token rule with q.
func (r *runner) draftingSuite() error {
	for _, m := range []mode{tempMode, topPMode, topKPMode} {
		withQ, err := r.chains(m)
		if err != nil {
			return err
		}
		for _, run := range []func(mode, []kernels.Round) error{r.timeInvariant, r.timeDrafts, r.timeMapped} {
			if err := run(m, withQ); err != nil {
				return err
			}
		}
	}
	return nil
}

func underRule(rounds []kernels.Round, rule kernels.Rule, filterDrafts bool) []kernels.Round {
	return edited(rounds, func(_ int, round *kernels.Round) {
		round.Request.Settings.Rule = rule
		round.Request.Settings.FilterDrafts = filterDrafts
	})
}

// timeInvariant drafts by the race too, so that its drafts stand as often as they would in use.
func (r *runner) timeInvariant(m mode, withQ []kernels.Round) error {
	name := m.name + ", invariant"
	if !r.selects(name) {
		return nil
	}
	rounds := underRule(withQ, kernels.Invariant, false)
	if err := redraft(r.single, rounds); err != nil {
		return err
	}
	for i := range rounds {
		rounds[i].DraftLogits = nil
	}
	subject := verifying(name, r.single, rounds, r.batch())
	return r.compare(subject, verifying("token with q", r.single, withQ, r.batch()), perCall)
}

// timeDrafts compares a draft with one row of a token round. Such a round reads a row for each token that it emits.
func (r *runner) timeDrafts(m mode, withQ []kernels.Round) error {
	for _, kind := range []struct {
		name   string
		rounds []kernels.Round
	}{
		{"a draft", withQ},
		{"a filtered draft", underRule(withQ, kernels.Token, true)},
		{"an invariant draft", underRule(withQ, kernels.Invariant, false)},
	} {
		name := m.name + ", " + kind.name
		if !r.selects(name) {
			continue
		}
		subject := drafting(name, r.single, kind.rounds, r.batch())
		timings, err := r.measure(subject, verifying("", r.single, withQ, r.batch()))
		if err != nil {
			return err
		}
		result := r.result(subject, timings[0])
		result.Baseline = "a row that token with q reads"
		result.Ratio = timings[0].micros / perToken(timings[1])
		r.report(result)
	}
	return nil
}

// drafting makes each round's first draft, in calls of so many.
func drafting(name string, d *device.Device, rounds []kernels.Round, perCall int) trial {
	inputs := make([]kernels.DraftInput, len(rounds))
	for i, round := range rounds {
		inputs[i] = kernels.DraftInput{Request: round.Request, Logits: round.DraftLogits[0]}
	}
	drafts := make([]kernels.Draft, min(perCall, len(inputs)))
	return trial{name: name, pass: func() (work workDone, err error) {
		for rest := inputs; len(rest) >= len(drafts); rest = rest[len(drafts):] {
			if err := d.Draft(rest[:len(drafts)], drafts); err != nil {
				return work, err
			}
			if drafts[0].Err != nil {
				return work, drafts[0].Err
			}
			work.calls++
		}
		return work, nil
	}}
}

// redraft replaces each chain's drafts with those that the device makes from its draft rows.
func redraft(d *device.Device, rounds []kernels.Round) error {
	draft := make([]kernels.Draft, 1)
	for i := range rounds {
		round := &rounds[i]
		round.Drafts = nil
		for _, row := range round.DraftLogits {
			input := kernels.DraftInput{Request: round.Request, Logits: row, Earlier: round.Drafts}
			err := d.Draft([]kernels.DraftInput{input}, draft)
			if err := errors.Join(err, draft[0].Err.AsError()); err != nil {
				return err
			}
			round.Drafts = append(round.Drafts, draft[0].Token)
		}
	}
	return nil
}

// timeMapped compares by the token, as a round reads its rows only as far as its drafts stand.
func (r *runner) timeMapped(m mode, withQ []kernels.Round) (err error) {
	name := m.name + ", a mapped drafter of 32,000"
	if !r.selects(name) {
		return nil
	}
	var held workload
	defer func() { err = errors.Join(err, held.free()) }()
	maps, rows := r.standard.narrowDrafter(r.scaled(mappedVocab))
	if err := held.upload(r.device, &rows); err != nil {
		return err
	}
	rounds := edited(withQ, func(i int, round *kernels.Round) {
		round.Request.Settings.DraftIDMap = maps[i]
		round.DraftLogits = nil
		for k := range draftsPerRound {
			round.DraftLogits = append(round.DraftLogits, rows.Row(i*draftsPerRound+k))
		}
	})
	if err := redraft(r.single, rounds); err != nil {
		return err
	}
	subject := verifying(name, r.single, rounds, r.batch())
	return r.compare(subject, verifying("a dense one, per token", r.single, withQ, r.batch()), perToken)
}

// narrowDrafter returns, for each round, a rising map of so many ids, and its draft rows at those ids. A real drafter
// keeps the common tokens. Here every position favours other tokens, so each round's map has its own leading ones.
func (w *workload) narrowDrafter(width int) (maps [][]int32, rows kernels.Matrix) {
	values := make([]uint16, 0, w.rounds*draftsPerRound*width)
	filler := unlikelyTokens(w.vocab, w.vocab-1)
	for round := range w.rounds {
		first := round * rowsPerRound
		var leading []int32
		for rank := range sparseEntries {
			for position := first; position < first+draftsPerRound; position++ {
				leading = append(leading, w.token(position, w.pattern(position).bestDraft[rank]))
			}
		}
		ids := firstDistinct(slices.Concat(leading, filler), width, w.vocab)
		slices.Sort(ids)
		maps = append(maps, ids)
		for position := first; position < first+draftsPerRound; position++ {
			for _, id := range ids {
				inPattern := (int(id) - w.shifts[position] + w.vocab) % w.vocab
				values = append(values, w.pattern(position).draft[inPattern])
			}
		}
	}
	return maps, kernels.Matrix{Data: kernels.BFloat16Row(values), Rows: w.rounds * draftsPerRound, Width: width}
}

func firstDistinct(ids []int32, n, vocab int) (distinct []int32) {
	seen := make([]bool, vocab)
	for _, id := range ids {
		if !seen[id] && len(distinct) < n {
			seen[id] = true
			distinct = append(distinct, id)
		}
	}
	return distinct
}
