// Package sparse does the row operations on sparse rows. They are short, so
// this is on the host whatever the device. Each result is what [rowop.Plain]
// gives for the dense row that has the same values.
package sparse

import (
	"math/bits"
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Kernels serves one goroutine. It keeps its scratch memory, and so does not allocate in steady state.
type Kernels struct {
	set *tile.Set

	// elements and allowed are a row and one bit for each of its entries, in whole blocks.
	elements, allowed []byte
	blocks            []int32
	maxima            []float32
	keys              []int32
	weights, taken    []uint32
	best              rowop.List

	// stamps holds, for each class of ids, the stamp of the last row that had one.
	stamps []uint8
	stamp  uint8
}

// New returns the kernels of the named instruction set or, for any other name, of the best.
func New(set string) *Kernels {
	sets := tile.Sets()
	return &Kernels{set: sets[max(0, slices.IndexFunc(sets, func(s *tile.Set) bool { return s.Name == set }))]}
}

// FirstBadID looks for an id that is outside the vocabulary or repeats an earlier one.
func (k *Kernels) FirstBadID(ids []int32, vocab int) (id int32, found bool) {
	if len(ids) == 0 {
		return 0, false
	}
	// With n² classes, few ids share one, and the table of a short row stays in the nearest cache.
	classes := 1 << bits.Len(uint(min(vocab, len(ids)*len(ids))-1))
	if len(k.stamps) < classes {
		k.stamps = make([]uint8, classes)
	}
	if k.stamp++; k.stamp == 0 {
		clear(k.stamps)
		k.stamp++
	}
	stamps, stamp := k.stamps[:classes], k.stamp
	for i, id := range ids {
		class := &stamps[int(id)&(len(stamps)-1)]
		if uint(id) >= uint(vocab) || *class == stamp && slices.Contains(ids[:i], id) {
			return id, true
		}
		*class = stamp
	}
	return 0, false
}

// Prefetch asks for the scattered words of a mask that a row will need. The ids may be anything.
func (k *Kernels) Prefetch(mask []byte, ids []int32) {
	// Many more would only push each other out.
	const most = 256
	if len(mask) > 0 {
		k.set.PrefetchBits(mask, ids[:min(len(ids), most)])
	}
}

// Top fills in the results of a job on a row's law.
func (k *Kernels) Top(r *Row, job *rowop.Top) {
	k.best.Reset()
	for i, token := range r.ids {
		k.best.Add(token, rowop.Flush(r.values[i]))
	}
	k.best.Top(job)
}

// Draw fills in the results of a draw from p. Q gives the weights of the draw's Q, and its Fixed holds only tokens to leave out.
func (k *Kernels) Draw(p *Row, q func(token int32) uint32, d *rowop.Draw) {
	weights := p.weights
	if d.Total = d.P.Total; d.Q != nil || len(d.Fixed) > 0 {
		weights, d.Total = k.residual(p, q, d)
	}
	if d.Token = -1; d.Total == 0 {
		return
	}
	k.keys = tile.Resized(k.keys, inLanes(len(p.ids)))
	var all int32
	for i, token := range p.ids {
		k.keys[i] = token
		all |= token
	}
	d.Token = k.set.Bisect(k.keys, weights, rowop.DrawPoint(d.Total, d.Random)+1, 0, 1<<(bits.Len32(uint32(all|1))-1), 1)
}

func (k *Kernels) residual(p *Row, q func(token int32) uint32, d *rowop.Draw) (weights []uint32, total uint64) {
	k.weights, total = append(k.weights[:0], p.weights...), d.P.Total
	for _, fixed := range d.Fixed {
		if i := p.position(fixed.Token); i >= 0 {
			total, k.weights[i] = total-uint64(k.weights[i]), 0
		}
	}
	if d.Q == nil {
		return k.weights, total
	}
	k.taken = tile.Resized(k.taken, len(k.weights))
	clear(k.taken)
	for i, token := range p.ids {
		if k.weights[i] > 0 {
			k.taken[i] = q(token)
		}
	}
	return k.weights, k.set.Subtract(k.weights, k.taken, d.Beta)
}

func inLanes(n int) int { return (n + tile.Lanes - 1) &^ (tile.Lanes - 1) }
