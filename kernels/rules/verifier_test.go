package rules

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func rows(n int, values ...float32) []kernels.Row {
	return slices.Repeat([]kernels.Row{kernels.Float32Row(values)}, n)
}

func verifyOne(t *testing.T, v *Verifier, round kernels.Round) kernels.Verdict {
	t.Helper()
	verdicts := make([]kernels.Verdict, 1)
	require.NoError(t, v.Verify([]kernels.Round{round}, verdicts))
	return verdicts[0]
}

func plainVerifier() *Verifier { return NewVerifier("", new(rowop.Plain)) }

// stuckDice gives the same bits for every draw.
type stuckDice uint64

func (d stuckDice) uniform(int32) float64            { return float64(d>>11) * 0x1p-53 }
func (d stuckDice) below(row int32, at float64) bool { return d.uniform(row) < at }
func (d stuckDice) bits(int32) uint64                { return uint64(d) }

func TestExtremeDrawsNeverEmitTheImpossible(t *testing.T) {
	none := rowop.Absent
	for _, rule := range []kernels.Rule{kernels.Token, kernels.Block, kernels.MagicMTP} {
		for _, q := range [][]kernels.Row{nil, rows(1, 1, 0, 0), rows(1, 0, 1, 0), rows(1, .5, .5, 0)} {
			v, request := plainVerifier(), kernels.NewRequest(0)
			request.Settings.Rule = rule

			v.dice = stuckDice(0)
			got := verifyOne(t, v, kernels.Round{Request: request, Drafts: []int32{0}, Logits: rows(2, none, 0, none), DraftProbs: q})
			assert.Equal(t, []int32{1}, got.Tokens, "a draw of 0 under %s", rule)

			v.dice = stuckDice(math.MaxUint64)
			got = verifyOne(t, v, kernels.Round{Request: request, Drafts: []int32{2}, Logits: rows(2, 0, 0, none), DraftProbs: q})
			assert.NotContains(t, got.Tokens, int32(2), "the largest draw under %s", rule)
			assert.Len(t, got.Tokens, 1)
		}
	}
}

func TestGeneratorIsFrozen(t *testing.T) {
	g := generator{seed: 7, counter: 1<<32 | 3}
	assert.Equal(t, uint64(0x1a36ba1502e3016), g.draw(2, plan.ForAcceptance))
	assert.Equal(t, uint64(0x52184ff17e87a030), g.draw(2, plan.ForToken))
	assert.Equal(t, uint64(0xab9d100058c29bd6), g.draw(0, plan.ForPlainToken))
}

func TestOnlySampledRoundsAdvanceTheirOwnCounter(t *testing.T) {
	for name, c := range map[string]struct {
		round        kernels.Round
		topK         int
		draft, plain uint64
	}{
		"drafts":          {round: kernels.Round{Drafts: []int32{0}, Logits: rows(2, 0, 0)}, draft: 1},
		"no drafts":       {round: kernels.Round{Logits: rows(1, 0, 0)}, plain: 1},
		"only padding":    {round: kernels.Round{Drafts: []int32{-1}, Logits: rows(2, 0, 0)}, plain: 1},
		"no row":          {},
		"top_k 1":         {round: kernels.Round{Drafts: []int32{0}, Logits: rows(2, 0, 0)}, topK: 1},
		"failed on a row": {round: kernels.Round{Drafts: []int32{0}, Logits: rows(2, rowop.Absent)}},
	} {
		c.round.Request = kernels.NewRequest(7)
		c.round.Request.Settings.TopK = c.topK
		want := kernels.Generator{Seed: 7, DraftRounds: c.draft, PlainRounds: c.plain}
		assert.Equal(t, want, verifyOne(t, plainVerifier(), c.round).Generator, name)
	}
}

func TestAnEndedOutputEmitsNothing(t *testing.T) {
	for want, edit := range map[kernels.Finish]func(*kernels.Settings){
		kernels.FinishLength: func(s *kernels.Settings) { s.MaxTokens = 2 },
		kernels.FinishStop:   func(s *kernels.Settings) { s.StopTokens = []int32{1} },
	} {
		request := kernels.NewRequest(1)
		edit(&request.Settings)
		request.Append([]int32{0, 1})
		got := verifyOne(t, plainVerifier(), kernels.Round{Request: request, Drafts: []int32{0}, Logits: rows(2, 0, 0)})
		assert.Equal(t, kernels.Verdict{Finish: want, Generator: request.Generator}, got)
	}
}

func TestLossyIsSetOnlyWhereALossyRuleRan(t *testing.T) {
	lossy := func(drafts []int32, edit func(*kernels.Settings)) bool {
		request := kernels.NewRequest(1)
		edit(&request.Settings)
		return verifyOne(t, plainVerifier(), kernels.Round{Request: request, Drafts: drafts, Logits: rows(len(drafts)+1, 0, 0)}).Lossy
	}
	magic := func(s *kernels.Settings) { s.Rule = kernels.MagicMTP }
	assert.True(t, lossy([]int32{0}, magic))
	assert.True(t, lossy([]int32{0}, func(s *kernels.Settings) { s.ThresholdAcc = 0.5 }))
	assert.False(t, lossy(nil, magic))
	assert.False(t, lossy([]int32{0}, func(*kernels.Settings) {}))
}

// modelRounds returns first rounds of many random models, with log-probabilities and some rubbish.
func modelRounds(count int) (rounds []kernels.Round, models []*model) {
	random := rand.New(rand.NewPCG(5, 5))
	modes := []kernels.LogprobsMode{kernels.RawLogprobs, kernels.TemperedLogprobs, kernels.ProcessedLogprobs}
	for seed := range uint64(count) {
		m := randomModel(seed)
		m.settings.Logprobs = random.IntN(6) - 1
		m.settings.LogprobsMode = modes[seed%3]
		m.settings.LogprobTokenIDs = []int32{3, 0, 3}[:1+random.IntN(3)]
		if seed%4 == 0 {
			m.settings.Rule = kernels.Invariant
		}
		var drafts []int32
		for range m.parents {
			drafts = append(drafts, likeliest(m.nextDraftLaw(nil, drafts)))
		}
		round := m.round(m.request(seed, nil), nil, drafts)
		if seed%10 == 0 {
			round.Logits[random.IntN(len(round.Logits))] = kernels.Float32Row([]float32{float32(math.Inf(1)), 0, 0, 0})
		}
		rounds = append(rounds, round)
		models = append(models, m)
	}
	return rounds, models
}

func likeliest(law []float64) int32 {
	if law == nil {
		return kernels.Padding
	}
	return int32(slices.Index(law, slices.Max(law)))
}

// farDevice is the plain device with rows in a memory that the rules cannot touch.
type farDevice struct {
	rowop.Plain
	memory   []byte
	launches int
	laws     int
}

func (d *farDevice) put(rows []kernels.Row, moved func() bool) (far []kernels.Row) {
	for _, row := range rows {
		if moved() && !row.IsNull() {
			host := row
			row = kernels.DeviceRow("far", uint64(4+len(d.memory)), host.Type(), host.Len())
			if host.IsSparse() {
				row = row.WithIDs(host.IDs())
			}
			d.memory = append(d.memory, host.Bytes()...)
		}
		far = append(far, row)
	}
	return far
}

func (d *farDevice) near(row kernels.Row) kernels.Row {
	if row.Device() == "" {
		return row
	}
	return kernels.BytesRow(row.Type(), d.memory[row.Addr()-4:]).Slice(0, row.Len())
}

func (d *farDevice) Run(batch *rowop.Batch) error {
	d.launches++
	d.laws += len(batch.Laws)
	laws := slices.Clone(batch.Laws)
	for _, draw := range batch.Draws {
		laws = append(laws, draw.P)
		if draw.Q != nil {
			laws = append(laws, draw.Q)
		}
	}
	for _, top := range batch.Tops {
		laws = append(laws, top.Law)
	}
	for _, race := range batch.Races {
		laws = append(laws, race.P)
	}
	for _, rank := range batch.Ranks {
		laws = append(laws, rank.Law)
	}
	for _, law := range laws {
		if law.Values.IsSparse() {
			return errors.New("a sparse row reached the device")
		}
		defer func(values, mask kernels.Row) { law.Values, law.Mask = values, mask }(law.Values, law.Mask)
		law.Values, law.Mask = d.near(law.Values), d.near(law.Mask)
	}
	for _, read := range batch.Reads {
		read.Bits = rowop.Element(kernels.BytesRow(kernels.Float32, d.memory[read.Addr-4:]), 0)
	}
	withoutReads := *batch
	withoutReads.Reads = nil
	return d.Plain.Run(&withoutReads)
}

func TestLookaheadAndTheRowsPlaceChangeNoVerdict(t *testing.T) {
	rounds, _ := modelRounds(400)
	want := make([]kernels.Verdict, len(rounds))
	for i, round := range rounds {
		want[i] = verifyOne(t, plainVerifier(), round)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, lookahead := range []int{0, 1, 100} {
		device, far := new(farDevice), slices.Clone(rounds)
		for i := range far {
			for _, rows := range []*[]kernels.Row{&far[i].Logits, &far[i].Mask, &far[i].DraftProbs, &far[i].DraftLogits} {
				*rows = device.put(*rows, func() bool { return random.IntN(3) > 0 })
			}
		}
		v, got := NewVerifier("far", device), make([]kernels.Verdict, len(rounds))
		v.Lookahead = lookahead
		require.NoError(t, v.Verify(far, got))
		require.Equal(t, want, got, "lookahead %d", lookahead)
	}
}

func TestLookaheadTradesRowsForLaunches(t *testing.T) {
	round := kernels.Round{Request: kernels.NewRequest(1), Drafts: []int32{0, 0, 1, 0}, Logits: rows(5, 50, 0), DraftProbs: rows(4, 1, 1)}
	for lookahead, want := range map[int][2]int{0: {4, 6}, 4: {2, 9}} {
		device := new(farDevice)
		v := NewVerifier("far", device)
		v.Lookahead = lookahead
		assert.Equal(t, []int32{0, 0, 0}, verifyOne(t, v, round).Tokens)
		assert.Equal(t, want, [2]int{device.launches, device.laws}, "launches and rows read with lookahead %d", lookahead)
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	rounds, _ := modelRounds(100)
	v, verdicts := plainVerifier(), make([]kernels.Verdict, len(rounds))
	require.NoError(t, v.Verify(rounds, verdicts))
	var good []kernels.Round
	for i := range rounds {
		if verdicts[i].Err == nil {
			good = append(good, rounds[i])
		}
	}
	assert.Zero(t, testing.AllocsPerRun(5, func() { _ = v.Verify(good, verdicts[:len(good)]) }))
}

// releasedDevice has only the operations of the first release, as a device written against it does.
type releasedDevice struct{ far farDevice }

func (d *releasedDevice) Run(batch *rowop.Batch) error {
	unknownOrder := func(l *rowop.Law) bool { return l.Order != rowop.TopPLast || l.FilterScale != 0 }
	if len(batch.Races)+len(batch.Ranks) > 0 || slices.ContainsFunc(batch.Laws, unknownOrder) {
		return errors.New("the device got a job that it does not know")
	}
	return d.far.Run(batch)
}

func TestWhatADeviceLacksRunsOnTheHostOrIsRefused(t *testing.T) {
	device := new(releasedDevice)
	v := NewVerifier("far", device)
	rounds, _ := modelRounds(300)
	for _, round := range rounds {
		require.Equal(t, verifyOne(t, plainVerifier(), round), verifyOne(t, v, round))
	}

	round := goodRound()
	round.Logits = device.far.put(round.Logits, func() bool { return true })
	round.Request.Settings.Logprobs = 1
	assert.Len(t, verifyOne(t, v, round).Logprobs, 3)
	round.Request.Settings.Rule = kernels.Invariant
	assert.EqualError(t, verifyOne(t, v, round).Err, "device_failed: far cannot run the rule invariant on rows in its own memory")
}
