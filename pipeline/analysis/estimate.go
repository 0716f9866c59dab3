package analysis

import (
	"fmt"
	"math"
)

// clusters is how many groups of rounds a confidence interval is taken over.
const clusters = 32

// grouped sums a value by request, as the rounds of one text are alike,
// and by place in the recording, for when there are few requests.
type grouped [2][clusters]float64

// groups names a round's cluster in each of the two groupings.
type groups [2]int

func (g *grouped) add(in groups, value float64) {
	g[0][in[0]] += value
	g[1][in[1]] += value
}

func (g *grouped) addScaled(other *grouped, scale float64) {
	for way := range g {
		for i, value := range other[way] {
			g[way][i] += scale * value
		}
	}
}

// Estimate is a mean and the half-width of its 95% confidence interval, which is 0 where there is only one round.
type Estimate struct {
	Mean   float64 `json:"mean"`
	Margin float64 `json:"margin"`
}

func (e Estimate) String() string { return fmt.Sprintf("%.2f ± %.2f", e.Mean, e.Margin) }

// over returns the ratio of two sums, with the wider interval of the two groupings.
func (g *grouped) over(whole *grouped) (e Estimate) {
	// With fewer requests than this, their spread says next to nothing.
	const leastRequests = 4
	for way := range g {
		var top, bottom, filled, squares float64
		for i, w := range whole[way] {
			top += g[way][i]
			bottom += w
			filled += indicator(w > 0)
		}
		if bottom == 0 {
			return e
		}
		e.Mean = top / bottom
		for i, w := range whole[way] {
			deviation := g[way][i] - e.Mean*w
			squares += deviation * deviation
		}
		if filled >= leastRequests || (way == 1 && filled > 1) {
			e.Margin = max(e.Margin, studentT(filled-1)*math.Sqrt(squares*filled/(filled-1))/bottom)
		}
	}
	return e
}

// studentT is the 97.5% quantile: tabled for few degrees of freedom, and by the Cornish-Fisher expansion for more.
func studentT(freedom float64) float64 {
	few := []float64{12.706, 4.303, 3.182, 2.776, 2.571}
	if int(freedom) <= len(few) {
		return few[int(freedom)-1]
	}
	return 1.96 + (2.372+(2.823+2.556/freedom)/freedom)/freedom
}
