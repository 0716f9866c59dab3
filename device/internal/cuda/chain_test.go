package cuda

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
	"github.com/draftgate/draftgate/kernels/rules"
)

// chain returns a plain chain whose drafts are often kept.
func (s source) chain(width int) kernels.Round {
	request := kernels.NewRequest(s.Uint64())
	request.Generator.DraftRounds, request.Generator.PlainRounds = s.Uint64(), s.Uint64()
	set := &request.Settings
	set.Temperature, set.Rule = pick(s, 0, 0.6, 1, 1, 2), pick(s, kernels.Token, kernels.Block)
	set.TopK, set.TopP, set.MinP = pick(s, kernels.Off, 0, 3, 50), pick(s, 1, 1, 0.8), pick(s, 0, 0, 0.1)
	round, q := kernels.Round{Request: request, DraftTemperature: pick(s, nil, nil, new(0.7), new(0.0))}, s.IntN(4)
	for i, drafts := 0, pick(s, 0, 1, 4, 4, 4, maxSteps-1); i <= drafts; i++ {
		target, draft, token := make([]uint16, width), make([]float32, width), s.IntN(width)
		same := s.IntN(4) == 0
		for v := range target {
			x := float32(s.NormFloat64())
			if v == token {
				x += float32(math.Log(float64(width))) + 2*s.Float32()
			}
			target[v] = uint16(math.Float32bits(x) >> 16)
			if draft[v] = x + float32(s.NormFloat64())/2; same {
				draft[v] = rowop.Decode(kernels.BFloat16, uint32(target[v]))
			}
			if q == 1 {
				draft[v] = float32(math.Exp(float64(draft[v])))
			}
		}
		round.Logits, round.Mask = append(round.Logits, kernels.BFloat16Row(target)), append(round.Mask, pick(s, kernels.Row{}, kernels.Row{}, s.mask(width)))
		if i < drafts {
			round.Drafts, round.DraftLogits = append(round.Drafts, int32(token)), append(round.DraftLogits, kernels.Float32Row(draft))
		}
	}
	switch q {
	case 0:
		round.DraftLogits = nil
	case 1:
		round.DraftProbs, round.DraftLogits = round.DraftLogits, nil
	}
	return round
}

// disturb changes a round in one of the ways that lie on either side of the border of plain chains.
func (s source) disturb(round *kernels.Round, width int) {
	set, token := &round.Request.Settings, int32(s.IntN(width))
	rows := pick(s, &round.Logits, &round.Mask, &round.DraftLogits, &round.DraftProbs)
	row, draft := new(kernels.Row), new(int32)
	if len(*rows) > 0 {
		row = &(*rows)[s.IntN(len(*rows))]
	}
	if len(round.Drafts) > 0 {
		draft = &round.Drafts[pick(s, 0, len(round.Drafts)-1)]
	}
	pick(s,
		func() { *draft = pick(s, kernels.Padding, -2, int32(width)) },
		func() { round.Drafts = append(round.Drafts, kernels.Padding) },
		func() { *rows = (*rows)[:max(0, len(*rows)-1)] },
		func() { *rows = append(*rows, pick(s, *row, kernels.Row{})) },
		func() {
			*row = pick(s, kernels.Row{}, row.Slice(0, row.Len()/2), row.Slice(0, 0), row.WithIDs(nil), s.mask(width))
		},
		func() { *row = s.row(width, rows == &round.DraftProbs) },
		func() { *row = kernels.DeviceRow("cuda:99", 16, row.Type(), row.Len()) },
		func() { *row = kernels.BytesRow(row.Type(), slices.Repeat([]byte{0xff}, len(row.Bytes()))) },
		func() { round.DraftTemperature = new(pick(s, -1, math.NaN(), math.Inf(1))) },
		func() { round.Parents = slices.Repeat([]int32{-1}, len(round.Drafts)) },
		func() {
			set.StopTokens, set.MinTokens = []int32{pick(s, *draft, token, token, int32(width))}, pick(s, kernels.Off, 0, 2)
		},
		func() { set.MaxTokens = s.IntN(7) },
		func() { set.VocabSize = pick(s, 0, width-1, width, width+1) },
		func() { set.Rule = pick(s, kernels.MagicMTP, "other") },
		func() { set.ThresholdSingle, set.ThresholdAcc = pick(s, 1, 0.1), pick(s, 1, 0.1) },
		func() { set.PresencePenalty, set.Logprobs = pick(s, 0, 2.0), pick(s, kernels.Off, 0) },
		func() { set.LogitBias = []kernels.TokenBias{{Token: token, Bias: 20}} },
		func() { set.AllowedTokens = []int32{token} },
		func() { set.BadWords = [][]int32{{*draft}} },
		func() { round.Request.Finish = kernels.FinishStop },
		func() { round.Request.Append([]int32{pick(s, token, int32(width))}) },
	)()
}

func (s source) chains(count, width int) []kernels.Round {
	rounds := make([]kernels.Round, count)
	for i := range rounds {
		if rounds[i] = s.chain(width); s.IntN(2) == 0 {
			s.disturb(&rounds[i], width)
		}
	}
	return rounds
}

func TestChainsGetTheVerdictsOfTheRules(t *testing.T) {
	g := openGPU(t)
	for seed, c := range []struct{ calls, rounds, width int }{{1, 1500, 6}, {2, 300, 90}, {12, 1, 20_011}, {3, 24, 20_011}, {2, 40, 20_011}} {
		t.Run(fmt.Sprintf("%d rounds of %d", c.rounds, c.width), func(t *testing.T) {
			s := source{rand.New(rand.NewPCG(uint64(seed), 2))}
			for range c.calls {
				rounds, want := s.chains(c.rounds, c.width), make([]kernels.Verdict, c.rounds)
				require.NoError(t, rules.NewVerifier(g.name, new(rowop.Plain)).Verify(rounds, want))
				for _, round := range rounds {
					for _, rows := range [][]kernels.Row{round.Logits, round.DraftLogits, round.DraftProbs} {
						for i, row := range rows {
							if len(row.Bytes()) > chainHostBytes && !row.IsSparse() {
								rows[i] = resident(t, g, row, s.IntN(9))
							}
						}
					}
				}
				for i, got := range verified(t, g, rounds...) {
					require.Equal(t, want[i], got, "round %d: %+v", i, rounds[i].Request.Settings)
				}
				if c.rounds > 1 {
					assert.Less(t, len(g.left), c.rounds*3/4, "rounds left to the rules")
				}
			}
		})
	}
}

// recorder is the plain device, and keeps the first laws that the rules ask for.
type recorder struct {
	rowop.Plain
	first []rowop.Law
}

func (r *recorder) Run(batch *rowop.Batch) error {
	if r.first == nil {
		for _, l := range batch.Laws {
			r.first = append(r.first, *l)
		}
	}
	return r.Plain.Run(batch)
}

// This test needs no GPU, so it notices a change to the rules that the host's side of plain chains has missed.
func TestTheRulesSeePlainChainsAlike(t *testing.T) {
	s, reader, plain := source{rand.New(rand.NewPCG(3, 3))}, chainReader{device: "cuda:0", area: nowhere()}, 0
	for _, round := range s.chains(6000, 9) {
		var record chainRecord
		if !reader.read(&round, &record) {
			continue
		}
		plain++
		seen, want := new(recorder), make([]kernels.Verdict, 1)
		require.NoError(t, rules.NewVerifier("cuda:0", seen).Verify([]kernels.Round{round}, want))
		require.NotEmpty(t, seen.first, "the rules refused a plain chain: %v", want[0].Err)

		p := seen.first[len(seen.first)-1]
		assert.True(t, p.Edits.None() && p.Allowed.IsNull())
		require.Equal(t, []any{p.Kind == rowop.Greedy, p.Values.Len(), len(seen.first) == 2}, []any{record.rule == greedyRule, int(record.width), record.rule >= tokenRule})
		if p.Kind != rowop.Greedy {
			require.Equal(t, []any{p.Scale, p.Floor, p.TopK, p.TopP}, []any{record.scale, record.floor, int32(record.topK), record.topP})
		}
		if q := seen.first[0]; record.rule >= tokenRule {
			require.Equal(t, []any{q.Kind, q.Scale, q.Values.Len()}, []any{record.draftKind, record.draftScale, int(record.draftWidth)})
		}
		if want[0].Err == nil {
			var got kernels.Verdict
			kept := want[0].Accepted()
			writeVerdict(&round, int(record.drafts), kept, want[0].Tokens[kept], &got)
			require.Equal(t, want[0], got)
		}
	}
	assert.Greater(t, plain, 3000)
}
