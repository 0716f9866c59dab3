package cpu

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/cpu/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Weigh implements [rowop.Weigher], for the sparse rows that the rules keep on the host.
func (k *Kernels) Weigh(law *rowop.Law, entries []rowop.TokenValue, room []uint32) (weights []uint32, total uint64) {
	size := (len(entries) + tile.Block - 1) / tile.Block * tile.Block
	k.listedValues, weights = slices.Grow(k.listedValues[:0], size)[:size], slices.Grow(room[:0], size)[:size]
	values, padding := k.listedValues, rowop.Absent
	for i, e := range entries {
		values[i] = e.Value
	}
	if law.Kind == rowop.Probs {
		padding = 0
	}
	for i := len(entries); i < size; i++ {
		values[i] = padding
	}
	if law.Kind == rowop.Probs {
		return weights[:len(entries)], k.set.WeighProbs(weights, values, rowop.ProbScale(law.Max), nil, 0)
	}
	return weights[:len(entries)], k.set.WeighLogits(weights, values, law.Max, law.Scale, law.Cutoff, nil, 0)
}
