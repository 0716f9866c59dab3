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
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rules"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

const (
	draftCount       = 3
	roundsPerRequest = 48
	simulatedRounds  = 3072
)

// sampling is the settings of a simulated request. A filter of 0 is off.
type sampling struct {
	temperature, topP, minP float64
	topK                    int
	order                   kernels.FilterOrder
}

// engine is a simulated engine, and what its recorder says of it.
type engine struct {
	model *model
	// asked is what the recording says, and used what the engine does, if that differs.
	asked, used sampling
	rule        kernels.Rule
	// fault is a mistake of the float64 sampler below, which shares no code with the stage.
	fault string
	// usesStage has the stage's own rules draft and verify, in place of that sampler. Parents then makes a tree.
	usesStage bool
	parents   []int32
	// withoutQ drafts the drafter's best token. Top, unless it is 0, reduces the recording.
	withoutQ, masked bool
	top              int
}

func (e engine) update(t *testing.T, s sampling) *arrowio.Update {
	record := fixture.Record(t, fmt.Sprintf(`{"request_id": 0, "round": 0, "draft_tokens": [], "vocab_size": %d, "rule": %q, `+
		`"temperature": %v, "top_k": %d, "top_p": %v, "min_p": %v, "filter_order": %q}`, e.model.vocab, cmp.Or(e.rule, kernels.Token),
		s.temperature, s.topK, cmp.Or(s.topP, 1), s.minP, cmp.Or(s.order, kernels.VLLMOrder)))
	decoder, err := arrowio.NewDecoder(record.Schema(), arrowio.Drafts, arrowio.DecodeOptions{})
	require.NoError(t, err)
	batch, err := decoder.Decode(record)
	require.NoError(t, err)
	defer batch.Release()
	return batch.Entries[0].Update
}

// record decodes, and returns what the engine's recorder would have saved.
func (e engine) record(t *testing.T, seed uint64, rounds int) source {
	e.used = cmp.Or(e.used, e.asked)
	asked, used := e.update(t, e.asked), e.update(t, e.used)
	run := &sampler{engine: e, random: rand.New(rand.NewPCG(seed, 3)), laws: map[[2]int][]float64{}}
	verifier := rules.NewVerifier("", newCPU())
	entries := make([]arrowio.Entry, rounds)
	var request *kernels.Request
	var context int
	for n := range entries {
		entry := &entries[n]
		*entry = arrowio.Entry{Request: fmt.Sprint(n / roundsPerRequest), Round: int64(n % roundsPerRequest), Update: asked}
		if entry.Round == 0 {
			context = run.random.IntN(len(e.model.contexts))
			request = kernels.NewRequest(run.random.Uint64())
			used.Apply(request)
		}
		if e.usesStage {
			e.stageRound(t, verifier, request, context, entry)
		} else {
			run.round(context, entry)
		}
		for _, token := range entry.Emitted {
			context = e.model.after(context, token)
		}
		if e.top > 0 {
			reduce(entry, e.top, e.asked.temperature)
		}
	}
	return func(yield func([]arrowio.Entry) error) error { return yield(entries) }
}

func (e engine) audit(t *testing.T, seed uint64, rounds int) *Findings {
	findings, err := audit(e.record(t, seed, rounds), config.Default())
	require.NoError(t, err)
	return findings
}

// addRows adds a context's rows to a round.
func (e engine) addRows(round *kernels.Round, context int) {
	c := &e.model.contexts[context]
	round.Logits = append(round.Logits, c.row(c.target))
	if !e.withoutQ {
		round.DraftLogits = append(round.DraftLogits, c.row(c.draft))
	}
	if e.masked {
		round.Mask = append(round.Mask, kernels.MaskRow(c.mask))
	}
}

func (e engine) stageRound(t *testing.T, verifier *rules.Verifier, request *kernels.Request, root int, entry *arrowio.Entry) {
	round := &entry.Parts
	round.Parents = e.parents
	contexts := []int{root}
	e.addRows(round, root)
	for i := range max(draftCount, len(e.parents)) {
		input := kernels.DraftInput{Request: request, Earlier: round.Drafts}
		context := contexts[i]
		if e.parents != nil {
			input.Parents = e.parents[:i+1]
			context = contexts[e.parents[i]+1]
		}
		if e.withoutQ {
			input.Temperature = new(float64)
		}
		c := &e.model.contexts[context]
		input.Logits = c.row(c.draft)
		draft := make([]kernels.Draft, 1)
		require.NoError(t, verifier.Draft([]kernels.DraftInput{input}, draft))
		round.Drafts = append(round.Drafts, draft[0].Token)
		contexts = append(contexts, e.model.after(context, draft[0].Token))
		e.addRows(round, contexts[i+1])
	}
	verified := *round
	verified.Request = request
	verdict := make([]kernels.Verdict, 1)
	require.NoError(t, verifier.Verify([]kernels.Round{verified}, verdict))
	require.Nil(t, verdict[0].Err)
	request.Commit(&verdict[0])
	entry.Emitted = verdict[0].Tokens
}

// The faults that a sampler can have. Those that begin with "later" spare position 0.
const (
	laterBestOfResidual = "later recovers with the argmax"
	laterFromP          = "later recovers from p"
	laterWithFirstQ     = "later recovers with position 0's q"
	recoversFromP       = "recovers from p"
	oneUniform          = "uses one uniform for all positions"
	dropsCrossing       = "drops the token that crosses top_p"
	sharesNoise         = "shares its noise with the drafter"
	sharesUniform       = "tests each draft with the uniform that drew it"
	reusesUniform       = "reuses a uniform for recovery"
	draftsBest          = "drafts its best token but declares q"
	wrongBonusRow       = "takes the bonus token from the wrong row"
	lateMask            = "applies each mask one row late"
	greedyBonus         = "takes the best token as its bonus"
)

// sampler is another program's, in float64. Its laws have an entry for each token that their context lists.
type sampler struct {
	engine
	random *rand.Rand
	laws   map[[2]int][]float64
}

// row is one position of a round. Noise is the exponential noise with which the draft won its race, or uniform drew it.
type row struct {
	ids         []int32
	p, q, noise []float64
	uniform     float64
	draft       int
}

func normalised(weights []float64) []float64 {
	total := sum(weights)
	for i := range weights {
		weights[i] /= total
	}
	return weights
}

func softmax(logits []float32, temperature float64) []float64 {
	best := slices.Max(logits)
	weights := make([]float64, len(logits))
	for i, logit := range logits {
		weights[i] = math.Exp(float64(logit-best) / temperature)
	}
	return normalised(weights)
}

func argmax(weights []float64) int { return slices.Index(weights, slices.Max(weights)) }

// targetLaw applies temperature, top-k and top-p, in that order. It breaks ties by position, as engines do.
func (s *sampler) targetLaw(context, maskContext int) []float64 {
	key := [2]int{context, maskContext}
	if s.laws[key] != nil {
		return s.laws[key]
	}
	p := softmax(s.model.contexts[context].target, s.used.temperature)
	order := make([]int, len(p))
	for i := range p {
		order[i] = i
		if s.masked {
			p[i] *= float64(s.model.contexts[maskContext].mask[i/32] >> (i % 32) & 1)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(p[b], p[a]) })
	for _, i := range order[cmp.Or(s.used.topK, len(p)):] {
		p[i] = 0
	}
	above := normalised(p)[order[0]]
	for _, i := range order[1:] {
		reached := above
		above += p[i]
		if s.fault == dropsCrossing {
			reached = above
		}
		if s.used.topP > 0 && reached >= s.used.topP {
			p[i] = 0
		}
	}
	s.laws[key] = normalised(p)
	return p
}

func (s *sampler) draftLaw(context int) []float64 {
	key := [2]int{context, -1}
	if s.laws[key] == nil {
		q := softmax(s.model.contexts[context].draft, s.asked.temperature)
		if s.withoutQ {
			best := argmax(q)
			clear(q)
			q[best] = 1
		}
		s.laws[key] = q
	}
	return s.laws[key]
}

// pick goes along the running sum.
func pick(uniform float64, weights []float64) int {
	left := uniform * sum(weights)
	for i, w := range weights {
		left -= w
		if left < 0 {
			return i
		}
	}
	return argmax(weights)
}

func race(weights, noise []float64) int {
	ratios := make([]float64, len(weights))
	for i, w := range weights {
		ratios[i] = w / noise[i]
	}
	return argmax(ratios)
}

func (s *sampler) round(context int, entry *arrowio.Entry) {
	rows := make([]row, draftCount+1)
	maskContext := context
	for i := range rows {
		r := &rows[i]
		*r = row{ids: s.model.contexts[context].ids, p: s.targetLaw(context, maskContext), q: s.draftLaw(context)}
		s.addRows(&entry.Parts, context)
		if i == draftCount {
			break
		}
		s.drawDraft(r)
		entry.Parts.Drafts = append(entry.Parts.Drafts, r.ids[r.draft])
		maskContext = context
		context = s.model.after(context, r.ids[r.draft])
		if s.fault != lateMask {
			maskContext = context
		}
	}
	kept, scale, uniform := s.accept(rows)
	entry.Emitted = append(slices.Clone(entry.Parts.Drafts[:kept]), s.lastToken(rows, kept, scale, uniform))
}

func (s *sampler) drawDraft(r *row) {
	switch s.fault {
	case draftsBest:
		r.draft = argmax(r.q)
	case sharesNoise:
		for range r.q {
			r.noise = append(r.noise, s.random.ExpFloat64())
		}
		r.draft = race(r.q, r.noise)
	default:
		r.uniform = s.random.Float64()
		r.draft = pick(r.uniform, r.q)
	}
}

// accept returns how many drafts stand, the weight of p in the residual after them, and the uniform that rejected the next.
func (s *sampler) accept(rows []row) (kept int, scale, uniform float64) {
	scale = 1
	weight := 1.0
	product := 1.0
	for i, r := range rows[:draftCount] {
		if i == 0 || s.fault != oneUniform {
			uniform = s.random.Float64()
		}
		if s.fault == sharesUniform {
			uniform = r.uniform
		}
		ratio := r.p[r.draft] / r.q[r.draft]
		weight = min(1, weight*ratio)
		product *= uniform
		switch s.rule {
		case kernels.Block:
			chance := weight
			if i+1 < draftCount && weight < 1 {
				left := sum(residual(weight, &rows[i+1], &rows[i+1]))
				chance = left / (left + 1 - weight)
			}
			if uniform < chance {
				kept = i + 1
				scale = weight
			}
		case kernels.MagicMTP:
			if product < weight {
				kept = i + 1
			}
		default:
			if uniform >= ratio {
				return kept, scale, uniform
			}
			kept++
		}
	}
	return kept, scale, uniform
}

// residual takes p from one row, and q from the same or another.
func residual(scale float64, ofP, ofQ *row) []float64 {
	left := make([]float64, len(ofP.p))
	for i, token := range ofP.ids {
		left[i] = scale * ofP.p[i]
		if at, found := slices.BinarySearch(ofQ.ids, token); found {
			left[i] = max(0, left[i]-ofQ.q[at])
		}
	}
	return left
}

func (s *sampler) lastToken(rows []row, kept int, scale, uniform float64) int32 {
	r := &rows[kept]
	fresh := s.random.Float64()
	if kept == draftCount {
		switch s.fault {
		case wrongBonusRow:
			r = &rows[kept-1]
		case greedyBonus:
			return r.ids[argmax(r.p)]
		}
		return r.ids[pick(fresh, r.p)]
	}
	from := residual(scale, r, r)
	later := kept > 0
	switch {
	case s.fault == recoversFromP, s.fault == laterFromP && later:
		from = r.p
	case s.fault == laterWithFirstQ:
		from = residual(scale, r, &rows[0])
	case s.fault == laterBestOfResidual && later:
		return r.ids[argmax(from)]
	case s.fault == sharesNoise:
		return r.ids[race(from, r.noise)]
	case s.fault == reusesUniform:
		fresh = uniform
	}
	return r.ids[pick(fresh, from)]
}
