package cpu

import (
	"encoding/binary"
	"math"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

const leastNormal = 0x1p-126

// findings is what the summary of a law found out about its blocks, for the law's
// later jobs. Its size depends on the row's width alone, and it refers to nothing of the caller's.
type findings struct {
	// maxima has each block's largest value, not flushed, and can be [padded].
	maxima []float32
	// maximaAreBounds is set if penalties may have taken a block's values below its entry in maxima.
	maximaAreBounds bool
	// seenBelow is empty, or has for each block how many entries of the history lie below it.
	seenBelow []int32
	// hasInvalid is set if a lenient law has invalid elements, which every load must then remove.
	hasInvalid bool
	// sums holds the law's weights, if hasSums is set.
	sums    tileSums
	hasSums bool
}

// row is a law as blocks, for the length of one job.
type row struct {
	*findings
	law    *rowop.Law
	set    *tile.Set
	format *tile.Format

	// values and mask hold the first wholeBlocks blocks. Mask is nil if it allows all.
	values, mask []byte
	wholeBlocks  int
	// tail holds one more block, if the row or a mask ends inside it. No token lies beyond.
	tail tailBlock
	// blocks counts the whole blocks and the tail.
	blocks int
	// bothMasks is the memory of mask for a law that has two. It is kept from one job to the next.
	bothMasks []byte

	// following is the row that is read next, to be prefetched while this one is weighed.
	following []byte
}

// tailBlock is a copy of a block that is not whole, so that no kernel reads past an end.
// Its mask forbids what lies beyond that end.
type tailBlock struct {
	values [4 * tile.Block]byte
	mask   [tile.MaskBytes]byte
}

// onlyBlock lists the block of a tailBlock.
var onlyBlock = []int32{0}

// open makes r the row of a law.
func (r *row) open(set *tile.Set, law *rowop.Law, found *findings) {
	r.findings = found
	r.law = law
	r.set = set
	r.format = set.Format(law.Values.Type())
	r.following = nil
	r.values = law.Values.Bytes()
	noteRead(r.values)

	tokens := law.Values.Len()
	masked := r.openMask()
	if masked {
		tokens = min(tokens, 8*len(r.mask))
	}
	r.wholeBlocks = tokens / tile.Block
	r.blocks = r.wholeBlocks
	if rest := tokens % tile.Block; rest > 0 {
		r.copyTail(rest, masked)
		r.blocks++
	}
}

// openMask sets the mask from the law's two, and reports whether it has any. A mask of no words forbids every token.
func (r *row) openMask() (masked bool) {
	law := r.law
	noteRead(law.Mask.Bytes())
	switch {
	case law.Mask.IsNull():
		r.mask = law.Allowed.Bytes()
		return !law.Allowed.IsNull()
	case law.Allowed.IsNull():
		r.mask = law.Mask.Bytes()
	default:
		r.bothMasks = intersect(r.bothMasks, law.Mask.Bytes(), law.Allowed.Bytes())
		r.mask = r.bothMasks
	}
	return true
}

// copyTail fills the tail with the tokens that follow the whole blocks.
func (r *row) copyTail(tokens int, masked bool) {
	size := r.law.Values.Type().Size()
	start := r.wholeBlocks * tile.Block * size
	copy(r.tail.values[:], r.values[start:start+tokens*size])
	r.tail.mask = firstBits(tokens)
	if !masked {
		return
	}
	bits := r.mask[r.wholeBlocks*tile.MaskBytes:]
	for i := range (tokens + 7) / 8 {
		r.tail.mask[i] &= bits[i]
	}
}

func (r *row) close() {
	r.law = nil
	r.values = nil
	r.mask = nil
	r.following = nil
}

// resetFindings forgets the law that had the slot before.
func (r *row) resetFindings() {
	r.maximaAreBounds = false
	r.hasInvalid = false
	r.hasSums = false
	r.maxima = tile.Resized(r.maxima, r.blocks+tile.Block)[:r.blocks]
	fillPadding(r.maxima)
	r.indexSeen()
}

// firstBits returns the mask of a block that allows its first n tokens.
func firstBits(n int) (mask [tile.MaskBytes]byte) {
	// A shift by 64 or more gives 0, and so a word of all ones.
	binary.LittleEndian.PutUint64(mask[:], 1<<n-1)
	binary.LittleEndian.PutUint64(mask[8:], 1<<max(n-64, 0)-1)
	return mask
}

// intersect overwrites both with the bits that two masks of whole 32-bit words share.
func intersect(both, a, b []byte) []byte {
	both = tile.Resized(both, min(len(a), len(b)))
	for i := 0; i < len(both); i += 4 {
		word := binary.LittleEndian.Uint32(a[i:]) & binary.LittleEndian.Uint32(b[i:])
		binary.LittleEndian.PutUint32(both[i:], word)
	}
	return both
}

// allowsAny reports whether a mask has a bit in a whole block.
func allowsAny(mask []byte, block int) bool {
	bits := mask[block*tile.MaskBytes:][:tile.MaskBytes]
	return binary.LittleEndian.Uint64(bits)|binary.LittleEndian.Uint64(bits[8:]) != 0
}

// seemsSparse guesses, from a few of a mask's first blocks, whether it pays to look for those that it forbids entirely.
func seemsSparse(mask []byte, blocks int) bool {
	const probes = 8
	blocks = min(blocks, len(mask)/tile.MaskBytes)
	if blocks < probes {
		return false
	}
	forbidden := 0
	for i := range probes {
		forbidden += tile.One(!allowsAny(mask, middleOfShare(i, probes, blocks)))
	}
	return forbidden > 1
}

// middleOfShare cuts n things into equal shares, and returns the middle of share i.
func middleOfShare(i, shares, n int) int { return (2*i + 1) * n / (2 * shares) }

// bytesToPrefetch returns the memory of a law's row if all of it is likely to be read.
func bytesToPrefetch(law *rowop.Law) []byte {
	blocks := law.Values.Len() / tile.Block
	if seemsSparse(law.Mask.Bytes(), blocks) || seemsSparse(law.Allowed.Bytes(), blocks) {
		return nil
	}
	return law.Values.Bytes()
}

// blocksFrom overwrites list with the blocks that may hold a value of least or more.
func (r *row) blocksFrom(list []int32, least float32) []int32 {
	if least >= -leastNormal && least <= leastNormal {
		// A subnormal counts as 0, and any penalty raises the negative normal next to them to 0.
		least = -leastNormal
	}
	// A block of only -∞ is never listed, and so neither is the padding.
	least = max(least, -math.MaxFloat32)
	maxima := padded(r.maxima)
	list = tile.Resized(list, len(maxima))
	return list[:r.set.IndicesFrom(list, maxima, least)]
}

// load returns the law's values in up to a tile of blocks, which may lie beyond its end.
// They lie in the scratch, until its next load.
func (r *row) load(s *scratch, blocks []int32) []float32 {
	values := s.values[:len(blocks)*tile.Block]
	whole := len(blocks)
	for whole > 0 && int(blocks[whole-1]) >= r.wholeBlocks {
		whole--
	}
	r.format.Decode(values, r.values, r.mask, blocks[:whole])
	for i := whole; i < len(blocks); i++ {
		out := values[i*tile.Block:][:tile.Block]
		if int(blocks[i]) < r.blocks {
			r.format.Decode(out, r.tail.values[:], r.tail.mask[:], onlyBlock)
		} else {
			fillAbsent(out)
		}
	}
	if r.hasInvalid {
		removeInvalid(values, r.law.Kind)
	}
	if !r.law.Edits.None() {
		r.edit(s, values, blocks)
	}
	return values
}

func removeInvalid(values []float32, kind rowop.Kind) {
	for i, x := range values {
		if !tile.IsValid(x, kind) {
			values[i] = rowop.Absent
		}
	}
}
