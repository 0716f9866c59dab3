package rules

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

type (
	round   = kernels.Round
	setting = kernels.Settings
)

func sparseRow(ids []int32, values ...float32) kernels.Row {
	return kernels.Float32Row(values).WithIDs(ids)
}

var nan = float32(math.NaN())

// faults each spoil a good round of two drafts over three tokens. The key is the start of the error.
var faults = map[string]func(*round, *setting){
	"bad_value: the round has no request": func(r *round, _ *setting) {
		r.Request = nil
	},
	"bad_value: top_p is -1,": func(_ *round, s *setting) {
		s.TopP = -1
	},
	"bad_value: draft_temperature is -1,": func(r *round, _ *setting) {
		r.DraftTemperature = new(-1.0)
	},
	"bad_shape: logits has 2 rows, expected 3": func(r *round, _ *setting) {
		r.Logits = r.Logits[:2]
	},
	"bad_shape: logits has 4 rows, expected 3": func(r *round, _ *setting) {
		r.Logits = rows(4, 0, 0, 0)
	},
	"bad_shape: logits has 0 rows, expected 3": func(r *round, _ *setting) {
		r.Logits = nil
	},
	"bad_shape: logits row 2 is 2 wide": func(r *round, _ *setting) {
		r.Logits[2] = rows(1, 0, 0)[0]
	},
	"bad_shape: logits row 0 is null": func(r *round, _ *setting) {
		r.Logits[0] = kernels.Row{}
	},
	"bad_shape: logits row 0 has no values": func(r *round, _ *setting) {
		r.Logits = rows(3)
	},
	"bad_shape: vocab_size is 4,": func(_ *round, s *setting) {
		s.VocabSize = 4
	},
	"too_large: vocab_size is 16777217,": func(_ *round, s *setting) {
		s.VocabSize = kernels.MaxVocab + 1
	},
	"too_large: draft_tokens has 4097 drafts": func(r *round, _ *setting) {
		r.Drafts = make([]int32, kernels.MaxDrafts+1)
	},
	"bad_value: draft_tokens holds 3,": func(r *round, _ *setting) {
		r.Drafts[1] = 3
	},
	"bad_value: draft_tokens holds -2,": func(r *round, _ *setting) {
		r.Drafts[0] = -2
	},
	"bad_value: draft_tokens holds 3, expected a token id from 0 to 0": func(r *round, s *setting) {
		r.Drafts[1], s.VocabSize = 3, 1
	},
	"bad_value: draft_tokens[1] is -1 but has a row": func(r *round, _ *setting) {
		r.Drafts[1] = -1
	},
	"bad_shape: draft_parents has 1 entries": func(r *round, _ *setting) {
		r.Parents = []int32{-1}
	},
	"bad_shape: draft_parents[1] is 1,": func(r *round, _ *setting) {
		r.Parents = []int32{-1, 1}
	},
	"bad_shape: draft_parents[0] is -2,": func(r *round, _ *setting) {
		r.Parents = []int32{-2, 0}
	},
	"bad_shape: draft_tokens[0] and [1] are both 1,": func(r *round, _ *setting) {
		r.Drafts[0], r.Parents = 1, []int32{-1, -1}
	},
	"bad_shape: mask has 1 rows": func(r *round, _ *setting) {
		r.Mask = make([]kernels.Row, 1)
	},
	"bad_shape: mask row 0 is float32": func(r *round, _ *setting) {
		r.Mask = r.Logits
	},
	"bad_shape: draft_probs lacks row 1": func(r *round, _ *setting) {
		r.DraftProbs = r.DraftProbs[:1]
	},
	"bad_shape: draft_probs has 4 rows": func(r *round, _ *setting) {
		r.DraftProbs = rows(4, 1)
	},
	"bad_shape: draft_probs row 0 is 4 wide": func(r *round, _ *setting) {
		r.DraftProbs = rows(2, 1, 1, 1, 1)
	},
	"bad_shape: the round has both": func(r *round, _ *setting) {
		r.DraftLogits = r.DraftProbs
	},
	"bad_shape: logit_ids makes the rows sparse": func(r *round, _ *setting) {
		r.Logits[1] = sparseRow([]int32{0}, 1)
	},
	"bad_shape: draft_ids row 1 has 1 ids": func(r *round, _ *setting) {
		r.DraftProbs[1] = sparseRow([]int32{0}, 1, 1)
	},
	"bad_value: draft_ids holds 3,": func(r *round, _ *setting) {
		r.DraftProbs[1] = sparseRow([]int32{3}, 1)
	},
	"bad_value: logit_ids row 2 holds 1 twice": func(r *round, s *setting) {
		r.Logits[2], s.VocabSize = sparseRow([]int32{1, 0, 1}, 1, 2, 3), 3
	},
	"bad_value: allowed_tokens holds 7,": func(_ *round, s *setting) {
		s.AllowedTokens = []int32{0, 7}
	},
	"bad_value: stop_tokens holds -4,": func(_ *round, s *setting) {
		s.StopTokens = []int32{-4}
	},
	"bad_value: bad_words holds 9,": func(_ *round, s *setting) {
		s.BadWords = [][]int32{{0}, {9, 1}}
	},
	"bad_value: logit_bias holds 3,": func(_ *round, s *setting) {
		s.LogitBias = []kernels.TokenBias{{Token: 3}}
	},
	"bad_value: logit_bias holds token 0 twice": func(_ *round, s *setting) {
		s.LogitBias = make([]kernels.TokenBias, 2)
	},
	"bad_value: append_tokens holds -1,": func(r *round, _ *setting) {
		r.Request.Append([]int32{-1})
	},
	"bad_value: rule is magicmtp and draft_parents": func(r *round, s *setting) {
		r.Parents, s.Rule = []int32{-1, -1}, kernels.MagicMTP
	},
	"bad_value: threshold_single is 0.5": func(_ *round, s *setting) {
		s.ThresholdSingle = 0.5
	},
	"bad_value: logits row 0 has NaN for token 1,": func(r *round, _ *setting) {
		r.Logits, r.DraftProbs = rows(3, 0, nan, nan), rows(2, -1)
	},
	"bad_value: draft_probs row 0 has -2 for token 2,": func(r *round, _ *setting) {
		r.DraftProbs[0] = sparseRow([]int32{2, 0}, -2, 1)
	},
	"bad_value: draft_logits row 0 gives every token": func(r *round, _ *setting) {
		r.DraftProbs, r.DraftLogits = nil, rows(2, float32(math.Inf(-1)))
	},
	"no_token_allowed: logits row 0": func(_ *round, s *setting) {
		s.AllowedTokens, s.BadWords = []int32{1}, [][]int32{{1}}
	},
	"device_failed: logits lies in the memory of cuda:3": func(r *round, _ *setting) {
		r.Logits[1] = kernels.DeviceRow("cuda:3", 256, kernels.Float32, 3)
	},
	"bad_shape: mask has 1 elements at address 0x102": func(r *round, _ *setting) {
		r.Mask = []kernels.Row{{}, {}, kernels.DeviceRow("far", 258, kernels.MaskWord, 1)}
	},
	"bad_value: a penalty is on, but the request was resumed": resumedWithoutCounts,
}

func resumedWithoutCounts(r *round, _ *setting) {
	r.Request.Append([]int32{1})
	r.Request, _, _ = kernels.ParseState(r.Request.AppendState(nil, 1))
	r.Request.Settings.PresencePenalty = 1
}

func goodRound() round {
	return round{Request: kernels.NewRequest(3), Drafts: []int32{0, 1}, Logits: rows(3, 0, 0, 0), DraftProbs: rows(2, 1, 1, 1)}
}

func TestAFaultFailsItsRoundAlone(t *testing.T) {
	v := NewVerifier("far", new(farDevice))
	alone := verifyOne(t, v, goodRound())
	require.Len(t, alone.Tokens, 3)
	for want, spoil := range faults {
		rounds, verdicts := []round{goodRound(), goodRound(), goodRound()}, make([]kernels.Verdict, 3)
		spoil(&rounds[1], &rounds[1].Request.Settings)
		require.NoError(t, v.Verify(rounds, verdicts))
		if assert.NotNil(t, verdicts[1].Err, want) {
			assert.Equal(t, want, (verdicts[1].Err.Error() + want)[:len(want)], verdicts[1].Err)
		}
		assert.Empty(t, verdicts[1].Tokens, want)
		assert.Equal(t, []kernels.Verdict{alone, alone}, []kernels.Verdict{verdicts[0], verdicts[2]}, want)
	}
}

func TestFormsThatMeanTheSameRound(t *testing.T) {
	want := verifyOne(t, plainVerifier(), goodRound())
	for name, edit := range map[string]func(*round, *setting){
		"a chain given as parents": func(r *round, _ *setting) { r.Parents = []int32{-1, 0} },
		"padding with spare rows":  func(r *round, _ *setting) { r.Drafts, r.Logits = append(r.Drafts, -1), append(r.Logits, kernels.Row{}) },
		"padding without them": func(r *round, _ *setting) {
			r.Drafts, r.DraftProbs = append(r.Drafts, -1), append(r.DraftProbs, kernels.Row{})
		},
		"padding columns": func(r *round, s *setting) {
			r.Logits, r.DraftProbs, s.VocabSize = rows(3, 0, 0, 0, nan), rows(2, 1, 1, 1, -1, 9), 3
		},
		"q as logits":             func(r *round, _ *setting) { r.DraftProbs, r.DraftLogits = nil, rows(2, 5, 5, 5) },
		"a row of q for the leaf": func(r *round, _ *setting) { r.DraftProbs = append(r.DraftProbs, rows(1, nan)...) },
		"null and full masks":     func(r *round, _ *setting) { r.Mask = []kernels.Row{{}, kernels.MaskRow([]int32{-1, -1}), {}} },
		"top_k past the width":    func(_ *round, s *setting) { s.TopK = math.MaxInt },
		"sparse rows": func(r *round, s *setting) {
			r.Logits[2], r.DraftProbs[0], s.VocabSize = sparseRow([]int32{2, 0, 1}, 0, 0, 0), sparseRow([]int32{1, 2, 0}, 1, 1, 1), 3
		},
	} {
		r := goodRound()
		edit(&r, &r.Request.Settings)
		assert.Equal(t, want, verifyOne(t, plainVerifier(), r), name)
	}
}
