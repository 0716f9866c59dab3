package cuda

import (
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

const (
	// partsInFlight is how many launches are enqueued before the host waits for the first.
	partsInFlight = 4
	// All the host rows of a round that runs whole are copied, while the rules copy only those that they
	// come to. That pays for a round with more than fewNodes, whose host rows have more than fewHostBytes.
	fewNodes     = 9
	fewHostBytes = 8 << 20
)

// wholeVerifying is the scratch of [wholeRunner.verify].
type wholeVerifying struct {
	parts [partsInFlight]part
	call  verifyCall

	// These describe the part that is being filled. The first five have an entry for each of its rows.
	logits, masks, draftRows []tableRow
	drafts, parents          []int32
	rowStarts, hasDraftRows  []int32
	// These are the types of the last rows.
	logitType, draftType kernels.DType
}

// part is the rounds of one launch. If a call has several, the card works on one while the host prepares the next.
type part struct {
	// plans[:count] are those rounds, and indices their places in the call.
	plans   [partRounds]plan.Round
	indices [partRounds]int
	count   int
	partShape

	// results is host memory that holds the codes, and after them the arrays.
	results mapped
	arrays  partResults
}

// partShape covers all the rounds of a part.
type partShape struct {
	vocab, maxDrafts, depth        int
	alternatives, chosen           int
	hasTrees, hasMasks, hasReports bool
	// draftRowsAreProbs counts only with hasDraftRows. One launch cannot take both kinds.
	hasDraftRows, draftRowsAreProbs bool
}

func (s *partShape) admits(round *plan.Round) bool {
	return !s.hasDraftRows || len(round.DraftRows) == 0 || s.draftRowsAreProbs == round.DraftsAreProbs
}

func (s *partShape) cover(round *plan.Round) {
	s.vocab = max(s.vocab, round.Vocab)
	s.maxDrafts = max(s.maxDrafts, len(round.Nodes)-1)
	for i := range round.Nodes {
		s.depth = max(s.depth, int(round.Nodes[i].Depth))
	}
	s.hasTrees = s.hasTrees || !round.IsChain
	s.hasMasks = s.hasMasks || len(round.Input.Mask) > 0
	if len(round.DraftRows) > 0 {
		s.hasDraftRows = true
		s.draftRowsAreProbs = round.DraftsAreProbs
	}
	if round.Needs&plan.Logprobs != 0 {
		s.hasReports = true
		s.alternatives = max(s.alternatives, round.Report.Alternatives)
		s.chosen = max(s.chosen, len(round.LogprobTokenIDs))
	}
}

// resultCells counts the 32-bit results of a part, other than its codes.
func (p *part) resultCells() int { return p.count * (1 + (p.depth+1)*(4+2*p.alternatives+p.chosen)) }

// hasRoom ends a part early if long rounds with many log-probabilities would pin much host memory.
func (p *part) hasRoom() bool { return p.count < partRounds && p.resultCells() < 1<<20 }

func runsWhole(round *plan.Round) bool {
	return wholeFeatures.Covers(round.Needs) && round.Method != plan.Nothing &&
		round.Vocab <= stepMaxVocab && len(round.Nodes)-1 <= step.MaxTreeDrafts &&
		(len(round.Nodes) <= fewNodes || staging.RoundBytes(round.Input) <= fewHostBytes)
}

// verify writes the verdicts of the rounds that run whole, and returns the indices of the others.
func (w *wholeRunner) verify(rounds []kernels.Round, verdicts []kernels.Verdict) (left []int, err error) {
	return w.inTurns(len(rounds), func(next int) (int, error) {
		used := 0
		for ; used < partsInFlight && next < len(rounds) && w.hasRoomForRows(); used++ {
			p := &w.verifying.parts[used]
			next = w.fill(p, rounds, next)
			if err := w.submit(p); err != nil {
				return next, err
			}
		}
		for i := range used {
			if err := w.collect(&w.verifying.parts[i], verdicts); err != nil {
				return next, err
			}
		}
		return next, nil
	})
}

func (w *wholeRunner) hasRoomForRows() bool { return w.stream.area.Placed() < staging.LimitBytes }

// fill puts rounds in a part, from the next on, and returns where it stopped.
func (w *wholeRunner) fill(p *part, rounds []kernels.Round, next int) int {
	v := &w.verifying
	p.count = 0
	p.partShape = partShape{}
	v.logits = v.logits[:0]
	v.masks = v.masks[:0]
	v.draftRows = v.draftRows[:0]
	v.drafts = v.drafts[:0]
	v.parents = v.parents[:0]
	v.hasDraftRows = v.hasDraftRows[:0]
	v.rowStarts = append(v.rowStarts[:0], 0)
	for ; next < len(rounds) && p.hasRoom() && w.hasRoomForRows(); next++ {
		round := &p.plans[p.count]
		if round.Open(&rounds[next], w.stream.name) != nil || !runsWhole(round) {
			round.Close()
			w.left = append(w.left, next)
			continue
		}
		if !p.admits(round) {
			round.Close()
			break
		}
		p.cover(round)
		p.indices[p.count] = next
		p.count++
		w.addSlot(round.Input.Request, &round.Settings, round.Vocab)
		w.addRows(round)
	}
	return next
}

// addRows gives each node an entry in each array. A dropped one is a draft of -1, whose rows no kernel looks at.
func (w *wholeRunner) addRows(round *plan.Round) {
	v := &w.verifying
	nodes := len(round.Nodes)
	logits := extend(&v.logits, nodes)
	masks := extend(&v.masks, nodes)
	draftRows := extend(&v.draftRows, nodes)
	drafts := extend(&v.drafts, nodes)
	parents := extend(&v.parents, nodes)
	for i := range round.Nodes {
		node := &round.Nodes[i]
		if node.Parent == plan.Dropped {
			drafts[i] = kernels.Padding
			parents[i] = -1
			continue
		}
		drafts[i] = node.Token
		parents[i] = node.Parent - 1
		w.locate(&logits[i], &round.Input.Logits[i], round.Vocab, &v.logitType)
		if len(round.Input.Mask) > 0 {
			w.locateMask(&masks[i], &round.Input.Mask[i])
		}
		if len(round.DraftRows) > 0 && node.FirstChild != 0 {
			w.locate(&draftRows[i], &round.DraftRows[i], round.Vocab, &v.draftType)
		}
	}
	v.rowStarts = append(v.rowStarts, int32(len(v.logits)))
	v.hasDraftRows = append(v.hasDraftRows, int32(len(round.DraftRows)))
}

func (w *wholeRunner) locateMask(entry *tableRow, mask *kernels.Row) {
	dtype := kernels.MaskWord
	w.locate(entry, mask, kernels.MaxVocab/32, &dtype)
	switch {
	case dtype != kernels.MaskWord:
		*entry = tableRow{}
	case entry.width == 0:
		// A mask without words forbids every token, so it needs some address: a null one would allow them all.
		entry.addr = w.inputsAddr
	}
}

func (w *wholeRunner) submit(p *part) error {
	if p.count == 0 {
		return nil
	}
	v := &w.verifying
	call := &v.call
	*call = verifyCall{
		draftLayout:       step.ByRow,
		draftRowLayout:    step.ByRow,
		draftRowsAreProbs: p.draftRowsAreProbs,
		slots:             addVector(w, step.Int32, w.slotNumbers[:p.count]),
		rowStarts:         addVector(w, step.Int32, v.rowStarts),
		drafts:            addVector(w, step.Int32, v.drafts),
		logits:            addVector(w, rowTable, v.logits),
	}
	// With a stride of 0, every round reads the first slot number, 0, which says not to commit.
	call.commit = call.slots
	call.commit.rowBytes = 0
	if p.hasTrees || p.maxDrafts > step.MaxChainDrafts {
		call.parents = addVector(w, step.Int32, v.parents)
	}
	if p.hasMasks {
		call.mask = addVector(w, rowTable, v.masks)
	}
	if p.hasDraftRows {
		call.draftRows = addVector(w, rowTable, v.draftRows)
		call.hasDraftRows = addVector(w, step.Int32, v.hasDraftRows)
	}
	if err := p.placeResults(w.stream.gpu, call); err != nil {
		return err
	}
	return w.launch(w.stream.step.verify, &call.grid, stepSizes{
		rounds:       p.count,
		vocab:        p.vocab,
		rows:         ceilDiv(len(v.logits), p.count),
		hasDraftRows: p.hasDraftRows,
		hasTrees:     p.hasTrees,
	}, p.maxDrafts)
}

// partResults are the arrays of [step.Verify] of the same names. Floats are held as their bits.
type partResults struct {
	counts, tokens, path                   []int32
	logprobs, ranks                        []int32
	topTokens, topLogprobs, chosenLogprobs []int32
}

// placeResults lays the results out in the part's host memory, which it enlarges if need be.
func (p *part) placeResults(g *gpu, call *verifyCall) (err error) {
	width := p.depth + 1
	positions := p.count * width
	cells := p.resultCells()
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
	call.errors = codesIn(mapped{words: p.results.words[:p.count], addr: p.results.addr})

	room := p.results.from(p.count)
	free := unsafe.Slice((*int32)(unsafe.Pointer(&room.words[0])), cells)
	place := func(array *stepArray, element step.Type, rows, width int) []int32 {
		addr := room.addr + uint64(4*(cells-len(free)))
		*array = stepArray{addr: addr, rowBytes: 4 * int64(width), rows: uint32(rows), width: uint32(width), element: element}
		taken := free[:rows*width]
		free = free[rows*width:]
		return taken
	}
	a := &p.arrays
	a.counts = place(&call.counts, step.Int32, p.count, 1)
	a.tokens = place(&call.tokens, step.Int32, p.count, width)
	a.path = place(&call.path, step.Int32, p.count, width)
	if p.hasReports {
		a.logprobs = place(&call.logprobs, step.Float32, p.count, width)
		a.ranks = place(&call.ranks, step.Int32, p.count, width)
		a.topTokens = place(&call.topTokens, step.Int32, positions, p.alternatives)
		a.topLogprobs = place(&call.topLogprobs, step.Float32, positions, p.alternatives)
		a.chosenLogprobs = place(&call.chosenLogprobs, step.Float32, positions, p.chosen)
	}
	return nil
}

// collect waits for each of a part's rounds in turn, and writes its verdict.
func (w *wholeRunner) collect(p *part, verdicts []kernels.Verdict) error {
	for i := range p.count {
		code := p.results.words[i : i+1]
		if err := w.stream.await(code); err != nil {
			return err
		}
		if succeeded(code[0]) {
			p.conclude(i, &verdicts[p.indices[i]])
		} else {
			w.left = append(w.left, p.indices[i])
		}
		p.plans[i].Close()
	}
	return nil
}

// conclude turns the results of the part's i-th round into a verdict.
func (p *part) conclude(i int, out *kernels.Verdict) {
	round := &p.plans[i]
	a := &p.arrays
	first := i * (p.depth + 1)
	end := first + int(a.counts[i])
	// Each token is a draft that stands, but for the last, which was drawn unless the output ends with a draft.
	var answer plan.Answer
	for position := first; position < end; position++ {
		if a.path[position] >= 0 {
			answer.Row = a.path[position] + 1
		} else {
			answer.Token = a.tokens[position]
		}
	}
	round.Conclude(answer, out)
	if out.Err != nil || round.Needs&plan.Logprobs == 0 {
		return
	}
	for position := first; position < end; position++ {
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
