package rules

import (
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func biasOnAll(random *rand.Rand, vocab int) (bias []kernels.TokenBias) {
	for _, token := range random.Perm(vocab) {
		bias = append(bias, kernels.TokenBias{Token: int32(token), Bias: random.Float32()})
	}
	return bias
}

// longChain returns a round in which every draft is kept, because the drafter is the target.
func longChain(t *testing.T, v *Verifier, request *kernels.Request, logits []float32, drafts int) round {
	request.Settings.FilterDrafts = true
	r := round{Request: request, Logits: rows(drafts+1, logits...), DraftLogits: rows(drafts, logits...)}
	for range drafts {
		draft := draftOne(t, v, kernels.DraftInput{Request: request, Logits: r.Logits[0], Earlier: r.Drafts})
		r.Drafts = append(r.Drafts, draft.Token)
	}
	return r
}

// More rows have long lists of edits than there are buffers, so laws lose theirs and must write them again.
func TestLongListsOfEditsGiveTheReferenceLaw(t *testing.T) {
	const vocab, drafts = shortEdits + 100, 3 * longBuffers
	random := rand.New(rand.NewPCG(3, 3))
	logits := wideRow(random, vocab)
	request := kernels.NewRequest(1)
	s := &request.Settings
	s.LogitBias = biasOnAll(random, vocab)
	s.RepetitionPenalty, s.FrequencyPenalty = 1.2, 0.3
	s.Logprobs, s.LogprobsMode = 2, kernels.TemperedLogprobs
	s.TopK = 50
	best := likeliest(referenceLaw(logits, nil, s, nil, nil))
	s.StopTokens, s.MinTokens = []int32{best}, 1000
	for range 3000 {
		s.BadWords = append(s.BadWords, []int32{random.Int32N(vocab), random.Int32N(vocab)})
	}
	prompt := []int32{5, 9, 2000}
	request.History.SetPrompt(prompt)
	tempered := *s
	tempered.TopK = 0

	for _, lookahead := range []int{0, 100} {
		v := cpuVerifier(t)
		v.Lookahead = lookahead
		got := verifyOne(t, v, longChain(t, v, request, logits, drafts))
		require.Len(t, got.Path, drafts)
		for i, token := range got.Tokens {
			p := referenceLaw(logits, nil, &tempered, prompt, got.Tokens[:i])
			require.InDelta(t, math.Log(p[token]), got.Logprobs[i], 1e-4)
			require.Equal(t, likeliest(p), got.TopLogprobs[i][0].Token)
		}
		assert.LessOrEqual(t, len(v.launcher.buffers.loans), longBuffers+2)
	}
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestALongBiasIsNotCopiedForEachRow(t *testing.T) {
	const vocab, drafts, listBytes = 20000, 200, 12 * 20000
	random := rand.New(rand.NewPCG(3, 3))
	for _, penalty := range []float64{0, 0.1} {
		request := kernels.NewRequest(1)
		request.Settings.LogitBias = biasOnAll(random, vocab)
		request.Settings.PresencePenalty = penalty
		r := longChain(t, cpuVerifier(t), request, make([]float32, vocab), drafts)
		v := cpuVerifier(t)
		bytes := allocatedBy(func() { require.Len(t, verifyOne(t, v, r).Path, drafts) })
		assert.Less(t, bytes, uint64(drafts*listBytes/4), "with a penalty of %v", penalty)
	}
}

func TestAListThatIsRefilledInPlaceTakesEffect(t *testing.T) {
	request := kernels.NewRequest(1)
	request.Settings.Temperature = 0
	request.Settings.BadWords = [][]int32{{2}}
	r := round{Request: request, Logits: rows(1, 0, 1, 9)}
	assert.Equal(t, []int32{1}, verifyOne(t, plainVerifier(), r).Tokens)
	request.Settings.BadWords[0][0] = 1
	assert.Equal(t, []int32{2}, verifyOne(t, plainVerifier(), r).Tokens)
}

func TestListsPastTheirLimitsAreRefused(t *testing.T) {
	tooMany := make([]int32, kernels.MaxTextTokens+1)
	long := tooMany[:kernels.MaxListTokens+1]
	for column, edit := range map[string]func(*kernels.Request){
		"stop_tokens":       func(r *kernels.Request) { r.Settings.StopTokens = long },
		"allowed_tokens":    func(r *kernels.Request) { r.Settings.AllowedTokens = long },
		"draft_id_map":      func(r *kernels.Request) { r.Settings.DraftIDMap = long },
		"logprob_token_ids": func(r *kernels.Request) { r.Settings.LogprobTokenIDs = long[:kernels.MaxLogprobTokenIDs+1] },
		"logit_bias":        func(r *kernels.Request) { r.Settings.LogitBias = make([]kernels.TokenBias, len(long)) },
		"bad_words":         func(r *kernels.Request) { r.Settings.BadWords = [][]int32{tooMany} },
		"prompt_tokens":     func(r *kernels.Request) { r.History.SetPrompt(tooMany) },
		"append_tokens":     func(r *kernels.Request) { r.Append(tooMany) },
	} {
		r := goodRound()
		edit(r.Request)
		assert.ErrorContains(t, verifyOne(t, plainVerifier(), r).Err, "too_large: "+column+" has ")
	}
}
