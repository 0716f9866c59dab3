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
}

// firstRow returns where a round's rows begin, which is how many the rounds before it have.
func (v *vectors) firstRow(round int) int { return int(v.rowStarts[round]) }

func (v *vectors) add(round, rows int, hasDraftRows bool) {
	v.hasDraftRows[round] = 0
	if hasDraftRows {
		v.hasDraftRows[round] = 1
	}
	v.rowStarts[round+1] = v.rowStarts[round] + int32(rows)
}
