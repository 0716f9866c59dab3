package analysis

import (
	"math"
	"slices"
)

const (
	// falseAlarms bounds the share of honest recordings that fail, over all the tests together.
	falseAlarms = 0.002
	testCount   = 6
	// leastLogOdds keeps one very unlikely token from deciding a test.
	leastLogOdds = -10
)

// excess sums how far an engine's values lie above honest ones. Each term has mean 0 for an honest engine, whatever came before.
type excess struct {
	count              int
	observed, expected float64
	// sum is of the terms, none of which exceeds largest.
	sum, variance, largest float64
}

// addFirst takes the first of some values that are exchangeable if the engine is honest, which gives the term's exact variance.
func (e *excess) addFirst(values *[1 + references]float64) {
	var total, squares float64
	for _, v := range values {
		total, squares = total+v, squares+v*v
	}
	const n = 1 + references
	mean := total / n
	e.count, e.observed, e.expected = e.count+1, e.observed+values[0], e.expected+(total-values[0])/references
	e.sum, e.variance = e.sum+values[0]-mean, e.variance+max(0, squares/n-mean*mean)
	e.largest = max(e.largest, slices.Max(values[:])-mean, mean-slices.Min(values[:]))
}

// addAgainst takes a value whose mean is at most bound.
func (e *excess) addAgainst(value, bound float64) {
	term := value - bound
	e.count, e.observed, e.expected = e.count+1, e.observed+value, e.expected+bound
	e.sum, e.variance, e.largest = e.sum+term, e.variance+term*term, max(e.largest, 1, math.Abs(term))
}

// chance bounds how often honest terms stray this far, by Freedman's inequality, which holds for few samples too.
func (e *excess) chance() float64 {
	if e.variance == 0 {
		return 1
	}
	return min(1, 2*math.Exp(-e.sum*e.sum/(2*(e.variance+e.largest*math.Abs(e.sum)/3))))
}

// tilt finds the θ for which the emitted tokens best fit p^(1+θ), by the
// likelihood of picking each from among its references. The temperature is then 1/(1+θ) of the one asked for.
type tilt struct {
	logLikelihood [tiltSteps]float64
	// least and most span the temperatures asked for.
	least, most float64
}

const (
	leastTilt, tiltStep, tiltSteps = -0.8, 0.1, 40
	// tiltedLogOdds is the floor that keeps the powers finite.
	tiltedLogOdds = -100
)

func (t *tilt) add(s *sample) {
	if t.most == 0 {
		t.least = s.temperature
	}
	t.least, t.most = min(t.least, s.temperature), max(t.most, s.temperature)
	sums := [tiltSteps]float64{}
	for _, logOdds := range s.logOdds[1:] {
		gap := max(logOdds, tiltedLogOdds) - max(s.logOdds[0], tiltedLogOdds)
		power, factor := math.Exp(leastTilt*gap), math.Exp(tiltStep*gap)
		for i := range sums {
			sums[i] += power
			power *= factor
		}
	}
	for i, sum := range sums {
		t.logLikelihood[i] -= math.Log1p(sum)
	}
}

// factor returns the engine's temperature over the one asked for.
func (t *tilt) factor() float64 {
	l := t.logLikelihood[:]
	best := slices.Index(l, slices.Max(l))
	peak := float64(best)
	if best > 0 && best < tiltSteps-1 {
		peak += (l[best-1] - l[best+1]) / (2 * (l[best-1] - 2*l[best] + l[best+1]))
	}
	return 1 / (1 + leastTilt + tiltStep*peak)
}

// clusters is how many groups of rounds a confidence interval is taken over.
const clusters = 32

// grouped sums a value by request, as the rounds of one text are alike, and by place in the recording, for when there are few requests.
type grouped [2][clusters]float64

type groups [2]int

func (g *grouped) add(in groups, value float64) {
	g[0][in[0]] += value
	g[1][in[1]] += value
}

// Estimate is a mean and the half-width of its 95% confidence interval, which is 0 where there is only one round.
type Estimate struct {
	Mean   float64 `json:"mean"`
	Margin float64 `json:"margin"`
}

// over returns the ratio of two sums, with the wider interval of the two groupings.
func (g *grouped) over(whole *grouped) (e Estimate) {
	// With fewer requests than this, their spread says next to nothing.
	const leastRequests = 4
	for way := range g {
		var top, bottom, filled, squares float64
		for i, w := range whole[way] {
			top, bottom, filled = top+g[way][i], bottom+w, filled+min(1, math.Ceil(w))
		}
		if bottom == 0 {
			return e
		}
		e.Mean = top / bottom
		for i, w := range whole[way] {
			deviation := g[way][i] - e.Mean*w
			squares += deviation * deviation
		}
		if filled >= leastRequests || way == 1 && filled > 1 {
			e.Margin = max(e.Margin, studentT(filled-1)*math.Sqrt(squares*filled/(filled-1))/bottom)
		}
	}
	return e
}

// studentT is the 97.5% quantile: tabled for few degrees of freedom, and by the Cornish-Fisher expansion for more.
func studentT(freedom float64) float64 {
	if few := []float64{12.706, 4.303, 3.182, 2.776, 2.571}; int(freedom) <= len(few) {
		return few[int(freedom)-1]
	}
	return 1.96 + (2.372+(2.823+2.556/freedom)/freedom)/freedom
}
