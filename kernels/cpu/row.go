package cpu

import (
	"encoding/binary"
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

const leastNormal = 0x1p-126

// row is a law as blocks, and what its summary found out about them.
type row struct {
	law    *rowop.Law
	set    *tile.Set
	format *tile.Format

	// values and mask hold the blocks below whole. Mask is nil if it allows all.
	values, mask []byte
	whole        int
	// tail holds one more block, if the row or a mask ends inside it. No token lies beyond.
	tail tailBlock
	// bothMasks is the memory of mask for a law that has two.
	bothMasks []byte

	// maxima has each block's largest value, not flushed, and can be [padded].
	maxima []float32
	// loose is set if penalties may have taken a block's values below its entry in maxima.
	loose bool
	// seenBelow is empty, or has for each block how many entries of the history lie below it.
	seenBelow []int32
	// dirty is set if a lenient law has invalid elements.
	dirty bool
	// tally holds the law's weights, once tallied is set.
	tally   tally
	tallied bool
	// following is the row that is read next, to be fetched while this one is weighed.
	following []byte
}

// tailBlock is a copy of a block that is not whole, so that no kernel reads past an end.
type tailBlock struct {
	values [4 * tile.Block]byte
	mask   [tile.MaskBytes]byte
}

// onlyBlock lists the block of a tailBlock.
var onlyBlock = []int32{0}

// open makes r the row of a law.
func (r *row) open(set *tile.Set, law *rowop.Law) {
	r.law, r.set, r.format = law, set, set.Format(law.Values.Type())
	r.loose, r.dirty, r.tallied, r.following = false, false, false, nil
	r.values, r.mask = law.Values.Bytes(), law.Mask.Bytes()
	noteRead(r.values)
	noteRead(r.mask)
	switch {
	case law.Mask.IsNull():
		r.mask = law.Allowed.Bytes()
	case !law.Allowed.IsNull():
		r.bothMasks = intersect(r.bothMasks, r.mask, law.Allowed.Bytes())
		r.mask = r.bothMasks
	}
	tokens, masked := law.Values.Len(), !law.Mask.IsNull() || !law.Allowed.IsNull()
	if masked {
		tokens = min(tokens, 8*len(r.mask))
	}
	r.whole = tokens / tile.Block
	blocks, rest := r.whole, tokens%tile.Block
	if rest > 0 {
		blocks++
		size := law.Values.Type().Size()
		copy(r.tail.values[:], r.values[r.whole*tile.Block*size:tokens*size])
		r.tail.mask = firstBits(rest)
		if masked {
			for i := range (rest + 7) / 8 {
				r.tail.mask[i] &= r.mask[r.whole*tile.MaskBytes+i]
			}
		}
	}
	r.maxima = tile.Resized(r.maxima, blocks+tile.Block)[:blocks]
	fillAbsent(padded(r.maxima)[blocks:])
	r.indexSeen()
}

func firstBits(n int) (mask [tile.MaskBytes]byte) {
	binary.LittleEndian.PutUint64(mask[:], 1<<n-1)
	binary.LittleEndian.PutUint64(mask[8:], 1<<max(n-64, 0)-1)
	return mask
}

func intersect(both, a, b []byte) []byte {
	both = tile.Resized(both, min(len(a), len(b)))
	for i := 0; i < len(both); i += 4 {
		binary.LittleEndian.PutUint32(both[i:], binary.LittleEndian.Uint32(a[i:])&binary.LittleEndian.Uint32(b[i:]))
	}
	return both
}

// allowsAny reports whether the mask has a bit in a whole block.
func (r *row) allowsAny(block int) bool {
	bits := r.mask[block*tile.MaskBytes:][:tile.MaskBytes]
	return binary.LittleEndian.Uint64(bits)|binary.LittleEndian.Uint64(bits[8:]) != 0
}

// seemsSparse guesses from a few blocks whether it pays to look for those that the mask forbids entirely.
func (r *row) seemsSparse() bool {
	const probes = 8
	if r.mask == nil || r.whole < probes {
		return false
	}
	live := 0
	for i := range probes {
		live += tile.One(r.allowsAny((2*i + 1) * r.whole / (2 * probes)))
	}
	return live < probes-1
}

// bytesToStream returns the row's memory if all of it is likely to be read.
func (r *row) bytesToStream() []byte {
	if r.seemsSparse() {
		return nil
	}
	return r.values[:r.whole*tile.Block*r.law.Values.Type().Size()]
}

// blocksFrom overwrites list with the blocks that may hold a value of least or more.
func (r *row) blocksFrom(list []int32, least float32) []int32 {
	if least >= -leastNormal && least <= leastNormal {
		// A subnormal counts as 0, and any penalty raises the negative normal next to them to 0.
		least = -leastNormal
	}
	maxima := padded(r.maxima)
	list = tile.Resized(list, len(maxima))
	return list[:r.set.Reaching(list, maxima, max(least, -math.MaxFloat32))]
}

// wholeOf returns the listed blocks that are whole.
func (r *row) wholeOf(blocks []int32) []int32 {
	for len(blocks) > 0 && int(blocks[len(blocks)-1]) >= r.whole {
		blocks = blocks[:len(blocks)-1]
	}
	return blocks
}

// load returns the law's values in up to a tile of blocks, which may lie beyond its end.
func (r *row) load(s *scratch, blocks []int32) []float32 {
	values, whole := s.values[:len(blocks)*tile.Block], r.wholeOf(blocks)
	r.format.Decode(values, r.values, r.mask, whole)
	for i := len(whole); i < len(blocks); i++ {
		if out := values[i*tile.Block:][:tile.Block]; int(blocks[i]) < len(r.maxima) {
			r.format.Decode(out, r.tail.values[:], r.tail.mask[:], onlyBlock)
		} else {
			fillAbsent(out)
		}
	}
	if r.dirty {
		least := tile.LeastValid(r.law.Kind)
		for i, x := range values {
			if !(x >= least && x <= math.MaxFloat32) {
				values[i] = rowop.Absent
			}
		}
	}
	if !r.law.Edits.None() {
		r.edit(s, values, blocks)
	}
	return values
}
