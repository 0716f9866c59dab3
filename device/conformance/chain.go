package conformance

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// chain builds a round as engines send it, which the mixed scenarios seldom do: a sampled chain with
// draft logits, often rejected, in which masks and filters leave gaps. Only differences of logits
// have a meaning, so the target's rows and the drafter's each lie at an offset of their own.
func (s source) chain(vocab, drafts int) kernels.Round {
	round := kernels.Round{Request: kernels.NewRequest(s.Uint64())}
	settings := &round.Request.Settings
	settings.Rule = pick(s, kernels.Token, kernels.Block)
	settings.Temperature = pick(s, 1, 0.7, 0.3)
	if s.oneIn(3) {
		settings.TopP = pick(s, 0.9, 0.999)
	}
	if s.oneIn(4) {
		settings.TopK = pick(s, 50, 250)
	}
	dtype := pick(s, floatTypes...)
	masked := s.oneIn(2)
	for row := range drafts + 1 {
		target, draft := make([]float32, vocab), make([]float32, vocab)
		targetOffset, draftOffset := float32(s.IntN(400)-300), float32(s.IntN(400)-300)
		for i := range target {
			x := float32(4 * s.bell())
			target[i] = targetOffset + x
			draft[i] = draftOffset + x + s.bell()
		}
		best := int32(slices.Index(draft, slices.Max(draft)))
		round.Logits = append(round.Logits, encode(dtype, target...))
		if masked {
			round.Mask = append(round.Mask, s.mask(vocab, best))
		}
		if row < drafts {
			round.Drafts = append(round.Drafts, best)
			round.DraftLogits = append(round.DraftLogits, encode(dtype, draft...))
		}
	}
	return round
}
