package rules

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/draftgate/draftgate/kernels"
)

// exact is the total variation that float32 and integer weights may cost.
const exact = 2e-6

var (
	// enumerable are the lossless rules whose draws can be enumerated. The race is tested statistically.
	enumerable   = []kernels.Rule{kernels.Token, kernels.Block}
	filterOrders = []kernels.FilterOrder{kernels.VLLMOrder, kernels.SGLangOrder, kernels.TransformersOrder, kernels.LlamaCppOrder}
)

func settings(rule kernels.Rule, edit func(*kernels.Settings)) kernels.Settings {
	s := kernels.DefaultSettings()
	s.Rule = rule
	if edit != nil {
		edit(&s)
	}
	return s
}

func filterDrafts(s *kernels.Settings) { s.FilterDrafts = true }

func distanceFromTarget(t *testing.T, m *model, length int) float64 {
	return totalVariation(newEnumerator(t, m).textLaw(length), m.plainLaw(length))
}

var (
	shapes = map[string][]int32{
		"chain":     chain(3),
		"two deep":  {-1, -1, 0, 0},
		"every one": {-1, -1, -1, 2},
	}
	settingCases = map[string]func(*kernels.Settings){
		"plain":   nil,
		"greedy":  func(s *kernels.Settings) { s.Temperature, s.FrequencyPenalty = 0, 0.8 },
		"filters": func(s *kernels.Settings) { s.Temperature, s.TopK, s.TopP, s.MinP = 0.7, 2, 0.85, 0.1 },
		"penalties": func(s *kernels.Settings) {
			s.RepetitionPenalty, s.FrequencyPenalty, s.PresencePenalty = 1.4, 0.5, -0.3
			s.LogitBias = []kernels.TokenBias{{Token: 2, Bias: 0.6}}
		},
		"stops": func(s *kernels.Settings) {
			s.StopTokens, s.MinTokens, s.MaxTokens, s.BadWords = []int32{2}, 1, 3, [][]int32{{0, 1, 1}, {1, 2}}
		},
	}
)

func TestLosslessRulesKeepTheLawExactly(t *testing.T) {
	variants := map[string]model{
		"token":                 {settings: settings(kernels.Token, nil), drafter: probsDrafter},
		"block":                 {settings: settings(kernels.Block, nil), drafter: logitsDrafter},
		"target-only":           {settings: settings(kernels.Block, nil), drafter: topDrafter},
		"filtered drafts":       {settings: settings(kernels.Block, filterDrafts), drafter: logitsDrafter},
		"drafts in the padding": {settings: settings(kernels.Block, nil), drafter: probsDrafter, paddedDraft: true},
	}
	for variant, m := range variants {
		for shape, parents := range shapes {
			for name, edit := range settingCases {
				t.Run(variant+"/"+shape+"/"+name, func(t *testing.T) {
					t.Parallel()
					m := m
					m.seed, m.vocab = 1, 3
					m.masked = name != "plain"
					m.prompt = []int32{1}
					m.parents = parents
					if edit != nil {
						edit(&m.settings)
					}
					assert.Less(t, distanceFromTarget(t, &m, 4), exact)
				})
			}
		}
	}
}

func TestEnumerationRejectsTheLossyRules(t *testing.T) {
	magic := &model{seed: 1, vocab: 3, parents: chain(2), settings: settings(kernels.MagicMTP, nil)}
	assert.Greater(t, distanceFromTarget(t, magic, 3), 0.01)
	for _, relax := range []func(*kernels.Settings){
		func(s *kernels.Settings) { s.ThresholdAcc = 0.8 },
		func(s *kernels.Settings) { s.ThresholdSingle = 0.5 },
	} {
		m := &model{seed: 1, vocab: 3, parents: shapes["two deep"], drafter: topDrafter, settings: settings(kernels.Block, relax)}
		assert.Greater(t, distanceFromTarget(t, m, 3), 0.01)
	}
}

func TestBlockKeepsMoreThanToken(t *testing.T) {
	for rule, want := range map[kernels.Rule]float64{kernels.Block: 5.0 / 3, kernels.Token: 38.0 / 27} {
		m := &model{
			vocab: 2, parents: chain(3), settings: settings(rule, nil),
			fixedP: []float64{1.0 / 3, 2.0 / 3}, fixedQ: []float64{2.0 / 3, 1.0 / 3},
		}
		assert.InDelta(t, want, newEnumerator(t, m).meanAccepted(), 1e-6, rule)
		assert.Less(t, distanceFromTarget(t, m, 5), exact, rule)
	}
}

func TestTraversalKeepsMoreThanBlockAndRejection(t *testing.T) {
	mean := func(rule kernels.Rule, parents []int32) float64 {
		return newEnumerator(t, &model{seed: 3, vocab: 3, parents: parents, settings: settings(rule, nil)}).meanAccepted()
	}
	tree := append(chain(3), -1)
	assert.Greater(t, mean(kernels.Block, tree), mean(kernels.Block, chain(3)))
	assert.Greater(t, mean(kernels.Block, tree), mean(kernels.Token, tree))
}

func randomModel(seed uint64) *model {
	random := rand.New(rand.NewPCG(seed, 0))
	sometimes := func() bool { return random.IntN(3) == 0 }
	m := &model{
		seed: seed, vocab: 4, settings: settings(enumerable[random.IntN(2)], nil), drafter: drafter(random.IntN(3)),
		masked: sometimes(), sparseTarget: sometimes(), sparseDraft: sometimes(), prompt: []int32{random.Int32N(4)},
	}
	for i := range int32(random.IntN(5)) {
		parent := random.Int32N(i+1) - 1
		// Four siblings could use up a sparse q.
		if i == 3 && parent == -1 {
			parent = 2
		}
		m.parents = append(m.parents, parent)
	}
	s := &m.settings
	token := func() int32 { return 1 + random.Int32N(3) }
	for _, edit := range []func(){
		func() { s.Temperature = []float64{0, 0.4, 2}[random.IntN(3)] },
		func() { s.TopK = 2 + random.IntN(2) },
		func() { s.TopP = 0.4 + 0.6*random.Float64() },
		func() { s.MinP = 0.5 * random.Float64() },
		func() { s.RepetitionPenalty = 0.5 + random.Float64() },
		func() { s.FrequencyPenalty, s.PresencePenalty = 2*random.Float64()-1, 2*random.Float64()-1 },
		func() { s.LogitBias = []kernels.TokenBias{{Token: token(), Bias: float32(random.NormFloat64())}} },
		func() { s.AllowedTokens = []int32{token(), 0, token()} },
		func() { s.BadWords = [][]int32{{random.Int32N(4), token()}, {0, 0, token()}} },
		func() { s.StopTokens, s.MinTokens = []int32{token()}, random.IntN(3) },
		func() { s.MaxTokens = 2 + random.IntN(2) },
		func() { s.FilterOrder = filterOrders[random.IntN(len(filterOrders))] },
		func() { s.FilterDrafts = true },
		func() { m.paddedDraft = !m.sparseDraft && !s.FilterDrafts && m.drafter != topDrafter },
	} {
		if sometimes() {
			edit()
		}
	}
	return m
}

func TestRandomTreesAndSettingsKeepTheLawExactly(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m := randomModel(seed)
			assert.Less(t, distanceFromTarget(t, m, 3), exact, "%+v", *m)
		})
	}
}
