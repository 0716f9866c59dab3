package analysis

import (
	"strings"

	"github.com/draftgate/draftgate/kernels"
)

// auditor sums up the evidence of a recording's rounds, in their order.
type auditor struct {
	Findings
	sawEmitted bool
	battery    battery
	coverage   coverage

	// The others serve only to explain a failed audit.
	sample     sample
	clues      clueCounts
	favourites bets
	// replacements has those at position 0, and those after it.
	replacements [2]replacementCounts
	// filterNames are those of the first token that was filtered.
	filterNames string
}

// clueCounts counts the faults that have each of the [faultClues].
type clueCounts struct {
	filteredDrafts, bonusFromEarlierRow        int
	betweenMasks, fitEarlierMask, fitLaterMask int
}

type replacementCounts struct{ all, withoutResidual, best int }

func newAuditor() *auditor {
	return &auditor{Findings: Findings{
		FaultCounts: map[FaultKind]int{}, Faults: []Fault{}, Tests: []Test{},
		Causes: []string{}, CauseNames: []string{}, Notes: []string{}, FilterOrders: []kernels.FilterOrder{},
	}}
}

func count(counter *int, yes bool) {
	if yes {
		*counter++
	}
}

func (a *auditor) add(st *step) {
	a.sawEmitted = a.sawEmitted || st.entry.Emitted != nil
	if st.err != nil {
		a.addFault(Fault{Kind: Unreadable, Request: st.entry.Request, Round: st.entry.Round, Detail: st.err.Error()})
		return
	}
	if !st.audited() {
		count(&a.Skipped, len(st.round.Logits) > 0)
		return
	}
	a.Rounds++
	a.Tokens += len(st.entry.Emitted)
	e := &st.audit
	if e.fault != nil {
		a.addFault(*e.fault)
		a.addClues(st)
	}
	a.coverage.add(st)
	if st.text.repeatsSeed {
		return
	}
	for i := range e.observations {
		a.battery.add(&e.scores[i], &st.text.latest)
		a.sample.add(&e.observations[i])
	}
	a.battery[acceptanceTest].add(e.acceptance)
	a.favourites.add(e.favourite)
	if r := e.replacement; r != nil {
		counts := &a.replacements[int(indicator(r.later))]
		counts.all++
		count(&counts.withoutResidual, r.hasNoResidual)
		count(&counts.best, r.isBest)
	}
}

func (a *auditor) addFault(f Fault) {
	const listed = 20
	a.FaultCounts[f.Kind]++
	if a.FaultCounts[f.Kind] <= listed {
		f.Request = strings.Clone(f.Request)
		a.Faults = append(a.Faults, f)
	}
}

func (a *auditor) addClues(st *step) {
	clues := &st.audit.clues
	isFiltered := st.audit.fault.Kind == Filtered
	if isFiltered && a.filterNames == "" {
		asked := filtersOf(&st.round.Request.Settings)
		a.filterNames = asked.String()
	}
	count(&a.clues.filteredDrafts, isFiltered && clues.isDraft)
	count(&a.clues.bonusFromEarlierRow, clues.fitsEarlierRow)
	count(&a.clues.betweenMasks, clues.betweenMasks)
	count(&a.clues.fitEarlierMask, clues.fitsEarlierMask)
	count(&a.clues.fitLaterMask, clues.fitsLaterMask)
}

// conclude lists the tests, and puts the outcome into words.
func (a *auditor) conclude() *Findings {
	strays := false
	for id, about := range tests {
		b := &a.battery[id]
		if b.count == 0 {
			continue
		}
		perSample := about.scale / float64(b.count)
		expected := b.honest()
		if testID(id) == acceptanceTest {
			expected = b.expected.most
		}
		a.Tests = append(a.Tests, Test{
			Name: about.name, Measure: about.measure, Samples: b.count,
			Observed: about.offset + perSample*b.observed, Expected: about.offset + perSample*expected,
			Chance: b.chance(), Failed: b.failed(), Detectable: min(about.scale, perSample*b.detectable()),
		})
		strays = strays || b.failed()
	}
	a.Passed = !strays && len(a.Faults) == 0
	a.explain(strays)
	a.describeCoverage()
	findings := a.Findings // A copy lets the sample be collected.
	return &findings
}
