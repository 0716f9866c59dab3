package rules

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/cpu"
)

// alarm is the surprise, in standard deviations, at which a law counts as wrong.
const alarm = 4.0

func draftOne(t *testing.T, v *Verifier, input kernels.DraftInput) kernels.Draft {
	drafts := make([]kernels.Draft, 1)
	if err := v.Draft([]kernels.DraftInput{input}, drafts); err != nil {
		require.NoError(t, err)
	}
	return drafts[0]
}

// draft makes a round's drafts with the real drafting call, or takes the best tokens for a topDrafter.
func (m *model) draft(t *testing.T, v *Verifier, request *kernels.Request, text []int32) (drafts []int32) {
	for i, parent := range m.parents {
		if m.drafter == topDrafter {
			drafts = append(drafts, likeliest(m.nextDraftLaw(text, drafts)))
			continue
		}
		logits := m.at(m.textAt(text, drafts, int(parent)+1)).draftLogits
		draft := draftOne(t, v, kernels.DraftInput{
			Request:     request,
			Logits:      rowOf(logits, m.sparseDraft, float32(math.Inf(-1))),
			Earlier:     drafts,
			Parents:     m.parents[:i+1],
			Temperature: new(1.0),
		})
		if draft.Err != nil {
			require.FailNow(t, "drafting failed", draft.Err)
		}
		drafts = append(drafts, draft.Token)
	}
	return drafts
}

// generate decodes one text with the real generator. Skip says, for each round, whether it has no drafts.
func (m *model) generate(t *testing.T, v *Verifier, request *kernels.Request, text []int32, length int, skip func() bool) []int32 {
	verdicts := make([]kernels.Verdict, 1)
	for len(text) < length && request.Finish == "" {
		var drafts []int32
		if !skip() {
			drafts = m.draft(t, v, request, text)
		}
		err := v.Verify([]kernels.Round{m.round(request, text, drafts)}, verdicts)
		if err != nil || verdicts[0].Err != nil {
			require.FailNow(t, "the round failed", "%v, %v", err, verdicts[0].Err)
		}
		request.Commit(&verdicts[0])
		text = slices.Concat(text, verdicts[0].Tokens)
	}
	return text[:min(length, len(text))]
}

// decode runs many generations, and returns how often each text came.
func decode(t *testing.T, m *model, length, trials int) textLaw {
	v := plainVerifier()
	random := rand.New(rand.NewPCG(9, 9))
	oneInFive := func() bool { return m.fixedP == nil && random.IntN(5) == 0 }
	counts := textLaw{}
	for trial := range trials {
		counts[key(m.generate(t, v, m.request(uint64(trial), nil), nil, length, oneInFive))]++
	}
	return counts
}

// surprise is Pearson's statistic as a standard normal, by Wilson and Hilferty's cube root. Rare outcomes are pooled.
func surprise[Outcome comparable](counts, law map[Outcome]float64, trials int) float64 {
	var statistic, cells, rareSeen, rareDue float64
	add := func(seen, due float64) {
		statistic += (seen - due) * (seen - due) / due
		cells++
	}
	for outcome := range counts {
		if law[outcome] == 0 {
			return math.Inf(1)
		}
	}
	for outcome, p := range law {
		due := p * float64(trials)
		if due >= 10 {
			add(counts[outcome], due)
			continue
		}
		rareSeen += counts[outcome]
		rareDue += due
	}
	if rareDue > 0 {
		add(rareSeen, rareDue)
	}
	variance := 2 / (9 * (cells - 1))
	return (math.Cbrt(statistic/(cells-1)) - 1 + variance) / math.Sqrt(variance)
}

func TestSeededTextFollowsTheTarget(t *testing.T) {
	const length, trials = 5, 12000
	hot := func(rule kernels.Rule, filtered bool) kernels.Settings {
		return settings(rule, func(s *kernels.Settings) {
			s.Temperature, s.TopP, s.PresencePenalty = 1.2, 0.95, 0.4
			s.FilterDrafts = filtered
		})
	}
	tree := shapes["two deep"]
	for name, m := range map[string]*model{
		"token chain":      {parents: chain(3), settings: hot(kernels.Token, false)},
		"block chain":      {parents: chain(3), settings: hot(kernels.Block, false), drafter: logitsDrafter},
		"chain without q":  {parents: chain(3), settings: hot(kernels.Block, false), drafter: topDrafter},
		"rejection tree":   {parents: tree, settings: hot(kernels.Token, false)},
		"traversal tree":   {parents: tree, settings: hot(kernels.Block, false)},
		"target-only tree": {parents: tree, settings: hot(kernels.Block, false), drafter: topDrafter},
		"filtered chain":   {parents: chain(3), settings: hot(kernels.Block, true), drafter: logitsDrafter},
		"filtered tree":    {parents: tree, settings: hot(kernels.Token, true), drafter: logitsDrafter, sparseDraft: true},
		"invariant chain":  {parents: chain(3), settings: hot(kernels.Invariant, true), drafter: logitsDrafter},
		"invariant tree":   {parents: tree, settings: hot(kernels.Invariant, false), sparseTarget: true},
		"magicmtp":         {parents: chain(3), settings: hot(kernels.MagicMTP, false)},
		"recovery is fresh": {
			parents: chain(1), settings: settings(kernels.Token, nil),
			fixedP: []float64{.1, .5, .4}, fixedQ: []float64{.6, .35, .05},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m.seed, m.vocab = 2, 3
			m.masked = m.fixedP == nil
			z := surprise(decode(t, m, length, trials), m.plainLaw(length), trials)
			if m.settings.Rule == kernels.MagicMTP {
				assert.Greater(t, z, alarm)
			} else {
				assert.Less(t, z, alarm)
			}
		})
	}
}

func TestMagicMTPFavoursItsDrafts(t *testing.T) {
	const trials = 20000
	m := &model{
		vocab: 2, parents: chain(3), drafter: topDrafter, settings: settings(kernels.MagicMTP, nil),
		fixedP: []float64{.5, .5}, fixedQ: []float64{1, 0},
	}
	assert.InDelta(t, 0.763, decode(t, m, 1, trials)["0"]/trials, 0.01)
}

func TestInvariantTextDoesNotDependOnTheDrafts(t *testing.T) {
	const length = 12
	never := func() bool { return false }
	v := plainVerifier()
	for seed := range uint64(200) {
		m := randomModel(seed)
		m.settings.Rule = kernels.Invariant
		want := m.generate(t, v, m.request(seed, nil), nil, length, func() bool { return true })
		for _, parents := range [][]int32{chain(1), chain(4), shapes["two deep"], m.parents} {
			m.parents = parents
			request := m.request(seed, nil)
			require.Equal(t, want, m.generate(t, v, request, nil, length, never), "model %d with parents %v", seed, parents)
			require.Equal(t, kernels.Generator{Seed: seed}, request.Generator)
		}
		half := want[:len(want)/2]
		require.Equal(t, want, m.generate(t, v, m.request(seed, half), half, length, never), "model %d, resumed", seed)
	}
}

// wideRow has the long tail of a real model, with its best tokens spread over all the race's groups.
func wideRow(random *rand.Rand, vocab int) []float32 {
	logits := make([]float32, vocab)
	for rank, token := range random.Perm(vocab) {
		logits[token] = float32(-1.3 * math.Log(float64(rank+1)))
	}
	return logits
}

func nearby(random *rand.Rand, logits []float32, noise float64) []float32 {
	near := slices.Clone(logits)
	for i := range near {
		near[i] += float32(noise * random.NormFloat64())
	}
	return near
}

func cpuVerifier(t *testing.T) *Verifier {
	device, err := cpu.New(cpu.InstructionSets()[0], nil)
	require.NoError(t, err)
	return NewVerifier("", device)
}

// Each position has a row of its own, whatever the text before it, so each token's law is its row's.
func TestTheLawHoldsAtARealVocabulary(t *testing.T) {
	const vocab, positions, trials = 50257, 3, 2500
	for _, rule := range []kernels.Rule{kernels.Invariant, kernels.Block} {
		t.Run(string(rule), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(4, 4))
			s := settings(rule, filterDrafts)
			s.TopP = 0.9
			var targets, drafters []kernels.Row
			var laws, counts [positions]map[int32]float64
			for i := range 2 * positions {
				logits := wideRow(random, vocab)
				targets = append(targets, kernels.Float32Row(logits))
				drafters = append(drafters, kernels.Float32Row(nearby(random, logits, 0.7)))
				if i < positions {
					laws[i], counts[i] = map[int32]float64{}, map[int32]float64{}
					for token, p := range referenceLaw(logits, nil, &s, nil, nil) {
						laws[i][int32(token)] = p
					}
				}
			}
			v := cpuVerifier(t)
			for seed := range uint64(trials) {
				request := kernels.NewRequest(seed)
				request.Settings = s
				for at := 0; at < positions; at = request.History.Len() {
					round := kernels.Round{Request: request, Logits: targets[at : at+3], DraftLogits: drafters[at : at+2]}
					for _, row := range round.DraftLogits {
						draft := draftOne(t, v, kernels.DraftInput{Request: request, Logits: row, Earlier: round.Drafts})
						round.Drafts = append(round.Drafts, draft.Token)
					}
					verdict := verifyOne(t, v, round)
					require.Nil(t, verdict.Err)
					request.Commit(&verdict)
				}
				for i, token := range request.History.Tail()[:positions] {
					counts[i][token]++
				}
			}
			for i := range positions {
				assert.Less(t, surprise(counts[i], laws[i], trials), alarm, "position %d", i)
			}
		})
	}
}
