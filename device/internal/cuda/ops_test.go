package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func openGPU(t testing.TB) *gpu {
	t.Helper()
	cudatest.Use(t)
	opened, err := Open(0)
	if errors.Is(err, backend.ErrNoDriver) {
		t.Skip("needs a GPU: ", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	return opened.(*gpu)
}

// resident copies a host row to the end of an allocation of its own, where a
// memory checker sees any read past it, at an offset of so many elements.
func resident(t *testing.T, g *gpu, row kernels.Row, offset int) kernels.Row {
	t.Helper()
	if row.Len() == 0 {
		return row
	}
	skip := offset * row.Type().Size()
	addr, err := g.Alloc(skip + len(row.Bytes()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Free(addr)) })
	require.NoError(t, g.Write(addr+uint64(skip), row.Bytes()))
	return kernels.DeviceRow(g.name, addr+uint64(skip), row.Type(), row.Len())
}

type source struct{ *rand.Rand }

func pick[T any](s source, choices ...T) T { return choices[s.IntN(len(choices))] }

// row returns logits, or their like as probabilities, with ties, holes, invalid values or extreme scales.
func (s source) row(width int, probs bool) kernels.Row {
	dtype := pick(s, kernels.Float32, kernels.Float16, kernels.BFloat16, kernels.BFloat16)
	spread := pick(s, 0, 1e-6, 0.02, 1, 3, 3, 40)
	offset := pick(s, 0, 0, 0, 9, -100, -250, 250.0)
	holes := pick(s, 0, 0, 0, 0.5, 0.9999)
	rubbish := pick(s, 0, 0, 0, 0, 0, 0, 0, 2/float64(width))
	anyBits := s.IntN(12) == 0
	var data []byte
	for range width {
		x := offset + spread*s.NormFloat64()
		if s.Float64() < holes {
			x = math.Inf(-1)
		}
		if probs {
			x = math.Exp(min(x-offset, 8))
		}
		if s.Float64() < rubbish {
			x = pick(s, math.NaN(), math.Inf(1), -1)
		}
		bits := math.Float32bits(float32(x))
		if anyBits && !probs {
			bits = s.Uint32() & pick[uint32](s, 0xfeffffff, 0x80ffffff)
		}
		switch dtype {
		case kernels.Float32:
			data = binary.LittleEndian.AppendUint32(data, bits)
		case kernels.BFloat16:
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
		default:
			data = binary.LittleEndian.AppendUint16(data, nearHalf(bits))
		}
	}
	return kernels.BytesRow(dtype, data)
}

// nearHalf keeps a float32's sign, leading digits and finiteness, and clamps its exponent.
func nearHalf(bits uint32) uint16 {
	exponent := min(30, max(0, int(bits>>23&0xff)-112))
	if bits>>23&0xff == 0xff {
		exponent = 31
	}
	return uint16(bits>>16&0x8000 | uint32(exponent)<<10 | bits>>13&0x3ff)
}

func (s source) mask(width int) kernels.Row {
	words := make([]int32, max(0, ceilDiv(width, 32)+pick(s, 0, 0, 0, 3, -1)))
	thinning := pick(s, 0, 1, 1, 8)
	for i := range words {
		words[i] = -1
		for range thinning {
			words[i] &= int32(s.Uint32())
		}
	}
	return kernels.MaskRow(words)
}

// tokens returns up to count ids in rising order, often with both ends of the row among them.
func (s source) tokens(width, count int) []int32 {
	var ids []int32
	for range count {
		ids = append(ids, int32(pick(s, s.IntN(width), s.IntN(width), s.IntN(min(width, 9)), width-1-s.IntN(min(width, 9)))))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (s source) law(width int) *rowop.Law {
	l := &rowop.Law{Floor: rowop.Absent}
	l.Kind = pick(s, rowop.Logits, rowop.Logits, rowop.Logits, rowop.Logits, rowop.Greedy, rowop.Probs)
	l.Values = s.row(width, l.Kind == rowop.Probs)
	l.Scale = pick[float32](s, 1.44, 1.44, 1.8, 0.5, 0.01, 30, 0x1p-126, math.MaxFloat32)
	l.Lenient = l.Kind == rowop.Logits && s.IntN(8) == 0
	if l.Lenient || l.Kind == rowop.Probs {
		return l
	}
	l.Mask = pick(s, kernels.Row{}, s.mask(width))
	l.Allowed = pick(s, kernels.Row{}, kernels.Row{}, kernels.Row{}, s.mask(width))
	if s.IntN(4) == 0 {
		l.Edits.Penalties = rowop.Penalties{Repetition: 1.3, InverseRepetition: 1 / 1.3, Presence: -0.2}
		l.Edits.Frequency = pick[float32](s, 0, 0.3)
		for _, token := range s.tokens(width, pick(s, 0, 10, 3000)) {
			l.Edits.Seen = append(l.Edits.Seen, kernels.TokenCount{Token: token, Count: s.Int32N(3)})
		}
		for _, token := range s.tokens(width, pick(s, 0, 3, 40)) {
			l.Edits.Own = append(l.Edits.Own, rowop.Edit{Token: token, Count: s.Int32N(4) - 1, Bias: pick(s, 0, 5.1, -2, rowop.Absent)})
		}
	}
	if l.Kind == rowop.Logits {
		l.Floor = pick(s, rowop.Absent, rowop.Absent, rowop.Absent, -3, 0)
		l.TopK = pick[int32](s, 0, 0, 0, 2, 50, 700, 10_000)
		l.TopP = pick[uint64](s, 0, 0, 0, 1, 1<<63, math.MaxUint64/20*19, math.MaxUint64)
	}
	if l.TopP != 0 {
		l.Order = pick(s, rowop.TopPLast, rowop.TopPAfterTopK, rowop.TopPFirst)
		l.FilterScale = pick[float32](s, 0, 0, 1.44, 0.1, 9)
	}
	return l
}

func describe(l *rowop.Law) string {
	row := fmt.Sprintf("kind %d, %d × %v at %#x, lenient %v", l.Kind, l.Values.Len(), l.Values.Type(), l.Values.Addr(), l.Lenient)
	edits := fmt.Sprintf("mask %d, allowed %d, seen %d, own %d", l.Mask.Len(), l.Allowed.Len(), len(l.Edits.Seen), len(l.Edits.Own))
	filters := fmt.Sprintf("floor %v, top-k %d, top-p %#x at scale %v, order %d", l.Floor, l.TopK, l.TopP, l.FilterScale, l.Order)
	return fmt.Sprintf("%s, %s, scale %v, %s: %+v", row, edits, l.Scale, filters, l.Summary)
}

// promised keeps what a summary must hold. Equal totals show that two cut-offs part the values alike.
func promised(l *rowop.Law) rowop.Summary {
	switch {
	case l.Invalid >= 0:
		return rowop.Summary{Invalid: l.Invalid}
	case l.Kind == rowop.Greedy && !l.Empty():
		return rowop.Summary{Invalid: -1, Max: l.Max, Argmax: l.Argmax}
	}
	return rowop.Summary{Invalid: -1, Max: l.Max, Total: l.Total}
}

// twins holds the same jobs for the plain device and the GPU.
type twins struct{ want, got rowop.Batch }

func (w *twins) run(t *testing.T, g *gpu) {
	t.Helper()
	require.NoError(t, new(rowop.Plain).Run(&w.want))
	require.NoError(t, g.inContext(func() error {
		_, err := g.runner.area.Use(func() error { return g.runner.Run(&w.got) })
		return err
	}))
}

// followUps returns a job of every other kind on each of the summarised laws.
func (s source) followUps(laws *twins) *twins {
	var next twins
	usable := func(l *rowop.Law) bool { return l.Kind != rowop.Greedy && l.Invalid < 0 && !l.Empty() }
	for i, p := range laws.want.Laws {
		if p.Kind != rowop.Logits || !usable(p) {
			continue
		}
		want := rowop.Draw{P: p, Random: pick(s, s.Uint64(), s.Uint64(), 0, math.MaxUint64)}
		for _, token := range s.tokens(p.Values.Len(), pick(s, 0, 0, 2, 70)) {
			value, _ := p.ValueAt(token)
			want.Fixed = append(want.Fixed, rowop.TokenWeight{Token: token, Weight: p.Weight(value) / pick[uint32](s, 1, 3, 1<<31)})
		}
		j := s.IntN(len(laws.want.Laws))
		q := laws.want.Laws[j]
		want.Beta = pick[float32](s, 1, 0.37, 2.9, 1e-3, math.MaxFloat32)
		got := want
		got.P = laws.got.Laws[i]
		if usable(q) && q.Values.Len() <= p.Values.Len() {
			want.Q = q
			got.Q = laws.got.Laws[j]
		}
		next.want.Draws = append(next.want.Draws, &want)
		next.got.Draws = append(next.got.Draws, &got)
		seed := s.Uint64()
		newSource(seed).addSingleLawJobs(&next.want, p, p)
		newSource(seed).addSingleLawJobs(&next.got, got.P, p)
	}
	return &next
}

func newSource(seed uint64) source { return source{rand.New(rand.NewPCG(seed, 1))} }

// addSingleLawJobs adds a top, a race and a rank of a law, whose values onHost has.
func (s source) addSingleLawJobs(batch *rowop.Batch, law, onHost *rowop.Law) {
	width := law.Values.Len()
	batch.Tops = append(batch.Tops, &rowop.Top{Law: law, N: 1 + s.IntN(kernels.MaxLogprobs)})
	without := s.tokens(width, pick(s, 0, 0, 3, 70))
	batch.Races = append(batch.Races, &rowop.Race{P: law, Without: without, Key: s.Uint64(), Position: s.Uint32()})
	value, _ := onHost.ValueAt(s.Int32N(int32(width)))
	batch.Ranks = append(batch.Ranks, &rowop.Rank{Law: law, Value: max(value, -math.MaxFloat32)})
}

func compareWithPlain(t *testing.T, g *gpu, s source, count, width int) {
	t.Helper()
	var laws twins
	for range count {
		want := s.law(pick(s, width, width, width, 1+s.IntN(width)))
		got := *want
		if s.IntN(4) != 0 {
			got.Values = resident(t, g, got.Values, s.IntN(9))
			got.Mask = resident(t, g, got.Mask, s.IntN(3))
		}
		laws.want.Laws = append(laws.want.Laws, want)
		laws.got.Laws = append(laws.got.Laws, &got)
	}
	laws.run(t, g)
	for i, got := range laws.got.Laws {
		require.Equal(t, promised(laws.want.Laws[i]), promised(got), describe(got))
	}
	next := s.followUps(&laws)
	next.run(t, g)
	for i, got := range next.got.Draws {
		want := next.want.Draws[i]
		about := "p: " + describe(got.P)
		if got.Q != nil {
			about += "\nq: " + describe(got.Q)
		}
		require.Equal(t, [2]int64{int64(want.Total), int64(want.Token)}, [2]int64{int64(got.Total), int64(got.Token)},
			"total and token, beta %v, %d fixed\n%s", got.Beta, len(got.Fixed), about)
	}
	for i, got := range next.got.Races {
		require.Equal(t, next.want.Races[i].Token, got.Token, "race without %v of %s", got.Without, describe(got.P))
	}
	for i, got := range next.got.Ranks {
		require.Equal(t, next.want.Ranks[i].Count, got.Count, "rank of %v in %s", got.Value, describe(got.Law))
	}
	for i, got := range next.got.Tops {
		want := next.want.Tops[i]
		require.Equal(t, want.Best[:want.Found], got.Best[:got.Found], "top %d of %s", got.N, describe(got.Law))
	}
}

// The widths lead to every size of block.
func TestRowOperationsEqualThePlainOnes(t *testing.T) {
	g := openGPU(t)
	repeats := 8
	if cudatest.Use(t) {
		repeats = 1
	}
	for seed, c := range []struct{ laws, width int }{
		{200, 7}, {200, 40}, {150, 700}, {60, 1500}, {40, 4099}, {30, 9000}, {20, 20_000}, {8, 50_257}, {6, 151_936}, {1, 1_500_001},
	} {
		t.Run(fmt.Sprintf("%d laws of %d", c.laws, c.width), func(t *testing.T) {
			s := newSource(uint64(seed))
			for range repeats {
				compareWithPlain(t, g, s, c.laws, c.width)
			}
		})
	}
}
