package cuda

import (
	"cmp"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func (g *gpu) ApplyBitmask(job rowop.Bitmask) error {
	return g.inContext(func() error {
		return g.runner.area.MaskInParts(&job, func(first, count int) error { return g.runner.maskRows(&job, first, count) })
	})
}

func pitchBytes(m *kernels.Matrix) uint64 { return uint64(m.Pitch() * m.Data.Type().Size()) }

// maskRows masks a run of the job's rows.
func (r *runner) maskRows(job *rowop.Bitmask, first, count int) (err error) {
	const threads = 128
	dtype, p := job.Logits.Data.Type(), &r.bitmask
	p.width, p.maskWords, p.dtype = uint32(job.Logits.Width), maskWords(job.Mask.Width), dtype
	p.tiles = uint32(ceilDiv(job.Logits.Width*dtype.Size(), threads*bitmaskThreadBytes))

	onHost := job.Logits.Data.Device() == ""
	if job.Rows == nil && !onHost && job.Mask.Data.Device() != "" {
		p.first = maskedRow{logits: job.Logits.Data.Addr(), mask: job.Mask.Data.Addr()}
		p.logitsPitch, p.maskPitch = pitchBytes(&job.Logits), pitchBytes(&job.Mask)
	} else if err := r.listRows(job, first, count); err != nil {
		return err
	}
	var done mapped
	blocks := count * int(p.tiles)
	if !onHost && blocks <= selfReportingBlocks {
		if done, err = r.take(1); err != nil {
			return err
		}
	}
	p.done = expect(done).addr
	if err := r.enqueue(r.applyBitmask, blocks, geometry{threads: threads, clusterBlocks: 1}, unsafe.Pointer(p)); err != nil {
		return err
	}
	if p.done != 0 {
		return r.await(done.words)
	}
	for i := 0; onHost && i < count; i++ {
		if err := r.fetch(job.Logits.Row(staging.RowIndex(job, first+i)).Bytes(), r.maskedRows[i].logits); err != nil {
			return err
		}
	}
	return r.Wait()
}

// listRows gives the kernel the address of each row.
func (r *runner) listRows(job *rowop.Bitmask, first, count int) error {
	r.bitmask.first, r.maskedRows = maskedRow{}, r.maskedRows[:0]
	for i := range count {
		index := staging.RowIndex(job, first+i)
		logits, mask := job.Logits.Row(index), job.Mask.Row(index)
		r.maskedRows = append(r.maskedRows, maskedRow{logits: r.area.Locate(&logits), mask: r.area.Locate(&mask)})
	}
	if err := r.area.Flush(); err != nil {
		return err
	}
	if r.bitmask.listed = 0; copy(r.bitmask.few[:], r.maskedRows) == count {
		return nil
	}
	room, err := r.take(2 * count)
	copy(staging.Bytes(room.words), staging.Bytes(r.maskedRows))
	r.bitmask.listed = room.addr
	return err
}

// fetch copies device memory to the host after the stream's work. The driver
// writes only the bounce buffer, so that a fault in data is one that Go can recover from.
func (r *runner) fetch(data []byte, addr uint64) error {
	bounce := staging.Bytes(r.bounce.words)
	for done := 0; done < len(data); done += len(bounce) {
		r.fetchArgs = [...]uintptr{uintptr(r.bounce.addr), uintptr(addr) + uintptr(done), uintptr(min(len(bounce), len(data)-done)), r.id[0]}
		if err := cmp.Or(r.check(r.download.name, r.download.status(r.fetchArgs[:])), r.Wait()); err != nil {
			return err
		}
		copy(data[done:], bounce)
	}
	return nil
}
