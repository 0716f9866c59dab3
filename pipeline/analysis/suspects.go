package analysis

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/draftgate/draftgate/kernels"
)

// sample keeps a recording's first observations, so that a failed audit can be tried again, even if it came from a pipe.
type sample struct {
	observations []observation
	headTokens   int
	law          law
}

func (s *sample) add(o *observation) {
	// Together these come to about 55 MB.
	const mostObservations, mostHeadTokens = 1 << 15, 1 << 22
	if len(s.observations) < mostObservations && s.headTokens < mostHeadTokens {
		s.observations = append(s.observations, *o)
		s.headTokens += len(o.head.tokens)
	}
}

// suspect is an engine that samples honestly, but from other filters than were asked for.
type suspect struct {
	name, sentence string
	change         func(*filters)
	scope          scope
	// orders is set for a suspect that differs in filter_order.
	orders []kernels.FilterOrder
}

// scope says at which rows a suspect has its filters. Engines often have one path with drafts, and another without.
type scope struct {
	drafted, plain bool
	words          string
}

var scopes = []scope{{true, true, ""}, {true, false, " where there are drafts"}, {false, true, " where there are no drafts"}}

func (s *scope) covers(o *observation) bool { return o.drafted && s.drafted || !o.drafted && s.plain }

// lawOf returns a suspect's law for an observation. It is valid until the next call.
func (s *sample) lawOf(o *observation, engine *suspect) *law {
	f := o.filters
	if engine.scope.covers(o) {
		engine.change(&f)
	}
	s.law.make(o.head, &f)
	return &s.law
}

// fittingSuspects returns the simplest suspects as which the sample passes. Those that have a number
// to fit, or a narrow scope, can imitate more, so they are tried only if the others have failed.
func (s *sample) fittingSuspects() []suspect {
	if s.fits(&suspect{}) {
		return nil // The fault lies elsewhere, or too late in the recording.
	}
	for _, where := range scopes {
		var fitting []suspect
		for _, engine := range s.fixedSuspects() {
			engine.scope = where
			if s.fits(&engine) {
				fitting = append(fitting, engine)
			}
		}
		fitting = mergeOrders(s.likeliest(fitting))
		if len(fitting) == 0 {
			fitting = s.fitTemperature(where)
		}
		for i := range fitting {
			fitting[i].sentence += where.words
		}
		if len(fitting) > 0 {
			return fitting
		}
	}
	return nil
}

var filterOrders = []kernels.FilterOrder{kernels.VLLMOrder, kernels.SGLangOrder, kernels.TransformersOrder, kernels.LlamaCppOrder}

func (s *sample) fixedSuspects() []suspect {
	suspects := []suspect{
		{name: "greedy", sentence: "it always takes the likeliest token", change: func(f *filters) { f.topK = 1 }},
		{name: "top_p_edge", sentence: "top_p drops the token with which the sum reaches it",
			change: func(f *filters) { f.dropsCrossing = true }},
		{name: "top_k_edge", sentence: "top_k keeps one token too few", change: func(f *filters) { f.topK = max(f.topK-1, 0) }},
		{name: "ignored_filter", sentence: "top_k is ignored", change: func(f *filters) { f.topK = 0 }},
		{name: "ignored_filter", sentence: "top_p is ignored", change: func(f *filters) { f.topP = 1 }},
		{name: "ignored_filter", sentence: "min_p is ignored", change: func(f *filters) { f.minP = 0 }},
	}
	hasSeveralFilters := func(o observation) bool {
		return indicator(o.filters.topK > 0)+indicator(o.filters.topP < 1)+indicator(o.filters.minP > 0) > 1
	}
	if slices.ContainsFunc(s.observations, hasSeveralFilters) {
		suspects = append(suspects, suspect{name: "ignored_filter", sentence: "every filter is ignored", change: func(f *filters) {
			*f = filters{temperature: f.temperature, topP: 1}
		}})
	}
	for _, order := range filterOrders {
		suspects = append(suspects, suspect{orders: []kernels.FilterOrder{order}, change: func(f *filters) { f.order = order }})
	}
	return suspects
}

// mergeOrders makes one suspect of all the filter orders. For many settings several give the same law.
func mergeOrders(suspects []suspect) []suspect {
	merged := suspect{name: "filter_order"}
	var names []string
	for _, engine := range suspects {
		for _, order := range engine.orders {
			merged.orders = append(merged.orders, order)
			names = append(names, string(order))
		}
	}
	others := slices.DeleteFunc(suspects, func(engine suspect) bool { return engine.orders != nil })
	if len(names) == 0 {
		return others
	}
	merged.sentence = "the filters are applied in another order: the tokens fit filter_order " + strings.Join(names, " or ")
	return append(others, merged)
}

// fits reports whether the sample has no filtered token as a suspect's, and passes every test with room to spare.
func (s *sample) fits(engine *suspect) bool {
	const leastChance, observationsBetweenLooks = 0.01, 256
	var tried battery
	var scored scores
	latest := map[*text]ranks{}
	for i := range s.observations {
		o := &s.observations[i]
		l := s.lawOf(o, engine)
		if l.drops(o.logit) {
			return false
		}
		o.score(l, &scored)
		before := latest[o.text]
		tried.add(&scored, &before)
		latest[o.text] = before
		// Most suspects fail early. The bound on false alarms holds however often the bets are looked at.
		if i%observationsBetweenLooks == 0 && slices.ContainsFunc(tried[:], func(b bets) bool { return b.failed() }) {
			return false
		}
	}
	return !slices.ContainsFunc(tried[:], func(b bets) bool { return b.chance() < leastChance })
}

// likeliest drops each suspect under which the sample is a thousand times less likely than under another.
// That parts one from a wider one, whose further tokens never came.
func (s *sample) likeliest(suspects []suspect) (kept []suspect) {
	if len(suspects) < 2 {
		return suspects
	}
	totals := make([]float64, len(suspects))
	terms := make([]float64, len(suspects))
	for i := range s.observations {
		o := &s.observations[i]
		exact := true
		for j := range suspects {
			l := s.lawOf(o, &suspects[j])
			exact = exact && l.isExact()
			terms[j] = -math.Log(l.total()) // The token's own weight is the same for all.
		}
		for j, term := range terms {
			if exact {
				totals[j] += term
			}
		}
	}
	for j, total := range totals {
		if total > slices.Max(totals)-math.Log(1000) {
			kept = append(kept, suspects[j])
		}
	}
	return kept
}

// fitTemperature returns the suspect whose temperatures are a multiple of those asked for, if there is one that fits.
func (s *sample) fitTemperature(where scope) []suspect {
	factor := 1.0
	engine := suspect{name: "temperature", scope: where, change: func(f *filters) {
		f.temperature *= factor
		// The factor is an estimate, and the cut-offs move with it.
		f.topPSlack = 0.03
		f.minPSlack = 0.2
	}}
	// Many faults move weight between likely and unlikely tokens. A temperature also shows between the two best.
	const leastDeviations, leastDeviationsOfTwo = 7, 4
	tilt, deviations := s.tilt(&engine, math.MaxInt)
	tiltOfTwo, deviationsOfTwo := s.tilt(&engine, 2)
	if !(deviations >= leastDeviations && deviationsOfTwo >= leastDeviationsOfTwo && tilt*tiltOfTwo > 0) {
		return nil
	}
	const newtonSteps, longestStep = 8, 0.5
	for range newtonSteps {
		factor /= 1 + min(max(tilt, -longestStep), longestStep)
		tilt, _ = s.tilt(&engine, math.MaxInt)
	}
	const settled = 0.01
	if !(math.Abs(tilt) < settled) || !s.fits(&engine) {
		return nil
	}
	asked := s.observations[0].filters.temperature
	engine.sentence = fmt.Sprintf("temperature looks like %.2g, not %.3g", asked*factor, asked)
	if slices.ContainsFunc(s.observations, func(o observation) bool { return o.filters.temperature != asked }) {
		engine.sentence = fmt.Sprintf("temperature looks like %.2g times the one asked for", factor)
	}
	return []suspect{engine}
}

// tilt takes a Newton step towards the θ for which the tokens best fit a suspect's p^(1+θ), among the
// best sure tokens of each row, up to a count. It also returns that step in standard deviations.
func (s *sample) tilt(engine *suspect, mostTokens int) (theta, deviations float64) {
	var excess, information float64
	for i := range s.observations {
		o := &s.observations[i]
		if !engine.scope.covers(o) {
			continue
		}
		l := s.lawOf(o, engine)
		l.sure = min(l.sure, mostTokens)
		l.sureWeight = sum(l.weights[:l.sure])
		if index := o.indexAmong(l.sure); index >= 0 {
			logOdds := sureToken{l, index}.score(l.logOdds)
			excess += logOdds.value - logOdds.mean.most
			information += logOdds.variance
		}
	}
	return excess / information, math.Abs(excess) / math.Sqrt(information)
}
