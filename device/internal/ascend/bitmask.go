package ascend

import (
	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// unitTokens is what the bitmask's spans are aligned to, which keeps their mask bits on 32 bytes.
const unitTokens = 256

// spansOf returns into how many parts the bitmask cuts each of so many rows: enough for each to fit a tile, and to give
// every core one if the rows have that many units. The choice changes speed, and never a result.
func spansOf(cores, rows, width int) int {
	return min(max(tilesOf(width), ceilDiv(cores, rows)), ceilDiv(width, unitTokens))
}

// mask queues the kernel for so many rows.
func (s stream) mask(argument *maskArgument, rows int) error {
	spans := spansOf(s.cores, rows, int(argument.logits.Width))
	argument.count = uint32(rows)
	argument.spans = uint32(spans)
	return launchOn(s, s.kernels.applyBitmask, rows*spans, argument)
}

// EnqueueBitmask implements [backend.StreamMasker]. It is one launch, and shares nothing with other calls.
func (n *npu) EnqueueBitmask(call *step.Bitmask, on step.Stream) error {
	rows := call.Logits.Rows
	if call.Rows.Present() {
		rows = call.Rows.Rows
	}
	argument := maskArgument{logits: call.Logits, mask: call.Mask, rows: call.Rows}
	return n.inContext(func() error { return n.streamOf(on).mask(&argument, int(rows)) })
}

func (n *npu) ApplyBitmask(job rowop.Bitmask) error {
	return n.inContext(func() error {
		return n.runner.area.MaskInParts(&job, func(first, count int) error { return n.runner.maskRows(&job, first, count) })
	})
}

// maskRows gives the kernel the address of each row, so neither indices nor odd widths need a padded copy.
func (r *runner) maskRows(job *rowop.Bitmask, first, count int) error {
	r.addresses = r.addresses[:0]
	for i := range count {
		index := staging.RowIndex(job, first+i)
		logits := job.Logits.Row(index)
		mask := job.Mask.Row(index)
		r.addresses = append(r.addresses, r.area.Locate(&logits), r.area.Locate(&mask))
	}
	argument := maskArgument{
		// The types of floats have the same values in both packages.
		logits:    step.Array{Width: int64(job.Logits.Width), Type: step.Type(job.Logits.Data.Type())},
		mask:      step.Array{Width: int64(job.Mask.Width)},
		addresses: place(r.area, r.addresses...),
	}
	if err := r.area.Flush(); err != nil {
		return err
	}
	if err := r.mask(&argument, count); err != nil {
		return err
	}
	if job.Logits.Data.Device() != "" {
		return r.Wait()
	}
	for i := range count {
		row := job.Logits.Row(staging.RowIndex(job, first+i))
		if err := r.copyBack(row.Bytes(), r.addresses[2*i]); err != nil {
			return err
		}
	}
	return nil
}

// copyBack has ACL write only pinned memory, so that a fault in the caller's is one that Go can recover from.
func (r *runner) copyBack(row []byte, from uint64) error {
	for done := 0; done < len(row); done += len(r.bounce) {
		part := r.bounce[:min(len(r.bounce), len(row)-done)]
		if err := r.download(part, from+uint64(done)); err != nil {
			return err
		}
		copy(row[done:], part)
	}
	return nil
}
