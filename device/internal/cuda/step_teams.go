package cuda

// The choices in this file change speed, and never a result. docs/gpu-step.md says what teams, crews and windows are.

// stepSizes is all that the host knows of a call's rounds.
type stepSizes struct {
	rounds, vocab int
	// rows is how many target rows a round has, on average.
	rows                   int
	hasDraftRows, hasTrees bool
}

// teaming is how a launch's blocks share its rounds. Its fields are those of [stepGrid].
type teaming struct {
	teamBlocks, windowRows, countingBlocks int
}

// countingBlocks is the largest crew that counts values. Each of its blocks reads the counts of all the others.
const countingBlocks = 4

// chooseTeaming is a variable so that tests can try the shapes that only a large card would get.
var chooseTeaming = evenTeaming

// evenTeaming gives each round an equal share of the blocks that the card runs at once, if it can use so many.
func evenTeaming(sizes stepSizes, residentBlocks int) teaming {
	lawsPerRow := 1
	if sizes.hasDraftRows {
		lawsPerRow = 2
	}
	crewBlocks := min(ceilDiv(sizes.vocab, stepTileTokens), maxCrewBlocks)
	usefulBlocks := crewBlocks * sizes.rows * lawsPerRow
	if crewBlocks == 1 {
		// A row of one tile takes less time than a meeting.
		usefulBlocks = 1
	}
	teamBlocks := max(1, min(residentBlocks/sizes.rounds, usefulBlocks))
	windowRows := max(1, min(teamBlocks/lawsPerRow, sizes.rows, maxWindowRows))
	// Few of a tree's rows are needed. Unless there are blocks for them all, only a row's first child is worth reading ahead.
	if sizes.hasTrees && teamBlocks < 2*sizes.rows*lawsPerRow {
		windowRows = min(windowRows, 2)
	}
	return teaming{teamBlocks: teamBlocks, windowRows: windowRows, countingBlocks: countingBlocks}
}
