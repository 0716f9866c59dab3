package cuda

// The choices in this file change speed, and never a result.

// surveyedRounds is the largest call whose rows are all summarised at once, needed or not.
const surveyedRounds = 32

func surveys(callRounds int) bool { return callRounds <= surveyedRounds }

const maxClusterBlocks = 16

// geometry is the size of a block, and of the cluster of blocks that shares a job.
type geometry struct {
	threads, clusterBlocks int
	// overlapping lets the kernel start before the one ahead of it has ended.
	overlapping bool
}

// geometry gives each job as many threads as let all the jobs run at once, but
// no more than its row has chunks. Starting a block costs about as much as
// summarising a tenth of a row, so a second shift of blocks seldom pays.
func (c card) geometry(summaries, draws, width int) geometry {
	const chunkTokens = 8
	shape, jobs := geometry{threads: 256, clusterBlocks: 1}, summaries+draws
	// A draw is bound by arithmetic, and gains from threads where a summary, bound by memory, does not.
	room, widestBlock := c.multiprocessors*maxThreads*3/4, 512
	if draws > summaries {
		room = c.multiprocessors * maxThreads
	}
	for threads := 2 * shape.threads; threads*chunkTokens <= width && jobs*threads <= room; threads *= 2 {
		switch {
		case shape.threads < widestBlock:
			shape.threads *= 2
		case 2*shape.clusterBlocks <= c.clusterLimit:
			shape.clusterBlocks *= 2
		}
	}
	return shape
}

// walkShape fills the card, but gives each chain two blocks, which take a step's two rows side by side.
func (c card) walkShape(chains, width int) geometry {
	shape := c.geometry(0, chains, width)
	if shape.clusterBlocks == 1 && shape.threads > 256 && c.clusterLimit > 1 {
		return geometry{threads: shape.threads, clusterBlocks: 2}
	}
	return shape
}

// laneShare returns how many of a call's rounds go to each lane.
func laneShare(rounds int) int {
	return min(laneChains, max(32, ceilDiv(rounds, laneCount)))
}
