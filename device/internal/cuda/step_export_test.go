package cuda

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

// Teams is the shape of a test's launches.
type Teams struct {
	Blocks, WindowJobs, CountingBlocks, ShortTiles int
	Staged                                         bool
	// Simple lets the rounds that can be simple ones be so. Without it they all go the general way.
	Simple bool
}

// UseTeams gives the launches of a test this shape. The card must have the blocks, and a crew must be able to stage a row.
func UseTeams(t *testing.T, teams Teams) {
	useTeaming(t, func(sizes stepSizes, _ room) teaming {
		chosen := teaming{
			teamBlocks:     teams.Blocks,
			windowJobs:     teams.WindowJobs,
			crewBlocks:     maxCrewBlocks,
			countingBlocks: teams.CountingBlocks,
			shortTiles:     teams.ShortTiles,
		}
		if teams.Simple {
			chosen.simpleRows = maxShortChainRows
			chosen.hasSimpleRounds = true
		}
		if teams.Staged {
			chosen.simpleRows = min(chosen.simpleRows, teams.WindowJobs)
			chosen.stagedTiles = ceilDiv(ceilDiv(sizes.vocab, stepTileTokens), min(teams.Blocks/teams.WindowJobs, maxCrewBlocks))
		}
		return chosen
	})
}

// StreamInOneCrew makes each team a crew of so many blocks, which streams one row at a time. Up to four may tally.
func StreamInOneCrew(t *testing.T, blocks int) {
	UseTeams(t, Teams{Blocks: blocks, WindowJobs: 1, CountingBlocks: 4})
}

// StreamAllRows keeps a test's launches from staging rows, however few and narrow those are.
func StreamAllRows(t *testing.T) { useTeaming(t, streamedTeaming) }

func useTeaming(t *testing.T, choose func(stepSizes, room) teaming) {
	t.Cleanup(func() { chooseTeaming = fastestTeaming })
	chooseTeaming = choose
}

// The kernels assert the same numbers.
func TestTheStepsStructsHaveTheKernelsSizes(t *testing.T) {
	assert.EqualValues(t, 544, unsafe.Sizeof(slotRecord{}))
	assert.EqualValues(t, 720, unsafe.Sizeof(verifyCall{}))
	assert.EqualValues(t, 288, unsafe.Sizeof(draftCall{}))
}

func TestEveryTeamingFitsTheCardAndTheScratch(t *testing.T) {
	for _, card := range []room{{1, 1, 1}, {58, 0, 58}, {58, 58, 116}, {108, 216, 216}, {132, 264, 264}, {300, 600, 600}} {
		for _, rounds := range []int{1, 3, 64, 1000} {
			for _, rows := range []int{1, 4, 65, 257} {
				for _, vocab := range []int{1, 8193, 50_257, 151_936, 262_144, 262_145, stepMaxVocab} {
					for flags := range 4 {
						sizes := stepSizes{rounds: rounds, vocab: vocab, rows: rows, hasDraftRows: flags&1 != 0, hasTrees: flags&2 != 0}
						assertFits(t, fastestTeaming(sizes, card), sizes, card)
					}
				}
			}
		}
	}
}

func assertFits(t *testing.T, teams teaming, sizes stepSizes, card room) {
	t.Helper()
	resident := card.streamed
	if teams.stagedTiles > 0 {
		resident = card.staged
		leastCrew := min(teams.teamBlocks/teams.windowJobs, teams.crewBlocks)
		assert.GreaterOrEqual(t, leastCrew*teams.stagedTiles*stepTileTokens, sizes.vocab, "%+v on %+v", sizes, card)
	}
	assert.True(t, !teams.hasSimpleRounds || sizes.vocab <= maxSimpleVocab, "%+v on %+v", sizes, card)
	borrows := teams.teamBlocks == 1 && teams.stagedTiles == 0
	assert.True(t, borrows || sizes.rounds*teams.teamBlocks <= resident, "%+v on %+v", sizes, card)
	assert.True(t, teams.windowJobs >= 1 && teams.windowJobs <= min(teams.teamBlocks, maxWindowJobs), "%+v on %+v", sizes, card)
	assert.True(t, teams.teamBlocks <= maxTeamBlocks && teams.crewBlocks <= maxCrewBlocks && teams.stagedTiles <= maxStagedTiles)
}
