package cuda

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

// UseTeaming gives the launches of a test this shape, as far as the card has blocks for it.
func UseTeaming(t *testing.T, teamBlocks, windowRows, countingBlocks int) {
	t.Cleanup(func() { chooseTeaming = evenTeaming })
	chooseTeaming = func(_ stepSizes, residentBlocks int) teaming {
		blocks := min(teamBlocks, residentBlocks)
		return teaming{teamBlocks: blocks, windowRows: min(windowRows, blocks), countingBlocks: countingBlocks}
	}
}

// The kernels assert the same numbers.
func TestTheStepsStructsHaveTheKernelsSizes(t *testing.T) {
	assert.EqualValues(t, 544, unsafe.Sizeof(slotRecord{}))
	assert.EqualValues(t, 712, unsafe.Sizeof(verifyCall{}))
	assert.EqualValues(t, 280, unsafe.Sizeof(draftCall{}))
}

func TestEveryTeamingFitsTheCardAndTheScratch(t *testing.T) {
	for _, resident := range []int{1, 58, 216, 264} {
		for _, rounds := range []int{1, 3, 64, 1000} {
			for _, rows := range []int{1, 4, 65, 257} {
				for flags := range 4 {
					sizes := stepSizes{rounds: rounds, vocab: 151_936, rows: rows, hasDraftRows: flags&1 != 0, hasTrees: flags&2 != 0}
					teams := evenTeaming(sizes, resident)
					assert.True(t, teams.teamBlocks == 1 || teams.teamBlocks > 1 && teams.teamBlocks*rounds <= resident, "%+v", sizes)
					assert.True(t, teams.windowRows >= 1 && teams.windowRows <= min(teams.teamBlocks, maxWindowRows), "%+v", sizes)
				}
			}
		}
	}
}
