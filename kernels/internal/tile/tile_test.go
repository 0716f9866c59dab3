package tile

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

var dtypes = []kernels.DType{kernels.Float32, kernels.Float16, kernels.BFloat16}

func eachSet(t *testing.T, test func(t *testing.T, set *Set, random *rand.Rand)) {
	for _, set := range Sets() {
		t.Run(set.Name, func(t *testing.T) { test(t, set, rand.New(rand.NewPCG(1, 2))) })
	}
}

func same[T comparable](t *testing.T, want, got []T, context ...any) {
	t.Helper()
	for i := range want {
		if want[i] != got[i] {
			t.Fatalf("entry %d is %v, expected %v, with %v", i, got[i], want[i], context)
		}
	}
}

// canonical returns bits that are equal for floats that count as equal.
func canonical(values ...float32) (bits []uint32) {
	for _, x := range values {
		if math.IsNaN(float64(x)) {
			x = float32(math.NaN())
		}
		bits = append(bits, math.Float32bits(rowop.Flush(x)))
	}
	return bits
}

func counting(n int) (blocks []int32) {
	for i := range int32(n) {
		blocks = append(blocks, i)
	}
	return blocks
}

// everyPattern returns an unaligned row in which the upper 16 bits of the elements take each value in turn.
func everyPattern(dtype kernels.DType, random *rand.Rand) kernels.Row {
	data := []byte{0}
	for bits := range 1 << 16 {
		if dtype.Size() == 4 {
			data = append(data, byte(random.IntN(2)), 0)
		}
		// Blocks straddle the changes of sign, and of finite to infinite.
		bits += Block / 2
		data = append(data, byte(bits), byte(bits>>8))
	}
	return kernels.BytesRow(dtype, data[1:])
}

func masksFor(row kernels.Row, random *rand.Rand) [][]byte {
	masks := [][]byte{nil}
	for _, density := range []float64{0.01, 0.5, 0.995} {
		mask := make([]byte, row.Len()/8)
		for token := range row.Len() {
			mask[token/8] |= byte(One(random.Float64() < density)) << (token % 8)
		}
		masks = append(masks, mask)
	}
	return masks
}

func masked(row kernels.Row, mask []byte) (values []float32) {
	for i := range row.Len() {
		if mask == nil || mask[i/8]>>(i%8)&1 != 0 {
			values = append(values, rowop.Decode(row.Type(), rowop.Element(row, i)))
		} else {
			values = append(values, rowop.Absent)
		}
	}
	return values
}

func TestDecodeAndForbidEveryBitPattern(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for _, dtype := range dtypes {
			row := everyPattern(dtype, random)
			for _, mask := range masksFor(row, random) {
				want := canonical(masked(row, mask)...)
				got := make([]float32, row.Len())
				set.Format(dtype).Decode(got, row.Bytes(), mask, counting(row.Len()/Block))
				same(t, want, canonical(got...), "Decode", dtype)
				if mask != nil {
					data := slices.Clone(row.Bytes())
					set.Format(dtype).Forbid(data, mask, LayoutOf(dtype).Absent)
					same(t, want, canonical(masked(kernels.BytesRow(dtype, data), nil)...), "Forbid", dtype)
				}
			}
		}
	})
}

func TestMaximaOfEveryBitPattern(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for _, dtype := range dtypes {
			row := everyPattern(dtype, random)
			for _, mask := range masksFor(row, random) {
				values := masked(row, mask)
				got := make([]float32, row.Len()/Block)
				set.Format(dtype).Maxima(got, row.Bytes(), mask, counting(len(got)), LayoutOf(dtype).Infinity)
				for b := range got {
					if want := slices.Max(values[b*Block:][:Block]); want <= math.MaxFloat32 {
						require.Equal(t, canonical(want), canonical(got[b]), "%v block %d", dtype, b)
					} else {
						require.False(t, got[b] <= math.MaxFloat32, "%v block %d is invalid, and gave %v", dtype, b, got[b])
					}
				}
			}
			values := masked(row, nil)
			got := make([]float32, row.Len()/Block)
			set.Format(dtype).Maxima(got, row.Bytes(), nil, counting(len(got)), LayoutOf(dtype).Negligible)
			invalid := func(q float32) bool { return !(rowop.Flush(q) >= 0 && q <= math.MaxFloat32) }
			for b := range got {
				hasInvalid := slices.ContainsFunc(values[b*Block:][:Block], invalid)
				require.Equal(t, hasInvalid, invalid(got[b]), "%v block %d as probabilities", dtype, b)
			}
		}
	})
}

// valuesUpTo returns logits near top, ties, subnormals, and any other finite bits.
func valuesUpTo(top, scale float32, random *rand.Rand) []float32 {
	values := make([]float32, 64*Block)
	for i := range values {
		near := top - float32(random.Float64()*34/float64(scale))
		halfway := top - float32(random.IntN(70))/2/scale
		anyBits := math.Float32frombits(random.Uint32())
		tiny := math.Float32frombits(random.Uint32() & 0x80ffffff)
		choices := [...]float32{near, near, halfway, top, rowop.Absent, anyBits, tiny}
		values[i] = choices[random.IntN(len(choices))]
		if usable := rowop.Flush(values[i]) <= top; !usable || i < Block {
			values[i] = top
		}
	}
	return values
}

func TestWeightsEqualThePortableOnes(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		var ahead byte
		for _, top := range []float32{0, 1, -100, 0x1.8p-126, 3e38, -3e38} {
			for _, scale := range []float32{1, math.Log2E, 0x1p-126, math.MaxFloat32} {
				values := valuesUpTo(top, scale, random)
				want, got := make([]uint32, len(values)), make([]uint32, len(values))
				for _, cutoff := range []float32{top, rowop.Flush(values[Block]), 0, rowop.Absent} {
					wantTotal := portable.WeighLogits(want, values, top, scale, cutoff, &ahead, 0)
					gotTotal := set.WeighLogits(got, values, top, scale, cutoff, &ahead, 1)
					same(t, want, got, "WeighLogits", top, scale, cutoff)
					require.Equal(t, wantTotal, gotTotal)
				}
				q := make([]uint32, len(values))
				wantQ := make([]uint32, len(values))
				probs := valuesUpTo(max(top, 1e-30), scale, random)
				qScale := rowop.ProbScale(max(top, 1e-30))
				wantTotal := portable.WeighProbs(wantQ, probs, qScale, &ahead, 0)
				gotTotal := set.WeighProbs(q, probs, qScale, &ahead, 1)
				same(t, wantQ, q, "WeighProbs", top)
				require.Equal(t, wantTotal, gotTotal)

				wantTotal = portable.Subtract(want, q, scale)
				gotTotal = set.Subtract(got, q, scale)
				same(t, want, got, "Subtract", top, scale)
				require.Equal(t, wantTotal, gotTotal)
			}
		}
	})
}

func TestRaceScoresEqualTheNorm(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		const n = 64 * EntrantMultiple
		want, got := make([]float32, n), make([]float32, n)
		entrants := make([]uint32, n)
		for range 50 {
			key := random.Uint64()
			position := random.Uint32() >> random.IntN(32)
			for i := range entrants {
				weight := random.Uint64N(1<<41) >> random.IntN(42)
				entrants[i] = random.Uint32()
				want[i] = rowop.RaceScore(weight, key, position, entrants[i])
				got[i] = float32(weight)
			}
			set.RaceScores(got, entrants, key, position)
			same(t, want, got, key, position)
		}
	})
}

// Equal scores are too rare to meet by chance, so this race has no noise.
func TestLowestEntrantWinsATie(t *testing.T) {
	noiseless := &Set{RaceScores: func([]float32, []uint32, uint64, uint32) {}}
	var field Field
	for _, token := range []int32{9, 4, 6} {
		field.Add(token, 100)
	}
	field.Add(1, 99)
	require.Equal(t, int32(4), field.WinningToken(noiseless, new(rowop.Race)))
	require.Equal(t, 2, field.WinningGroup(noiseless, new(rowop.Race), []uint64{0, 5, 7, 7}))
}

func TestPackBetweenInPlace(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for _, ends := range [][2]float32{{-3, 0}, {0, 1}, {-2, -2}, {rowop.Absent, -1}, {-10, -rowop.Absent}} {
			values := valuesUpTo(1, 1, random)
			var want []float32
			var counts [4]int
			for _, x := range values {
				x = rowop.Flush(x)
				if x > ends[0] && x < ends[1] {
					want = append(want, x)
				}
				counts[0] = len(want)
				counts[1] += One(x >= ends[0])
				counts[2] += One(x >= ends[1])
				counts[3] += One(x > ends[1])
			}
			out := slices.Concat(values, make([]float32, Block))
			between, fromLow, fromHigh, aboveHigh := set.PackBetween(out, out[:len(values)], ends[0], ends[1])
			require.Equal(t, counts, [4]int{between, fromLow, fromHigh, aboveHigh}, "between %v", ends)
			want = append(want, slices.Repeat([]float32{rowop.Absent}, Block)...)
			same(t, canonical(want...), canonical(out...), ends)
		}
	})
}

func TestIndicesFrom(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		values := valuesUpTo(1, 1, random)
		for _, least := range []float32{1, -0x1p-126, -20, rowop.Absent} {
			want := slices.DeleteFunc(counting(len(values)), func(i int32) bool { return values[i] < least })
			got := make([]int32, len(values))
			require.Equal(t, want, got[:set.IndicesFrom(got, values, least)], "from %v", least)
		}
	})
}

func TestBisectFindsTheKeyThatMeetsTheAmount(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		heaviest := rowop.LogitWeight(0, 0, 1)
		for range 300 {
			keys := make([]int32, KeyMultiple*(1+random.IntN(9)))
			shift := random.IntN(32)
			weights := make([]uint32, len(keys))
			total := uint64(0)
			for i := range keys {
				keys[i] = int32(random.Uint32() >> shift << shift)
				weights[i] = heaviest >> (random.IntN(3) * random.IntN(17))
				total += uint64(weights[i])
			}
			upTo := func(key int64) (sum uint64) {
				for i := range keys {
					sum += uint64(weights[i]) * uint64(One(int64(keys[i]) <= key))
				}
				return sum
			}
			for _, amount := range []uint64{1, 1 + random.Uint64N(total), total} {
				key := int64(set.Bisect(keys, weights, amount, math.MinInt32, 1<<31, 1<<shift))
				require.GreaterOrEqual(t, upTo(key), amount)
				require.Less(t, upTo(key-1), amount)
			}
		}
	})
}

func TestPenalizeEqualsTheNorm(t *testing.T) {
	eachSet(t, func(t *testing.T, set *Set, random *rand.Rand) {
		for _, p := range [][4]float32{
			{1, 1, 0, 0},
			{1.1, 1 / 1.1, 0.1, 0.3},
			{0.5, 2, -2, -0x1p-126},
			{math.MaxFloat32, 0x1p-126, 0x1p-126, 2},
		} {
			values := append(valuesUpTo(5, 1, random), valuesUpTo(3e38, 1, random)...)
			values[0] = -0x1p-126
			want := slices.Clone(values)
			penalties := rowop.Penalties{Repetition: p[0], InverseRepetition: p[1], Frequency: p[2], Presence: p[3]}
			// The values are three runs, and the history also has tokens before, between and after them.
			var runs []Run
			seen := []int32{0, 1}
			token := int32(1000)
			at := 0
			for _, width := range []int{Block, len(values) - 2*Block, Block} {
				runs = append(runs, Run{token, int32(width), int32(len(seen) / 2)})
				for i := 0; i < width; i += 1 + random.IntN(3) {
					count := [...]int32{0, 1, 7, math.MaxInt32}[i%4]
					seen = append(seen, token+int32(i), count)
					want[at+i] = penalties.Apply(rowop.Flush(want[at+i]), rowop.Edit{Count: count})
				}
				seen = append(seen, token+int32(width), 1)
				token += int32(width + Block)
				at += width
			}
			set.Penalize(values, runs, &seen[0], len(seen)/2, p[0], p[1], p[2], p[3])
			same(t, canonical(want...), canonical(values...), p)
		}
	})
}

// BenchmarkKernels times each kernel on a tile that lies in L1.
func BenchmarkKernels(b *testing.B) {
	const n = 16 * Block
	random := rand.New(rand.NewPCG(1, 2))
	row := everyPattern(kernels.BFloat16, random)
	data := slices.Clone(row.Bytes())
	mask := masksFor(row, random)[2]
	blocks := counting(n / Block)
	values := valuesUpTo(1, 1, random)[:n]
	out := make([]float32, n+Block)
	p := make([]uint32, n)
	q := make([]uint32, n)
	scores := make([]float32, n)
	ones := slices.Repeat([]float32{1}, n)
	for _, set := range Sets() {
		for _, kernel := range []struct {
			name string
			run  func()
		}{
			{"Maxima", func() { set.BFloat16.Maxima(out, data, mask, blocks, 0x7f80) }},
			{"Decode", func() { set.BFloat16.Decode(out, data, mask, blocks) }},
			{"Forbid", func() { set.BFloat16.Forbid(data[:2*n], mask, 0xff80) }},
			{"WeighLogits", func() { set.WeighLogits(p, values, 1, 1, rowop.Absent, &data[0], 0) }},
			{"Subtract", func() { set.Subtract(p, q, 1) }},
			{"RaceScores", func() { set.RaceScores(append(scores[:0], ones...), q, 1, 2) }},
			{"PackBetween", func() { set.PackBetween(out, values, -10, -5) }},
			{"PackOneBlock", func() { set.PackBetween(out, values[:Block], -10, -5) }},
		} {
			b.Run(set.Name+"/"+kernel.name, func(b *testing.B) {
				for b.Loop() {
					kernel.run()
				}
			})
		}
	}
}
