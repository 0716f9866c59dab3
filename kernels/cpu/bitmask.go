package cpu

import (
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// noBits is the mask of a tile that lies beyond a narrow one.
var noBits [tileBlocks * tile.MaskBytes]byte

// ApplyBitmask does a job that has at least one row of at least one logit. Threads share it by tiles, whatever its shape.
func (k *Kernels) ApplyBitmask(job rowop.Bitmask) {
	k.bitmask = job
	rows, tilesPerRow := k.bitmaskShape()
	// Masking a tile is about half the work of any other pass over it.
	k.pass.parts = k.prepareParts(rows * tilesPerRow / (2 * leastTilesPerPart))
	k.runParts(k.pass.parts, k.doBitmask)
	k.bitmask = rowop.Bitmask{}
}

func (k *Kernels) bitmaskShape() (rows, tilesPerRow int) {
	job := &k.bitmask
	rows = job.Logits.Rows
	if job.Rows != nil {
		rows = len(job.Rows)
	}
	return rows, (job.Logits.Width + tileTokens - 1) / tileTokens
}

// maskPart numbers the tiles of all the rows in one sequence, and does one part of that.
func (k *Kernels) maskPart(part int) {
	job := &k.bitmask
	size := job.Logits.Data.Type().Size()
	rows, tilesPerRow := k.bitmaskShape()
	next := part * rows * tilesPerRow / k.pass.parts
	end := (part + 1) * rows * tilesPerRow / k.pass.parts
	for next < end {
		row := next / tilesPerRow
		if job.Rows != nil {
			row = int(job.Rows[row])
		}
		firstTile := next % tilesPerRow
		tiles := min(tilesPerRow-firstTile, end-next)
		next += tiles

		from := firstTile * tileTokens
		to := min(from+tiles*tileTokens, job.Logits.Width)
		values := job.Logits.Row(row).Bytes()[from*size : to*size]
		mask := job.Mask.Row(row).Bytes()
		mask = mask[:min((to+7)/8, len(mask))]
		k.maskStretch(k.scratch[part], values, dropFirst(mask, from/8))
	}
}

// maskStretch masks part of a row, from the start of a block. Its mask may end anywhere.
func (k *Kernels) maskStretch(s *scratch, values, mask []byte) {
	noteWrite(values)
	noteRead(mask)
	dtype := k.bitmask.Logits.Data.Type()
	forbid := k.set.Format(dtype).Forbid
	absent := tile.LayoutOf(dtype).Absent
	blockBytes := tile.Block * dtype.Size()
	for len(values) > 0 {
		bits := mask
		if len(mask) == 0 {
			bits = noBits[:]
		}
		blocks := min(len(values)/blockBytes, len(bits)/tile.MaskBytes)
		if blocks > 0 {
			forbid(values[:blocks*blockBytes], bits, absent)
		} else {
			// The row or the mask ends inside this block, so the kernel works on a copy.
			blocks = 1
			block := s.tail.values[:blockBytes]
			clear(s.tail.mask[:])
			copy(s.tail.mask[:], mask)
			copy(block, values)
			forbid(block, s.tail.mask[:], absent)
			copy(values, block)
		}
		values = dropFirst(values, blocks*blockBytes)
		mask = dropFirst(mask, blocks*tile.MaskBytes)
	}
}

// dropFirst returns what is left of data after up to n bytes.
func dropFirst(data []byte, n int) []byte { return data[min(n, len(data)):] }
