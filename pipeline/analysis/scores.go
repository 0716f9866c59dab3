package analysis

import "math"

// observation is a sampled token with all that is needed to score it, under the filters that were asked for or any others.
//
// Whatever a test chooses by must be settled before the token is: the text, the rows, and the place in the round. It may
// never be a draft that was sampled at this row or later, nor whether the round ends here. The place is safe under block
// and in trees too. Once a round has ended, the rest of the text follows the target. So does the text as a whole.
// What is left, a token that comes while the round goes on, can then only follow p.
type observation struct {
	head    *head
	filters filters
	text    *text
	token   int32
	logit   float32
	// drafted is set if drafts follow the row, and later if the token is not the first of its round.
	drafted, later bool
	// hasDrafter is set if the head's tokens have their q.
	hasDrafter bool
	// luck is 1 less the smallest p/q among the drafts before this token in its round, and at least 0.
	luck float64
}

type testID int

const (
	bestTest testID = iota
	logOddsTest
	plainBestTest
	plainLogOddsTest
	drafterTest
	acceptanceTest
	residualTest
	sharedNoiseTest
	laterBestTest
	laterDrafterTest
	laterResidualTest
	luckTest
	successiveRanksTest
	successiveIDsTest
	idTest
	unlikelyTest
	edgeTest
	topKEdgeTest
	beyondTest
	testCount
)

// leastLogOdds keeps one very unlikely token from deciding a test.
const leastLogOdds = -8

// tests describes each test. A score of s is shown as offset + scale × s.
var tests = [testCount]struct {
	name, measure string
	offset, scale float64
}{
	bestTest:            {"best_token", "share of the likeliest token where there were drafts", 0, 1},
	logOddsTest:         {"log_odds", "ln(p / best p) where there were drafts", leastLogOdds, -leastLogOdds},
	plainBestTest:       {"plain_best_token", "share of the likeliest token where there were none", 0, 1},
	plainLogOddsTest:    {"plain_log_odds", "ln(p / best p) where there were none", leastLogOdds, -leastLogOdds},
	drafterTest:         {"drafter_bias", "the drafter's cover, min(1, q/p)", 0, 1},
	acceptanceTest:      {"acceptance", "drafts accepted, against the lossless limit", 0, testedDrafts},
	residualTest:        {"residual_best", "share of the token with the largest p - q", 0, 1},
	sharedNoiseTest:     {"shared_noise", "lean to a replacement drawn with the draft's noise", 0, 1},
	laterBestTest:       {"later_best_token", "share of the likeliest token after position 0", 0, 1},
	laterDrafterTest:    {"later_drafter_bias", "the drafter's cover after position 0", 0, 1},
	laterResidualTest:   {"later_residual_best", "share of the largest p - q after position 0", 0, 1},
	luckTest:            {"after_luck", "lean to a draft that follows a lucky one", 0, 1},
	successiveRanksTest: {"successive_ranks", "agreement of successive tokens, in order of p", -0.5, 1},
	successiveIDsTest:   {"successive_ids", "agreement of successive tokens, in order of id", -0.5, 1},
	idTest:              {"id_order", "share of p on lower ids than the token's", 0, 1},
	unlikelyTest:        {"unlikely", "share of the unlikeliest 5% of p", 0, 1},
	edgeTest:            {"edge", "share of the last token that the filters keep", 0, 1},
	topKEdgeTest:        {"top_k_edge", "share of the tokens that top_k - 1 would drop", 0, 1},
	beyondTest:          {"beyond", "share of tokens in the tail, or in doubt at a cut-off", 0, 1},
}

// ranks place a token in its law, in order of p and of id. Each is the probability before the token and half
// its own, less one half. That is its probability-integral transform, centred, without the random part.
type ranks struct{ byP, byID float64 }

// scores are those of one observation. The tests of successive tokens are left to [battery.add], which knows the one before.
type scores struct {
	of    [testCount]score
	ranks ranks
	// rankVariance is that of either rank.
	rankVariance float64
}

// battery holds the bets of every test.
type battery [testCount]bets

// add takes a text's tokens in their order. Latest holds the ranks of the token before, and then of this one.
func (b *battery) add(s *scores, latest *ranks) {
	for test := range b {
		b[test].add(s.of[test])
	}
	agree := func(test testID, before, now float64) {
		if before != 0 && s.rankVariance > 0 {
			b[test].add(scoreOf(0.5+2*before*now, 0.5, 4*before*before*s.rankVariance))
		}
	}
	agree(successiveRanksTest, latest.byP, s.ranks.byP)
	agree(successiveIDsTest, latest.byID, s.ranks.byID)
	*latest = s.ranks
}

// score overwrites s with the scores of an observation under a law of its head.
func (o *observation) score(l *law, s *scores) {
	*s = scores{}
	index := o.indexAmong(l.sure)
	if l.beyond.most > 0 && !l.drops(o.logit) {
		share := func(weight float64) float64 { return weight / max(l.sureWeight+weight, math.SmallestNonzeroFloat64) }
		mean := bounds{share(l.beyond.least), share(l.beyond.most)}
		s.of[beyondTest] = score{value: indicator(index < 0), mean: mean, variance: mean.most * (1 - mean.most), isSet: true}
	}
	if index < 0 {
		return
	}
	sure := sureToken{l, index}
	best := sure.isAmong(0, 1)
	logOdds := sure.score(func(i int) float64 { return 1 - max(l.logOdds(i), leastLogOdds)/leastLogOdds })
	if o.drafted {
		s.of[bestTest] = best
		s.of[logOddsTest] = logOdds
	} else {
		s.of[plainBestTest] = best
		s.of[plainLogOddsTest] = logOdds
	}
	if o.drafted && o.later {
		s.of[laterBestTest] = best
	}
	if o.hasDrafter {
		o.scoreAgainstDrafter(sure, s)
	}
	sure.scoreRanks(s)
	sure.scoreEdges(s)
}

// indexAmong returns the token's index in the head if it is one of the first count, and else -1.
func (o *observation) indexAmong(count int) int {
	for i, token := range o.head.tokens[:count] {
		if token.id == o.token {
			return i
		}
	}
	return -1
}

func (l *law) logOdds(i int) float64 {
	return (float64(l.head.tokens[i].logit) - float64(l.head.best)) / l.filters.temperature
}

// sureToken is an emitted token that is one of its law's sure ones. Its scores are conditional on that.
type sureToken struct {
	*law
	index int
}

// score scores the token by a function of its index.
func (t sureToken) score(value func(index int) float64) score {
	var mean, squares float64
	for i, weight := range t.weights[:t.sure] {
		v := value(i)
		mean += weight * v
		squares += weight * v * v
	}
	mean /= t.sureWeight
	return scoreOf(value(t.index), mean, squares/t.sureWeight-mean*mean)
}

// isAmong scores whether the token's index lies in a range.
func (t sureToken) isAmong(first, end int) score {
	return eventScore(first <= t.index && t.index < end, sum(t.weights[first:end])/t.sureWeight)
}

func (t sureToken) scoreRanks(s *scores) {
	tokens := t.head.tokens
	var lowerIDs, cubes float64
	for i, weight := range t.weights[:t.sure] {
		if tokens[i].id < tokens[t.index].id {
			lowerIDs += weight
		}
		p := weight / t.sureWeight
		cubes += p * p * p
	}
	rank := func(before float64) float64 { return (before+t.weights[t.index]/2)/t.sureWeight - 0.5 }
	s.ranks = ranks{byP: rank(sum(t.weights[:t.index])), byID: rank(lowerIDs)}
	s.rankVariance = (1 - cubes) / 12
	s.of[idTest] = scoreOf(s.ranks.byID+0.5, 0.5, s.rankVariance)
}

// scoreEdges looks for tokens that should come now and then, and never do. No hard fault can show that.
func (t sureToken) scoreEdges(s *scores) {
	const unlikelyShare = 0.05
	first := t.sure
	for left := unlikelyShare * t.sureWeight; first > 1 && t.weights[first-1] <= left; first-- {
		left -= t.weights[first-1]
	}
	if first < t.sure {
		s.of[unlikelyTest] = t.isAmong(first, t.sure)
	}
	endsAtCutoff := t.sure == t.possible && !t.mayKeepTail && t.sure < len(t.weights)
	if endsAtCutoff && t.sure > 1 {
		s.of[edgeTest] = t.isAmong(t.sure-1, t.sure)
	}
	if k := t.filters.topK; k > 1 {
		narrower, _ := t.cutWith(k - 1)
		if narrower.possible < t.sure {
			s.of[topKEdgeTest] = t.isAmong(narrower.possible, t.sure)
		}
	}
}
