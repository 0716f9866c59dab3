package ascend

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// selfTestWidth takes several tiles, and ends within a mask word.
const selfTestWidth = 2501

// selfTest compares whole sums with the CPU's. A sum shows one wrong rounding in a row, which a token seldom would.
func (n *npu) selfTest() error {
	random := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range [...]kernels.DType{kernels.Float32, kernels.Float16, kernels.BFloat16} {
		mask := make([]int32, ceilDiv(selfTestWidth, 32))
		for i := range mask {
			mask[i] = int32(random.Uint32() | random.Uint32())
		}
		row := awkwardRow(random, dtype)
		err := n.compareRowWork(row, kernels.MaskRow(mask))
		if err == nil {
			err = n.compareBitmask(row, mask)
		}
		if err != nil {
			return fmt.Errorf("the NPU failed its self-test on %v, and is refused: %w", dtype, err)
		}
	}
	return nil
}

// awkwardRow has numbers of either sign with every digit in use, zeros, subnormals and -∞.
func awkwardRow(random *rand.Rand, dtype kernels.DType) kernels.Row {
	// These are the top 16 bits of 0.25, of -∞, and of the span up to 16.
	quarter, absent, span := uint32(0x3e80), uint32(0xff80), uint32(0x300)
	if dtype == kernels.Float16 {
		quarter, absent, span = 0x3400, 0xfc00, 0x1800
	}
	var data []byte
	for token := range selfTestWidth {
		bits := random.Uint32()&0x8000ffff | (quarter+random.Uint32N(span))<<16
		if special := [...]uint32{absent << 16, 1 << 31, 1 << 16, 0x8001 << 16}; token%97 < len(special) {
			bits = special[token%97]
		}
		data = append(data, binary.LittleEndian.AppendUint32(nil, bits)[4-dtype.Size():]...)
	}
	return kernels.BytesRow(dtype, data)
}

// exercise runs every row operation, and spells out the results that all devices must share.
func exercise(d rowop.Device, row, mask kernels.Row) (results []string, err error) {
	logits := rowop.Law{Values: row, Mask: mask, Scale: 0.37, Floor: rowop.Absent}
	greedy, filtered, sharp, unsound := logits, logits, logits, logits
	greedy.Kind, greedy.Edits.Own = rowop.Greedy, []rowop.Edit{{Token: 2500, Count: rowop.Unseen, Bias: 0.5}}
	filtered.TopK, filtered.TopP, filtered.Floor = 900, 0xe<<60, -20
	sharp.Scale, sharp.Mask = 1.9, kernels.Row{}
	unsound.Values, unsound.Mask = kernels.Float32Row([]float32{0, float32(math.NaN()), 1}), kernels.Row{}
	probs := rowop.Law{Values: kernels.Float32Row([]float32{0.1, 0x1p-140, 0.7, 0, 1e-9, 0.2}), Kind: rowop.Probs, Floor: rowop.Absent}
	laws := []*rowop.Law{&logits, &greedy, &filtered, &sharp, &unsound, &probs}
	for slot, law := range laws {
		law.Slot = slot
	}
	if err := d.Run(&rowop.Batch{Laws: laws}); err != nil {
		return nil, err
	}
	results = append(results, fmt.Sprint("the argmax ", greedy.Argmax), fmt.Sprint("the NaN at ", unsound.Invalid))
	for _, law := range []*rowop.Law{&logits, &filtered, &sharp, &probs} {
		if results = append(results, fmt.Sprintf("a maximum of %v with a total weight of %d", law.Max, law.Total)); law.Invalid >= 0 || law.Total == 0 {
			return results, nil
		}
	}
	top := &rowop.Top{Law: &logits, N: 5}
	draws := []*rowop.Draw{{P: &filtered, Random: 1 << 63}, {P: &logits, Q: &sharp, Beta: 0.7, Random: 5 << 60}, {P: &logits, Q: &probs, Beta: 1.3}}
	err = d.Run(&rowop.Batch{Draws: draws, Tops: []*rowop.Top{top}})
	for _, draw := range draws {
		results = append(results, fmt.Sprintf("token %d drawn from a weight of %d", draw.Token, draw.Total))
	}
	return append(results, fmt.Sprint("the best tokens ", top.Best[:top.Found])), err
}

func (n *npu) compareRowWork(row, mask kernels.Row) error {
	var got []string
	if err := n.inContext(func() error {
		_, err := n.stream.area.Use(func() (err error) {
			got, err = exercise(&n.runner, row, mask)
			return err
		})
		return err
	}); err != nil {
		return err
	}
	want, _ := exercise(new(rowop.Plain), row, mask) // It reads no device memory, and so cannot fail.
	for i := range want {
		if got[i] != want[i] {
			return fmt.Errorf("it gives %s, and the CPU %s", got[i], want[i])
		}
	}
	return nil
}

func (n *npu) compareBitmask(row kernels.Row, words []int32) error {
	masked, mask := kernels.BytesRow(row.Type(), bytes.Clone(row.Bytes())), kernels.MaskRow(words)
	if err := n.ApplyBitmask(rowop.Bitmask{
		Logits: kernels.Matrix{Data: masked, Rows: 1, Width: row.Len()}, Mask: kernels.Matrix{Data: mask, Rows: 1, Width: len(words)},
	}); err != nil {
		return err
	}
	for token := range row.Len() {
		bits, allowed := rowop.Element(masked, token), rowop.Allows(mask, int32(token))
		if allowed && bits != rowop.Element(row, token) || !allowed && rowop.Decode(row.Type(), bits) != rowop.Absent {
			return fmt.Errorf("its bitmask makes token %d, whose bit is %t, into %#x", token, allowed, bits)
		}
	}
	return nil
}
