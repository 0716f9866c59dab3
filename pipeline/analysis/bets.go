package analysis

import (
	"math"
	"slices"
)

// falseAlarms bounds the share of honest recordings that fail, over all the tests together.
const falseAlarms = 0.002

// stakes are the shares of their wealth that the gamblers bet on each score. Small
// ones suit a faint bias in a long recording, and large ones a gross bias in a short one.
var stakes = [...]float64{0.95, 1. / 2, 1. / 4, 1. / 8, 1. / 16, 1. / 32, 1. / 64, 1. / 128}

const gamblers = 2 * len(stakes)

// score is a number between 0 and 1 that an emitted token gives, with what an honest engine would give on average.
type score struct {
	value    float64
	mean     bounds
	variance float64
	// isSet is false where a test does not apply.
	isSet bool
}

func scoreOf(value, mean, variance float64) score {
	return score{value: value, mean: bounds{mean, mean}, variance: max(0, variance), isSet: true}
}

func eventScore(happened bool, chance float64) score {
	return scoreOf(indicator(happened), chance, chance*(1-chance))
}

// bets tests whether scores have the means that they should, by gambling on them.
//
// For each stake, one gambler bets that a score will be above its mean, and one that it will be below. If the engine is
// honest, every bet is fair whatever came before it. So the gamblers' mean wealth has an expectation of at most 1, and
// by Markov's inequality it ends at W or more in at most one recording of W. That holds for any number of scores,
// without a normal approximation, and however one token's law depends on the tokens before it.
type bets struct {
	count int
	// These are sums over the scores.
	observed, variance float64
	expected           bounds
	// A gambler's wealth is exp(logWealth) × (1 + gain). Moving gains there now and then spares a logarithm for each bet.
	logWealth, gain [gamblers]float64
}

func (b *bets) add(s score) {
	if !s.isSet {
		return
	}
	b.count++
	b.observed += s.value
	b.variance += s.variance
	b.expected.least += s.mean.least
	b.expected.most += s.mean.most
	for i, stake := range stakes {
		above, below := &b.gain[2*i], &b.gain[2*i+1]
		*above += (1 + *above) * stake * (s.value - s.mean.most)
		*below += (1 + *below) * stake * (s.mean.least - s.value)
	}
	// After this many lost bets, 1 + gain still has digits to spare.
	const betsBetweenLogarithms = 8
	if b.count%betsBetweenLogarithms == 0 {
		for i, gain := range b.gain {
			b.logWealth[i] += math.Log1p(gain)
		}
		clear(b.gain[:])
	}
}

// chance bounds how often an honest engine makes the gamblers this rich.
func (b *bets) chance() float64 {
	var logs [gamblers]float64
	for i, gain := range b.gain {
		logs[i] = b.logWealth[i] + math.Log1p(gain)
	}
	richest := slices.Max(logs[:])
	var total float64
	for _, value := range logs {
		total += math.Exp(value - richest)
	}
	return min(1, math.Exp(-richest)*float64(gamblers)/total)
}

func (b *bets) failed() bool { return b.chance() < falseAlarms/float64(testCount) }

func (b *bets) isHigh() bool { return b.observed > b.expected.most }

// honest returns the sum of honest means that lies nearest to what was observed.
func (b *bets) honest() float64 { return min(max(b.observed, b.expected.least), b.expected.most) }

// logWealthToFail is what one gambler alone must reach to fail a test.
var logWealthToFail = math.Log(float64(gamblers) * float64(testCount) / falseAlarms)

// detectable estimates the shift in the sum of the scores that fails the test nine times in ten.
// It takes a gambler's log-wealth to be normal, with mean stake × shift − stake² × variance / 2.
func (b *bets) detectable() float64 {
	const nineInTen = 1.28
	shift := math.Inf(1)
	for _, stake := range stakes {
		shift = min(shift, logWealthToFail/stake+stake*b.variance/2)
	}
	return shift + nineInTen*math.Sqrt(b.variance)
}
