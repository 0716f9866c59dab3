package cuda

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// partReports are the arrays of [step.Verify] of the same names. Floats are held as their bits.
type partReports struct {
	logprobs, ranks                        []int32
	topTokens, topLogprobs, chosenLogprobs []int32
}

// placeResults lays the results out in the part's host memory, which it enlarges if need be.
func (p *part) placeResults(g *gpu, call *verifyCall) (err error) {
	width := p.depth + 1
	positions := p.count * width
	cells := p.reportCells()
	words := p.count + ceilDiv(cells, 2)
	if words > len(p.results.words) {
		if err := g.freeMapped(&p.results); err != nil {
			return err
		}
		p.results, err = g.allocMapped(max(4<<10, 2*words))
		if err != nil {
			return err
		}
	}
	call.errors = answersIn(mapped{words: p.results.words[:p.count], addr: p.results.addr})
	// The answers stand for the tokens, whose width says how many positions a round may have.
	call.tokens.width = uint32(width)
	if !p.hasReports {
		return nil
	}

	room := p.results.from(p.count)
	free := unsafe.Slice((*int32)(unsafe.Pointer(&room.words[0])), cells)
	place := func(array *stepArray, element step.Type, rows, width int) []int32 {
		addr := room.addr + uint64(4*(cells-len(free)))
		*array = stepArray{addr: addr, rowBytes: 4 * int64(width), rows: uint32(rows), width: uint32(width), element: element}
		taken := free[:rows*width]
		free = free[rows*width:]
		return taken
	}
	a := &p.reports
	a.logprobs = place(&call.logprobs, step.Float32, p.count, width)
	a.ranks = place(&call.ranks, step.Int32, p.count, width)
	a.topTokens = place(&call.topTokens, step.Int32, positions, p.alternatives)
	a.topLogprobs = place(&call.topLogprobs, step.Float32, positions, p.alternatives)
	a.chosenLogprobs = place(&call.chosenLogprobs, step.Float32, positions, p.chosen)
	return nil
}

// collect writes the verdict of each round as soon as its answer has come, so that little is left to do after the slowest.
func (w *wholeRunner) collect(parts []part, verdicts []kernels.Verdict) error {
	for polls, waiting := 0, true; waiting; {
		waiting = false
		asks := polls >= pollsPerQuery
		if asks {
			polls = 0
		}
		for i := range parts {
			p := &parts[i]
			w.collectReady(p, verdicts)
			if len(p.waiting) == 0 {
				continue
			}
			waiting = true
			polls += len(p.waiting)
			if asks {
				if err := w.stream.failure(p.stream, &p.results.words[p.waiting[0]]); err != nil {
					return err
				}
			}
		}
	}
	w.stream.freeMailbox()
	return nil
}

func (w *wholeRunner) collectReady(p *part, verdicts []kernels.Verdict) {
	waiting := p.waiting[:0]
	for _, i := range p.waiting {
		word := atomic.LoadUint64(&p.results.words[i])
		if word == pending {
			waiting = append(waiting, i)
			continue
		}
		if given := answer(word); given.succeeded() && !p.isRefused[i] {
			p.conclude(i, given, &verdicts[p.indices[i]])
		} else {
			w.left = append(w.left, p.indices[i])
		}
		p.plans[i].Close()
	}
	p.waiting = waiting
}

// conclude turns the results of the part's i-th round into a verdict.
func (p *part) conclude(i int, given answer, out *kernels.Verdict) {
	round := &p.plans[i]
	round.Conclude(plan.Answer{Row: given.row(), Token: given.token()}, out)
	if out.Err != nil || round.Needs&plan.Logprobs == 0 {
		return
	}
	a := &p.reports
	first := i * (p.depth + 1)
	for position := first; position < first+len(out.Tokens); position++ {
		report := round.AddReport(floatOf(a.logprobs[position]), a.ranks[position], out)
		for k := position * p.alternatives; k < (position+1)*p.alternatives; k++ {
			if a.topTokens[k] >= 0 {
				entry := kernels.TokenLogprob{Token: a.topTokens[k], Logprob: floatOf(a.topLogprobs[k])}
				*report.Alternatives = append(*report.Alternatives, entry)
			}
		}
		for k, token := range round.LogprobTokenIDs {
			entry := kernels.TokenLogprob{Token: token, Logprob: floatOf(a.chosenLogprobs[position*p.chosen+k])}
			*report.Chosen = append(*report.Chosen, entry)
		}
	}
}

func floatOf(bits int32) float32 { return math.Float32frombits(uint32(bits)) }
