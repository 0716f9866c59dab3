package analysis

import "fmt"

// enoughSamples is about where a shift of 0.1 in a share begins to show.
const enoughSamples = 500

// conclude runs the tests, and puts what failed into words.
func (a *auditor) conclude() *Findings {
	const onDrafts, onPlain = " where there were drafts", " where there were none"
	failed := map[*excess]bool{}
	for _, t := range [testCount]struct {
		name, measure string
		*excess
	}{
		{"best_token", "share of the likeliest token" + onDrafts, &a.drafted.best},
		{"log_odds", "ln(p / best p)" + onDrafts, &a.drafted.logOdds},
		{"plain_best_token", "share of the likeliest token" + onPlain, &a.plain.best},
		{"plain_log_odds", "ln(p / best p)" + onPlain, &a.plain.logOdds},
		{"drafter_bias", "share of tokens that the drafter leans to", &a.favoured},
		{"acceptance", "drafts accepted, against the lossless limit", &a.acceptance},
	} {
		if t.count == 0 {
			continue
		}
		n := float64(t.count)
		test := Test{Name: t.name, Measure: t.measure, Samples: t.count, Observed: t.observed / n, Expected: t.expected / n, Chance: t.chance()}
		if t.excess == &a.acceptance && t.sum < 0 { // Keeping fewer drafts is slower, and not wrong.
			test.Chance = 1
		}
		test.Failed = test.Chance < falseAlarms/testCount
		failed[t.excess], a.Tests = test.Failed, append(a.Tests, test)
	}
	a.explainFaults()
	a.explainTests(failed)
	a.Passed = len(a.Causes) == 0
	a.addNotes()
	return &a.Findings
}

func (a *auditor) cause(format string, args ...any) {
	a.Causes = append(a.Causes, fmt.Sprintf(format, args...))
}

func (a *auditor) explainFaults() {
	const leastForAPattern = 5
	if n := a.FaultCounts[Forbidden]; a.innerMasked >= leastForAPattern && max(a.fitsEarlier, a.fitsLate) == a.innerMasked && a.fitsEarlier != a.fitsLate {
		a.cause("the mask looks shifted by one position: %d tokens are forbidden, and a neighbouring row's mask allows them", n)
	} else if n > 0 {
		a.cause("a mask or a ban is not applied: %d tokens are forbidden", n)
	}
	if n := a.FaultCounts[Filtered]; n >= leastForAPattern && a.filteredDrafts == n {
		a.cause("drafts are accepted although they lie below the cut-off of %s, in %d rounds", a.filterNames, n)
	} else if n > 0 {
		a.cause("%s looks ignored, or applied in another order: %d tokens lie below the cut-off", a.filterNames, n)
	}
	for _, c := range []struct {
		kind   FaultKind
		format string
	}{
		{NotArgmax, "greedy requests do not take the best token, in %d rounds"},
		{OffDraft, "the output does not follow the drafts, in %d rounds"},
		{PastEnd, "the output goes on past its end, in %d rounds"},
		{Unreadable, "%d rounds cannot be read"},
	} {
		if n := a.FaultCounts[c.kind]; n > 0 {
			a.cause(c.format, n)
		}
	}
}

// explainTests names the simplest cause that fits, as one fault usually fails several tests.
func (a *auditor) explainTests(failed map[*excess]bool) {
	strays := func(d *drawTests) bool { return failed[&d.best] || failed[&d.logOdds] }
	greedy := func(d *drawTests) bool { return failed[&d.best] && d.best.observed > 0.97*float64(d.best.count) }
	share := func(e *excess) string {
		return fmt.Sprintf("%.1f%% of tokens, against %.1f%%", 100*e.observed/float64(e.count), 100*e.expected/float64(e.count))
	}
	leans := failed[&a.favoured] && a.favoured.sum > 0
	if strays(&a.plain) && !greedy(&a.plain) {
		a.cause("%s where there are no drafts", a.plain.tilt.describe())
	} else if greedy(&a.plain) && !greedy(&a.drafted) {
		a.cause("behaves as greedy where there are no drafts: the likeliest is %s", share(&a.plain.best))
	}
	switch {
	case greedy(&a.drafted):
		a.cause("behaves as greedy: the likeliest is %s", share(&a.drafted.best))
	case leans && !failed[&a.acceptance] && 10*a.misplaced > a.replaced && !strays(&a.plain):
		a.cause("favours drafts, as when a rejected draft is replaced from p and not from the residual: those that the drafter leans to are %s, "+
			"and %d of %d replacements have no residual", share(&a.favoured), a.misplaced, a.replaced)
	case strays(&a.drafted) && (strays(&a.plain) || min(a.drafted.best.chance(), a.drafted.logOdds.chance()) < min(a.favoured.chance(), a.acceptanceChance())):
		a.cause("%s where there are drafts", a.drafted.tilt.describe())
	case failed[&a.acceptance]:
		n := float64(a.acceptance.count)
		a.cause("favours drafts, as a lossy rule such as magicmtp does: it accepts %.2f a round, and no lossless rule more than %.2f",
			a.acceptance.observed/n, a.acceptance.expected/n)
	case leans:
		a.cause("favours drafts, unless a sampling drafter's q is missing from the recording: those that the drafter leans to are %s", share(&a.favoured))
	case failed[&a.favoured]:
		a.cause("shuns drafts, as when q is not the law that they were sampled from: those that the drafter leans to are %s", share(&a.favoured))
	case strays(&a.drafted):
		a.cause("%s where there are drafts", a.drafted.tilt.describe())
	}
}

func (a *auditor) acceptanceChance() float64 {
	if a.acceptance.sum < 0 {
		return 1
	}
	return a.acceptance.chance()
}

func (t *tilt) describe() string {
	if t.least == t.most {
		return fmt.Sprintf("temperature looks like %.2g, not %.3g,", t.least*t.factor(), t.least)
	}
	return fmt.Sprintf("temperature looks like %.2g times the one asked for", t.factor())
}

func (a *auditor) addNotes() {
	note := func(format string, args ...any) { a.Notes = append(a.Notes, fmt.Sprintf(format, args...)) }
	samples := max(a.drafted.best.count, a.plain.best.count)
	if a.drafted.best.count > 0 {
		samples = a.drafted.best.count
	}
	switch a.TooFew = samples > 0 && samples < enoughSamples; {
	case samples == 0:
		note("no token was sampled, so only hard faults could show")
	case a.TooFew:
		note("too few rounds to tell: %d samples show only a gross bias; record 3,000 sampled rounds", samples)
	}
	if a.Skipped > 0 {
		note("%d rounds were skipped, as they or earlier rounds of their requests lack usable emitted tokens", a.Skipped)
	}
	if a.sampledTrees {
		note("the acceptance test leaves out trees")
	}
}
