package cuda

import (
	"math"
	"sync"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

const (
	bitmaskThreads = 128
	// bitmaskTileBytes is how much of a row one block masks: four vectors for each thread.
	bitmaskTileBytes = bitmaskThreads * 4 * 16
	// selfReportingBlocks is the largest launch that tells the host of its own end. Each block pays a little for that.
	selfReportingBlocks = 1500
)

// reset describes the shape of a row, and forgets the rest.
func (p *bitmaskParameters) reset(dtype kernels.DType, width, words int) {
	*p = bitmaskParameters{
		dtype:     dtype,
		width:     uint32(width),
		maskWords: maskWords(words),
		tiles:     uint32(ceilDiv(width*dtype.Size(), bitmaskTileBytes)),
	}
}

func (p *bitmaskParameters) shape(rows int) launchShape {
	return launchShape{blocks: rows * int(p.tiles), threads: bitmaskThreads}
}

// streamMasker launches bitmasks on its callers' streams.
type streamMasker struct {
	mu         sync.Mutex
	launcher   launcher
	parameters bitmaskParameters
}

// EnqueueBitmask implements [backend.StreamMasker].
func (g *gpu) EnqueueBitmask(call *step.Bitmask, stream step.Stream) error {
	pitch := func(a *step.Array) uint64 { return uint64(a.Stride) * uint64(a.Type.Size()) }
	g.masker.mu.Lock()
	defer g.masker.mu.Unlock()
	p := &g.masker.parameters
	p.reset(kernels.DType(call.Logits.Type), int(call.Logits.Width), int(call.Mask.Width))
	p.first = maskedRow{logits: call.Logits.Addr, mask: call.Mask.Addr}
	p.logitsPitch = pitch(&call.Logits)
	p.maskPitch = pitch(&call.Mask)
	rows := call.Logits.Rows
	if call.Rows.Present() {
		rows = call.Rows.Rows
		p.indices = call.Rows.Addr
		p.indexPitch = pitch(&call.Rows)
		p.indexLimit = uint64(min(call.Logits.Rows, call.Mask.Rows))
		p.wideIndices = call.Rows.Type == step.Int64
	}
	if rows == 0 {
		return nil
	}
	if limit := math.MaxInt32 / int64(p.tiles); rows > limit {
		return kernels.Errorf(kernels.TooLarge, "there are %d rows to mask, and the limit at this width is %d", rows, limit)
	}
	return g.inContext(func() error {
		return g.masker.launcher.launch(g.applyBitmask, uintptr(stream), p.shape(int(rows)), unsafe.Pointer(p))
	})
}

func (g *gpu) ApplyBitmask(job rowop.Bitmask) error {
	return g.inContext(func() error {
		return g.runner.area.MaskInParts(&job, func(first, count int) error { return g.runner.maskRows(&job, first, count) })
	})
}

func pitchBytes(m *kernels.Matrix) uint64 { return uint64(m.Pitch() * m.Data.Type().Size()) }

// maskRows masks a run of the job's rows.
func (r *runner) maskRows(job *rowop.Bitmask, first, count int) error {
	p := &r.bitmask
	p.reset(job.Logits.Data.Type(), job.Logits.Width, job.Mask.Width)
	onHost := job.Logits.Data.Device() == ""
	if job.Rows == nil && !onHost && job.Mask.Data.Device() != "" {
		p.first = maskedRow{logits: job.Logits.Data.Addr(), mask: job.Mask.Data.Addr()}
		p.logitsPitch = pitchBytes(&job.Logits)
		p.maskPitch = pitchBytes(&job.Mask)
	} else if err := r.listRows(job, first, count); err != nil {
		return err
	}
	shape := p.shape(count)
	selfReporting := !onHost && shape.blocks <= selfReportingBlocks

	// One post holds both the list and the flag, since a second might reuse the mailbox.
	var list []byte
	if p.first.logits == 0 && copy(p.few[:], r.maskedRows) < count {
		list = staging.Bytes(r.maskedRows)
	}
	listAddr, done, err := r.post(list, 1)
	if err != nil {
		return err
	}
	if list != nil {
		p.listed = listAddr
	}
	if selfReporting {
		p.done = done.addr
		p.arrivals = r.arrivals
	}
	if err := r.enqueue(r.applyBitmask, shape, unsafe.Pointer(p)); err != nil {
		return err
	}
	if selfReporting {
		return r.await(done.words)
	}
	for i := 0; onHost && i < count; i++ {
		row := job.Logits.Row(staging.RowIndex(job, first+i))
		if err := r.fetch(row.Bytes(), r.maskedRows[i].logits); err != nil {
			return err
		}
	}
	return r.Wait()
}

// listRows finds the address of each row, and starts to copy those that are on the host.
func (r *runner) listRows(job *rowop.Bitmask, first, count int) error {
	r.maskedRows = r.maskedRows[:0]
	for i := range count {
		index := staging.RowIndex(job, first+i)
		logits := job.Logits.Row(index)
		mask := job.Mask.Row(index)
		r.maskedRows = append(r.maskedRows, maskedRow{logits: r.area.Locate(&logits), mask: r.area.Locate(&mask)})
	}
	return r.area.Flush()
}

// fetch copies device memory to the host after the stream's work. The driver
// writes only the bounce buffer, so that a fault in data is one that Go can recover from.
func (r *runner) fetch(data []byte, addr uint64) error {
	bounce := staging.Bytes(r.bounce.words)
	for done := 0; done < len(data); done += len(bounce) {
		bytes := min(len(bounce), len(data)-done)
		r.fetchArgs = [...]uintptr{uintptr(r.bounce.addr), uintptr(addr) + uintptr(done), uintptr(bytes), r.id[0]}
		if err := r.check(r.download.name, r.download.status(r.fetchArgs[:])); err != nil {
			return err
		}
		if err := r.Wait(); err != nil {
			return err
		}
		copy(data[done:], bounce)
	}
	return nil
}
