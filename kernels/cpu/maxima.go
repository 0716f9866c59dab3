package cpu

import (
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// findMaxima sets the maximum of each block from the elements and the mask, without the edits.
// An invalid element counts as larger than any other, so this is the check for those too.
func (k *Kernels) findMaxima(r *row) {
	blocks := k.firstBlocks(r.wholeBlocks)
	if seemsSparse(r.mask, r.wholeBlocks) {
		blocks = k.allowedBlocks(r)
		fillAbsent(r.maxima)
	}
	k.runPass(pass{row: r, blocks: blocks, step: (*Kernels).findMaximaPart})
	if r.blocks > r.wholeBlocks {
		r.format.Maxima(r.maxima[r.wholeBlocks:], r.tail.values[:], r.tail.mask[:], onlyBlock, r.negativeLimit())
	}
}

func (k *Kernels) findMaximaPart(_ *scratch, blocks []int32) {
	r := k.pass.row
	r.format.Maxima(r.maxima, r.values, r.mask, blocks, r.negativeLimit())
}

func (r *row) negativeLimit() uint32 { return tile.NegativeLimit(r.law.Values.Type(), r.law.Kind) }

// allowedBlocks lists the whole blocks in which the mask allows a token.
func (k *Kernels) allowedBlocks(r *row) []int32 {
	k.listed = tile.Resized(k.listed, r.wholeBlocks)
	list, mask := k.listed, r.mask
	// Each block is written, and the next overwrites it unless it counts. A branch would be mispredicted.
	n := 0
	for block := range list {
		list[n] = int32(block)
		n += tile.One(allowsAny(mask, block))
	}
	return list[:n]
}

// correctMaxima makes the maxima of some blocks exact, edits included. The law must be valid.
func (k *Kernels) correctMaxima(r *row, blocks []int32) {
	k.runPass(pass{row: r, blocks: blocks, step: (*Kernels).correctMaximaPart})
}

// blocksOfTile lists the blocks of a loaded tile.
var blocksOfTile = [tileBlocks]int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}

func (k *Kernels) correctMaximaPart(s *scratch, blocks []int32) {
	r := k.pass.row
	for i := range tilesIn(blocks) {
		some := tileOf(blocks, i)
		k.maximaOfValues(s.maxima, r.load(s, some), blocksOfTile[:len(some)], rowop.Logits)
		for j, block := range some {
			r.maxima[block] = s.maxima[j]
		}
	}
}

// maximaOfValues finds the maxima of some blocks of decoded values.
func (k *Kernels) maximaOfValues(out, values []float32, blocks []int32, kind rowop.Kind) {
	k.set.Float32.Maxima(out, kernels.Float32Row(values).Bytes(), nil, blocks, tile.NegativeLimit(kernels.Float32, kind))
}

// largestMaximum returns the largest of a row's maxima, and whether all are valid in a kind of law.
func (k *Kernels) largestMaximum(r *row, kind rowop.Kind) (largest float32, valid bool) {
	// The kernel reduces each whole block of maxima to one peak. The rest are peaks as they are.
	whole := len(r.maxima) / tile.Block
	k.peaks = tile.Resized(k.peaks, whole)
	k.maximaOfValues(k.peaks, r.maxima, k.firstBlocks(whole), kind)
	k.peaks = append(k.peaks, r.maxima[whole*tile.Block:]...)

	largest = rowop.Absent
	for _, x := range k.peaks {
		if !tile.IsValid(x, kind) {
			return rowop.Absent, false
		}
		if x > largest {
			largest = x
		}
	}
	return rowop.Flush(largest), true
}

// findInvalid returns the first invalid token. If bans or leniency excuse them all, it corrects the maxima and returns -1.
func (k *Kernels) findInvalid(r *row) int32 {
	k.listed = k.listed[:0]
	for block, x := range r.maxima {
		if tile.IsValid(x, r.law.Kind) {
			continue
		}
		k.listed = append(k.listed, int32(block))
		if r.law.Lenient {
			continue
		}
		for i := range tile.Block {
			token := int32(block*tile.Block + i)
			if _, valid := r.law.ValueAt(token); !valid {
				return token
			}
		}
	}
	r.hasInvalid = r.law.Lenient
	k.correctMaxima(r, k.listed)
	return -1
}

// largestEdited returns the largest value, after the edits, of a law that was found valid.
// It is not ok if an invalid element has appeared since.
func (k *Kernels) largestEdited(r *row) (largest float32, ok bool) {
	k.correctEditedMaxima(r)
	bound, ok := k.largestMaximum(r, rowop.Logits)
	if !r.maximaAreBounds || bound == rowop.Absent {
		return bound, ok
	}
	// What the block with the highest bound really holds rules out most of the others.
	k.listed = r.blocksFrom(k.listed, bound)
	k.correctMaxima(r, k.listed[:1])
	toBeat := rowop.Flush(r.maxima[k.listed[0]])
	k.listed = r.blocksFrom(k.listed, toBeat)
	k.correctMaxima(r, k.listed)
	return k.largestMaximum(r, rowop.Logits)
}
