package analysis

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

const (
	vocab, contexts   = 24, 64
	draftCount        = 3
	roundsPerRequest  = 50
	simulatedRounds   = 3000
	requestedSettings = `{"request_id": 0, "round": 0, "draft_tokens": [], "top_p": 0.9}`
)

// engine is another program's sampler, in float64, sharing no code with the stage. Its zero value is an honest token rule.
type engine struct {
	rule                                         kernels.Rule
	temperature                                  float64
	greedy, recoversFromP, ignoresTopP, lateMask bool
	withoutQ                                     bool
}

// textContext is the models' rows after some text.
type textContext struct {
	target, draft []float32
	mask          []int32
}

var model = func() (rows [contexts]textContext) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range rows {
		rows[i].mask = []int32{int32(random.Uint32() | random.Uint32() | random.Uint32())}
		for range vocab {
			logit := float32(1.5 * random.NormFloat64())
			rows[i].target, rows[i].draft = append(rows[i].target, logit), append(rows[i].draft, logit+float32(0.7*random.NormFloat64()))
		}
	}
	return rows
}()

func after(context int, token int32) int { return (context*31 + int(token)*17 + 5) % contexts }

func normalised(weights []float64) []float64 {
	total := sum(weights)
	for i := range weights {
		weights[i] /= total
	}
	return weights
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

func softmax(logits []float32, temperature float64, mask int32) []float64 {
	weights := make([]float64, vocab)
	for i, logit := range logits {
		weights[i] = float64(mask>>i&1) * math.Exp(float64(logit)/temperature)
	}
	return normalised(weights)
}

func (e engine) targetLaw(context, maskContext int) []float64 {
	p := softmax(model[context].target, cmp.Or(e.temperature, 1), model[maskContext].mask[0])
	kept := make([]float64, vocab)
	for i := range p {
		var above float64
		for _, other := range p {
			if other > p[i] {
				above += other
			}
		}
		if above == 0 || !e.greedy && (above < 0.9 || e.ignoresTopP) {
			kept[i] = p[i]
		}
	}
	return normalised(kept)
}

func pick(random *rand.Rand, weights []float64) int32 {
	left := random.Float64() * sum(weights)
	for i, w := range weights {
		if left -= w; left < 0 {
			return int32(i)
		}
	}
	panic("no weight")
}

func residual(w float64, p, q []float64) []float64 {
	left := make([]float64, vocab)
	for i := range left {
		left[i] = max(0, w*p[i]-q[i])
	}
	return left
}

func (e engine) verify(random *rand.Rand, drafts []int32, p, q [][]float64) []int32 {
	kept, scale, w, product := 0, 1.0, 1.0, 1.0
	for i, x := range drafts {
		u := random.Float64()
		w, product = min(1, w*p[i][x]/q[i][x]), product*u
		switch e.rule {
		case kernels.Block:
			h := w
			if i+1 < len(drafts) && w < 1 {
				s := sum(residual(w, p[i+1], q[i+1]))
				h = s / (s + 1 - w)
			}
			if u < h {
				kept, scale = i+1, w
			}
		case kernels.MagicMTP:
			if product < w {
				kept = i + 1
			}
		default:
			if kept == i && u < p[i][x]/q[i][x] {
				kept++
			}
		}
	}
	from := p[kept]
	if kept < len(drafts) && !e.recoversFromP {
		from = residual(scale, p[kept], q[kept])
	}
	return append(slices.Clone(drafts[:kept]), pick(random, from))
}

func update(t *testing.T, line string) *arrowio.Update {
	record := fixture.Record(t, line)
	decoder, err := arrowio.NewDecoder(record.Schema(), arrowio.Drafts, arrowio.DecodeOptions{})
	require.NoError(t, err)
	batch, err := decoder.Decode(record)
	require.NoError(t, err)
	defer batch.Release()
	return batch.Entries[0].Update
}

// record decodes, and returns what the engine's recorder would have saved.
func (e engine) record(t *testing.T, seed uint64, rounds int) source {
	random, settings, laws := rand.New(rand.NewPCG(seed, 3)), update(t, requestedSettings), map[[2]int][]float64{}
	var draftLaws [contexts][]float64
	for i := range draftLaws {
		if draftLaws[i] = softmax(model[i].draft, 1, -1); e.withoutQ {
			best := slices.Index(model[i].draft, slices.Max(model[i].draft))
			draftLaws[i] = softmax(model[i].draft, 1, 1<<best)
		}
	}
	entries, start := make([]arrowio.Entry, rounds), 0
	for n := range entries {
		entry := arrowio.Entry{Request: fmt.Sprint(n / roundsPerRequest), Round: int64(n % roundsPerRequest), Update: settings}
		var p, q [][]float64
		for i, context, earlier, parts := 0, start, start, &entry.Parts; i <= draftCount; i++ {
			key := [2]int{context, context}
			if e.lateMask {
				key[1] = earlier
			}
			if laws[key] == nil {
				laws[key] = e.targetLaw(key[0], key[1])
			}
			p, q = append(p, laws[key]), append(q, draftLaws[context])
			parts.Logits, parts.Mask = append(parts.Logits, kernels.Float32Row(model[context].target)), append(parts.Mask, kernels.MaskRow(model[context].mask))
			if i < draftCount {
				if parts.Drafts = append(parts.Drafts, pick(random, q[i])); !e.withoutQ {
					parts.DraftLogits = append(parts.DraftLogits, kernels.Float32Row(model[context].draft))
				}
				earlier, context = context, after(context, parts.Drafts[i])
			}
		}
		entry.Emitted = e.verify(random, entry.Parts.Drafts, p, q)
		for _, token := range entry.Emitted {
			start = after(start, token)
		}
		if entries[n] = entry; entry.Round == roundsPerRequest-1 {
			start = random.IntN(contexts)
		}
	}
	return func(yield func([]arrowio.Entry) error) error { return yield(entries) }
}
