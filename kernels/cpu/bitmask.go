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
	rows, tiles := k.bitmaskShape()
	k.pass.parts = k.partsFor(rows * tiles / (2 * leastTilesPerPart))
	k.share(k.pass.parts, k.doBitmask)
	k.bitmask = rowop.Bitmask{}
}

func (k *Kernels) bitmaskShape() (rows, tilesPerRow int) {
	if rows = k.bitmask.Logits.Rows; k.bitmask.Rows != nil {
		rows = len(k.bitmask.Rows)
	}
	return rows, (k.bitmask.Logits.Width + tileTokens - 1) / tileTokens
}

func (k *Kernels) maskPart(part int) {
	job := &k.bitmask
	rows, tiles := k.bitmaskShape()
	size := job.Logits.Data.Type().Size()
	for at, end := part*rows*tiles/k.pass.parts, (part+1)*rows*tiles/k.pass.parts; at < end; {
		i, first := at/tiles, at%tiles
		n := min(tiles-first, end-at)
		if at += n; job.Rows != nil {
			i = int(job.Rows[i])
		}
		from, to := first*tileTokens, min((first+n)*tileTokens, job.Logits.Width)
		mask := job.Mask.Row(i).Bytes()
		k.maskRun(k.scratch[part], job.Logits.Row(i).Bytes()[from*size:to*size], mask[min(from/8, len(mask)):min((to+7)/8, len(mask))])
	}
}

// maskRun masks part of a row, from the start of a block. Its mask may end anywhere.
func (k *Kernels) maskRun(s *scratch, values, mask []byte) {
	noteWrite(values)
	noteRead(mask)
	dtype := k.bitmask.Logits.Data.Type()
	forbid, absent, blockBytes := k.set.Format(dtype).Forbid, tile.LayoutOf(dtype).Absent, tile.Block*dtype.Size()
	for len(values) > 0 {
		bits := mask
		if len(mask) == 0 {
			bits = noBits[:]
		}
		blocks := min(len(values)/blockBytes, len(bits)/tile.MaskBytes)
		if blocks > 0 {
			forbid(values[:blocks*blockBytes], bits, absent)
		} else {
			blocks, s.tailCopy.mask = 1, [tile.MaskBytes]byte{}
			block := s.tailCopy.values[:blockBytes]
			copy(s.tailCopy.mask[:], mask)
			copy(block, values)
			forbid(block, s.tailCopy.mask[:], absent)
			copy(values, block)
		}
		values, mask = values[min(blocks*blockBytes, len(values)):], mask[min(blocks*tile.MaskBytes, len(mask)):]
	}
}
