package cuda

// The choices in this file change speed, and never a result. docs/gpu-step.md says what teams, crews and windows are.

// stepSizes is all that the host knows of a call's rounds.
type stepSizes struct {
	rounds, vocab int
	// rows is how many target rows a round has, on average.
	rows                               int
	hasDraftRows, hasTrees, hasReports bool
	// readsOverBus makes a row too dear to read before it is needed.
	readsOverBus bool
	// overlaps is set if other launches that use the same scratch may run beside this one.
	overlaps bool
}

// likelyTreeRows is how far a window reads down a tree.
const likelyTreeRows = 5

// laws returns how many laws of a round are worth summarising at once.
func (s stepSizes) laws() int {
	if s.readsOverBus {
		return 1
	}
	rows := s.rows
	if s.hasTrees {
		rows = min(rows, likelyTreeRows)
	}
	if s.hasDraftRows {
		return min(2*rows-1, maxWindowJobs)
	}
	return min(rows, maxWindowJobs)
}

// allowsSimpleRounds is false for rows that cross the bus, since a simple round reads some rows twice, and others in vain.
func (s stepSizes) allowsSimpleRounds() bool { return !s.readsOverBus && s.vocab <= maxSimpleVocab }

// countedRows returns the most rows that a round may have to go by row in a launch that streams.
func (s stepSizes) countedRows() int {
	// Counting every value of a wide row pays only if its token is to be ranked. Else an estimate of the total is as quick.
	pays := s.hasReports || s.vocab <= shortTiles*stepTileTokens
	if !pays || s.hasDraftRows {
		return 0
	}
	return maxShortChainRows
}

// room is how many blocks of each kernel the card runs at once.
type room struct {
	multiprocessors int
	// staged is 0 if a block's stage and nodes do not fit.
	staged, streamed int
}

// teaming is how a launch's blocks share its rounds.
type teaming struct {
	// Each round has a team. Teams of several blocks must all be on the card at once, and so must those that stage.
	teamBlocks int
	// stagedTiles is the size of each block's stage, or 0 if rows are streamed.
	stagedTiles int
	// These are the fields of [stepGrid].
	windowJobs, crewBlocks, countingBlocks, shortTiles, simpleRows int
	hasSimpleRounds                                                bool
}

const (
	// countingBlocks is the largest crew that counts values. Each of its blocks reads the counts of all the others.
	// The kernels' MaxCountingBlocks bounds it.
	countingBlocks = 4
	// shortTiles is the largest share that stays in the cache of a multiprocessor, for the most part, beside another block's.
	shortTiles = 26
	// streamingCrewBlocks is the largest crew that streams a row. A larger loses more in its exchanges than it gains.
	streamingCrewBlocks = 16
	// leastAloneBlocks is the smallest team that does not gain from twice the blocks on the same multiprocessors.
	leastAloneBlocks = 4
	// leastStagedJobs is the smallest window that is worth staging, if a round has more laws than that.
	leastStagedJobs = 5
	// leastStagedTiles gives each thread of a block a chunk. More blocks would only lengthen the exchanges.
	leastStagedTiles = 2
)

// loneBlocks is the teaming of launches that overlap.
func loneBlocks(sizes stepSizes) teaming {
	return teaming{
		teamBlocks:      1,
		windowJobs:      1,
		crewBlocks:      1,
		countingBlocks:  countingBlocks,
		simpleRows:      sizes.countedRows(),
		hasSimpleRounds: sizes.allowsSimpleRounds(),
	}
}

// chooseTeaming is a variable so that tests can try the shapes that only a large card would get.
var chooseTeaming = fastestTeaming

func fastestTeaming(sizes stepSizes, card room) teaming {
	if staged, ok := stagedTeaming(sizes, card); ok {
		return staged
	}
	return streamedTeaming(sizes, card)
}

// stagedTeaming reports false if the card has too few blocks to stage a few rows of every round.
func stagedTeaming(sizes stepSizes, card room) (teaming, bool) {
	tiles := ceilDiv(sizes.vocab, stepTileTokens)
	leastCrew := ceilDiv(tiles, maxStagedTiles)
	laws := sizes.laws()
	jobs := min(laws, min(card.staged/sizes.rounds, maxTeamBlocks)/leastCrew)
	if leastCrew > maxCrewBlocks || jobs < min(laws, leastStagedJobs) {
		return teaming{}, false
	}
	// Crews grow as long as each block has a multiprocessor to itself.
	mostCrew := min(tiles, maxCrewBlocks)
	spare := min(card.multiprocessors/sizes.rounds, maxTeamBlocks) / jobs
	tilesEach := max(ceilDiv(tiles, max(leastCrew, min(spare, mostCrew))), min(tiles, leastStagedTiles))
	return teaming{
		teamBlocks:      jobs * ceilDiv(tiles, tilesEach),
		stagedTiles:     tilesEach,
		windowJobs:      jobs,
		crewBlocks:      mostCrew,
		simpleRows:      jobs,
		hasSimpleRounds: sizes.allowsSimpleRounds(),
	}, true
}

// streamedTeaming gives each round an equal share of the blocks, if it can use so many.
func streamedTeaming(sizes stepSizes, card room) teaming {
	crewBlocks := min(ceilDiv(sizes.vocab, stepTileTokens), streamingCrewBlocks)
	share := card.streamed / sizes.rounds
	// Blocks are quicker with a multiprocessor each, which pays as long as the laws that are likely to be needed have one.
	if alone := card.multiprocessors / sizes.rounds; alone >= max(sizes.laws()-1, leastAloneBlocks) && !sizes.hasDraftRows {
		share = alone
	}
	teamBlocks := max(1, min(share, crewBlocks*sizes.laws(), maxTeamBlocks))
	teams := teaming{
		teamBlocks:      teamBlocks,
		windowJobs:      min(teamBlocks, sizes.laws()),
		crewBlocks:      crewBlocks,
		countingBlocks:  countingBlocks,
		simpleRows:      sizes.countedRows(),
		hasSimpleRounds: sizes.allowsSimpleRounds(),
	}
	// A tree often leaves its first children, so a small team does better to read fewer rows, and each of them sooner.
	if sizes.hasTrees && !sizes.hasDraftRows {
		teams.windowJobs = min(teams.windowJobs, max(1, teamBlocks/2))
	}
	// Reading a share again pays only if the round then ends in its first window. With q, a residual would follow.
	if teams.windowJobs > 1 && teams.windowJobs == sizes.laws() && !sizes.hasDraftRows {
		teams.shortTiles = shortTiles
	}
	return teams
}
