package cpu

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/awkward"
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

var effort = flag.Int("effort", 1, "multiplies the number of random rows")

// goroutines is a crew that starts one for each part.
type goroutines int

func (g goroutines) Size() int { return int(g) }

func (goroutines) Run(parts int, do func(int)) {
	var running sync.WaitGroup
	for part := range parts {
		running.Go(func() { do(part) })
	}
	running.Wait()
}

// everyKernels returns the kernels of each instruction set, alone and with a crew.
func everyKernels(t *testing.T) (all []*Kernels) {
	for _, set := range InstructionSets() {
		for _, crew := range []Crew{nil, goroutines(3)} {
			k, err := New(set, crew)
			require.NoError(t, err)
			all = append(all, k)
		}
	}
	return all
}

// outcome is all that a device gives for a set of jobs, but for what it is free to choose.
type outcome struct {
	Summaries []rowop.Summary
	// Kept sums the weights that each summary's cut-off leaves.
	Kept           []uint64
	Best           []rowop.TokenValue
	Tokens         []int32
	Totals         []uint64
	Winners, Ranks []int32
}

// exercise summarises p and q, and runs whatever jobs they then allow.
func exercise(t *testing.T, device rowop.Device, p, q rowop.Law, seed int) (o outcome) {
	p.Slot = 1
	q.Slot = 0
	require.NoError(t, device.Run(&rowop.Batch{Laws: []*rowop.Law{&q, &p}}))
	o.addSummary(&p)
	o.addSummary(&q)
	if p.Invalid >= 0 || p.Kind != rowop.Logits {
		return o
	}
	in := awkward.New(t, seed)
	batch := rowop.Batch{Tops: []*rowop.Top{{Law: &p, N: 1 + in.IntN(kernels.MaxLogprobs)}}}
	for i := 0; i < 2 && !p.Empty(); i++ {
		draw := &rowop.Draw{P: &p, Random: awkward.OneOf(in, 0, math.MaxUint64, in.Uint64(), in.Uint64(), in.Uint64())}
		if i == 0 && q.Invalid < 0 && !q.Empty() {
			draw.Q = &q
			ratio := rowop.Saturate(float64(p.Total) / float64(q.Total))
			draw.Beta = awkward.OneOf(in, ratio, 1, 0.3, leastNormal, math.MaxFloat32)
		}
		for _, token := range in.Tokens(p.Values.Len(), awkward.OneOf(in, 0, 2, 200)) {
			value, _ := p.ValueAt(token)
			weight := p.Weight(value) >> awkward.OneOf(in, 0, 1, 31)
			draw.Fixed = append(draw.Fixed, rowop.TokenWeight{Token: token, Weight: weight})
		}
		batch.Draws = append(batch.Draws, draw)
	}
	addRacesAndRanks(in, &batch, &p)
	require.NoError(t, device.Run(&batch))
	for _, race := range batch.Races {
		o.Winners = append(o.Winners, race.Token)
	}
	for _, rank := range batch.Ranks {
		o.Ranks = append(o.Ranks, rank.Count)
	}
	o.Best = batch.Tops[0].Best[:batch.Tops[0].Found]
	for _, draw := range batch.Draws {
		o.Tokens = append(o.Tokens, draw.Token)
		o.Totals = append(o.Totals, draw.Total)
	}
	return o
}

func addRacesAndRanks(in *awkward.Inputs, batch *rowop.Batch, p *rowop.Law) {
	width := p.Values.Len()
	value, _ := p.ValueAt(in.Int32N(int32(width)))
	for _, x := range []float32{value, p.Max, 0} {
		batch.Ranks = append(batch.Ranks, &rowop.Rank{Law: p, Value: max(x, -math.MaxFloat32)})
	}
	// Some rows have no race, as the kernels prepare for the kind of job that came last.
	if p.Empty() || in.IntN(3) == 0 {
		return
	}
	for _, without := range []int{0, awkward.OneOf(in, 2, 200, min(2*width, 5000))} {
		race := &rowop.Race{P: p, Without: in.Tokens(width, without), Key: in.Uint64(), Position: in.Uint32()}
		batch.Races = append(batch.Races, race)
	}
}

// inAnyOrder gives half the laws with top-p another order of filters, another scale for it, or both.
func inAnyOrder(in *awkward.Inputs, law rowop.Law) rowop.Law {
	if law.TopP != 0 && in.IntN(2) == 0 {
		law.Order = awkward.OneOf(in, rowop.TopPLast, rowop.TopPAfterTopK, rowop.TopPFirst)
		law.FilterScale = awkward.OneOf[float32](in, 0, 0, math.Log2E, 0.3, 40)
	}
	return law
}

func (o *outcome) addSummary(l *rowop.Law) {
	s := rowop.Summary{Invalid: l.Invalid}
	kept := uint64(0)
	switch {
	case l.Invalid >= 0:
	case l.Empty():
		s.Max = l.Max
		s.Total = l.Total
	case l.Kind == rowop.Greedy:
		s.Max = l.Max
		s.Argmax = l.Argmax
	default:
		s.Max = l.Max
		s.Total = l.Total
		for token := int32(0); int(token) < l.Values.Len(); token += 1 + int32(l.Values.Len()/2000) {
			value, _ := l.ValueAt(token)
			kept += uint64(l.Weight(value))
		}
	}
	if math.Signbit(float64(s.Max)) && s.Max == 0 {
		s.Max = float32(math.NaN()) // -0 must equal nothing.
	}
	o.Summaries = append(o.Summaries, s)
	o.Kept = append(o.Kept, kept)
}

func TestRowOperationsEqualPlain(t *testing.T) {
	for _, size := range []struct{ least, most, rows int }{{1, 300, 600}, {300, 5000, 150}, {20_000, 70_000, 40}} {
		t.Run(fmt.Sprint("up to ", size.most), func(t *testing.T) {
			all := everyKernels(t)
			plain := new(rowop.Plain)
			for i := range size.rows * *effort {
				seed := size.most<<20 + i
				in := awkward.New(t, seed)
				width := size.least + in.IntN(size.most-size.least)
				width = awkward.OneOf(in, width, width, (width+tile.Block-1)/tile.Block*tile.Block)
				p := in.Law(awkward.OneOf(in, rowop.Logits, rowop.Logits, rowop.Logits, rowop.Logits, rowop.Greedy), width)
				q := in.Law(awkward.OneOf(in, rowop.Logits, rowop.Probs), awkward.OneOf(in, width, width, 1+in.IntN(width)))
				p, q = inAnyOrder(in, p), inAnyOrder(in, q)
				want := exercise(t, plain, p, q, seed)
				for _, k := range all {
					require.Equal(t, want, exercise(t, k, p, q, seed), "row %d on %s, crew %v", i, k.set.Name, k.crew)
				}
				in.Free()
			}
		})
	}
}

// The sample of such a row says nothing of the rest, so the search must fall back on halving.
func TestCutoffOfARowThatMisleadsTheSample(t *testing.T) {
	const stride, width = 16, 16 * 32 * tile.Block
	in := awkward.New(t, 1)
	for _, offset := range []float32{-2, 2} {
		values := make([]float32, width)
		for i := range values {
			values[i] = in.Float32()
			if i/tile.Block%stride == stride/2 {
				values[i] += offset
			}
		}
		for _, filter := range []rowop.Law{{TopK: width / 2}, {TopP: 3 << 62}, {TopK: width - 9000, TopP: 1 << 63}} {
			filter.Values = kernels.Float32Row(values)
			filter.Scale = 1
			filter.Floor = rowop.Absent
			want := filter
			require.NoError(t, new(rowop.Plain).Run(&rowop.Batch{Laws: []*rowop.Law{&want}}))
			for _, k := range everyKernels(t) {
				got := filter
				require.NoError(t, k.Run(&rowop.Batch{Laws: []*rowop.Law{&got}}))
				assert.Equal(t, []any{want.Cutoff, want.Total}, []any{got.Cutoff, got.Total})
			}
		}
	}
}

func TestBitmaskChangesOnlyForbiddenLogits(t *testing.T) {
	all := everyKernels(t)
	for seed := range 150 * *effort {
		in := awkward.New(t, seed)
		dtype := in.DType()
		rows := 1 + in.IntN(4)
		width := 1 + in.IntN(awkward.OneOf(in, 70, 600, 600, 5000, 30_000))
		words := in.MaskWords(width)
		job := rowop.Bitmask{
			Logits: kernels.Matrix{Rows: rows, Width: width, Stride: width + awkward.OneOf(in, 0, 1, 200)},
			Mask:   kernels.Matrix{Rows: rows, Width: words, Stride: words + awkward.OneOf(in, 0, 3)},
			Rows:   awkward.OneOf(in, nil, in.Tokens(rows, 2)),
		}
		job.Mask.Data = kernels.BytesRow(kernels.MaskWord, in.Guarded(in.MaskBytes((rows-1)*job.Mask.Stride+words), unix.PROT_READ))
		before := make([]byte, ((rows-1)*job.Logits.Stride+width)*dtype.Size())
		for i := range before {
			before[i] = byte(in.Uint32())
		}
		want := slices.Clone(before)
		absent := binary.LittleEndian.AppendUint32(nil, tile.LayoutOf(dtype).Absent)[:dtype.Size()]
		for row := range rows {
			listed := job.Rows == nil || slices.Contains(job.Rows, int32(row))
			for token := range width {
				if listed && !rowop.Allows(job.Mask.Row(row), int32(token)) {
					copy(want[(row*job.Logits.Stride+token)*dtype.Size():], absent)
				}
			}
		}
		for _, k := range all {
			job.Logits.Data = kernels.BytesRow(dtype, in.Guarded(before, unix.PROT_READ|unix.PROT_WRITE))
			k.ApplyBitmask(job)
			require.True(t, bytes.Equal(want, job.Logits.Data.Bytes()), "seed %d on %s, crew %v", seed, k.set.Name, k.crew)
		}
		in.Free()
	}
}

func TestAbsentInstructionSetIsNamed(t *testing.T) {
	_, err := New("sve", nil)
	assert.ErrorContains(t, err, `lacks the instruction set "sve"`)
	assert.ErrorContains(t, err, "portable")
}
