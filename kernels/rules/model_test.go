package rules

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// textLaw maps each text, spelled by key, to its probability.
type textLaw map[string]float64

func key(tokens []int32) string {
	text := make([]byte, len(tokens))
	for i, token := range tokens {
		text[i] = '0' + byte(token)
	}
	return string(text)
}

func totalVariation(a, b textLaw) (distance float64) {
	for text, p := range a {
		distance += math.Abs(p - b[text])
	}
	for text, p := range b {
		if _, both := a[text]; !both {
			distance += p
		}
	}
	return distance / 2
}

type drafter int

const (
	probsDrafter drafter = iota
	logitsDrafter
	// topDrafter proposes its best tokens and sends no q.
	topDrafter
)

// model is a small target and drafter whose every row depends on the whole text before it.
type model struct {
	seed     uint64
	vocab    int
	settings kernels.Settings
	prompt   []int32
	// masked forbids a token in most rows.
	masked bool
	// sparseTarget and sparseDraft list the tokens of a row, and leave one out.
	sparseTarget, sparseDraft bool
	// paddedDraft gives the drafter a column of padding, which it samples like any other.
	paddedDraft bool
	drafter     drafter
	// parents is the shape of each round.
	parents []int32
	// fixedP and fixedQ, if set, hold at every position.
	fixedP, fixedQ []float64

	positions map[string]*position
}

type position struct {
	logits, draftLogits []float32
	allowed             []bool
	q                   []float64
}

func chain(drafts int) []int32 {
	parents := make([]int32, drafts)
	for i := range parents {
		parents[i] = int32(i - 1)
	}
	return parents
}

func logsOf(p []float64) []float32 {
	logits := make([]float32, len(p))
	for i := range p {
		logits[i] = float32(math.Log(p[i]))
	}
	return logits
}

func (m *model) at(text []int32) *position {
	if pos := m.positions[key(text)]; pos != nil {
		return pos
	}
	stream := uint64(1)
	for _, token := range text {
		stream = stream*31 + uint64(token) + 1
	}
	random := rand.New(rand.NewPCG(m.seed, stream))
	pos := &position{allowed: slices.Repeat([]bool{true}, m.vocab)}
	for range m.vocab {
		x := random.NormFloat64()
		pos.logits = append(pos.logits, float32(x))
		pos.draftLogits = append(pos.draftLogits, float32(x+random.NormFloat64()))
	}
	if m.paddedDraft {
		pos.draftLogits = append(pos.draftLogits, float32(random.NormFloat64()))
	}
	if m.fixedP != nil {
		pos.logits, pos.draftLogits = logsOf(m.fixedP), logsOf(m.fixedQ)
	}
	// Token 0 always stays, so that no row is left without a token.
	if m.masked && random.IntN(4) > 0 {
		pos.allowed[1+random.IntN(m.vocab-1)] = false
	}
	if m.sparseTarget {
		pos.logits[1+random.IntN(m.vocab-1)] = float32(math.Inf(-1))
	}
	if m.sparseDraft {
		pos.draftLogits[random.IntN(m.vocab)] = float32(math.Inf(-1))
	}
	for _, x := range pos.draftLogits {
		pos.q = append(pos.q, math.Exp(float64(x)))
	}
	pos.q = normalized(pos.q)
	if m.settings.FilterDrafts && m.drafter == logitsDrafter {
		atDraftTemperature := m.settings
		atDraftTemperature.Temperature = 1
		pos.q = referenceLaw(pos.draftLogits, nil, &atDraftTemperature, m.prompt, text)
	}
	if m.positions == nil {
		m.positions = map[string]*position{}
	}
	m.positions[key(text)] = pos
	return pos
}

// plainLaw is the law of the first length tokens when the target decodes alone.
func (m *model) plainLaw(length int) textLaw {
	law := textLaw{}
	var extend func(text []int32, chance float64)
	extend = func(text []int32, chance float64) {
		if len(text) == length || referenceEnded(&m.settings, text) {
			law[key(text)] += chance
			return
		}
		pos := m.at(text)
		for token, p := range referenceLaw(pos.logits, pos.allowed, &m.settings, m.prompt, text) {
			if p > 0 {
				extend(append(slices.Clone(text), int32(token)), chance*p)
			}
		}
	}
	extend(nil, 1)
	return law
}

func (m *model) request(seed uint64, text []int32) *kernels.Request {
	r := kernels.NewRequest(seed)
	r.Settings = m.settings
	if m.sparseTarget || m.paddedDraft {
		r.Settings.VocabSize = m.vocab
	}
	r.History.SetPrompt(m.prompt)
	r.Append(text)
	return r
}

// textAt returns the text that a row follows.
func (m *model) textAt(text, drafts []int32, row int) []int32 {
	if row == 0 {
		return text
	}
	return append(slices.Clone(m.textAt(text, drafts, int(m.parents[row-1])+1)), drafts[row-1])
}

// nextDraftLaw is the law of the draft after these: q without its elder siblings. It is nil if no draft can be made.
func (m *model) nextDraftLaw(text, drafts []int32) []float64 {
	parent := m.parents[len(drafts)]
	before := m.textAt(text, drafts, int(parent)+1)
	if slices.Contains(before, kernels.Padding) {
		return nil
	}
	q := slices.Clone(m.at(before).q)
	for i, token := range drafts {
		if m.parents[i] == parent && token != kernels.Padding {
			q[token] = 0
		}
	}
	if len(q) == 0 || slices.Max(q) == 0 {
		return nil
	}
	if m.drafter == topDrafter {
		best := slices.Index(q, slices.Max(q))
		clear(q)
		q[best] = 1
	}
	return normalized(q)
}

// listed makes a sparse row, from the last token down, of the values that are not the one given.
func listed(values []float32, absent float32) kernels.Row {
	var kept []float32
	var ids []int32
	for token, x := range slices.Backward(values) {
		if x != absent {
			kept = append(kept, x)
			ids = append(ids, int32(token))
		}
	}
	return kernels.Float32Row(kept).WithIDs(ids)
}

func rowOf(values []float32, sparse bool, absent float32) kernels.Row {
	if sparse {
		return listed(values, absent)
	}
	return kernels.Float32Row(values)
}

func (m *model) round(request *kernels.Request, text, drafts []int32) kernels.Round {
	round := kernels.Round{Request: request, Drafts: drafts, Parents: m.parents[:len(drafts)], DraftTemperature: new(1.0)}
	for i := range len(drafts) + 1 {
		before := m.textAt(text, drafts, i)
		pos := m.at(before)
		var word int32
		for token, allowed := range pos.allowed {
			if allowed {
				word |= 1 << token
			}
		}
		round.Logits = append(round.Logits, rowOf(pos.logits, m.sparseTarget, rowop.Absent))
		round.Mask = append(round.Mask, kernels.MaskRow([]int32{word}))
		var q kernels.Row
		if !slices.Contains(before, kernels.Padding) {
			q = m.draftRow(pos)
		}
		switch m.drafter {
		case probsDrafter:
			round.DraftProbs = append(round.DraftProbs, q)
		case logitsDrafter:
			round.DraftLogits = append(round.DraftLogits, q)
		case topDrafter:
		}
	}
	return round
}

func (m *model) draftRow(pos *position) kernels.Row {
	if m.drafter != probsDrafter {
		return rowOf(pos.draftLogits, m.sparseDraft, rowop.Absent)
	}
	probs := make([]float32, len(pos.q))
	for token, q := range pos.q {
		probs[token] = float32(q)
	}
	return rowOf(probs, m.sparseDraft, 0)
}
