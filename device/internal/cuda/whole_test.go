package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// chain returns an ordinary round whose drafts are often kept.
func (s source) chain(width, drafts int) kernels.Round {
	request := kernels.NewRequest(s.Uint64())
	request.Generator.DraftRounds = s.Uint64()
	request.Generator.PlainRounds = s.Uint64()
	settings := &request.Settings
	settings.Temperature = pick(s, 0, 0.6, 1, 1, 2)
	settings.Rule = pick(s, kernels.Token, kernels.Block, kernels.Invariant)
	settings.TopK = pick(s, kernels.Off, 0, 3, 50)
	settings.TopP = pick(s, 1, 1, 0.8)
	round := kernels.Round{Request: request, DraftTemperature: pick(s, nil, nil, new(0.7), new(0.0))}
	qRows := pick(s, nil, &round.DraftProbs, &round.DraftLogits, &round.DraftLogits)
	for i := range drafts + 1 {
		token := s.IntN(width)
		target := make([]uint16, width)
		q := make([]float32, width)
		for v := range target {
			x := s.NormFloat64()
			if v == token {
				x += math.Log(float64(width*(drafts+1))) + 2*s.Float64()
			}
			target[v] = uint16(math.Float32bits(float32(x)) >> 16)
			x += s.NormFloat64() / 2
			if qRows == &round.DraftProbs {
				x = math.Exp(x)
			}
			q[v] = float32(x)
		}
		round.Logits = append(round.Logits, kernels.BFloat16Row(target))
		var mask kernels.Row
		if s.IntN(drafts+2) == 0 {
			mask = s.mask(width)
		}
		round.Mask = append(round.Mask, mask)
		if i == drafts {
			break
		}
		round.Drafts = append(round.Drafts, int32(token))
		if qRows != nil {
			*qRows = append(*qRows, kernels.Float32Row(q))
		}
	}
	return round
}

// disturb changes a round in one of the ways that lie on either side of the border of what runs whole.
func (s source) disturb(round *kernels.Round, width int) {
	set := &round.Request.Settings
	token := int32(s.IntN(width))
	rows := pick(s, &round.Logits, &round.Mask, &round.DraftLogits, &round.DraftProbs)
	row := new(kernels.Row)
	draft := new(int32)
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
			set.StopTokens = []int32{pick(s, *draft, token, token, int32(width))}
			set.MinTokens = pick(s, kernels.Off, 0, 2)
		},
		func() { set.MaxTokens = s.IntN(7) },
		func() { set.VocabSize = pick(s, 0, width-1, width, width+1) },
		func() { set.Rule = pick(s, kernels.MagicMTP, "other") },
		func() { set.ThresholdSingle = 0.1 },
		func() { set.PresencePenalty = 2 },
		func() { set.Logprobs = s.IntN(4) },
		func() { set.LogprobTokenIDs = s.tokens(width, 80) },
		func() { set.LogitBias = []kernels.TokenBias{{Token: token, Bias: 20}} },
		func() { set.AllowedTokens = []int32{token} },
		func() { set.BadWords = [][]int32{{*draft}} },
		func() { round.Request.Finish = kernels.FinishStop },
		func() { round.Request.Append([]int32{pick(s, token, int32(width))}) },
	)()
}

// The rules would give the right verdict to any round that the step kernels failed, so this also checks that they fail no other.
func TestRoundsThatRunWholeGetTheVerdictsOfTheRules(t *testing.T) {
	g := openGPU(t)
	for seed, c := range []struct{ rounds, drafts, width int }{
		{400, 2, 6}, {40, 0, 90}, {6, step.MaxTreeDrafts, 9}, {2, step.MaxTreeDrafts + 1, 9}, {1, 4, 9001}, {12, 4, 9001},
	} {
		t.Run(fmt.Sprintf("%d rounds of %d drafts and %d tokens", c.rounds, c.drafts, c.width), func(t *testing.T) {
			s := newSource(uint64(seed))
			rounds := make([]kernels.Round, c.rounds)
			for i := range rounds {
				rounds[i] = s.chain(c.width, c.drafts)
				if i%2 == 1 {
					s.disturb(&rounds[i], c.width)
				}
			}
			want := make([]kernels.Verdict, c.rounds)
			require.NoError(t, rules.NewVerifier(g.name, new(rowop.Plain)).Verify(rounds, want))
			for _, placed := range [][]kernels.Round{rounds, onCard(t, g, rounds)} {
				requireVerdicts(t, g, placed, want)
				if c.drafts <= step.MaxTreeDrafts {
					assert.LessOrEqual(t, len(g.whole.left), c.rounds*2/3, "rounds left to the rules")
				}
			}
		})
	}
}

// onCard returns copies of rounds whose dense host rows have been uploaded. Masks that are all null are left out.
func onCard(t *testing.T, g *gpu, rounds []kernels.Round) []kernels.Round {
	copies := slices.Clone(rounds)
	for i := range copies {
		round := &copies[i]
		if len(round.Mask) == len(round.Drafts)+1 && !slices.ContainsFunc(round.Mask, func(row kernels.Row) bool { return !row.IsNull() }) {
			round.Mask = nil
		}
		for _, rows := range []*[]kernels.Row{&round.Logits, &round.Mask, &round.DraftLogits, &round.DraftProbs} {
			*rows = slices.Clone(*rows)
			for k, row := range *rows {
				if len(row.Bytes()) > 0 && !row.IsSparse() {
					(*rows)[k] = resident(t, g, row, 0)
				}
			}
		}
	}
	return copies
}

func requireVerdicts(t *testing.T, g *gpu, rounds []kernels.Round, want []kernels.Verdict) {
	t.Helper()
	for i, got := range verified(t, g, rounds...) {
		require.Equal(t, want[i], got, "round %d: %+v", i, rounds[i].Request.Settings)
		var planned plan.Round
		whole := planned.Begin(&rounds[i], nil) == nil && g.whole.completesWhole(&planned, len(rounds)) && got.Err == nil
		require.Equal(t, whole, !slices.Contains(g.whole.left, i), "whether round %d ran whole", i)
	}
}

func TestAnOrdinaryCallIsOneLaunch(t *testing.T) {
	cudatest.UseEmulator(t)
	g := openGPU(t)
	row := resident(t, g, kernels.Float32Row([]float32{0, 2, 1, 3}), 0)
	request := kernels.NewRequest(1)
	request.Settings.TopP = 0.9
	request.Settings.Logprobs = 2
	request.Settings.PresencePenalty = 1
	request.Settings.StopTokens = []int32{0}
	request.Append([]int32{1, 2})
	tree := kernels.Round{Request: request, Drafts: []int32{3, 1}, Parents: []int32{-1, -1}, Logits: []kernels.Row{row, row, row}}

	before := cudatest.Counts().Launches
	assert.Nil(t, verified(t, g, tree, greedyRound(row))[0].Err)
	assert.Equal(t, before+1, cudatest.Counts().Launches)

	drafts := make([]kernels.Draft, 1)
	require.NoError(t, g.Draft([]kernels.DraftInput{{Request: request, Logits: row, Earlier: []int32{3}}}, drafts))
	assert.Nil(t, drafts[0].Err)
	assert.Equal(t, before+2, cudatest.Counts().Launches)
}

func TestACallOfSeveralLaunchesKeepsItsOrder(t *testing.T) {
	g := openGPU(t)
	rounds := make([]kernels.Round, partRounds+3)
	inputs := make([]kernels.DraftInput, len(rounds))
	for i := range rounds {
		logits := make([]float32, 7)
		logits[i%7] = 1
		rounds[i] = greedyRound(kernels.Float32Row(logits))
		inputs[i] = kernels.DraftInput{Request: rounds[i].Request, Logits: rounds[i].Logits[0]}
	}
	drafts := make([]kernels.Draft, len(inputs))
	require.NoError(t, g.Draft(inputs, drafts))
	assert.Empty(t, g.whole.left)
	for i, verdict := range verified(t, g, rounds...) {
		require.Equal(t, []int32{int32(i % 7)}, verdict.Tokens)
		require.Equal(t, kernels.Draft{Token: int32(i % 7)}, drafts[i])
	}
	assert.Empty(t, g.whole.left)
}

// The emulator runs a stream's work as late as it may, so a lane that did not wait for its rows would read poison.
func TestLargeAndSmallCallsTakeTurns(t *testing.T) {
	g := openGPU(t)
	s := newSource(9)
	for _, count := range []int{3, 150, 150, 2, 140} {
		rounds := make([]kernels.Round, count)
		for i := range rounds {
			rounds[i] = s.chain(5, 1)
			// A part would end at each change between the two kinds of q.
			rounds[i].DraftProbs = nil
			rounds[i].Request.Settings.Logprobs = pick(s, kernels.Off, 1)
		}
		want := make([]kernels.Verdict, count)
		require.NoError(t, rules.NewVerifier(g.name, new(rowop.Plain)).Verify(rounds, want))
		require.Equal(t, want, verified(t, g, rounds...), "a call of %d rounds", count)
		assert.Equal(t, count > 3, g.whole.verifying.parts[0].stream != g.whole.stream.id[0], "whether %d rounds took lanes", count)
	}
}

func TestPinnedRowsAreReadInPlace(t *testing.T) {
	cudatest.UseEmulator(t)
	g := openGPU(t)
	logits := []float32{0, 2, 1, 3, 5, 2, 1, 3}
	rows := []kernels.Row{kernels.Float32Row(logits[:4]), kernels.Float32Row(logits[4:])}
	round := greedyRound(rows[0])
	round.Drafts = []int32{3}
	round.Logits = rows
	memory := kernels.Float32Row(logits).Bytes()
	require.NoError(t, g.Pin(memory))
	t.Cleanup(func() { assert.NoError(t, g.Unpin(memory)) })

	before := cudatest.Counts().Launches
	assert.Equal(t, []int32{3, 0}, verified(t, g, round)[0].Tokens)
	assert.Equal(t, before+1, cudatest.Counts().Launches, "a copy would be a launch too")
}
