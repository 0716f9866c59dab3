package cuda

import (
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// wholeDrafting is the scratch of [wholeRunner.draft].
type wholeDrafting struct {
	plan   plan.Draft
	call   draftCall
	inputs inputs

	// These have an entry for each input of the launch. Indices holds their places in the call.
	indices       []int
	logits        []tableRow
	earlierCounts []int32
	// earlier and parents have a row for each.
	earlier, parents []int32
}

// draft writes the drafts that the step kernels can make, and returns the indices of the others.
func (w *wholeRunner) draft(inputs []kernels.DraftInput, drafts []kernels.Draft) (left []int, err error) {
	return w.inTurns(len(inputs), func(first int) (int, error) {
		if err := w.drafting.inputs.open(w.stream.gpu); err != nil {
			return first, err
		}
		next, vocab := w.fillDrafts(inputs, first)
		indices := w.drafting.indices
		if len(indices) == 0 {
			return next, nil
		}
		// Taking the mailbox may wait and reuse it, so the rows' copies take their share first.
		if err := w.stream.area.Flush(); err != nil {
			return next, err
		}
		answers, err := w.stream.take(len(indices))
		if err != nil {
			return next, err
		}
		if err := w.submitDrafts(inputs, vocab, answers); err != nil {
			return next, err
		}
		if err := w.stream.await(answers.words); err != nil {
			return next, err
		}
		for k, i := range indices {
			if made := answer(answers.words[k]); made.succeeded() {
				drafts[i] = kernels.Draft{Token: made.token()}
			} else {
				w.left = append(w.left, i)
			}
		}
		return next, nil
	})
}

// fillDrafts takes the inputs of one launch, from the next on. It returns where it stopped, and their largest vocabulary.
func (w *wholeRunner) fillDrafts(inputs []kernels.DraftInput, next int) (stopped, mostVocab int) {
	d := &w.drafting
	defer d.plan.Close()
	d.inputs.reset()
	d.indices = d.indices[:0]
	d.logits = d.logits[:0]
	d.earlierCounts = d.earlierCounts[:0]
	for ; next < len(inputs) && len(d.indices) < partRounds && w.hasRoomForRows(); next++ {
		input := &inputs[next]
		if d.plan.Open(input, w.stream.name) != nil {
			w.left = append(w.left, next)
			continue
		}
		// A slot's vocabulary must hold the ids of its lists, which may lie beyond a narrow drafter's.
		vocab := max(d.plan.Vocab, int(d.plan.MostID())+1)
		if !wholeFeatures.Covers(d.plan.Needs) || vocab > stepMaxVocab || len(input.Earlier) >= step.MaxTreeDrafts {
			w.left = append(w.left, next)
			continue
		}
		mostVocab = max(mostVocab, vocab)
		w.addSlot(&d.inputs, input.Request, &d.plan.Settings, vocab)
		d.indices = append(d.indices, next)
		d.logits = append(d.logits, w.locate(&input.Logits, d.plan.Vocab))
		d.earlierCounts = append(d.earlierCounts, int32(len(input.Earlier)))
	}
	return next, mostVocab
}

func (w *wholeRunner) submitDrafts(inputs []kernels.DraftInput, vocab int, answers mapped) error {
	d := &w.drafting
	rounds := len(d.indices)
	// A row has a column for each earlier draft, and one for the new draft.
	width := int(slices.Max(d.earlierCounts)) + 1
	d.earlier = slices.Grow(d.earlier[:0], rounds*width)[:rounds*width]
	d.parents = slices.Grow(d.parents[:0], rounds*width)[:rounds*width]
	for k, i := range d.indices {
		parents := d.parents[k*width:][:width]
		for column := range parents {
			parents[column] = int32(column - 1)
		}
		copy(parents, inputs[i].Parents)
		copy(d.earlier[k*width:], inputs[i].Earlier)
	}
	matrix := func(cells []int32) stepArray {
		addr := addVector(&d.inputs, step.Int32, cells).addr
		return stepArray{addr: addr, rowBytes: 4 * int64(width), rows: uint32(rounds), width: uint32(width), element: step.Int32}
	}
	d.call = draftCall{
		slots:         addVector(&d.inputs, step.Int32, w.slotNumbers[:rounds]),
		logits:        addVector(&d.inputs, rowTable, d.logits),
		earlier:       matrix(d.earlier),
		earlierCounts: addVector(&d.inputs, step.Int32, d.earlierCounts),
		parents:       matrix(d.parents),
		errors:        answersIn(answers),
	}
	sizes := stepSizes{rounds: rounds, vocab: vocab, rows: 1}
	return w.launch(w.stream.step.draft, &d.call.grid, &d.inputs, sizes, width, w.stream.id[0])
}
