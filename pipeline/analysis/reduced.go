package analysis

import (
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// This file reads reduced rows, which list some tokens and sum up the rest. docs/formats.md has the format.

// The numbers in a row of logits_rest.
const (
	restFloor = iota
	restMass
	restMassAtOne
	logitsRestWidth
)

// The numbers in a row of draft_rest.
const (
	restShare = iota
	restBestCount
	draftRestWidth
)

func valueAt(row kernels.Row, i int) float64 {
	return float64(rowop.Decode(row.Type(), rowop.Element(row, i)))
}

// checkReduced checks the shapes. Values are checked where they are read, as rows after a bad draft may hold rubbish.
func (p *probe) checkReduced() *kernels.Error {
	e := p.st.entry
	if err := checkRest("logits_rest", e.LogitsRest, logitsRestWidth, p.round.Logits); err != nil {
		return err
	}
	draftRows := p.round.DraftLogits
	if len(p.round.DraftProbs) > 0 {
		draftRows = p.round.DraftProbs
	}
	return checkRest("draft_rest", e.DraftRest, draftRestWidth, draftRows)
}

func checkRest(column string, rest []kernels.Row, width int, rows []kernels.Row) *kernels.Error {
	if rest == nil {
		return nil
	}
	if len(rest) != len(rows) {
		return kernels.Errorf(kernels.BadShape, "%s has %d rows, expected the %d that it belongs to", column, len(rest), len(rows))
	}
	for i, row := range rows {
		if !row.IsNull() && (rest[i].Len() != width || !row.IsSparse()) {
			return kernels.Errorf(kernels.BadShape, "%s row %d has %d numbers, expected %d, beside a row that has ids",
				column, i, rest[i].Len(), width)
		}
	}
	return nil
}

// widenMasks turns masks with a bit for each listed token into masks with a bit for each id, in the probe's memory.
func (p *probe) widenMasks() {
	vocab := vocabOf(&p.round)
	if p.st.entry.LogitsRest == nil || len(p.round.Mask) == 0 || vocab < 1 || vocab > kernels.MaxVocab {
		return
	}
	narrow := p.round.Mask
	p.round.Mask = slices.Clone(narrow)
	for row := range min(len(narrow), len(p.round.Logits)) {
		if row == len(p.masks) {
			p.masks = append(p.masks, nil)
		}
		if narrow[row].Type() != kernels.MaskWord {
			continue
		}
		p.masks[row] = append(p.masks[row][:0], make([]int32, (vocab+31)/32)...)
		words := p.masks[row]
		for i, token := range p.round.Logits[row].IDs() {
			if token >= 0 && int(token) < vocab && rowop.Allows(narrow[row], int32(i)) {
				words[token/32] |= 1 << (token % 32)
			}
		}
		p.round.Mask[row] = kernels.MaskRow(words)
	}
}

// readReduced takes only the tokens above the floor into the head. One below it may be listed just because
// it was emitted, and a head that depended on the outcome would bias every test. So it joins the tail.
func (p *probe) readReduced(h *head, row int) *kernels.Error {
	rest := p.st.entry.LogitsRest[row]
	floor := valueAt(rest, restFloor)
	masses := [2]float64{valueAt(rest, restMass), valueAt(rest, restMassAtOne)}
	if !(floor <= float64(h.best) && min(masses[0], masses[1]) >= 0 && max(masses[0], masses[1]) <= math.MaxFloat32) {
		return kernels.Errorf(kernels.BadValue,
			"logits_rest row %d is %v, %v and %v, expected a floor that is not above the best logit, and two finite masses",
			row, floor, masses[0], masses[1])
	}
	h.floor = float32(floor)
	h.tails = [2]tail{{temperature: p.settings.Temperature}, {temperature: 1}}
	p.listed = p.rows.AppendAbove(p.listed[:0], row, rowop.Absent)
	for i := range h.tails {
		t := &h.tails[i]
		t.weight = masses[i] * h.weight(h.floor, t.temperature)
		for _, entry := range p.listed {
			if entry.Value <= h.floor {
				t.weight += h.weight(entry.Value, t.temperature)
			}
		}
	}
	h.setTokens(slices.DeleteFunc(p.listed, func(entry rowop.TokenValue) bool { return entry.Value <= h.floor }))
	return nil
}

// filtersDrafts reports whether q went through the request's settings after it was recorded.
func (p *probe) filtersDrafts() bool { return p.settings.FilterDrafts && len(p.round.DraftProbs) == 0 }

// listedShareOfQ returns the part of q that its row lists, as far as that is known.
func (p *probe) listedShareOfQ(row int) float64 {
	rest := p.st.entry.DraftRest
	if rest == nil || p.filtersDrafts() {
		return 1
	}
	return 1 - valueAt(rest[row], restShare)
}

// knowsQ reports whether [probe.q] is exact for a loaded row. The share of a reduced
// row's rest says nothing of what filters would leave of it, unless top-k drops it all.
func (p *probe) knowsQ(row int) bool {
	rest := p.st.entry.DraftRest
	if rest == nil || !p.hasQ(row) {
		return true
	}
	if !p.filtersDrafts() {
		share := valueAt(rest[row], restShare)
		return share >= 0 && share <= 1
	}
	s := p.settings
	countsRest := s.FilterOrder == kernels.SGLangOrder && s.TopP < 1
	return s.TopK > 0 && float64(s.TopK) < valueAt(rest[row], restBestCount) && !countsRest
}
