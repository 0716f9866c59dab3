package ascend

import (
	"errors"
	"math"
	"slices"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels/rowop"
)

type placedDraw struct {
	*rowop.Draw
	fixed patchList
	// tiles are those in which p has weight, and totals their weights.
	tiles  []item
	totals []uint64
	// chosen is the tile that the draw falls in, and point how far into its weight.
	chosen *item
	point  uint64
}

// draw totals every tile, and then has the weights of one tile in each row sent to the host.
func (r *runner) draw(batch *rowop.Batch) error {
	r.draws = slices.Grow(r.draws[:0], len(batch.Draws))[:len(batch.Draws)]
	for i, job := range batch.Draws {
		r.placeDraw(&r.draws[i], job)
	}
	got, err := r.runPass(residualPass, limbs)
	if err != nil {
		return err
	}
	longest := 0
	for i := range r.draws {
		if d := &r.draws[i]; d.chooseTile(&got) {
			d.chosen.keepWeights = 1
			r.items, longest = append(r.items, *d.chosen), max(longest, int(d.chosen.p.count))
		}
	}
	got, err = r.runPass(residualPass, longest)
	for i := 0; i < len(r.draws) && err == nil; i++ {
		if d := &r.draws[i]; d.chosen != nil {
			err = d.chooseToken(got.next())
		}
	}
	return err
}

func (r *runner) placeDraw(d *placedDraw, job *rowop.Draw) {
	d.Draw, d.fixed.list, d.tiles = job, d.fixed.list[:0], d.tiles[:0]
	for _, fixed := range job.Fixed {
		d.fixed.list = append(d.fixed.list, patch{token: fixed.Token, number: float32(fixed.Weight)})
	}
	d.fixed.addr = r.area.Place(staging.Bytes(d.fixed.list), 4)
	p := r.placed(job.P)
	for tile, peak := range p.peaks {
		if p.Weight(peak) == 0 {
			continue
		}
		first, end := p.tiling.span(tile)
		it := item{p: p.over(first, end), beta: job.Beta}
		if it.fixed, it.fixedCount = d.fixed.within(first, end); job.Q != nil {
			it.q = r.placed(job.Q).over(first, end)
		}
		d.tiles = append(d.tiles, it)
	}
	r.items = append(r.items, d.tiles...)
}

// chooseTile sets the total, and reports whether there is anything to draw.
func (d *placedDraw) chooseTile(got *results) bool {
	d.Total, d.Token, d.totals, d.chosen = 0, -1, d.totals[:0], nil
	for range d.tiles {
		weight := total(got.next())
		d.totals, d.Total = append(d.totals, weight), d.Total+weight
	}
	d.point = rowop.DrawPoint(d.Total, d.Random)
	for i, weight := range d.totals {
		if d.point < weight {
			d.chosen = &d.tiles[i]
			return true
		}
		d.point -= weight
	}
	return false
}

func (d *placedDraw) chooseToken(weights []uint32) error {
	var running uint64
	for i, bits := range weights[:d.chosen.p.count] {
		if running += uint64(math.Float32frombits(bits)); running > d.point {
			d.Token = int32(d.chosen.p.first) + int32(i)
			return nil
		}
	}
	return errors.New("a tile's weights do not add up to its total: the NPU's results contradict each other")
}
