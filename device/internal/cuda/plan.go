package cuda

// The choices in this file change speed, and never a result.

// chooseGeometry gives each job as many threads as fill the card, but no more than its row has chunks.
func chooseGeometry(jobs, _, width, multiprocessors, clusterLimit int) geometry {
	const chunkTokens = 8
	shape := geometry{threads: 256, clusterBlocks: 1}
	for threads := 2 * shape.threads; threads*chunkTokens <= width && jobs*threads <= 2*maxThreads*multiprocessors; threads *= 2 {
		switch {
		case shape.threads < 512:
			shape.threads *= 2
		case 2*shape.clusterBlocks <= clusterLimit:
			shape.clusterBlocks *= 2
		}
	}
	return shape
}

// chooseLookahead weighs the wait for one more launch against rows read in vain.
func chooseLookahead(rounds, hostBytes int) int {
	switch {
	case hostBytes > 1<<20:
		return 0
	case rounds > 96:
		return 1
	}
	return 1024 / rounds
}
