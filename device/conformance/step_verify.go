package conformance

import (
	"fmt"
	"slices"

	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// verifyWriter makes one random verifying step: first its rounds, as the rules take them, and then the arrays that hold them.
type verifyWriter struct {
	*engine
	call   step.Verify
	memory callMemory
	rounds []*stepRound

	trees, byStarts, hasQ, hasMask, hasLogprobs bool
	// limit is the most drafts in a round that has no fault.
	limit                        int
	logitType, draftType         kernels.DType
	width, draftWidth, maskWords int
	// alternatives and chosen are the room for log-probabilities.
	alternatives, chosen int
}

// stepRound is one round of a step.
type stepRound struct {
	slot int64
	// count is the number of drafts that the call declares, which a fault may set apart from len(drafts).
	count           int64
	drafts, parents []int64
	// Each has a row for the root, and one for each draft.
	logits, mask, draftRows []kernels.Row
	hasQ, commits           bool
	// code is set if the step's own checks must fail the round. The fault says what was spoiled.
	code  step.Code
	fault string
}

func (e *engine) verifyStep(number int) {
	w := &verifyWriter{engine: e}
	slots := w.chooseSlots()
	w.chooseShapes(slots)
	for i, slot := range slots {
		w.rounds = append(w.rounds, w.newRound(slot, slices.Contains(slots[:i], slot)))
	}
	w.layOutInputs()
	if w.faulty && w.oneIn(3) {
		w.overrunLastRound()
	}
	w.layOutResults()
	for i, round := range w.rounds {
		w.expectRound(i, round)
	}
	w.memory.arrays = verifyArrays(&w.call)
	title := fmt.Sprintf("verifying step %d, with layouts %d and %d (%d rows a slot), q as probabilities %v, and %s",
		number, w.call.DraftLayout, w.call.DraftRowLayout, w.call.DraftRowsPerSlot, w.call.DraftRowsAreProbs,
		outlineArrays(w.memory.arrays))
	// The script keeps the call and its memory, and lets the rounds go.
	e.calls = append(e.calls, call{title: title, verify: new(w.call), memory: new(w.memory)})
}

func (w *verifyWriter) chooseSlots() []int64 {
	var slots []int64
	live := len(w.requests)
	for _, slot := range w.Perm(live)[:max(1+w.IntN(live), 1+w.IntN(live))] {
		slots = append(slots, int64(slot))
	}
	at := w.IntN(len(slots) + 1)
	if w.faulty && w.oneIn(5) {
		return slices.Insert(slots, at, w.badSlot())
	}
	if w.faulty && w.oneIn(5) {
		return slices.Insert(slots, at, pick(w.source, slots...))
	}
	if w.oneIn(4) {
		return slices.Insert(slots, at, step.NoSlot)
	}
	return slots
}

func (w *verifyWriter) chooseShapes(slots []int64) {
	w.trees = w.oneIn(3)
	w.byStarts = w.oneIn(2)
	w.limit = w.mostDrafts(w.trees)
	if w.oneIn(3) {
		w.limit = w.IntN(w.limit + 1)
	}
	w.call.DraftLayout = pick(w.source, step.ByDraft, step.ByRow)
	w.logitType = pick(w.source, floatTypes...)
	w.width = w.config.Vocab + pick(w.source, 0, 0, 0, 1, 37)
	w.hasMask = w.oneIn(2)
	w.maskWords = (w.width+31)/32 + pick(w.source, 0, 0, 0, 0, 0, 2, -1)

	w.hasQ = !w.oneIn(4)
	if w.hasQ {
		w.draftType = pick(w.source, floatTypes...)
		w.draftWidth = w.chooseDraftWidth(slots)
		w.call.DraftRowsAreProbs = w.oneIn(3)
		w.call.DraftRowLayout = pick(w.source, step.ByDraft, step.ByRow, step.BySlot)
	}
	if w.call.DraftRowLayout == step.BySlot {
		w.call.DraftRowsPerSlot = int64(max(1, w.limit))
	}

	w.hasLogprobs = !w.oneIn(4)
	for _, slot := range slots {
		settings := &w.requestFor(slot).Settings
		w.alternatives = max(w.alternatives, settings.Logprobs)
		w.chosen = max(w.chosen, len(settings.LogprobTokenIDs))
	}
	spare := pick(w.source, 0, 0, 2)
	if w.faulty && w.oneIn(6) {
		spare = -1
	}
	w.alternatives = max(0, w.alternatives+spare)
	w.chosen = max(0, w.chosen+spare)
}

func (w *verifyWriter) newRound(slot int64, repeatsSlot bool) *stepRound {
	round := &stepRound{slot: slot, hasQ: w.hasQ && !w.oneIn(8), commits: !w.oneIn(8)}
	request := w.requestFor(slot)
	w.growDrafts(round, request, pick(w.source, w.limit, w.limit, w.IntN(w.limit+1), w.IntN(w.limit+1)))
	settings := &request.Settings
	lacksRoom := settings.Logprobs > w.alternatives || len(settings.LogprobTokenIDs) > w.chosen
	switch {
	case slot == step.NoSlot:
	case !w.isStarted(slot):
		round.fail(step.UnknownRequest, "the slot holds no request")
	case repeatsSlot:
		round.fail(step.OutOfOrder, "an earlier round has the slot")
	case w.hasLogprobs && lacksRoom:
		round.fail(step.BadShape, "the log-probabilities have no room")
	case w.faulty && w.oneIn(4):
		w.spoilDrafts(round, request)
	case w.oneIn(4):
		w.dropDraft(round)
	}
	w.fillRows(round, request)
	return round
}

func (r *stepRound) fail(code step.Code, fault string) {
	r.code = code
	r.fault = fault
}

// growDrafts replaces a round's drafts with a chain or a tree, in which siblings differ.
func (w *verifyWriter) growDrafts(round *stepRound, request *engineRequest, count int) {
	round.drafts = nil
	round.parents = nil
	branches := w.trees && !w.oneIn(5)
	isDeep := w.oneIn(2)
	taken := map[[2]int64]bool{}
	for i := 0; i < count; {
		parent := int64(i - 1)
		if branches && (!isDeep || w.oneIn(3+count/8)) {
			parent = w.Int64N(int64(i+1)) - 1
		}
		token := int64(w.favourite(request))
		if w.oneIn(10) {
			token = w.Int64N(int64(request.Settings.VocabSize))
		}
		if key := [2]int64{parent, token}; !taken[key] {
			taken[key] = true
			round.drafts = append(round.drafts, token)
			round.parents = append(round.parents, parent)
			i++
		}
	}
	round.count = int64(count)
}

// dropDraft puts in one of the drafts that count as never made.
func (w *verifyWriter) dropDraft(round *stepRound) {
	if len(round.drafts) == 0 {
		return
	}
	at := w.IntN(len(round.drafts))
	sibling := slices.Index(round.parents, round.parents[at])
	switch {
	case w.width > w.config.Vocab && w.oneIn(3):
		round.drafts[at] = int64(w.width - 1)
	case sibling < at && !round.hasQ:
		round.drafts[at] = round.drafts[sibling]
	case w.oneIn(2):
		round.drafts[at] = kernels.Padding
	default:
		for i := at; i < len(round.drafts); i++ {
			round.drafts[i] = kernels.Padding
		}
	}
}

func (w *verifyWriter) fillRows(round *stepRound, request *engineRequest) {
	// With a wide margin a round keeps most of its drafts, however many it has.
	margin := pick[float32](w.source, 0, 0, 3, 25)
	if len(round.drafts) > 32 && !w.oneIn(3) {
		margin = 60
	}
	spoiledRow := -1
	if round.fault == "" && (w.faulty && w.oneIn(4) || w.oneIn(25)) {
		spoiledRow = w.IntN(1 + w.IntN(len(round.drafts)+1))
		round.fault = fmt.Sprintf("row %d has bad values", spoiledRow)
	}
	for row := range len(round.drafts) + 1 {
		var children []int32
		for i, parent := range round.parents {
			if parent == int64(row-1) {
				children = append(children, nearestInt32(round.drafts[i]))
			}
		}
		w.Shuffle(len(children), func(i, j int) { children[i], children[j] = children[j], children[i] })
		values := w.targetValues(request, margin, children...)
		padding := slices.Repeat([]float32{pick(w.source, notANumber, 1e4)}, w.width-len(values))
		made := nodeRows{target: slices.Concat(values, padding), mask: w.maskAllowing(request, children)}
		if w.hasQ {
			made.draft = w.draftValues(request, values, w.draftWidth)
		}
		if w.call.DraftRowsAreProbs {
			made.draft = w.probabilities(made.draft)
		}
		if row == spoiledRow {
			w.spoilRows(&made, request)
		}
		round.logits = append(round.logits, encode(w.logitType, made.target...))
		round.mask = append(round.mask, kernels.MaskRow(made.mask))
		round.draftRows = append(round.draftRows, encode(w.draftType, made.draft...))
	}
}

// nodeRows are the rows that follow the root or one draft.
type nodeRows struct {
	target, draft []float32
	mask          []int32
}

// maskAllowing returns a mask of some density, which mostly allows the drafts and one favourite.
func (w *verifyWriter) maskAllowing(request *engineRequest, drafts []int32) []int32 {
	words := make([]int32, w.maskWords)
	thinning := pick(w.source, 0, 1, 1, 3, 30)
	for i := range words {
		words[i] = -1
		for range thinning {
			words[i] &= int32(w.Uint32())
		}
	}
	for _, token := range append(slices.Clone(drafts), w.favourite(request), w.favourite(request)) {
		if token >= 0 && int(token/32) < len(words) && !w.oneIn(40+10*w.limit) {
			words[token/32] |= 1 << (token % 32)
		}
	}
	return words
}
