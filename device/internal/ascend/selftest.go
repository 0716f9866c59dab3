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

// selfTestWidth takes two tiles, and ends within a mask word.
const selfTestWidth = tileTokens + 309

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
	// These are the top 16 bits of 0.25, of -∞, and of the span from 0.25 up to 16.
	top := struct{ quarter, absent, span uint32 }{0x3e80, 0xff80, 0x300}
	if dtype == kernels.Float16 {
		top.quarter = 0x3400
		top.absent = 0xfc00
		top.span = 0x1800
	}
	const sign, lowHalf = 1 << 31, 0xffff
	const subnormal = 1 << 16
	special := [...]uint32{top.absent << 16, sign, subnormal, sign | subnormal}
	var data []byte
	for token := range selfTestWidth {
		bits := random.Uint32() & (sign | lowHalf)
		bits |= (top.quarter + random.Uint32N(top.span)) << 16
		if token%97 < len(special) {
			bits = special[token%97]
		}
		// A 16-bit element is the top half.
		data = append(data, binary.LittleEndian.AppendUint32(nil, bits)[4-dtype.Size():]...)
	}
	return kernels.BytesRow(dtype, data)
}

// testLaws are laws of one row that between them use every kernel's every step.
type testLaws struct{ plain, greedy, filtered, sharp, penalised, invalid, probs rowop.Law }

func testLawsOf(row, mask kernels.Row) *testLaws {
	plain := rowop.Law{Values: row, Mask: mask, Scale: 0.37, Floor: rowop.Absent}
	l := &testLaws{plain: plain, greedy: plain, filtered: plain, sharp: plain, penalised: plain, invalid: plain, probs: plain}
	l.greedy.Kind = rowop.Greedy
	l.filtered.TopK = 900
	l.filtered.TopP = 0xe << 60
	l.filtered.Floor = -20
	l.sharp.Scale = 1.9
	l.sharp.Mask = kernels.Row{}
	l.penalised.Edits.Penalties = rowop.Penalties{Repetition: 1.1, InverseRepetition: 1 / 1.1, Frequency: 0.3, Presence: -0.7}
	for token := int32(0); token < selfTestWidth; token += 61 {
		l.penalised.Edits.Own = append(l.penalised.Edits.Own, rowop.Edit{Token: token, Count: token%4 - 1, Bias: 0.3})
	}
	l.invalid.Values = kernels.Float32Row([]float32{0, float32(math.NaN()), 1})
	l.invalid.Mask = kernels.Row{}
	l.probs.Kind = rowop.Probs
	l.probs.Values = kernels.Float32Row([]float32{0.1, 0x1p-140, 0.7, 0, 1e-9, 0.2})
	l.probs.Mask = kernels.Row{}
	return l
}

// exercise runs every row operation, and spells out the results that all devices must share.
func exercise(d rowop.Device, row, mask kernels.Row) ([]string, error) {
	l := testLawsOf(row, mask)
	weighed := []*rowop.Law{&l.plain, &l.filtered, &l.sharp, &l.penalised, &l.probs}
	all := append([]*rowop.Law{&l.greedy, &l.invalid}, weighed...)
	for slot, law := range all {
		law.Slot = slot
	}
	if err := d.Run(&rowop.Batch{Laws: all}); err != nil {
		return nil, err
	}
	results := []string{fmt.Sprint("the argmax ", l.greedy.Argmax), fmt.Sprint("the NaN at ", l.invalid.Invalid)}
	for _, law := range weighed {
		results = append(results, fmt.Sprintf("a maximum of %v with a total weight of %d", law.Max, law.Total))
		// The other jobs need a law that has weights, and this result already differs from the CPU's.
		if law.Invalid >= 0 || law.Total == 0 {
			return results, nil
		}
	}

	batch := rowop.Batch{
		Draws: []*rowop.Draw{
			{P: &l.filtered, Random: 1 << 63},
			{P: &l.plain, Q: &l.sharp, Beta: 0.7, Random: 5 << 60},
			{P: &l.plain, Q: &l.probs, Beta: 1.3},
		},
		Races: []*rowop.Race{{P: &l.plain, Key: 1<<40 | 3, Position: 7}, {P: &l.filtered, Key: 5, Without: []int32{9}}},
		Tops:  []*rowop.Top{{Law: &l.plain, N: 5}},
		Ranks: []*rowop.Rank{{Law: &l.plain, Value: 1}},
	}
	if err := d.Run(&batch); err != nil {
		return nil, err
	}
	for _, draw := range batch.Draws {
		results = append(results, fmt.Sprintf("token %d drawn from a weight of %d", draw.Token, draw.Total))
	}
	for _, race := range batch.Races {
		results = append(results, fmt.Sprintf("token %d as the winner of a race", race.Token))
	}
	top := batch.Tops[0]
	return append(results, fmt.Sprint("the best tokens ", top.Best[:top.Found]), fmt.Sprint("the rank ", batch.Ranks[0].Count)), nil
}

func (n *npu) compareRowWork(row, mask kernels.Row) error {
	var got []string
	_, err := n.runner.area.Use(func() (err error) {
		got, err = exercise(&n.runner, row, mask)
		return err
	})
	if err != nil {
		return err
	}
	expected, _ := exercise(new(rowop.Plain), row, mask) // It reads no device memory, and so cannot fail.
	for i := range expected {
		if got[i] != expected[i] {
			return fmt.Errorf("it gives %s, and the CPU %s", got[i], expected[i])
		}
	}
	return nil
}

func (n *npu) compareBitmask(row kernels.Row, words []int32) error {
	masked := kernels.BytesRow(row.Type(), bytes.Clone(row.Bytes()))
	mask := kernels.MaskRow(words)
	err := n.ApplyBitmask(rowop.Bitmask{
		Logits: kernels.Matrix{Data: masked, Rows: 1, Width: row.Len()},
		Mask:   kernels.Matrix{Data: mask, Rows: 1, Width: len(words)},
	})
	if err != nil {
		return err
	}
	for token := range row.Len() {
		bits := rowop.Element(masked, token)
		allowed := rowop.Allows(mask, int32(token))
		right := rowop.Decode(row.Type(), bits) == rowop.Absent
		if allowed {
			right = bits == rowop.Element(row, token)
		}
		if !right {
			return fmt.Errorf("its bitmask makes token %d, whose bit is %t, into %#x", token, allowed, bits)
		}
	}
	return nil
}
