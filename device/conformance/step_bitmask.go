package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// streamBitmasks checks the bitmask call that only enqueues, whose list of rows lies on the device too.
func streamBitmasks(d *device.Device) (err error) {
	// Asking a slot for its generator is the way to wait for the stream.
	slots, err := step.Open(d, step.Config{Slots: 1, Vocab: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, slots.Close()) }()
	if err := slots.Start(0, kernels.NewRequest(0), nil, 0); err != nil {
		return err
	}
	s := newSource(0x6d61736b)
	for _, width := range []int{1, 31, 33, 300, 4099, 50_257} {
		for _, dtype := range floatTypes {
			if err := maskOnStream(d, slots, s, dtype, width); err != nil {
				return err
			}
		}
	}
	return nil
}

func maskOnStream(d *device.Device, slots step.Slots, s source, dtype kernels.DType, width int) (err error) {
	call, memory := writeBitmaskCall(s, dtype, width)
	placed, err := memory.place(d)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, placed.close()) }()
	relocated := *call
	placed.relocate(bitmaskArrays(&relocated))
	if err := step.ApplyBitmask(d, &relocated, 0); err != nil {
		return err
	}
	if _, err := slots.Generator(0, 0); err != nil {
		return err
	}
	if err := placed.compare(); err != nil {
		return fmt.Errorf("with %s: %w", outlineArrays(memory.arrays), err)
	}
	return nil
}

func bitmaskArrays(b *step.Bitmask) []namedArray {
	return []namedArray{{"logits", &b.Logits}, {"mask", &b.Mask}, {"rows", &b.Rows}}
}

func writeBitmaskCall(s source, dtype kernels.DType, width int) (*step.Bitmask, *callMemory) {
	const rows = 4
	call := new(step.Bitmask)
	memory := &callMemory{arrays: bitmaskArrays(call)}
	listed := []int64{0, 1, 2, 3}
	maskRows := rows
	if s.oneIn(2) {
		maskRows = pick(s, rows-1, rows, rows+1)
		listed = []int64{3, -1, 0, 0, rows, 1<<40 + 1}
		call.Rows = memory.addVector(s, listed)
	}
	words := (width+31)/32 + pick(s, 0, 0, 2, -1)
	masks := make([][]int32, maskRows)
	var mask, logits []kernels.Row
	for row := range masks {
		for range words {
			masks[row] = append(masks[row], pick(s, 0, -1, int32(s.Uint32())))
		}
		mask = append(mask, kernels.MaskRow(masks[row]))
	}
	call.Mask = memory.addRows(s, kernels.MaskWord, words, mask)
	for range rows {
		logits = append(logits, encode(dtype, s.logits(width)...))
	}
	memory.beginResults()
	call.Logits = memory.addRows(s, dtype, width, logits)
	memory.endResults()

	forbidden := encode(dtype, -infinity).Bytes()
	for row := range rows {
		memory.rounds = append(memory.rounds, fmt.Sprintf("the rows to mask are %v", listed))
		if row >= maskRows || !slices.Contains(listed, int64(row)) {
			continue
		}
		for token := range width {
			if token/32 >= words || masks[row][token/32]>>(token%32)&1 == 0 {
				copy(memory.expectedAt(&call.Logits, row, token), forbidden)
			}
		}
	}
	return call, memory
}
