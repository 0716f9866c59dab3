package cpu

import (
	"math"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/awkward"
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// beforeEachRead returns an instruction set that calls meddle before any kernel reads a row.
// So a test can rewrite a row at every point where another process could, and repeatably.
func beforeEachRead(set *tile.Set, meddle func()) *tile.Set {
	wrapped := *set
	for _, format := range []*tile.Format{&wrapped.Float32, &wrapped.Float16, &wrapped.BFloat16} {
		original := *format
		format.Maxima = func(out []float32, row, mask []byte, blocks []int32, negativeLimit uint32) {
			meddle()
			original.Maxima(out, row, mask, blocks, negativeLimit)
		}
		format.Decode = func(out []float32, row, mask []byte, blocks []int32) {
			meddle()
			original.Decode(out, row, mask, blocks)
		}
	}
	return &wrapped
}

// writable moves a row into memory that a test may change.
func writable(row *kernels.Row) []byte {
	if row.IsNull() {
		return nil
	}
	*row = kernels.BytesRow(row.Type(), slices.Clone(row.Bytes()))
	return row.Bytes()
}

// scribble overwrites all of some memory, or a stretch, with one byte or with noise.
// The single bytes make zeros, NaNs, and huge numbers of both signs.
func scribble(in *awkward.Inputs, data []byte) {
	if len(data) > 0 && in.IntN(2) == 0 {
		data = data[in.IntN(len(data)):]
		data = data[:in.IntN(len(data)+1)]
	}
	noise := in.IntN(3) == 0
	fill := awkward.OneOf[byte](in, 0, 0xff, 0x7f, 0xfe, 0x40, 0xc2)
	for i := range data {
		if noise {
			fill = byte(in.Uint32())
		}
		data[i] = fill
	}
}

func TestRewrittenRowGivesNoIDOutsideIt(t *testing.T) {
	for _, set := range tile.Sets() {
		t.Run(set.Name, func(t *testing.T) {
			k, err := New(set.Name, nil)
			require.NoError(t, err)
			noticed := 0
			for seed := range 1200 * *effort {
				in := awkward.New(t, seed)
				width := 1 + in.IntN(awkward.OneOf(in, 200, 200, 1000, 1000, 3000, 3000, 20_000))
				p := in.Law(awkward.OneOf(in, rowop.Logits, rowop.Logits, rowop.Logits, rowop.Greedy), width)
				q := in.Law(awkward.OneOf(in, rowop.Logits, rowop.Probs), 1+in.IntN(width))
				p = inAnyOrder(in, p)
				pBytes := writable(&p.Values)
				memory := [][]byte{pBytes, pBytes, writable(&p.Mask), writable(&q.Values)}
				period := awkward.OneOf(in, 2, 5, 20)
				k.set = beforeEachRead(set, func() {
					if in.IntN(period) == 0 {
						scribble(in, awkward.OneOf(in, memory...))
					}
				})
				noticed += requireIDsWithin(t, exercise(t, k, p, q, seed), width, seed)
				in.Free()
			}
			assert.Greater(t, noticed, 50, "draws that reported a changed row")
		})
	}
}

// requireIDsWithin returns how many draws reported that their row had changed.
func requireIDsWithin(t *testing.T, o outcome, width, seed int) (noticed int) {
	var ids []int32
	for _, s := range o.Summaries {
		ids = append(ids, s.Argmax, max(s.Invalid, 0))
	}
	for _, best := range o.Best {
		ids = append(ids, best.Token)
	}
	for _, token := range o.Winners {
		if token != -1 {
			ids = append(ids, token)
		}
	}
	for i, token := range o.Tokens {
		if token != -1 {
			ids = append(ids, token)
		} else if o.Totals[i] > 0 {
			noticed++
		}
	}
	for _, id := range ids {
		require.True(t, id >= 0 && int(id) < width, "seed %d gave id %d for a row of %d", seed, id, width)
	}
	return noticed
}

// A total of 0 would tell the rules that nothing is left to draw, which is no error.
func TestDrawFromARowThatLostAllItsWeightReportsTheChange(t *testing.T) {
	for _, k := range everyKernels(t) {
		for _, topP := range []uint64{0, 1 << 63} {
			values := make([]float32, 1000)
			law := rowop.Law{Values: kernels.Float32Row(values), Scale: 1, Floor: rowop.Absent, TopP: topP}
			require.NoError(t, k.Run(&rowop.Batch{Laws: []*rowop.Law{&law}}))
			fillAbsent(values)
			draw := rowop.Draw{P: &law}
			require.NoError(t, k.Run(&rowop.Batch{Draws: []*rowop.Draw{&draw}}))
			assert.Equal(t, int32(-1), draw.Token)
			assert.Positive(t, draw.Total)
		}
	}
}

// biasedLaw returns a law with top-p whose every token has an edit of its own.
func biasedLaw(width int) *rowop.Law {
	law := &rowop.Law{Values: kernels.Float32Row(make([]float32, width)), Scale: 1, Floor: rowop.Absent, TopP: 1 << 63}
	for token := range int32(width) {
		law.Edits.Own = append(law.Edits.Own, rowop.Edit{Token: token, Count: rowop.Unseen, Bias: float32(token % 7)})
	}
	return law
}

func TestNothingOfTheCallersStaysLive(t *testing.T) {
	for _, k := range everyKernels(t) {
		p, q := biasedLaw(5000), biasedLaw(5000)
		q.Slot = 1
		p.Mask = kernels.MaskRow(slices.Repeat([]int32{-1}, 200))
		require.NoError(t, k.Run(&rowop.Batch{Laws: []*rowop.Law{q, p}}))
		require.NoError(t, k.Run(&rowop.Batch{Draws: []*rowop.Draw{{P: p, Q: q, Beta: 0.5}}}))

		memory := []weak.Pointer[byte]{weak.Make(&p.Values.Bytes()[0]), weak.Make(&p.Mask.Bytes()[0]), weak.Make(&q.Values.Bytes()[0])}
		edits := weak.Make(&p.Edits.Own[0])
		runtime.GC()
		for i, pointer := range memory {
			assert.True(t, pointer.Value() == nil, "row %d", i)
		}
		assert.True(t, edits.Value() == nil, "the edits")
		runtime.KeepAlive(k)
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEditsCostNoMemoryForEachRow(t *testing.T) {
	const width, rows = 128_000, 32
	k, err := New(InstructionSets()[0], nil)
	require.NoError(t, err)
	law := biasedLaw(width)
	law.Mask = kernels.MaskRow(slices.Repeat([]int32{-1}, width/32))
	law.Allowed = law.Mask
	batch := &rowop.Batch{Laws: []*rowop.Law{law}}
	require.NoError(t, k.Run(batch))

	before := liveBytes()
	for range rows {
		law.Slot++
		require.NoError(t, k.Run(batch))
	}
	perRow := (liveBytes() - before) / rows
	runtime.KeepAlive(k)
	runtime.KeepAlive(law)
	// A row keeps a maximum and a list entry for each block. Its edits would be 1.5 MB, and its mask 16 kB.
	assert.Less(t, perRow, 14_000)
}

// The rules build each row's list in scratch memory that they reuse.
func TestOwnEditsMayMoveBetweenBatches(t *testing.T) {
	law := biasedLaw(5000)
	want := rowop.Draw{P: law, Random: math.MaxUint64 / 3}
	plain := new(rowop.Plain)
	require.NoError(t, plain.Run(&rowop.Batch{Laws: []*rowop.Law{law}}))
	require.NoError(t, plain.Run(&rowop.Batch{Draws: []*rowop.Draw{&want}}))
	for _, k := range everyKernels(t) {
		require.NoError(t, k.Run(&rowop.Batch{Laws: []*rowop.Law{law}}))
		old := law.Edits.Own
		law.Edits.Own = slices.Clone(old)
		clear(old)
		got := rowop.Draw{P: law, Random: want.Random}
		require.NoError(t, k.Run(&rowop.Batch{Draws: []*rowop.Draw{&got}}))
		assert.Equal(t, want.Token, got.Token)
	}
}
