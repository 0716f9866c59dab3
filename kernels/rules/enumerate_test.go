package rules

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// everyDice takes the real rules down each branch of their random draws in
// turn. It knows each acceptance draw only as an interval, which a comparison
// splits, so the chance of a branch is exact.
type everyDice struct {
	// script holds the way taken at each fork so far, and forks how many ways each had.
	script, forks []int
	intervals     map[int32][2]float64
	chance        float64
	random        uint64
}

func (d *everyDice) rewind() {
	d.forks = d.forks[:0]
	d.intervals = map[int32][2]float64{}
	d.chance = 1
}

// nextBranch reports whether there is a branch that has not been taken.
func (d *everyDice) nextBranch() bool {
	for i := len(d.script) - 1; i >= 0; i-- {
		if d.script[i]+1 < d.forks[i] {
			d.script = append(d.script[:i], d.script[i]+1)
			return true
		}
	}
	return false
}

func (d *everyDice) fork(ways int) int {
	d.forks = append(d.forks, ways)
	if len(d.script) < len(d.forks) {
		d.script = append(d.script, 0)
	}
	return d.script[len(d.forks)-1]
}

func (d *everyDice) below(row int32, threshold float64) bool {
	in, known := d.intervals[row]
	if !known {
		in = [2]float64{0, 1}
	}
	if threshold > in[0] && threshold < in[1] {
		width := in[1] - in[0]
		in[1-d.fork(2)] = threshold
		d.intervals[row] = in
		d.chance *= (in[1] - in[0]) / width
	}
	return threshold >= in[1]
}

// uniform serves only magicmtp, which multiplies its draws. It is a grid, and so not exact.
func (d *everyDice) uniform(row int32) float64 {
	const grid = 12
	if _, known := d.intervals[row]; !known {
		u := (float64(d.fork(grid)) + 0.5) / grid
		d.intervals[row] = [2]float64{u, u}
		d.chance /= grid
	}
	return d.intervals[row][0]
}

func (d *everyDice) bits(int32) uint64 { return d.random }

// enumerator finds the exact law of speculative decoding with a model.
type enumerator struct {
	t        *testing.T
	model    *model
	verifier *Verifier
	dice     *everyDice
	verdicts [1]kernels.Verdict
	// draws remembers the law of each distinct last draw.
	draws map[string]map[int32]float64
}

func newEnumerator(t *testing.T, m *model) *enumerator {
	return &enumerator{t: t, model: m, verifier: NewVerifier("", new(rowop.Plain)), draws: map[string]map[int32]float64{}}
}

func (e *enumerator) run(round kernels.Round, random uint64) *kernels.Verdict {
	e.dice.rewind()
	e.dice.random = random
	e.verifier.dice = e.dice
	if err := e.verifier.Verify([]kernels.Round{round}, e.verdicts[:]); err != nil || e.verdicts[0].Err != nil {
		require.FailNow(e.t, "the round failed", "%v, %v", err, e.verdicts[0].Err)
	}
	return &e.verdicts[0]
}

// lastTokenLaw bisects the random bits, in which the drawn token is monotonic.
func (e *enumerator) lastTokenLaw(round kernels.Round) map[int32]float64 {
	const precision = 26
	law := map[int32]float64{}
	tokenAt := func(point uint64) int32 {
		tokens := e.run(round, point<<(64-precision)).Tokens
		return tokens[len(tokens)-1]
	}
	var split func(lo, hi uint64, first, last int32)
	split = func(lo, hi uint64, first, last int32) {
		mid := (lo + hi) / 2
		if first != last && mid != lo {
			middle := tokenAt(mid)
			split(lo, mid, first, middle)
			split(mid, hi, middle, last)
		} else {
			law[first] += math.Ldexp(float64(hi-lo), -precision)
		}
	}
	split(0, 1<<precision, tokenAt(0), tokenAt(1<<precision-1))
	return law
}

type outcomeVisitor func(tokens []int32, accepted int, chance float64)

// outcomes visits each way that a round with these drafts can come out.
func (e *enumerator) outcomes(text, drafts []int32, visit outcomeVisitor) {
	round := e.model.round(e.model.request(0, text), text, drafts)
	e.dice = new(everyDice)
	for more := true; more; more = e.dice.nextBranch() {
		v := e.run(round, 0)
		kept := slices.Clone(v.Tokens[:v.Accepted()])
		chance := e.dice.chance
		if len(kept) == len(v.Tokens) || e.model.settings.IsGreedy() {
			visit(slices.Clone(v.Tokens), len(kept), chance)
			continue
		}
		last := e.verifier.verifications[0]
		work := last.states[last.at].work
		draw := fmt.Sprint(key(text), key(kept), work.drawnFrom, work.draw.Fixed)
		if e.draws[draw] == nil {
			e.draws[draw] = e.lastTokenLaw(round)
		}
		for token, p := range e.draws[draw] {
			visit(append(slices.Clone(kept), token), len(kept), chance*p)
		}
	}
}

// rounds visits each way that the next round can come out, over all the drafts that it can have.
func (e *enumerator) rounds(text, drafts []int32, chance float64, visit outcomeVisitor) {
	if len(drafts) == len(e.model.parents) {
		e.outcomes(text, drafts, func(tokens []int32, accepted int, p float64) { visit(tokens, accepted, chance*p) })
		return
	}
	law := e.model.nextDraftLaw(text, drafts)
	if law == nil {
		e.rounds(text, append(slices.Clone(drafts), kernels.Padding), chance, visit)
	}
	for token, q := range law {
		if q > 0 {
			e.rounds(text, append(slices.Clone(drafts), int32(token)), chance*q, visit)
		}
	}
}

// textLaw is the law of the first length tokens, over as many rounds as they take.
func (e *enumerator) textLaw(length int) textLaw {
	law := textLaw{}
	reached := make([]textLaw, length)
	for i := range reached {
		reached[i] = textLaw{}
	}
	reached[0][""] = 1
	for _, texts := range reached {
		for spelled, chance := range texts {
			var text []int32
			for _, c := range spelled {
				text = append(text, c-'0')
			}
			e.rounds(text, nil, chance, func(tokens []int32, _ int, p float64) {
				next := slices.Concat(text, tokens)
				if len(next) >= length || referenceEnded(&e.model.settings, next) {
					law[key(next[:min(length, len(next))])] += p
				} else {
					reached[len(next)][key(next)] += p
				}
			})
		}
	}
	return law
}

func (e *enumerator) meanAccepted() (mean float64) {
	e.rounds(nil, nil, 1, func(_ []int32, accepted int, chance float64) { mean += float64(accepted) * chance })
	return mean
}
