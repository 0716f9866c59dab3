package cuda

// The choices in this file change speed, and never a result.

// card is what the shape of a launch depends on.
type card struct {
	multiprocessors int
	// clusterLimit is the most blocks that the card puts in a cluster.
	clusterLimit int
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

// laneShare returns how many of a call's rounds go to each lane.
func laneShare(rounds int) int {
	return min(laneChains, max(32, ceilDiv(rounds, laneCount)))
}
