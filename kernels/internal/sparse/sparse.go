// Package sparse does the row operations on sparse rows. They are short, so
// this is on the host whatever the device. Each result is what [rowop.Plain]
// gives for the dense row that has the same values.
//
// A row's ids come in any order, and it is never sorted. A cut-off or a drawn
// token is found by bisection instead, with one vector sum for each of its bits.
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
	// everyBlock counts from 0.
	everyBlock        []int32
	maxima            []float32
	keys              []int32
	weights, qWeights []uint32
	best              rowop.List
	// groups and field are for a race.
	groups []uint64
	field  tile.Field

	// stamps holds, for each class of ids, the stamp of the last row that had one.
	// A new stamp for each row saves clearing them.
	stamps []uint8
	stamp  uint8
}

// New returns the kernels of the named instruction set or, for any other name, of the best.
func New(set string) *Kernels {
	sets := tile.Sets()
	for _, s := range sets {
		if s.Name == set {
			return &Kernels{set: s}
		}
	}
	return &Kernels{set: sets[0]}
}

// FirstBadID looks for an id that is outside the vocabulary or repeats an earlier one.
func (k *Kernels) FirstBadID(ids []int32, vocab int) (id int32, found bool) {
	if len(ids) == 0 {
		return 0, false
	}
	// An id's class is its low bits. With 4n² classes two ids seldom share one, and the
	// table of a short row stays in the nearest cache.
	classes := 1 << bits.Len(uint(min(vocab, 4*len(ids)*len(ids))-1))
	stamps, stamp := k.newStamp(classes)
	for i, id := range ids {
		if uint(id) >= uint(vocab) {
			return id, true
		}
		last := &stamps[int(id)&(len(stamps)-1)]
		if *last == stamp && slices.Contains(ids[:i], id) {
			return id, true
		}
		*last = stamp
	}
	return 0, false
}

// newStamp returns the stamps of so many classes, and one that none of them has.
func (k *Kernels) newStamp(classes int) (stamps []uint8, stamp uint8) {
	if len(k.stamps) < classes {
		k.stamps = make([]uint8, classes)
	}
	k.stamp++
	if k.stamp == 0 {
		clear(k.stamps)
		k.stamp++
	}
	return k.stamps[:classes], k.stamp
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

// Rank fills in the result of a job on a row's law.
func (k *Kernels) Rank(r *Row, job *rowop.Rank) {
	job.Count = 0
	for _, x := range r.values[:len(r.ids)] {
		job.Count += int32(tile.One(rowop.Flush(x) >= job.Value))
	}
}

// resizeKeys makes room for a key for each entry of a row, and for the padding that bisection needs.
func (k *Kernels) resizeKeys(r *Row) []int32 {
	k.keys = tile.Resized(k.keys, (len(r.ids)+tile.KeyMultiple-1)/tile.KeyMultiple*tile.KeyMultiple)
	return k.keys
}
