package rules

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func TestDraftsFollowQWithoutTheirSiblings(t *testing.T) {
	const trials = 6000
	for _, rule := range []kernels.Rule{kernels.Block, kernels.Invariant} {
		m := &model{seed: 5, vocab: 5, parents: []int32{-1, 0, 0}, drafter: logitsDrafter, prompt: []int32{2}}
		m.settings = settings(rule, filterDrafts)
		m.settings.TopK, m.settings.RepetitionPenalty = 4, 1.5
		// The third draft of a race is not independent of the second, which lost the same race.
		if rule == kernels.Invariant {
			m.parents = m.parents[:2]
		}
		law := textLaw{}
		var extend func(drafts []int32, chance float64)
		extend = func(drafts []int32, chance float64) {
			if len(drafts) == len(m.parents) {
				law[key(drafts)] = chance
				return
			}
			for token, q := range m.nextDraftLaw(nil, drafts) {
				extend(append(drafts[:len(drafts):len(drafts)], int32(token)), chance*q)
			}
		}
		extend(nil, 1)
		v := plainVerifier()
		counts := textLaw{}
		for seed := range uint64(trials) {
			counts[key(m.draft(t, v, m.request(seed, nil), nil))]++
		}
		assert.Less(t, surprise(counts, law, trials), alarm, rule)
	}
}

func TestADrafterThatEqualsTheTargetIsAlwaysRight(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	v := cpuVerifier(t)
	for seed := range uint64(60) {
		request := kernels.NewRequest(seed)
		request.Settings = settings([]kernels.Rule{kernels.Invariant, kernels.Token, kernels.Block}[seed%3], filterDrafts)
		s := &request.Settings
		s.Temperature, s.TopP, s.FrequencyPenalty = float64(seed%4)/2, 0.8, 1
		s.FilterOrder = filterOrders[random.IntN(len(filterOrders))]
		request.Append(make([]int32, seed))
		r := round{Request: request, Logits: rows(5, wideRow(random, 5000)...)}
		r.DraftLogits = r.Logits[:4]
		for _, row := range r.DraftLogits {
			r.Drafts = append(r.Drafts, draftOne(t, v, kernels.DraftInput{Request: request, Logits: row, Earlier: r.Drafts}).Token)
		}
		assert.Len(t, verifyOne(t, v, r).Path, 4, "seed %d", seed)
	}
}

func TestSiblingsUseUpTheirRow(t *testing.T) {
	for _, edit := range []func(*kernels.Settings){
		func(s *kernels.Settings) { s.Temperature = 0 },
		func(s *kernels.Settings) { s.Rule = kernels.Invariant },
		func(s *kernels.Settings) { s.Rule = kernels.Token },
	} {
		input := kernels.DraftInput{Request: kernels.NewRequest(1), Logits: rows(1, 1, 9, 2, 3)[0]}
		s := &input.Request.Settings
		s.FilterDrafts, s.AllowedTokens = true, []int32{0, 2, 3}
		edit(s)
		for range 4 {
			input.Parents = append(input.Parents, -1)
			draft := draftOne(t, plainVerifier(), input)
			require.Nil(t, draft.Err)
			input.Earlier = append(input.Earlier, draft.Token)
		}
		assert.ElementsMatch(t, []int32{3, 2, 0}, input.Earlier[:3])
		assert.EqualValues(t, kernels.Padding, input.Earlier[3])
		if s.IsGreedy() {
			assert.Equal(t, []int32{3, 2, 0}, input.Earlier[:3])
		}
		input.Parents = append(input.Parents, 3)
		assert.Equal(t, kernels.Draft{Token: kernels.Padding}, draftOne(t, plainVerifier(), input), "a child of padding")
	}
}

func TestABadDraftInputFailsAlone(t *testing.T) {
	good := kernels.DraftInput{Request: kernels.NewRequest(1), Logits: rows(1, 0, 99)[0]}
	for want, spoil := range map[string]func(*kernels.DraftInput){
		"bad_value: the draft has no request":             func(in *kernels.DraftInput) { in.Request = nil },
		"bad_shape: draft_logits row 0 is null":           func(in *kernels.DraftInput) { in.Logits = kernels.Row{} },
		"bad_value: draft_logits row 0 has NaN for token": func(in *kernels.DraftInput) { in.Logits = rows(1, 0, nan)[0] },
		"bad_value: draft_ids row 0 holds 1 twice":        func(in *kernels.DraftInput) { in.Logits = sparseRow([]int32{1, 1}, 0, 0) },
		"bad_value: draft_tokens holds -5":                func(in *kernels.DraftInput) { in.Earlier = []int32{-5} },
		"bad_shape: draft_parents has 2 entries":          func(in *kernels.DraftInput) { in.Parents = []int32{-1, -1} },
		"bad_shape: draft_parents[0] is 0":                func(in *kernels.DraftInput) { in.Parents = []int32{0} },
		"bad_value: draft_temperature is -1":              func(in *kernels.DraftInput) { in.Temperature = new(-1.0) },
	} {
		inputs := []kernels.DraftInput{good, good, good}
		spoil(&inputs[1])
		drafts := make([]kernels.Draft, len(inputs))
		require.NoError(t, plainVerifier().Draft(inputs, drafts))
		assert.ErrorContains(t, drafts[1].Err, want)
		assert.Equal(t, []kernels.Draft{{Token: 1}, {Token: kernels.Padding, Err: drafts[1].Err}, {Token: 1}}, drafts)
	}
}

// These tokens are a promise: a later release must give them too.
func TestTheRaceAndTheDraftsAreFrozen(t *testing.T) {
	logits := make([]float32, 10000)
	for token := range logits {
		logits[token] = float32(token%97) / 16
	}
	got := map[kernels.Rule][]int32{}
	for _, rule := range []kernels.Rule{kernels.Invariant, kernels.Block} {
		input := kernels.DraftInput{Request: kernels.NewRequest(7), Logits: kernels.Float32Row(logits)}
		input.Request.Settings.Rule = rule
		for range 6 {
			input.Earlier = append(input.Earlier, draftOne(t, plainVerifier(), input).Token)
		}
		got[rule] = input.Earlier
	}
	assert.Equal(t, map[kernels.Rule][]int32{
		kernels.Invariant: {8141, 1715, 2520, 1048, 6206, 8521},
		kernels.Block:     {7080, 4536, 8684, 1923, 7170, 1974},
	}, got)
}
