package sparse

import (
	"math/bits"
	"slices"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Row is the law of a sparse row, written out. It is reused from one row to the next.
type Row struct {
	// ids belong to the caller.
	ids []int32
	// values, which are not flushed, and weights go with the ids. They are padded to whole blocks with -∞ and 0.
	values  []float32
	weights []uint32
	// index is empty, or a hash table of the ids: each one's position plus one.
	index []int32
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

func (r *Row) position(token int32) int {
	if len(r.index) > 0 {
		return int(*r.slot(token)) - 1
	}
	return slices.Index(r.ids, token)
}

// Index prepares the row for many look-ups.
func (r *Row) Index() {
	if len(r.index) > 0 {
		return
	}
	r.index = tile.Resized(r.index, 4<<bits.Len(uint(len(r.ids))))
	clear(r.index)
	for i, token := range r.ids {
		*r.slot(token) = int32(i + 1)
	}
}

// slot returns the slot that holds a token, or the empty one where it belongs.
func (r *Row) slot(token int32) *int32 {
	for at := uint64(token) * 0x9e3779b97f4a7c15 >> 32; ; at++ {
		if slot := &r.index[at&uint64(len(r.index)-1)]; *slot == 0 || r.ids[*slot-1] == token {
			return slot
		}
	}
}
