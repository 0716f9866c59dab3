package cpu

import (
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// rank gathers the interval of one value, which counts the ties and all above them.
func (k *Kernels) rank(job *rowop.Rank) {
	r := k.open(&k.p, job.Law)
	k.search.goal = goal{}
	counted := k.gather(r, job.Value, job.Value)
	job.Count = int32(counted.amountAbove + counted.atHigh)
}

// top finds the N-th largest value, and then takes what lies above it and the first N ties.
func (k *Kernels) top(job *rowop.Top) {
	job.Found = 0
	if job.Law.Empty() {
		return
	}
	r := k.open(&k.p, job.Law)
	least := k.searchRow(r, goal{amount: uint64(job.N)}, -math.MaxFloat32).value
	least = max(least, -math.MaxFloat32)

	k.best.Reset()
	k.listed = r.blocksFrom(k.listed, least)
	ties := 0
	for i, block := range k.listed {
		// A penalty raises -leastNormal to 0, so that maximum is no bound.
		onlyTies := r.maxima[block] <= least && least != -leastNormal
		if onlyTies && ties >= job.N {
			continue
		}
		for at, x := range r.load(k.scratch[0], k.listed[i:i+1]) {
			x = rowop.Flush(x)
			if x > least || (x == least && ties < job.N) {
				ties += tile.One(x == least)
				k.best.Add(block*tile.Block+int32(at), x)
			}
		}
	}
	k.best.Top(job)
}
