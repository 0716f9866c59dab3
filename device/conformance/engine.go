package conformance

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// engineRound builds a random round with what engines need beyond [source.round]: the invariant
// rule, filter orders, filtered and mapped drafts, more log-probabilities, and drafts that are dropped.
func (s source) engineRound(vocab, mostDrafts int) kernels.Round {
	b := &scenario{source: s, vocab: vocab}
	b.round.Request = kernels.NewRequest(s.Uint64())
	b.growDrafts(s.IntN(mostDrafts + 1))
	b.chooseSampling()
	if s.oneIn(2) {
		b.chooseEdits()
	}
	b.chooseEngineSettings()
	b.encodeTargets()
	if !s.oneIn(4) {
		b.encodeDraftRows()
	}
	if s.oneIn(4) {
		b.mapDraftRows()
	}
	if len(b.round.Drafts) > 0 && s.oneIn(5) {
		b.dropDraft(s.IntN(len(b.round.Drafts)))
	}
	return b.round
}

func (b *scenario) chooseEngineSettings() {
	s := &b.round.Request.Settings
	if b.oneIn(2) {
		s.Rule = kernels.Invariant
	}
	s.FilterDrafts = b.oneIn(2)
	s.FilterOrder = pick(b.source, kernels.VLLMOrder, kernels.SGLangOrder, kernels.TransformersOrder, kernels.LlamaCppOrder)
	// The orders differ only where filters meet.
	if b.oneIn(2) {
		s.TopP = pick(b.source, 0, 0.5, 0.9, 0.999)
		s.MinP = pick(b.source, 0, 1e-4, 0.05, 0.5)
		s.TopK = pick(b.source, 0, 3, 50)
	}
	if b.oneIn(10) && s.MinTokens == kernels.Off {
		s.MaxTokens = b.round.Request.History.Len() + 1 + b.IntN(2)
	}
	if b.oneIn(3) {
		s.LogprobsMode = pick(b.source, kernels.RawLogprobs, kernels.TemperedLogprobs, kernels.ProcessedLogprobs)
		s.LogprobTokenIDs = b.tokens(4)
	}
}

// mapDraftRows keeps only some columns of the dense draft rows, and sends the map of their ids.
func (b *scenario) mapDraftRows() {
	ids := slices.Concat(b.tokens(b.vocab), b.round.Drafts)
	slices.Sort(ids)
	ids = slices.Compact(ids)
	if b.oneIn(3) {
		b.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	}
	b.round.Request.Settings.DraftIDMap = ids
	for _, rows := range [][]kernels.Row{b.round.DraftProbs, b.round.DraftLogits} {
		for i, row := range rows {
			if row.IsSparse() {
				continue
			}
			values := make([]float32, len(ids))
			for column, id := range ids {
				values[column] = rowop.Decode(row.Type(), rowop.Element(row, int(id)%row.Len()))
			}
			rows[i] = encode(row.Type(), values...)
		}
	}
}

// dropDraft turns a draft into one of those that count as never made.
func (b *scenario) dropDraft(draft int) {
	round := &b.round
	rows := round.DraftProbs
	if len(rows) == 0 {
		rows = round.DraftLogits
	}
	first := round.Logits[0]
	switch {
	case !first.IsSparse() && first.Len() > b.vocab:
		round.Drafts[draft] = int32(b.vocab)
	case draft > 0 && round.Parents != nil && len(rows) == 0:
		round.Drafts[draft] = round.Drafts[draft-1]
		round.Parents[draft] = round.Parents[draft-1]
	default:
		round.Drafts[draft] = kernels.Padding
		beside := draft
		if round.Parents != nil {
			beside++
		}
		// A real row beside padding is refused, which is an outcome to agree on too.
		if beside < len(rows) && !rows[beside].IsSparse() && !b.oneIn(4) {
			zeros := encode(rows[beside].Type(), make([]float32, rows[beside].Len())...)
			rows[beside] = pick(b.source, zeros, kernels.Row{})
		}
	}
}
