package analysis

import "fmt"

// coverage counts what the tests had to leave out.
type coverage struct {
	// These count tokens.
	sampled, inexact, unknownQ, withRepeatedSeed int
	// These count rounds.
	trees, invariant int
}

func (c *coverage) add(st *step) {
	e := &st.audit
	c.sampled += len(e.observations)
	c.inexact += e.inexact
	c.unknownQ += e.unknownQ
	if st.text.repeatsSeed {
		c.withRepeatedSeed += len(e.observations)
	}
	if len(e.observations) > 0 {
		count(&c.trees, e.isTree)
		count(&c.invariant, e.isInvariant)
	}
}

// describeCoverage says what the recording could have revealed, and what went untested.
func (a *auditor) describeCoverage() {
	// enoughSamples is about where a shift of 0.1 in a share begins to show.
	const enoughSamples = 500
	note := func(applies bool, format string, args ...any) {
		if applies {
			a.Notes = append(a.Notes, fmt.Sprintf(format, args...))
		}
	}
	c := &a.coverage
	drafted := a.battery[bestTest].count
	plain := a.battery[plainBestTest].count
	samples := plain
	if drafted > 0 {
		samples = drafted
	}
	a.TooFew = c.sampled > 0 && samples < enoughSamples
	note(c.sampled == 0, "no token was sampled, so only hard faults could show")
	note(a.TooFew, "too few rounds to tell: %d samples show only a gross bias; record 3,000 sampled rounds", samples)
	if samples > 0 {
		a.Sensitivity = a.sensitivity()
		note(true, "this recording reveals a temperature that is off by %s, or the likeliest token in place of %s of the draws",
			percentOrNone(a.Sensitivity.Temperature), percentOrNone(a.Sensitivity.Greedy))
	}
	note(a.Passed && a.favourites.failed(), "the tokens pass, but %s", a.draftsStrayFromQ())
	note(samples > 0 && drafted == 0, "untested: verification, as no sampled token had a draft")
	note(drafted > 0 && plain == 0 && c.invariant == 0, "untested: sampling where there is no draft, as there always was one")
	for _, edge := range []struct {
		test testID
		what string
	}{{edgeTest, "the filters keep their last token"}, {topKEdgeTest, "top_k keeps k tokens and not one less"}} {
		// If such tokens never come, the boldest gambler gains about their expected count.
		expected := a.battery[edge.test].expected.most
		enough := logWealthToFail / stakes[0]
		note(expected > 0 && expected < enough, "untested: whether %s, which would take about %.0f rounds",
			edge.what, float64(a.Rounds)*enough/expected)
	}
	beyond := int(a.battery[beyondTest].observed)
	note(beyond > 0, "%d tokens lie in their rows' tails or at a doubtful cut-off, where only their number is tested", beyond)
	note(c.inexact > 0, "untested: the filters' cut-off at %d tokens, as it lies past what their reduced rows list", c.inexact)
	note(c.unknownQ > 0,
		"untested: %d tokens against q, which reduced rows do not show under filter_drafts without top_k", c.unknownQ)
	note(c.withRepeatedSeed > 0, "untested: the law of %d tokens, as their requests repeat an earlier one's seed", c.withRepeatedSeed)
	note(c.trees > 0, "untested: how many drafts are accepted, in %d rounds that are trees", c.trees)
	note(c.invariant > 0,
		"untested: tokens against drafts, in %d rounds of the invariant rule, where they share their noise", c.invariant)
	note(a.Skipped > 0, "%d rounds were skipped, as they or earlier rounds of their requests lack usable emitted tokens", a.Skipped)
}

func percentOrNone(share float64) string {
	if share >= 1 {
		return "no less than 100%"
	}
	return fmt.Sprintf("%.2g%%", min(99, 100*share))
}

// sensitivity takes the better of the rows with drafts and those without, as either would reveal a distortion of all.
func (a *auditor) sensitivity() *Sensitivity {
	s := &Sensitivity{Temperature: 1, Greedy: 1}
	for _, id := range []testID{logOddsTest, plainLogOddsTest} {
		// Raising p to the power 1 + θ moves the mean of ln p by θ times its variance.
		b := &a.battery[id]
		s.Temperature = min(s.Temperature, b.detectable()/(b.variance*tests[id].scale))
	}
	for _, id := range []testID{bestTest, plainBestTest} {
		b := &a.battery[id]
		s.Greedy = min(s.Greedy, b.detectable()/max(0, float64(b.count)-b.expected.most))
	}
	return s
}
