package analysis

import (
	"fmt"
	"math"
	"strings"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// head is a row after its mask, bans, bias and penalties, and before its temperature and filters:
// the best tokens one by one, and all the others as a tail. It owns its memory.
type head struct {
	// tokens are all those above the floor, the best first.
	tokens      []headToken
	best, floor float32
	// tails has the tail's weight at the request's temperature and at 1. It is not read if the floor is -∞.
	tails [2]tail
	vocab int
}

type headToken struct {
	id    int32
	logit float32
	// q is set only for an observation that has a drafter.
	q float32
}

type tail struct{ temperature, weight float64 }

// bounds holds a number that is known only so far.
type bounds struct{ least, most float64 }

// weight is a logit's probability over that of the best.
func (h *head) weight(logit float32, temperature float64) float64 {
	return math.Exp((float64(logit) - float64(h.best)) / temperature)
}

func (h *head) weightOfTokens(temperature float64) (total float64) {
	for _, token := range h.tokens {
		total += h.weight(token.logit, temperature)
	}
	return total
}

func (h *head) tailWeight(temperature float64) bounds {
	if h.floor == rowop.Absent {
		return bounds{}
	}
	// The sums were made in float32, and a wide row's is the small difference of two large ones.
	const relativeError, absoluteError = 1e-3, 1e-4
	for _, t := range h.tails {
		if t.temperature == temperature {
			slack := relativeError*t.weight + absoluteError
			return bounds{max(0, t.weight-slack), t.weight + slack}
		}
	}
	return bounds{0, float64(h.vocab) * h.weight(h.floor, temperature)}
}

// filters are what turns a head into a law. Those that were not asked for describe a suspect.
type filters struct {
	order       kernels.FilterOrder
	temperature float64
	// topK is 0 for off.
	topK       int
	topP, minP float64
	// An engine may err by topPSlack in top-p's fraction, and by the share minPSlack in min-p's.
	topPSlack, minPSlack float64
	// dropsCrossing leaves out the token with which the sum reaches top-p.
	dropsCrossing bool
}

func filtersOf(s *kernels.Settings) filters {
	const float32Sums = 1e-3
	return filters{
		order: s.FilterOrder, temperature: s.Temperature, topK: max(s.TopK, 0), topP: s.TopP, minP: s.MinP,
		topPSlack: float32Sums, minPSlack: float32Sums,
	}
}

func (f *filters) any() bool { return f.topK > 0 || f.topP < 1 || f.minP > 0 }

func (f *filters) String() string {
	var on []string
	if f.minP > 0 {
		on = append(on, fmt.Sprintf("min_p %.4g", f.minP))
	}
	if f.topK > 0 {
		on = append(on, fmt.Sprintf("top_k %d", f.topK))
	}
	if f.topP < 1 {
		on = append(on, fmt.Sprintf("top_p %.4g", f.topP))
	}
	return strings.Join(on, " and ")
}

// cut says which tokens a filter keeps. Honest engines differ at a cut-off, in
// rounding and in breaking ties, and a reduced row may not show where it lies.
type cut struct {
	// Every honest engine keeps the first sure tokens of the head, and none keeps more than the first possible.
	sure, possible int
	// keepsTail is set if every honest engine keeps the whole tail, and mayKeepTail if one may keep any of it.
	keepsTail, mayKeepTail bool
}

func (c cut) and(other cut) cut {
	return cut{
		sure: min(c.sure, other.sure), possible: min(c.possible, other.possible),
		keepsTail: c.keepsTail && other.keepsTail, mayKeepTail: c.mayKeepTail && other.mayKeepTail,
	}
}

// law is what every honest engine's p has in common. Whatever else an engine keeps, a token
// that is known to be one of the sure ones follows their weights exactly. The tests rest on that.
type law struct {
	cut
	head    *head
	filters filters
	// weights goes with the head's tokens. So does filterWeights, which is at the temperature that the filters see.
	weights, filterWeights []float64
	filterTemperature      float64
	// sureWeight is that of the sure tokens, and beyond that of all others that the engine keeps.
	sureWeight float64
	beyond     bounds
}

// make overwrites l, and reuses its memory.
func (l *law) make(h *head, f *filters) {
	l.head = h
	l.filters = *f
	l.weights = l.weights[:0]
	for _, token := range h.tokens {
		l.weights = append(l.weights, h.weight(token.logit, f.temperature))
	}
	l.filterTemperature = f.temperature
	l.filterWeights = append(l.filterWeights[:0], l.weights...)
	if f.order == kernels.LlamaCppOrder {
		l.filterTemperature = 1
		for i, token := range h.tokens {
			l.filterWeights[i] = h.weight(token.logit, 1)
		}
	}
	var leastKept float64
	l.cut, leastKept = l.cutWith(f.topK)
	l.sureWeight = sum(l.weights[:l.sure])

	doubtful := sum(l.weights[l.sure:l.possible])
	tail := h.tailWeight(f.temperature)
	l.beyond = bounds{max(0, leastKept-l.sureWeight), doubtful}
	if l.keepsTail {
		l.beyond.least = tail.least
	}
	if l.mayKeepTail {
		l.beyond.most += tail.most
	}
	l.beyond.least = min(l.beyond.least, l.beyond.most)
}

// cutWith applies the three filters. It also returns a weight that they keep at least, which may be 0.
func (l *law) cutWith(k int) (kept cut, leastWeight float64) {
	f := &l.filters
	minP := l.minPCut()
	topK := l.topKCut(k)
	kept = minP.and(topK)
	if f.topP == 1 {
		return kept, 0
	}
	before := kept
	switch f.order {
	case kernels.SGLangOrder:
		before = l.everything()
	case kernels.TransformersOrder, kernels.LlamaCppOrder:
		before = topK
	}
	total := bounds{sum(l.filterWeights[:before.sure]), sum(l.filterWeights[:before.possible])}
	tail := l.head.tailWeight(l.filterTemperature)
	if before.keepsTail {
		total.least += tail.least
	}
	if before.mayKeepTail {
		total.most += tail.most
	}
	goal := bounds{(f.topP - f.topPSlack) * total.least, (f.topP + f.topPSlack) * total.most}
	if before == kept && kept.keepsTail && l.filterTemperature == f.temperature && !f.dropsCrossing {
		leastWeight = goal.least
	}
	return kept.and(l.topPCut(goal)), leastWeight
}

func (l *law) everything() cut {
	count := len(l.head.tokens)
	return cut{sure: count, possible: count, keepsTail: true, mayKeepTail: l.head.floor != rowop.Absent}
}

func (l *law) minPCut() cut {
	f := &l.filters
	if f.minP == 0 {
		return l.everything()
	}
	threshold := bounds{f.minP * (1 - f.minPSlack), min(1, f.minP*(1+f.minPSlack))}
	kept := cut{mayKeepTail: l.head.weight(l.head.floor, l.filterTemperature) >= threshold.least}
	for i, weight := range l.filterWeights {
		if weight >= threshold.most {
			kept.sure = i + 1
		}
		if weight >= threshold.least {
			kept.possible = i + 1
		}
	}
	return kept
}

func (l *law) topKCut(k int) cut {
	kept := l.everything()
	tokens := l.head.tokens
	switch {
	case k == 0 || k >= l.head.vocab:
		return kept
	case k > len(tokens):
		kept.keepsTail = false
		return kept
	}
	first, end := l.tiesWith(k - 1)
	if end == k {
		return cut{sure: k, possible: k}
	}
	return cut{sure: first, possible: end}
}

// topPCut keeps a token while the weight above it is less than the goal. Among tokens that tie, an engine
// may count those before it in any order, so only a group whose last member is kept is sure.
func (l *law) topPCut(goal bounds) (kept cut) {
	above := 0.0
	for first := 0; first < len(l.filterWeights); {
		_, end := l.tiesWith(first)
		weight := l.filterWeights[first]
		aboveFirst := above
		above += float64(end-first) * weight
		aboveLast := above - weight
		if l.filters.dropsCrossing {
			aboveFirst += weight
			aboveLast += weight
		}
		if first > 0 && aboveFirst >= goal.most {
			return kept
		}
		kept.possible = end
		if end == 1 || aboveLast < goal.least {
			kept.sure = end
		}
		first = end
	}
	kept.mayKeepTail = above < goal.most || len(l.filterWeights) == 0
	return kept
}

// tiesWith returns the range of the head's tokens that have the same logit as one of them.
func (l *law) tiesWith(index int) (first, end int) {
	tokens := l.head.tokens
	first = index
	for first > 0 && tokens[first-1].logit == tokens[index].logit {
		first--
	}
	end = index + 1
	for end < len(tokens) && tokens[end].logit == tokens[index].logit {
		end++
	}
	return first, end
}

// drops reports whether every honest engine's filters drop a token of this logit.
func (l *law) drops(logit float32) bool {
	if l.mayKeepTail {
		return false
	}
	return l.possible == 0 || logit < l.head.tokens[l.possible-1].logit
}

// isExact reports whether the row shows where its cut-off lies, or has none.
func (l *law) isExact() bool { return l.keepsTail || !l.mayKeepTail }

// total estimates the weight that the filters keep.
func (l *law) total() float64 {
	if !l.isExact() && l.beyond.least > 0 {
		return l.sureWeight + l.beyond.least // Top-p stops just past its goal.
	}
	return l.sureWeight + l.beyond.most
}

// p estimates the probability of a token of this logit.
func (l *law) p(logit float32) float64 {
	p := l.pOver(logit, l.total())
	if !l.isExact() && logit <= l.head.floor && l.beyond.least > 0 {
		// Top-p keeps only a part of the tail, and which part is not known.
		return p * l.beyond.least / l.beyond.most
	}
	return p
}

// mostP bounds that probability for every honest engine.
func (l *law) mostP(logit float32) float64 { return l.pOver(logit, l.sureWeight+l.beyond.least) }

func (l *law) pOver(logit float32, total float64) float64 {
	if logit == rowop.Absent || l.drops(logit) {
		return 0
	}
	return l.head.weight(logit, l.filters.temperature) / max(total, 1)
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}
