package analysis

import (
	"cmp"
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/pipeline/replay"
)

var (
	rowsFlag       = flag.String("rows", "", "run the long study on the rows of this recording (see docs/audit.md)")
	roundsFlag     = flag.Int("rounds", simulatedRounds, "how long the study's recordings of faulty engines are")
	seedsFlag      = flag.Uint64("seeds", 10, "how many recordings the study makes of each faulty engine")
	recordingsFlag = flag.Uint64("recordings", 200, "how many recordings the study makes of each honest engine")
)

// textContext is the two models' rows after some text. Both list the same tokens, by rising id.
type textContext struct {
	ids           []int32
	target, draft []float32
	mask          []int32
}

// model stands in for a language model. Which of its contexts follows a token is a hash of the two.
type model struct {
	contexts []textContext
	vocab    int
}

func (m *model) after(context int, token int32) int {
	return int(rand.NewPCG(uint64(context), uint64(token)).Uint64() % uint64(len(m.contexts)))
}

// randomModel has rows that range from flat to peaked.
func randomModel(vocab, contexts int) *model {
	random := rand.New(rand.NewPCG(1, 2))
	m := &model{vocab: vocab, contexts: make([]textContext, contexts)}
	for i := range m.contexts {
		c := &m.contexts[i]
		spread := 0.8 + 1.5*random.Float64()
		for range (vocab + 31) / 32 {
			c.mask = append(c.mask, int32(random.Uint32()|random.Uint32()|random.Uint32()))
		}
		for token := range int32(vocab) {
			logit := spread * random.NormFloat64()
			c.ids = append(c.ids, token)
			c.target = append(c.target, float32(logit))
			c.draft = append(c.draft, float32(logit+0.8*random.NormFloat64()))
		}
	}
	return m
}

var smallModel = randomModel(24, 256)

// realModel has the first rows of each round of the recording that -rows names, cut to the tokens that the drafter's lists.
func realModel(t *testing.T) *model {
	if *rowsFlag == "" {
		t.Skip("the long study needs -rows")
	}
	m := &model{vocab: 1 << 16}
	input := replay.Input{Path: *rowsFlag}
	err := replay.Read(t.Context(), input, config.Default(), zerolog.Nop(), func(entries []arrowio.Entry) error {
		for _, e := range entries {
			target, draft := e.Parts.Logits[0], e.Parts.DraftLogits[0]
			c := textContext{ids: slices.Clone(draft.IDs())}
			for i, token := range c.ids {
				logit := rowop.Absent
				if at, found := slices.BinarySearch(target.IDs(), token); found {
					logit = float32(valueAt(target, at))
				}
				c.target = append(c.target, logit)
				c.draft = append(c.draft, float32(valueAt(draft, i)))
			}
			m.contexts = append(m.contexts, c)
		}
		return nil
	})
	require.NoError(t, err)
	return m
}

// row is dense if it is wide. Only a random model has such rows, and they list every token.
func (c *textContext) row(values []float32) kernels.Row {
	const widestSparseRow = 1000
	if len(values) > widestSparseRow {
		return kernels.Float32Row(values)
	}
	return kernels.Float32Row(values).WithIDs(c.ids)
}

// reduce does to a round's target rows what a recorder that has top does. It knows no masks or edits.
func reduce(e *arrowio.Entry, top int, temperature float64) {
	e.Err = arrowio.ErrReduced
	for i, row := range e.Parts.Logits {
		order := make([]int, row.Len())
		for column := range order {
			order[column] = column
		}
		slices.SortFunc(order, func(a, b int) int { return cmp.Compare(valueAt(row, b), valueAt(row, a)) })
		floor := valueAt(row, order[top-1])
		rest := []float32{float32(floor), 0, 0}
		var ids []int32
		var values []float32
		for rank, column := range order {
			token := row.IDs()[column]
			value := valueAt(row, column)
			if rank < top || slices.Contains(e.Emitted, token) || slices.Contains(e.Parts.Drafts, token) {
				ids = append(ids, token)
				values = append(values, float32(value))
				continue
			}
			rest[restMass] += float32(math.Exp((value - floor) / temperature))
			rest[restMassAtOne] += float32(math.Exp(value - floor))
		}
		e.Parts.Logits[i] = kernels.Float32Row(values).WithIDs(ids)
		e.LogitsRest = append(e.LogitsRest, kernels.Float32Row(rest))
	}
}
