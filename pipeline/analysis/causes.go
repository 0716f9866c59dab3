package analysis

import (
	"fmt"
	"strings"
)

// This file explains a failed audit. One fault fails several tests, and several faults fail the same ones, so no cause
// is read off the tests. A cause is named if the recording shows it directly, or passes as the engine that has it.

// leastForAPattern is how many hard faults must agree before their likeness counts.
const leastForAPattern = 5

func (a *auditor) cause(name, format string, args ...any) {
	a.CauseNames = append(a.CauseNames, name)
	a.Causes = append(a.Causes, fmt.Sprintf(format, args...))
}

// explain adds the causes. Strays says whether a test has failed.
func (a *auditor) explain(strays bool) {
	counts := a.FaultCounts
	wrongTokens := counts[Forbidden] + counts[Filtered] + counts[NotArgmax]
	if wrongTokens >= leastForAPattern && a.clues.bonusFromEarlierRow == wrongTokens && a.earlierTokensPass() {
		a.cause("wrong_row", "the token after the last draft comes from an earlier row: %d such tokens cannot come from their own, "+
			"and each can from the row before or the first", wrongTokens)
	} else {
		a.explainForbidden()
		a.addCount(NotArgmax, "greedy requests do not take the best token, in %d rounds")
		// A wrong mask bends the law as well, so failed tests beside it need no cause of their own.
		if counts[Filtered] > 0 || strays {
			a.explainSampling(counts[Forbidden] == 0)
		}
	}
	a.addCount(OffDraft, "the output does not follow the drafts, in %d rounds")
	a.addCount(PastEnd, "the output goes on past its end, in %d rounds")
	a.addCount(Unreadable, "%d rounds cannot be read")
}

func (a *auditor) earlierTokensPass() bool {
	return !a.battery[bestTest].failed() && !a.battery[logOddsTest].failed()
}

func (a *auditor) addCount(kind FaultKind, format string) {
	if n := a.FaultCounts[kind]; n > 0 {
		a.cause(string(kind), format, n)
	}
}

func (a *auditor) explainForbidden() {
	c := &a.clues
	oneNeighbourFitsAll := max(c.fitEarlierMask, c.fitLaterMask) == c.betweenMasks && c.fitEarlierMask != c.fitLaterMask
	if c.betweenMasks >= leastForAPattern && oneNeighbourFitsAll {
		a.cause("shifted_mask",
			"the mask looks shifted by one position: %d tokens are forbidden, and a neighbouring row's mask allows them",
			a.FaultCounts[Forbidden])
		return
	}
	a.addCount(Forbidden, "%d tokens are forbidden in their rows, by a mask, a ban or a logit of -Inf")
}

// explainSampling explains filtered tokens and failed tests.
func (a *auditor) explainSampling(needsCause bool) {
	fitting := a.sample.fittingSuspects()
	var names, sentences []string
	for _, s := range fitting {
		names = append(names, s.name)
		sentences = append(sentences, s.sentence)
		a.FilterOrders = append(a.FilterOrders, s.orders...)
	}
	switch {
	case len(fitting) == 1:
		a.cause(names[0], "%s", sentences[0])
	case len(fitting) > 1:
		a.cause("unknown", "the cause is unknown, as each of these fits: %s", strings.Join(sentences, "; or "))
	case !needsCause || a.explainRule():
	case a.FaultCounts[Filtered] > 0:
		a.cause("unknown", "the cause is unknown: %d tokens lie below the cut-off of %s, and no other order or setting fits",
			a.FaultCounts[Filtered], a.filterNames)
	default:
		a.cause("unknown", "the cause is unknown: the tokens do not follow p, by the tests %s", a.failedTests())
	}
}

// explainRule names what the drafts and their replacements show, and reports whether they show anything.
func (a *auditor) explainRule() bool {
	b := &a.battery
	filtered := a.FaultCounts[Filtered]
	switch {
	case a.favourites.failed():
		a.cause("wrong_q", "%s", a.draftsStrayFromQ())
	case filtered >= leastForAPattern && a.clues.filteredDrafts == filtered:
		a.cause("filtered_drafts", "drafts are accepted although they lie below the cut-off of %s, in %d rounds",
			a.filterNames, filtered)
	case filtered > 0 || b[plainBestTest].failed() || b[plainLogOddsTest].failed():
		// Then p itself is in doubt, and with it all that follows.
		return false
	case b[acceptanceTest].failed():
		perRound := testedDrafts / float64(b[acceptanceTest].count)
		a.cause("too_many_drafts", "it accepts %.2f drafts a round, and no lossless rule more than %.2f%s",
			perRound*b[acceptanceTest].observed, perRound*b[acceptanceTest].expected.most, a.unlessQIsMissing())
	default:
		return a.explainReplacements()
	}
	return true
}

func (a *auditor) draftsStrayFromQ() string {
	percent := 100 / float64(a.favourites.count)
	return fmt.Sprintf("the drafts were not sampled from the recorded q: its likeliest token is %.1f%% of them, against %.1f%%",
		percent*a.favourites.observed, percent*a.favourites.honest())
}

func (a *auditor) unlessQIsMissing() string {
	if a.favourites.count > 0 {
		return ""
	}
	return ", unless the drafts were sampled and the recording lacks their q"
}

func (a *auditor) explainReplacements() bool {
	first, later := a.replacements[0], a.replacements[1]
	where := func(shows func(replacementCounts) bool) (string, bool) {
		const leastReplacements = 50
		atFirst := first.all >= leastReplacements && shows(first)
		atLater := later.all >= leastReplacements && shows(later)
		switch {
		case atFirst && !atLater && later.all >= leastReplacements:
			return "at position 0, ", true
		case atLater && !atFirst:
			return "after position 0, ", true
		}
		return "", atFirst
	}
	high := func(ids ...testID) bool {
		for _, id := range ids {
			if a.battery[id].failed() && a.battery[id].isHigh() {
				return true
			}
		}
		return false
	}
	place, shown := where(func(c replacementCounts) bool { return 100*c.best >= 99*c.all })
	if shown && high(bestTest, laterBestTest, residualTest, laterResidualTest) {
		a.cause("best_replacement", "%sa rejected draft is always replaced by the best token, and not by a draw", place)
		return true
	}
	place, shown = where(func(c replacementCounts) bool { return 10*c.withoutResidual > c.all })
	if shown && high(drafterTest, laterDrafterTest) {
		a.cause("wrong_residual",
			"%srejected drafts are not replaced from their own row's residual: %d of %d replacements have p below q",
			place, first.withoutResidual+later.withoutResidual, first.all+later.all)
		return true
	}
	return false
}

func (a *auditor) failedTests() string {
	var failed []string
	for id, about := range tests {
		if a.battery[id].failed() {
			failed = append(failed, about.name)
		}
	}
	return strings.Join(failed, ", ")
}
