package rules

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// exact is the total variation that float32 and integer weights may cost.
const exact = 2e-6

var lossless = []kernels.Rule{kernels.Token, kernels.Block}

func settings(rule kernels.Rule, edit func(*kernels.Settings)) kernels.Settings {
	s := kernels.DefaultSettings()
	if s.Rule = rule; edit != nil {
		edit(&s)
	}
	return s
}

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
		"token":       {settings: settings(kernels.Token, nil), drafter: probsDrafter},
		"block":       {settings: settings(kernels.Block, nil), drafter: logitsDrafter},
		"target-only": {settings: settings(kernels.Block, nil), drafter: topDrafter},
	}
	for variant, m := range variants {
		for shape, parents := range shapes {
			for name, edit := range settingCases {
				t.Run(variant+"/"+shape+"/"+name, func(t *testing.T) {
					t.Parallel()
					m := m
					m.seed, m.vocab, m.masked, m.prompt, m.parents = 1, 3, name != "plain", []int32{1}, parents
					m.settings = settings(m.settings.Rule, edit)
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
		m := &model{vocab: 2, parents: chain(3), settings: settings(rule, nil), fixedP: []float64{1.0 / 3, 2.0 / 3}, fixedQ: []float64{2.0 / 3, 1.0 / 3}}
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
		seed: seed, vocab: 4, settings: settings(lossless[random.IntN(2)], nil), drafter: drafter(random.IntN(3)),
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
	} {
		if sometimes() {
			edit()
		}
	}
	return m
}

func TestRandomTreesAndSettingsKeepTheLawExactly(t *testing.T) {
	for seed := range uint64(120) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m := randomModel(seed)
			assert.Less(t, distanceFromTarget(t, m, 3), exact, "%+v", *m)
		})
	}
}

// decode runs whole generations with the real generator, and returns how often each text came.
func decode(t *testing.T, m *model, length, trials int) textLaw {
	verifier, verdicts := NewVerifier("", new(rowop.Plain)), make([]kernels.Verdict, 1)
	random, counts := rand.New(rand.NewPCG(9, 9)), textLaw{}
	for trial := range trials {
		var text []int32
		for request := m.request(uint64(trial), nil); len(text) < length && request.Finish == ""; {
			var drafts []int32
			// One round in five has no drafts.
			for skip := m.fixedP == nil && random.IntN(5) == 0; !skip && len(drafts) < len(m.parents); {
				q, point, token := m.nextDraftLaw(text, drafts), random.Float64(), 0
				for ; token < m.vocab-1 && point >= q[token]; token++ {
					point -= q[token]
				}
				drafts = append(drafts, int32(token))
			}
			if err := verifier.Verify([]kernels.Round{m.round(request, text, drafts)}, verdicts); err != nil || verdicts[0].Err != nil {
				require.FailNow(t, "the round failed", "%v, %v", err, verdicts[0].Err)
			}
			request.Commit(&verdicts[0])
			text = slices.Concat(text, verdicts[0].Tokens)
		}
		counts[key(text[:min(length, len(text))])]++
	}
	return counts
}

// surprise is Pearson's statistic as a standard normal, by Wilson and Hilferty's cube root. Rare texts are pooled.
func surprise(counts, law textLaw, trials int) float64 {
	var statistic, cells, rareSeen, rareDue float64
	add := func(seen, due float64) { statistic, cells = statistic+(seen-due)*(seen-due)/due, cells+1 }
	for text := range counts {
		if law[text] == 0 {
			return math.Inf(1)
		}
	}
	for text, p := range law {
		if due := p * float64(trials); due < 10 {
			rareSeen, rareDue = rareSeen+counts[text], rareDue+due
		} else {
			add(counts[text], due)
		}
	}
	if rareDue > 0 {
		add(rareSeen, rareDue)
	}
	variance := 2 / (9 * (cells - 1))
	return (math.Cbrt(statistic/(cells-1)) - 1 + variance) / math.Sqrt(variance)
}

func TestSeededTextFollowsTheTarget(t *testing.T) {
	const length, trials, alarm = 5, 12000, 4
	hot := func(s *kernels.Settings) { s.Temperature, s.TopP, s.PresencePenalty = 1.2, 0.95, 0.4 }
	for name, c := range map[string]struct {
		model model
		lossy bool
	}{
		"token chain":       {model: model{parents: chain(3), settings: settings(kernels.Token, hot)}},
		"block chain":       {model: model{parents: chain(3), settings: settings(kernels.Block, hot), drafter: logitsDrafter}},
		"chain without q":   {model: model{parents: chain(3), settings: settings(kernels.Block, hot), drafter: topDrafter}},
		"rejection tree":    {model: model{parents: shapes["two deep"], settings: settings(kernels.Token, hot)}},
		"traversal tree":    {model: model{parents: shapes["two deep"], settings: settings(kernels.Block, hot)}},
		"target-only tree":  {model: model{parents: shapes["two deep"], settings: settings(kernels.Block, hot), drafter: topDrafter}},
		"recovery is fresh": {model: model{parents: chain(1), settings: settings(kernels.Token, nil), fixedP: []float64{.1, .5, .4}, fixedQ: []float64{.6, .35, .05}}},
		"magicmtp":          {model: model{parents: chain(3), settings: settings(kernels.MagicMTP, hot)}, lossy: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := &c.model
			m.seed, m.vocab, m.masked = 2, 3, m.fixedP == nil
			z := surprise(decode(t, m, length, trials), m.plainLaw(length), trials)
			if c.lossy {
				assert.Greater(t, z, float64(alarm))
			} else {
				assert.Less(t, z, float64(alarm))
			}
		})
	}
}

func TestMagicMTPFavoursItsDrafts(t *testing.T) {
	const trials = 20000
	m := &model{vocab: 2, parents: chain(3), drafter: topDrafter, settings: settings(kernels.MagicMTP, nil), fixedP: []float64{.5, .5}, fixedQ: []float64{1, 0}}
	assert.InDelta(t, 0.763, decode(t, m, 1, trials)["0"]/trials, 0.01)
}
