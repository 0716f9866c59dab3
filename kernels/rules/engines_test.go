package rules

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func masks(words ...int32) (rows []kernels.Row) {
	for _, word := range words {
		rows = append(rows, kernels.MaskRow([]int32{word}))
	}
	return rows
}

// engineRounds are what engines really send. The requests are greedy unless the edit says otherwise.
var engineRounds = map[string]struct {
	round  round
	edit   func(*kernels.Request)
	tokens []int32
	finish kernels.Finish
}{
	"padding between drafts": {
		round:  round{Drafts: []int32{2, -1, 2}, Logits: rows(4, 0, 1, 9)},
		tokens: []int32{2, 2},
	},
	"rubbish after padding": {
		round:  round{Drafts: []int32{2, -1, 77}, Logits: slices.Concat(rows(2, 0, 1, 9), rows(2, nan))},
		tokens: []int32{2, 2},
	},
	"padding inside a tree": {
		round:  round{Drafts: []int32{-1, 2, 2}, Parents: []int32{-1, 0, -1}, Logits: rows(4, 0, 1, 9)},
		tokens: []int32{2, 2},
	},
	"a tree padded with repeats": {
		round: round{
			Drafts: []int32{2, 0, 0}, Parents: []int32{-1, -1, -1},
			Logits: slices.Concat(rows(1, 0, 1, 9), rows(1, 0, 9, 0), rows(2, 0, 1, 9)),
		},
		tokens: []int32{2, 1},
	},
	"the first of two equal siblings": {
		round: round{
			Drafts: []int32{2, 2, 0}, Parents: []int32{-1, -1, 1},
			Logits: slices.Concat(rows(1, 0, 1, 9), rows(3, 9, 0, 0)),
		},
		tokens: []int32{2, 0},
	},
	"a grammar that allows only a stop token": {
		round:  round{Drafts: []int32{1}, Logits: rows(2, 0, 1, 9), Mask: masks(1<<1, 1<<2)},
		edit:   func(r *kernels.Request) { r.Settings.MinTokens, r.Settings.StopTokens = 5, []int32{2} },
		tokens: []int32{1, 2},
		finish: kernels.FinishStop,
	},
	"a grammar that allows more": {
		round:  round{Logits: rows(1, 0, 1, 9), Mask: masks(0b101)},
		edit:   func(r *kernels.Request) { r.Settings.MinTokens, r.Settings.StopTokens = 5, []int32{2} },
		tokens: []int32{0},
	},
	"an image in the prompt": {
		round: round{Logits: rows(1, 0, 2, 3)},
		edit: func(r *kernels.Request) {
			r.History.SetPrompt([]int32{2, -200, 900})
			r.Settings.RepetitionPenalty = 2
		},
		tokens: []int32{1},
	},
	"a draft in the padding": {
		round:  round{Drafts: []int32{3}, Logits: rows(2, 0, 1, 9, 0)},
		edit:   func(r *kernels.Request) { r.Settings.VocabSize = 3 },
		tokens: []int32{2},
	},
	"top_p 0": {
		round:  round{Logits: rows(1, 0, 1, 1.01)},
		edit:   func(r *kernels.Request) { r.Settings.Temperature, r.Settings.TopP = 1, 0 },
		tokens: []int32{2},
	},
}

func TestWhatEnginesSend(t *testing.T) {
	for name, c := range engineRounds {
		c.round.Request = kernels.NewRequest(1)
		c.round.Request.Settings.Temperature = 0
		if c.edit != nil {
			c.edit(c.round.Request)
		}
		got := verifyOne(t, plainVerifier(), c.round)
		assert.Nil(t, got.Err, name)
		assert.Equal(t, c.tokens, got.Tokens, name)
		assert.Equal(t, c.finish, got.Finish, name)
	}
}

func TestPaddingBesideARowThatGivesNoDraftIsAPlainRound(t *testing.T) {
	for seed := range uint64(20) {
		request := kernels.NewRequest(seed)
		want := verifyOne(t, plainVerifier(), round{Request: request, Logits: rows(1, 0, 0, 0)})
		for _, r := range []round{
			{DraftProbs: rows(1, 0, 0, 0)},
			{DraftLogits: rows(1, 0, 0, 0)},
			{DraftLogits: rows(1, rowop.Absent, rowop.Absent)},
			{DraftProbs: []kernels.Row{sparseRow(nil)}},
		} {
			r.Request, r.Drafts, r.Logits = request, []int32{-1}, rows(2, 0, 0, 0)
			require.Equal(t, want, verifyOne(t, plainVerifier(), r))
		}
	}
}

func TestAMaskWithAWordForEachTokenIsRefused(t *testing.T) {
	verify := func(vocab, words int) *kernels.Error {
		mask := kernels.MaskRow(slices.Repeat([]int32{1}, words))
		r := round{Request: kernels.NewRequest(1), Logits: rows(1, make([]float32, vocab)...), Mask: []kernels.Row{mask}}
		return verifyOne(t, plainVerifier(), r).Err
	}
	assert.ErrorContains(t, verify(1000, 1000), "bad_shape: mask has 1000 words for 1000 logits, expected 32: masks are packed")
	assert.NotNil(t, verify(64, 64))
	assert.NotNil(t, verify(50304, 50257))
	assert.Nil(t, verify(63, 63))
	assert.Nil(t, verify(1000, 40))
	assert.Nil(t, verify(1000, 4748))
}

// A mapped row is defined as the sparse row that has the map as its ids. Its quicker forms must agree.
func TestAnIDMapGivesTheTokensOfSparseRows(t *testing.T) {
	const vocab, columns, drafts = 300, 40, 3
	random := rand.New(rand.NewPCG(6, 6))
	v := cpuVerifier(t)
	for seed := range uint64(400) {
		var ids []int32
		for _, id := range random.Perm(vocab)[:columns] {
			ids = append(ids, int32(id))
		}
		if seed%3 > 0 {
			slices.Sort(ids)
		}
		plain := kernels.NewRequest(seed)
		plain.Settings = settings([]kernels.Rule{kernels.Token, kernels.Block, kernels.Invariant}[random.IntN(3)], nil)
		plain.Settings.VocabSize = vocab
		plain.Settings.FilterDrafts = random.IntN(3) == 0
		plain.Settings.TopK, plain.Settings.PresencePenalty = 30, 0.5
		mapped := plain.Clone()
		mapped.Settings.DraftIDMap = ids

		sparse, narrow := round{Request: plain}, round{Request: mapped}
		for row := range drafts + 1 {
			target := wideRow(random, vocab)
			sparse.Logits = append(sparse.Logits, rowOf(target, seed%5 == 0, rowop.Absent))
			if row == drafts {
				break
			}
			values := make([]float32, columns)
			for column, id := range ids {
				target[id] += 3
				values[column] = target[id] + float32(random.NormFloat64())
			}
			q := kernels.Float32Row(values)
			want := draftOne(t, v, kernels.DraftInput{Request: plain, Logits: q.WithIDs(ids), Earlier: sparse.Drafts})
			require.Nil(t, want.Err)
			require.Equal(t, want, draftOne(t, v, kernels.DraftInput{Request: mapped, Logits: q, Earlier: sparse.Drafts}))
			sparse.Drafts = append(sparse.Drafts, want.Token)
			sparse.DraftLogits = append(sparse.DraftLogits, q.WithIDs(ids))
			narrow.DraftLogits = append(narrow.DraftLogits, q)
		}
		narrow.Drafts, narrow.Logits = sparse.Drafts, sparse.Logits
		want := verifyOne(t, v, sparse)
		require.Nil(t, want.Err)
		v.Lookahead = int(seed % 2 * 3)
		require.Equal(t, want, verifyOne(t, v, narrow), "seed %d", seed)
	}
}
