package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/draftgate/draftgate/kernels"
)

type bitmaskShape struct {
	dtype       kernels.DType
	rows, width int
	allowed     float64
	// indexed masks every other row.
	indexed bool
}

// bitmaskShapes are the eleven that sgl-kernel-npu publishes, and one large batch.
var bitmaskShapes = []bitmaskShape{
	{kernels.Float16, 1, 32_000, 0.01, false},
	{kernels.Float16, 1, 32_100, 0.01, false},
	{kernels.Float16, 1, 128_256, 0.01, false},
	{kernels.BFloat16, 1, 200_000, 0.01, false},
	{kernels.BFloat16, 1, standardVocab, 0.01, false},
	{kernels.BFloat16, 2, standardVocab, 0.01, false},
	{kernels.BFloat16, 8, standardVocab, 0.01, false},
	{kernels.BFloat16, 32, standardVocab, 0.01, false},
	{kernels.BFloat16, 1, standardVocab, 0.5, false},
	{kernels.BFloat16, 1, standardVocab, 1, false},
	{kernels.BFloat16, 16, standardVocab, 0.01, true},
	{kernels.BFloat16, 512, standardVocab, 0.01, false},
}

func (s bitmaskShape) String() string {
	rows := fmt.Sprint(s.rows)
	if s.indexed {
		rows = fmt.Sprint(s.rows/2, " of ", s.rows)
	}
	return fmt.Sprintf("%v, %s × %d, %g%% allowed", s.dtype, rows, s.width, 100*s.allowed)
}

// bitmaskSuite times the in-place bitmask, from the call until it is done.
func (r *runner) bitmaskSuite() error {
	for _, shape := range bitmaskShapes {
		if r.selects(shape.String()) && shape.rows <= r.options.Rounds*rowsPerRound {
			if err := r.timeBitmask(shape); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *runner) timeBitmask(shape bitmaskShape) (err error) {
	sets := max(1, r.options.Rounds*rowsPerRound/shape.rows)
	logits, mask := shape.inputs(sets * shape.rows)
	var held workload
	defer func() { err = errors.Join(err, held.free()) }()
	if err := errors.Join(held.upload(r.device, &logits), held.upload(r.device, &mask)); err != nil {
		return err
	}
	var indices []int32
	for row := 0; row < shape.rows; row += 2 {
		indices = append(indices, int32(row))
	}
	part := func(m kernels.Matrix, set int) kernels.Matrix {
		return kernels.Matrix{Data: m.Data.Slice(set*shape.rows*m.Width, m.Data.Len()), Rows: shape.rows, Width: m.Width}
	}
	return r.time(trial{name: shape.String(), pass: func() (work workDone, err error) {
		for ; work.calls < sets && err == nil; work.calls++ {
			if shape.indexed {
				err = r.device.ApplyBitmaskRows(part(logits, work.calls), part(mask, work.calls), indices)
			} else {
				err = r.device.ApplyBitmask(part(logits, work.calls), part(mask, work.calls))
			}
		}
		return work, err
	}})
}

func (s bitmaskShape) inputs(rows int) (logits, mask kernels.Matrix) {
	random := rand.New(rand.NewPCG(uint64(s.width), 3))
	row := make([]byte, 2*s.width)
	bits := make([]int32, (s.width+31)/32)
	for token := range s.width {
		row[2*token] = byte(random.Uint32())
		row[2*token+1] = 0x3c
		if random.Float64() < s.allowed {
			bits[token/32] |= 1 << (token % 32)
		}
	}
	values := make([]byte, 0, rows*len(row))
	words := make([]int32, 0, rows*len(bits))
	for range rows {
		values = append(values, row...)
		words = appendRotated(words, bits, random.IntN(len(bits)))
	}
	return kernels.Matrix{Data: kernels.BytesRow(s.dtype, values), Rows: rows, Width: s.width},
		kernels.Matrix{Data: kernels.MaskRow(words), Rows: rows, Width: len(bits)}
}
