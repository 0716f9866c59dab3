package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// race runs the groups on the sums that the summary has usually left behind, and weighs only the winning group again.
func (k *Kernels) race(job *rowop.Race) {
	k.expectsRace = true
	job.Token = -1
	p := k.open(&k.p, job.P)
	sums := &k.sums
	if !k.copySums(sums, p, true) {
		return
	}
	for _, token := range job.Without {
		sums.replace(token, weightAt(job.P, token), 0)
	}
	group := k.field.WinningGroup(k.set, job, sums.tiles)
	if group < 0 {
		return
	}

	s := k.scratch[0]
	blocks := sums.blocksOf(group)
	p.weigh(s, s.weights, blocks)
	for _, token := range job.Without {
		setWeight(s.weights, blocks, token, 0)
	}
	k.field.Reset()
	for i, block := range blocks {
		k.field.AddBlock(block, (*[tile.Block]uint32)(s.weights[i*tile.Block:]))
	}
	token := k.field.WinningToken(k.set, job)
	if token >= 0 && hasWeight(job.P, token) {
		job.Token = token
	}
}
