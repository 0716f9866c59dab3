package ascend

import (
	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func (n *npu) ApplyBitmask(job rowop.Bitmask) error {
	return n.inContext(func() error {
		return n.stream.area.MaskInParts(&job, func(first, count int) error { return n.runner.maskRows(&job, first, count) })
	})
}

// maskRows gives the kernel the address of each row, so neither indices nor odd widths need a padded copy.
func (r *runner) maskRows(job *rowop.Bitmask, first, count int) error {
	r.addresses = r.addresses[:0]
	for i := range count {
		index := staging.RowIndex(job, first+i)
		logits, mask := job.Logits.Row(index), job.Mask.Row(index)
		r.addresses = append(r.addresses, r.area.Locate(&logits), r.area.Locate(&mask))
	}
	rows := r.area.Place(staging.Bytes(r.addresses), 8)
	if err := r.area.Flush(); err != nil {
		return err
	}
	width := job.Logits.Width
	tiles := r.chip.tiling(count, width, bitmaskTokenBytes).tiles
	err := r.launch(r.launchers.bitmask, uintptr(r.chip.blocks(count*tiles)), r.id, uintptr(rows), uintptr(count), uintptr(tiles),
		uintptr(r.chip.capacity(bitmaskTokenBytes)), uintptr(job.Logits.Data.Type()), uintptr(width), uintptr(min(width, 32*job.Mask.Width)))
	if err != nil {
		return err
	}
	if err := r.Wait(); err != nil || job.Logits.Data.Device() != "" {
		return err
	}
	// ACL writes only pinned memory, so that a fault in the caller's is one that Go can recover from.
	for i := range count {
		row := job.Logits.Row(staging.RowIndex(job, first+i)).Bytes()
		for done := 0; done < len(row); done += len(r.bounce) {
			if err := r.download(r.bounce[:min(len(r.bounce), len(row)-done)], r.addresses[2*i]+uint64(done)); err != nil {
				return err
			}
			copy(row[done:], r.bounce)
		}
	}
	return nil
}
