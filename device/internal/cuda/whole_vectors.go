package cuda

import (
	"github.com/draftgate/draftgate/internal/step"
)

// rowTable is the element type of an array whose rows lie anywhere, each described by a tableRow.
const rowTable = step.Int64 + 1

// tableRow is Row in kernels/cuda/step/launch.cuh.
type tableRow struct {
	addr  uint64
	width uint32
	dtype uint32
}

// vectors are the arrays of [step.Verify] of the same names, for the rounds of one launch. A round's entries are
// written after those of the rounds before it, and count once it has been added.
type vectors struct {
	// These have an entry for each row. That of a round's first row has no draft.
	logits, masks, draftRows [partRows]tableRow
	drafts, parents          [partRows]int32

	rowStarts    [partRounds + 1]int32
	hasDraftRows [partRounds]int32
	rounds       int
}

// rows returns how many rows the rounds have, which is where the next one's begin.
func (v *vectors) rows() int { return int(v.rowStarts[v.rounds]) }

func (v *vectors) add(rows int, hasDraftRows bool) {
	v.hasDraftRows[v.rounds] = 0
	if hasDraftRows {
		v.hasDraftRows[v.rounds] = 1
	}
	v.rowStarts[v.rounds+1] = int32(v.rows() + rows)
	v.rounds++
}
