package sparse

import (
	"math/bits"
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Row is the law of a sparse row, written out. It is reused from one row to the next.
// It holds copies, so a caller who rewrites the row cannot make its operations disagree.
type Row struct {
	ids []int32
	// values, which are not flushed, and weights go with the ids. They are padded to whole blocks with -∞ and 0.
	values  []float32
	weights []uint32
	// index is empty, or a hash table of the ids: each one's position plus one.
	index []int32
}

// open makes r the row of a law, with its values and weights still to be filled in.
func (r *Row) open(l *rowop.Law) {
	l.Summary = rowop.Summary{Invalid: -1, Max: rowop.Absent, Cutoff: rowop.Absent}
	r.ids = append(r.ids[:0], l.Values.IDs()...)
	r.index = r.index[:0]
	size := tile.InBlocks(len(r.ids))
	r.values = tile.Resized(r.values, size)
	r.weights = tile.Resized(r.weights, size)
}

// Value returns a token's value in the law.
func (r *Row) Value(token int32) float32 {
	if i := r.position(token); i >= 0 {
		return rowop.Flush(r.values[i])
	}
	return rowop.Absent
}

// Weight returns a token's weight in a law that has weights.
func (r *Row) Weight(token int32) uint32 {
	if i := r.position(token); i >= 0 {
		return r.weights[i]
	}
	return 0
}

// Weights returns the weight of each id. They stay the row's.
func (r *Row) Weights() []uint32 { return r.weights[:len(r.ids)] }

// position returns where a token is among the ids, or -1.
func (r *Row) position(token int32) int {
	if len(r.index) > 0 {
		return int(*r.bucket(token)) - 1
	}
	return slices.Index(r.ids, token)
}

// Index prepares the row for many look-ups.
func (r *Row) Index() {
	if len(r.index) > 0 {
		return
	}
	// The table's size is a power of two, and it is at most a quarter full.
	r.index = tile.Resized(r.index, 4<<bits.Len(uint(len(r.ids))))
	clear(r.index)
	for i, token := range r.ids {
		*r.bucket(token) = int32(i + 1)
	}
}

// bucket returns the entry of the index that holds a token, or the empty one where it belongs.
func (r *Row) bucket(token int32) *int32 {
	// This is Fibonacci hashing, with linear probing.
	const goldenRatio = 0x9e3779b97f4a7c15
	for at := (uint64(token) * goldenRatio) >> 32; ; at++ {
		entry := &r.index[at&uint64(len(r.index)-1)]
		if *entry == 0 || r.ids[*entry-1] == token {
			return entry
		}
	}
}
