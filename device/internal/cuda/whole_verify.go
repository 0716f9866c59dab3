package cuda

import (
	"cmp"
	"errors"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

const (
	// partsInFlight is how many launches are enqueued before the host waits for the first.
	partsInFlight = 4
	// leastParts is how many launches share a large call. A launch costs the host as much as packing 40 rounds.
	leastParts = 2
	// leastLaneRounds is the smallest part that is worth a launch of its own.
	leastLaneRounds = 64
	// All the pageable rows of a round that runs whole are copied, while the rules copy only those that they come to.
	// The rules are quicker if a round has more than fewNodes, and a call of such rounds more than fewPageableBytes.
	fewNodes         = 2
	fewPageableBytes = 8 << 20
)

// wholeVerifying is the scratch of [wholeRunner.verify].
type wholeVerifying struct {
	parts [partsInFlight]part
	lanes lanes
	call  verifyCall

	// vectors describe the part that is being filled.
	vectors vectors
}

// completesWhole completes the plan of a round, and reports whether that runs whole. It takes the number of rounds in the call.
func (w *wholeRunner) completesWhole(round *plan.Round, rounds int) bool {
	if round.Complete(w.stream.name) != nil || !suitsKernels(round) {
		return false
	}
	if round.Method == plan.Nothing || len(round.Nodes)-1 > step.MaxTreeDrafts {
		return false
	}
	isPageable := w.isPageable(round.Input.Logits) || w.isPageable(round.DraftRows)
	return !isPageable || len(round.Nodes) <= fewNodes || staging.RoundBytes(round.Input) <= fewPageableBytes/rounds
}

func suitsKernels(round *plan.Round) bool {
	return wholeFeatures.Covers(round.Needs) && round.Vocab <= stepMaxVocab
}

// verify writes the verdicts of the rounds that run whole, and returns the indices of the others.
func (w *wholeRunner) verify(rounds []kernels.Round, verdicts []kernels.Verdict) (left []int, err error) {
	return w.inTurns(len(rounds), func(next int) (int, error) { return w.verifyTurn(rounds, verdicts, next) })
}

// verifyTurn returns where it stopped.
func (w *wholeRunner) verifyTurn(rounds []kernels.Round, verdicts []kernels.Verdict, next int) (stopped int, err error) {
	v := &w.verifying
	// With so many rounds each gets one block in any case, and such blocks need not start together.
	remaining := len(rounds) - next
	overlaps := remaining > max(w.stream.card.multiprocessors, leastParts*leastLaneRounds)
	share := partRounds
	if overlaps {
		share = min(ceilDiv(remaining, leastParts), partRounds)
	}
	collected := false
	// After an error or a fault, the lanes may still be reading what the next turn overwrites.
	defer func() {
		if overlaps && !collected {
			err = errors.Join(err, v.lanes.wait())
		}
	}()

	used := 0
	for ; used < partsInFlight && next < len(rounds) && w.hasRoomForRows(); used++ {
		p := &v.parts[used]
		if err := p.inputs.open(w.stream.gpu); err != nil {
			return next, err
		}
		next = w.fill(p, rounds, next, share)
		if p.count == 0 {
			continue
		}
		if err := w.chooseStream(p, overlaps, v.lanes.ids[used]); err != nil {
			return next, err
		}
		if err := w.submit(p, overlaps); err != nil {
			return next, err
		}
	}
	for i := range used {
		w.completeChains(&v.parts[i], len(rounds))
	}
	err = w.collect(v.parts[:used], verdicts)
	collected = err == nil
	return next, err
}

// chooseStream puts a part on its lane if it overlaps others, and else on the main stream.
func (w *wholeRunner) chooseStream(p *part, overlaps bool, lane uintptr) error {
	s := w.stream
	if !overlaps {
		p.stream = s.id[0]
		return nil
	}
	// The main stream copies host rows, and the last blocks of a launch there may still be reading the part's inputs.
	mustFollow := s.area.Placed() > 0 || p.stream != lane
	p.stream = lane
	if !mustFollow {
		return nil
	}
	return cmp.Or(s.area.Flush(), w.verifying.lanes.followMain(lane))
}

func (w *wholeRunner) hasRoomForRows() bool { return w.stream.area.Placed() < staging.LimitBytes }

// fill puts up to share rounds in a part, from the next on, and returns where it stopped.
func (w *wholeRunner) fill(p *part, rounds []kernels.Round, next, share int) int {
	v := &w.verifying.vectors
	p.reset()
	var earlier *plan.Round
	for ; next < len(rounds) && p.count < share && p.hasRoom(v.firstRow(p.count)) && w.hasRoomForRows(); next++ {
		round := &p.plans[p.count]
		hasBegun := round.Begin(&rounds[next], earlier) == nil
		if hasBegun && !p.admits(round) {
			round.Close()
			break
		}
		if !hasBegun || !w.addRound(p, round, len(rounds)) {
			round.Close()
			w.left = append(w.left, next)
			continue
		}
		w.addSlot(&p.inputs, round.Input.Request, &round.Settings, round.Vocab)
		p.coverSettings(round)
		p.indices[p.count] = next
		p.waiting = append(p.waiting, p.count)
		p.count++
		earlier = round
	}
	return next
}

// addRound gives the vectors the drafts and rows of a round that has begun, unless it is one for the rules.
func (w *wholeRunner) addRound(p *part, round *plan.Round, rounds int) bool {
	p.isRefused[p.count] = false
	if w.addChain(p, round) {
		p.incomplete = append(p.incomplete, p.count)
		return true
	}
	if !w.completesWhole(round, rounds) {
		return false
	}
	w.addNodes(p, round)
	return true
}

func (w *wholeRunner) submit(p *part, overlaps bool) error {
	v := &w.verifying.vectors
	rows := v.firstRow(p.count)
	call := &w.verifying.call
	*call = verifyCall{
		draftLayout:       step.ByRow,
		draftRowLayout:    step.ByRow,
		draftRowsAreProbs: p.draftRowsAreProbs,
		slots:             addVector(&p.inputs, step.Int32, w.slotNumbers[:p.count]),
		rowStarts:         addVector(&p.inputs, step.Int32, v.rowStarts[:p.count+1]),
		drafts:            addVector(&p.inputs, step.Int32, v.drafts[:rows]),
		logits:            addVector(&p.inputs, rowTable, v.logits[:rows]),
	}
	// With a stride of 0, every round reads the first slot number, 0, which says not to commit.
	call.commit = call.slots
	call.commit.rowBytes = 0
	if p.hasTrees || p.maxDrafts > step.MaxChainDrafts {
		call.parents = addVector(&p.inputs, step.Int32, v.parents[:rows])
	}
	if p.hasMasks {
		call.mask = addVector(&p.inputs, rowTable, v.masks[:rows])
	}
	if p.hasDraftRows {
		call.draftRows = addVector(&p.inputs, rowTable, v.draftRows[:rows])
		call.hasDraftRows = addVector(&p.inputs, step.Int32, v.hasDraftRows[:p.count])
	}
	if err := p.placeResults(w.stream.gpu, call); err != nil {
		return err
	}
	sizes := stepSizes{
		rounds:       p.count,
		vocab:        p.vocab,
		rows:         ceilDiv(rows, p.count),
		hasDraftRows: p.hasDraftRows,
		hasTrees:     p.hasTrees,
		hasReports:   p.hasReports,
		readsOverBus: p.readsOverBus,
		overlaps:     overlaps,
	}
	return w.launch(w.stream.step.verify, &call.grid, &p.inputs, sizes, p.maxDrafts, p.stream)
}
