package ascend

import (
	"math"

	"github.com/draftgate/draftgate/device/internal/staging"
)

// The types in this file have the layout that kernels/ascend/item.h reads.

type pass uintptr

const (
	surveyPass pass = iota
	measurePass
	residualPass
)

const (
	logitsKind = iota
	lenientKind
	probsKind
)

const limbs, pivotCount = 3, 8

// patch is a number that replaces a token's value or weight.
type patch struct {
	token  int32
	number float32
}

// lawTile is one tile of a law. Its addresses point at the tile's first token.
type lawTile struct {
	values, mask, allowed, patches uint64
	patchCount, first, count       uint32
	dtype, kind                    uint32
	top, scale, cutoff             float32
}

type item struct {
	p, q       lawTile
	fixed      uint64
	fixedCount uint32
	beta       float32
	// repeats is how many best tokens a survey finds, or how many pivots are measured.
	repeats     uint32
	byWeight    uint32
	highest     float32
	keepWeights uint32
	pivots      [pivotCount]float32
}

// results holds the words of each item of a pass, and hands them out in order.
type results struct {
	words  []uint32
	stride int
}

func (r *results) next() (words []uint32) {
	words, r.words = r.words[:r.stride], r.words[r.stride:]
	return words
}

// runPass runs the items that have gathered, each of which gives at most so many words.
func (r *runner) runPass(p pass, words int) (results, error) {
	const lineWords = 16
	items, stride := r.items, ceilDiv(words, lineWords)*lineWords
	if r.items = r.items[:0]; len(items) == 0 {
		return results{}, nil
	}
	got, err := r.run(r.launchers.pass, len(items), staging.Bytes(items), len(items)*stride,
		uintptr(len(items)), uintptr(stride), uintptr(r.chip.capacity(passTokenBytes)), uintptr(p))
	return results{got, stride}, err
}

// total joins limbs, each of which is a whole number of either sign.
func total(words []uint32) uint64 {
	var sum int64
	for _, word := range words[:limbs] {
		sum += int64(math.Float32frombits(word))
	}
	return uint64(sum)
}
