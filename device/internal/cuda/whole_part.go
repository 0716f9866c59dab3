package cuda

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
)

// part is the rounds of one launch. If a call has several, the card works on one while the host prepares the next.
type part struct {
	// plans[:count] are those rounds, and indices their places in the call.
	plans   [partRounds]plan.Round
	indices [partRounds]int
	count   int
	// incomplete lists the rounds whose plans have only begun. isRefused marks those that then proved to be for the rules.
	incomplete []int
	isRefused  [partRounds]bool
	partShape
	inputs inputs
	// stream is the main stream or a lane. waiting lists the rounds whose results have not come.
	stream  uintptr
	waiting []int

	// results is host memory that holds the answers, and after them the reports.
	results mapped
	reports partReports
}

// partShape covers all the rounds of a part.
type partShape struct {
	vocab, maxDrafts, depth        int
	alternatives, chosen           int
	hasTrees, hasMasks, hasReports bool
	// readsOverBus is set if the kernel reads some rows in pinned host memory.
	readsOverBus bool
	// draftRowsAreProbs counts only with hasDraftRows. One launch cannot take both kinds.
	hasDraftRows, draftRowsAreProbs bool
}

func (p *part) reset() {
	p.count = 0
	p.partShape = partShape{}
	p.inputs.reset()
	p.incomplete = p.incomplete[:0]
	p.waiting = p.waiting[:0]
}

func (s *partShape) admits(round *plan.Round) bool {
	return !s.hasDraftRows || s.draftRowsAreProbs == round.DraftsAreProbs || !round.MayReadDraftRows()
}

func (s *partShape) coverRows(round *plan.Round, drafts, depth int, hasDraftRows bool) {
	s.maxDrafts = max(s.maxDrafts, drafts)
	s.depth = max(s.depth, depth)
	s.hasMasks = s.hasMasks || len(round.Input.Mask) > 0
	if hasDraftRows {
		s.hasDraftRows = true
		s.draftRowsAreProbs = round.DraftsAreProbs
	}
}

func (s *partShape) coverSettings(round *plan.Round) {
	s.vocab = max(s.vocab, round.Vocab)
	if round.Needs&plan.Logprobs != 0 {
		s.hasReports = true
		s.alternatives = max(s.alternatives, round.Report.Alternatives)
		s.chosen = max(s.chosen, len(round.LogprobTokenIDs))
	}
}

// reportCells counts the 32-bit results that a part has for log-probabilities.
func (p *part) reportCells() int {
	if !p.hasReports {
		return 0
	}
	return p.count * (p.depth + 1) * (2 + 2*p.alternatives + p.chosen)
}

// hasRoom ends a part early if long rounds with many log-probabilities would pin much host memory.
func (p *part) hasRoom(rows int) bool {
	return rows+step.MaxTreeDrafts+1 <= partRows && p.reportCells() < 1<<20
}
