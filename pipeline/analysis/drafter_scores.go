package analysis

// This file has the scores that read q, which is where a wrong rule shows. Each is a function of p and q
// alone, and so is fair under every lossless rule. It is shaped after one kind of fault only for power.

func (o *observation) scoreAgainstDrafter(t sureToken, s *scores) {
	total := t.total()
	// The smallest p keeps a ratio finite where a weight has underflowed.
	const leastP = 1e-300
	pair := func(i int) (p, q float64) { return max(t.weights[i]/total, leastP), float64(o.head.tokens[i].q) }

	// A rule that keeps too many drafts, or replaces them from p, raises each token in step with the drafter's cover of it.
	cover := t.score(func(i int) float64 {
		p, q := pair(i)
		return min(1, q/p)
	})
	largest := t.largestResidual()
	s.of[drafterTest] = cover
	s.of[residualTest] = t.isAmong(largest, largest+1)
	var residual float64
	for i := range t.sure {
		p, q := pair(i)
		residual += max(0, p-q)
	}
	if residual > 0 {
		s.of[sharedNoiseTest] = t.scoreSharedNoise(pair, residual)
	}
	if !o.later {
		return
	}
	s.of[laterDrafterTest] = cover
	s.of[laterResidualTest] = s.of[residualTest]
	if o.luck > 0 && residual > 0 {
		s.of[luckTest] = t.scoreAfterLuck(pair, residual, o.luck)
	}
}

// pairAt returns the p and q of a sure token.
type pairAt func(index int) (p, q float64)

// ratioScore turns a token's probability under some fault, over its p, into a score.
// Betting on that ratio is the best test of the fault.
func ratioScore(ratio float64) float64 { return min(max(ratio-0.5, 0), 1) }

// scoreSharedNoise suits an engine that draws a replacement with the noise of the draft's own race. Each
// other token lost that race, so its noise is worse than fresh noise, and the more so the higher its q.
func (t sureToken) scoreSharedNoise(pair pairAt, residual float64) score {
	handicapped := func(p, q float64) float64 {
		if p <= q {
			return 0
		}
		return (p - q) * (p - q) / (p - q + residual*q)
	}
	var total float64
	for i := range t.sure {
		total += handicapped(pair(i))
	}
	return t.score(func(i int) float64 {
		p, q := pair(i)
		return ratioScore((min(p, q) + residual*handicapped(p, q)/max(total, residual*1e-9)) / p)
	})
}

// scoreAfterLuck suits an engine that tests every draft of a round with one uniform.
// The earlier drafts stood, so that uniform is below 1 − luck, and this draft stands too often.
func (t sureToken) scoreAfterLuck(pair pairAt, residual, luck float64) score {
	accepted := func(p, q float64) float64 { return min(q, p/(1-luck)) }
	rejected := 1.0
	for i := range t.sure {
		rejected -= accepted(pair(i))
	}
	return t.score(func(i int) float64 {
		p, q := pair(i)
		return ratioScore((accepted(p, q) + rejected*max(0, p-q)/residual) / p)
	})
}

// largestResidual returns the index of the sure token with the largest p − q.
func (l *law) largestResidual() (index int) {
	total := l.total()
	residual := func(i int) float64 { return l.weights[i]/total - float64(l.head.tokens[i].q) }
	for i := range l.sure {
		if residual(i) > residual(index) {
			index = i
		}
	}
	return index
}
