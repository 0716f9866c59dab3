package sparse

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/awkward"
	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// twins is one law in both forms.
type twins struct{ dense, sparse rowop.Law }

// newTwins keeps some tokens of an awkward law, in no order.
func newTwins(in *awkward.Inputs, kind rowop.Kind, width int) twins {
	law := in.Law(kind, width)
	if law.TopP != 0 {
		law.Order = awkward.OneOf(in, rowop.TopPLast, rowop.TopPAfterTopK, rowop.TopPFirst)
		law.FilterScale = awkward.OneOf[float32](in, 0, 0, math.Log2E, 0.3, 40)
	}
	dtype := law.Values.Type()
	size := law.Values.Type().Size()
	absent := binary.LittleEndian.AppendUint32(nil, tile.LayoutOf(dtype).Absent)[:size]
	if kind == rowop.Probs {
		clear(absent)
	}
	ids := in.Tokens(width, awkward.OneOf(in, 1, 5, 16, 64, 130, width, 4*width))
	in.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	dense := bytes.Repeat(absent, width)
	kept := []byte{}
	for _, id := range ids {
		element := law.Values.Bytes()[int(id)*size:][:size]
		copy(dense[int(id)*size:], element)
		kept = append(kept, element...)
	}
	both := twins{law, law}
	both.dense.Values = kernels.BytesRow(dtype, dense)
	both.sparse.Values = kernels.BytesRow(dtype, kept).WithIDs(ids)
	return both
}

// summarize requires that both forms have one summary, and reports whether it has weights.
func (l *twins) summarize(t *testing.T, k *Kernels, r *Row, each bool) (weighed bool) {
	want := &l.dense
	got := &l.sparse
	require.NoError(t, new(rowop.Plain).Run(&rowop.Batch{Laws: []*rowop.Law{want}}))
	if each {
		k.SummarizeEach(r, got, func(i int) (float32, bool) { return want.ValueAt(got.Values.IDs()[i]) })
	} else {
		k.Summarize(r, got)
	}
	require.Equal(t, want.Invalid, got.Invalid)
	if want.Invalid >= 0 {
		return false
	}
	require.Equal(t, want.Empty(), got.Empty())
	if want.Empty() {
		return false
	}
	require.Equal(t, math.Float32bits(want.Max), math.Float32bits(got.Max))
	if want.Kind == rowop.Greedy {
		require.Equal(t, want.Argmax, got.Argmax)
		return false
	}
	require.Equal(t, want.Total, got.Total)
	if each {
		r.Index()
	}
	for token := range int32(want.Values.Len()) {
		value, _ := want.ValueAt(token)
		if weight := want.Weight(value); weight != r.Weight(token) || weight != got.Weight(r.Value(token)) {
			t.Fatalf("token %d weighs %d, and %d by its value, expected %d",
				token, r.Weight(token), got.Weight(r.Value(token)), weight)
		}
	}
	return true
}

func (l *twins) requireSameRaceAndRank(t *testing.T, k *Kernels, r *Row, in *awkward.Inputs) {
	width := l.dense.Values.Len()
	without := in.Tokens(width, awkward.OneOf(in, 0, 0, 2, 30, width))
	race := rowop.Race{P: &l.dense, Without: without, Key: in.Uint64(), Position: in.Uint32()}
	value := r.Value(awkward.OneOf(in, r.ids...))
	rank := rowop.Rank{Law: &l.dense, Value: max(value, -math.MaxFloat32)}
	gotRace, gotRank := race, rank
	require.NoError(t, new(rowop.Plain).Run(&rowop.Batch{Races: []*rowop.Race{&race}, Ranks: []*rowop.Rank{&rank}}))

	gotRace.P = &l.sparse
	gotRank.Law = &l.sparse
	k.Race(r, &gotRace)
	k.Rank(r, &gotRank)
	require.Equal(t, race.Token, gotRace.Token, "the race")
	require.Equal(t, rank.Count, gotRank.Count, "the rank")
}

func TestOperationsEqualPlainOnTheDenseRow(t *testing.T) {
	for _, set := range tile.Sets() {
		t.Run(set.Name, func(t *testing.T) {
			k := New(set.Name)
			plain := new(rowop.Plain)
			require.Equal(t, set.Name, k.set.Name)
			var pRow, qRow Row
			draws := 0
			for seed := range 1500 {
				in := awkward.New(t, seed)
				width := 1 + in.IntN(awkward.OneOf(in, 20, 20, 300, 300, 300, 1500, 1500, 7000))
				p := newTwins(in, awkward.OneOf(in, rowop.Logits, rowop.Logits, rowop.Logits, rowop.Greedy), width)
				q := newTwins(in, awkward.OneOf(in, rowop.Logits, rowop.Probs), width)
				hasQ := q.summarize(t, k, &qRow, in.IntN(4) == 0)
				if p.summarize(t, k, &pRow, in.IntN(4) == 0) {
					top := rowop.Top{Law: &p.dense, N: 1 + in.IntN(kernels.MaxLogprobs)}
					draw := rowop.Draw{P: &p.dense, Random: awkward.OneOf(in, 0, math.MaxUint64, in.Uint64(), in.Uint64())}
					if hasQ && in.IntN(4) > 0 {
						draw.Q = &q.dense
						ratio := rowop.Saturate(float64(p.dense.Total) / float64(q.dense.Total))
						draw.Beta = awkward.OneOf(in, ratio, 0.3, math.MaxFloat32)
					}
					for _, token := range in.Tokens(width, awkward.OneOf(in, 0, 0, 2, 30)) {
						draw.Fixed = append(draw.Fixed, rowop.TokenWeight{Token: token})
					}
					gotTop := top
					gotDraw := draw
					gotTop.Law, gotDraw.P = &p.sparse, &p.sparse
					require.NoError(t, plain.Run(&rowop.Batch{Tops: []*rowop.Top{&top}, Draws: []*rowop.Draw{&draw}}))
					k.Top(&pRow, &gotTop)
					k.Draw(&pRow, qRow.Weight, &gotDraw)
					require.Equal(t, top.Best[:top.Found], gotTop.Best[:gotTop.Found], "seed %d", seed)
					require.Equal(t, []any{draw.Total, draw.Token}, []any{gotDraw.Total, gotDraw.Token}, "seed %d", seed)
					p.requireSameRaceAndRank(t, k, &pRow, in)
					draws++
				}
				in.Free()
			}
			require.Greater(t, draws, 500)
		})
	}
}

func TestFirstBadID(t *testing.T) {
	k := New("")
	in := awkward.New(t, 1)
	// More rows than there are stamps.
	for range 3000 {
		vocab := awkward.OneOf(in, 1, 7, 1000, 151_936)
		// Multiples of a power of two share their classes.
		stride := awkward.OneOf(in, 1, 1, 1024)
		ids := in.Tokens((vocab+stride-1)/stride, awkward.OneOf(in, 0, 1, 8, 64, 500))
		for i := range ids {
			ids[i] *= int32(stride)
		}
		_, found := k.FirstBadID(ids, vocab)
		require.False(t, found)

		at := in.IntN(len(ids) + 1)
		bad := awkward.OneOf(in, -1, math.MinInt32, int32(vocab), math.MaxInt32)
		if at > 0 && in.IntN(2) == 0 {
			bad = ids[in.IntN(at)]
		}
		id, found := k.FirstBadID(slices.Insert(ids, at, bad), vocab)
		require.Equal(t, []any{bad, true}, []any{id, found})
	}
}

func TestSubnormalsTieWithZeroForTheBestToken(t *testing.T) {
	const leastNormal = 0x1p-126
	values := []float32{0, 1e-40, -math.Nextafter32(leastNormal, 0), -leastNormal}
	for _, set := range tile.Sets() {
		law := rowop.Law{Kind: rowop.Greedy, Values: kernels.Float32Row(values).WithIDs([]int32{7, 9, 5, 2})}
		New(set.Name).Summarize(new(Row), &law)
		require.Equal(t, int32(5), law.Argmax, set.Name)
	}
}
