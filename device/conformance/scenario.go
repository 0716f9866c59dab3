package conformance

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// scenario builds one random round, in which any features may meet. The frozen digests
// depend on the order in which it takes its random numbers.
type scenario struct {
	source
	vocab int
	round kernels.Round
	// logits and best hold each row's values and its leading tokens.
	logits [][]float32
	best   [][]int32
}

func (s source) round(vocab, mostDrafts int) kernels.Round {
	b := &scenario{source: s, vocab: vocab}
	b.round.Request = kernels.NewRequest(s.Uint64())
	b.round.Request.Generator.DraftRounds = s.Uint64() >> s.IntN(64)
	b.growDrafts(s.IntN(mostDrafts + 1))
	b.chooseSampling()
	if s.oneIn(3) {
		b.chooseEdits()
	}
	b.encodeTargets()
	if !s.oneIn(4) {
		b.encodeDraftRows()
	}
	return b.round
}

func (b *scenario) addRow() {
	values := b.source.logits(b.vocab)
	var best []int32
	for token := range int32(b.vocab) {
		if len(best) < 4 || values[token] > values[best[3]] {
			best = append(best[:min(3, len(best))], token)
			slices.SortStableFunc(best, func(x, y int32) int { return cmp.Compare(values[y], values[x]) })
		}
	}
	b.logits = append(b.logits, values)
	b.best = append(b.best, best)
}

// likely returns a token that probably matters in a row.
func (b *scenario) likely(row int) int32 {
	if b.oneIn(8) {
		return b.Int32N(int32(b.vocab))
	}
	return b.best[row][b.IntN(1+b.IntN(len(b.best[row])))]
}

func (b *scenario) anyLikely() int32 { return b.likely(b.IntN(len(b.best))) }

func (b *scenario) growDrafts(count int) {
	b.addRow()
	tree := b.oneIn(3)
	taken := map[[2]int32]bool{}
	for range count {
		parent := len(b.logits) - 1
		if tree {
			parent = b.IntN(parent + 1)
		}
		token := b.likely(parent)
		if key := [2]int32{int32(parent), token}; !taken[key] {
			taken[key] = true
			b.round.Drafts = append(b.round.Drafts, token)
			b.addRow()
			if tree {
				b.round.Parents = append(b.round.Parents, int32(parent-1))
			}
		}
	}
}

func (b *scenario) chooseSampling() {
	s := &b.round.Request.Settings
	s.Temperature = pick(b.source, 0, 0, 1, 1, 1, 1, 0.8, 0.3, 1.7, 30, 1e-4, 1e-40, 1e300)
	s.Rule = pick(b.source, kernels.Block, kernels.Block, kernels.Token, kernels.Token, kernels.MagicMTP)
	if b.round.Parents != nil && s.Rule == kernels.MagicMTP {
		s.Rule = kernels.Block
	}
	if b.oneIn(3) {
		s.TopK = pick(b.source, 1, 2, 5, 50, 50, 300, 10_000, max(2, b.vocab-1))
	}
	if b.oneIn(2) {
		s.TopP = pick(b.source, 1e-8, 0.3, 0.5, 0.9, 0.95, 0.999, 1-1e-12)
	}
	if b.oneIn(5) {
		s.MinP = pick(b.source, 1e-12, 1e-4, 0.05, 0.5, 1)
	}
	if b.oneIn(3) {
		s.Logprobs = pick(b.source, 0, 1, 5, kernels.MaxLogprobs)
		s.LogprobsMode = pick(b.source, kernels.RawLogprobs, kernels.ProcessedLogprobs)
	}
	if b.oneIn(10) {
		s.MaxTokens = 1 + b.IntN(4)
	}
	if b.oneIn(10) {
		s.StopTokens = []int32{b.likely(0), b.anyLikely()}
	}
}

// tokens returns ids that are drawn evenly, and a few that matter.
func (b *scenario) tokens(most int) []int32 {
	tokens := []int32{b.anyLikely(), b.anyLikely(), b.anyLikely()}
	for range b.IntN(most) {
		tokens = append(tokens, b.Int32N(int32(b.vocab)))
	}
	return tokens
}

func (b *scenario) chooseEdits() {
	request := b.round.Request
	s := &request.Settings
	if b.oneIn(2) {
		request.History.SetPrompt(b.tokens(min(b.vocab, 500)))
		request.Append(b.tokens(min(b.vocab, 5000)))
		s.RepetitionPenalty = pick(b.source, 1, 1.3, 0.5, 1e30)
		s.FrequencyPenalty = pick(b.source, 0, 0.3, -0.7)
		s.PresencePenalty = pick(b.source, 0, 1.5, -2)
	}
	if b.oneIn(2) {
		for _, token := range slices.Compact(slices.Sorted(slices.Values(b.tokens(pick(b.source, 2, 300))))) {
			bias := pick(b.source, 1, -3, 9, 0.1, -infinity, 40*b.bell())
			s.LogitBias = append(s.LogitBias, kernels.TokenBias{Token: token, Bias: bias})
		}
	}
	if b.oneIn(4) {
		s.AllowedTokens = b.tokens(b.vocab)
	}
	if b.oneIn(3) {
		s.BadWords = [][]int32{{b.anyLikely()}, {b.anyLikely(), b.anyLikely()}}
	}
	if b.oneIn(3) {
		s.StopTokens = []int32{b.anyLikely()}
		s.MinTokens = request.History.Len() + b.IntN(3)
	}
	if s.MaxTokens != kernels.Off {
		s.MaxTokens += request.History.Len() + 1
	}
}

func (b *scenario) encodeTargets() {
	dtype := pick(b.source, floatTypes...)
	sparse := b.oneIn(8)
	masked := b.oneIn(2)
	padding := pick(b.source, 0, 0, 0, 1, 37)
	if sparse || padding > 0 {
		b.round.Request.Settings.VocabSize = b.vocab
	}
	for row, values := range b.logits {
		values = slices.Concat(values, slices.Repeat([]float32{pick(b.source, notANumber, 1e4)}, padding))
		if b.oneIn(25) {
			values[b.IntN(b.vocab)] = notANumber
			values[b.likely(row)] = pick(b.source, notANumber, -notANumber, infinity)
		}
		b.round.Logits = append(b.round.Logits, b.encodeRow(dtype, row, values, sparse))
		if masked {
			b.round.Mask = append(b.round.Mask, b.mask(b.vocab, b.best[row][0]))
		}
	}
}

func (b *scenario) encodeRow(dtype kernels.DType, row int, values []float32, sparse bool) kernels.Row {
	if !sparse || b.oneIn(5) {
		return encode(dtype, values...)
	}
	var ids []int32
	var kept []float32
	for _, token := range slices.Concat(b.tokens(70), b.best[row]) {
		if !slices.Contains(ids, token) && int(token) < len(values) {
			ids = append(ids, token)
			kept = append(kept, values[token])
		}
	}
	return encode(dtype, kept...).WithIDs(ids)
}

func (b *scenario) encodeDraftRows() {
	dtype := pick(b.source, floatTypes...)
	sparse := b.oneIn(6)
	probs := b.oneIn(2)
	noise := pick[float32](b.source, 0, 0.5, 0.5, 2)
	width := pick(b.source, b.vocab, b.vocab, b.vocab, b.vocab*2/3+1)
	var rows []kernels.Row
	for row := range b.round.Drafts {
		values := make([]float32, min(width, b.vocab))
		for i := range values {
			values[i] = b.logits[row][i] + float32(noise*b.bell())
		}
		if probs {
			values = b.probabilities(values)
		}
		if b.oneIn(40) {
			values[b.IntN(len(values))] = pick(b.source, notANumber, infinity, -1, -infinity)
		}
		rows = append(rows, b.encodeRow(dtype, row, values, sparse))
	}
	if probs {
		b.round.DraftProbs = rows
		return
	}
	b.round.DraftLogits = rows
	if b.oneIn(3) {
		b.round.DraftTemperature = new(pick(b.source, 0, 0.7, 1))
	}
}
