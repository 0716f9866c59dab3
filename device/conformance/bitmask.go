package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// bitmaskCase is a view into a block of random bytes, all of which but the forbidden logits must survive.
type bitmaskCase struct {
	dtype kernels.DType
	block []byte
	// lead is how many elements of the block come before the view.
	lead, rows, width, stride int
	mask                      kernels.Matrix
	// indices is nil for all rows.
	indices []int32
}

func bitmasks(b bench) error {
	s := newSource(5)
	for _, width := range []int{1, 5, 31, 32, 33, 64, 70, 255, 1000, 4097, 32_100, 151_936} {
		for i := range 12 {
			c := s.bitmaskCase(floatTypes[i%3], width)
			got, err := b.applyBitmask(c)
			if err != nil {
				return err
			}
			if want := c.expected(); !bytes.Equal(got, want) {
				return fmt.Errorf("%v, %d rows of %d with stride %d, %d mask words, indices %v: the logits differ from those masked one by one",
					c.dtype, c.rows, c.width, c.stride, c.mask.Width, c.indices)
			}
		}
	}
	return nil
}

func (s source) bitmaskCase(dtype kernels.DType, width int) bitmaskCase {
	c := bitmaskCase{dtype: dtype, lead: pick(s, 0, 0, 1, 3, 16), rows: pick(s, 1, 2, 5), width: width}
	c.stride = width + pick(s, 0, 0, 1, 8, 45)
	c.block = make([]byte, (c.lead+c.rows*c.stride+pick(s, 0, 40))*dtype.Size())
	for i := range c.block {
		c.block[i] = byte(s.Uint32())
	}
	c.mask = kernels.Matrix{Rows: c.rows, Width: max(0, (width+31)/32+pick(s, 0, 0, 0, 1, -1, -width/64))}
	c.mask.Stride = c.mask.Width + pick(s, 1, 0, 3)
	words := make([]int32, c.rows*c.mask.Stride+1)
	for i, run := 0, int32(0); i < len(words); i++ {
		if i%16 == 0 {
			run = pick[int32](s, 0, -1, 1, 1)
		}
		words[i] = run
		if run == 1 {
			words[i] = int32(s.Uint32())
		}
	}
	c.mask.Data = kernels.MaskRow(words)
	if s.oneIn(2) {
		c.indices = []int32{}
		for range s.IntN(c.rows + 1) {
			c.indices = append(c.indices, s.Int32N(int32(c.rows)))
		}
	}
	return c
}

func (c bitmaskCase) expected() []byte {
	want, forbidden := slices.Clone(c.block), encode(c.dtype, -infinity).Bytes()
	for row := range c.rows {
		mask := c.mask.Row(row)
		for token := range c.width {
			if (c.indices == nil || slices.Contains(c.indices, int32(row))) && !rowop.Allows(mask, int32(token)) {
				copy(want[(c.lead+row*c.stride+token)*c.dtype.Size():], forbidden)
			}
		}
	}
	return want
}

// applyBitmask returns the block as the device leaves it.
func (b bench) applyBitmask(c bitmaskCase) (block []byte, err error) {
	block = slices.Clone(c.block)
	data := kernels.BytesRow(c.dtype, block)
	if b.resident {
		buffer, uploadErr := b.device.Upload(block)
		if uploadErr != nil {
			return nil, uploadErr
		}
		defer func() { err = errors.Join(err, buffer.Download(block, 0), buffer.Close()) }()
		data = buffer.Row(c.dtype)
	}
	// Grammar engines write their masks on the host, so some stay there.
	if b.resident && c.rows != 2 {
		buffer, uploadErr := b.device.Upload(c.mask.Data.Bytes())
		if uploadErr != nil {
			return block, uploadErr
		}
		defer func() { err = errors.Join(err, buffer.Close()) }()
		c.mask.Data = buffer.Row(kernels.MaskWord)
	}
	logits := kernels.Matrix{Data: data.Slice(c.lead, data.Len()), Rows: c.rows, Width: c.width, Stride: c.stride}
	if c.indices == nil {
		return block, b.device.ApplyBitmask(logits, c.mask)
	}
	return block, b.device.ApplyBitmaskRows(logits, c.mask, c.indices)
}
