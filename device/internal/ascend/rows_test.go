//go:build linux && !race

package ascend_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/internal/ascend"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// rowShapes give a token's logit. Each sends the search for a cut-off another way.
var rowShapes = []struct {
	name  string
	logit func(random *rand.Rand, token int) float64
}{
	{"peaked, so that the shortlists hold all", func(r *rand.Rand, _ int) float64 { return 3 * r.ExpFloat64() }},
	{"flat, so that the list overflows", func(r *rand.Rand, _ int) float64 { return r.NormFloat64() }},
	{"falling with the id", func(r *rand.Rand, token int) float64 { return r.Float64() - 2*math.Log(float64(token+1)) }},
	{"a few values, many times over", func(r *rand.Rand, _ int) float64 { return float64(r.IntN(4)) }},
	{"all equal", func(*rand.Rand, int) float64 { return -7 }},
	{"neighbouring floats", func(r *rand.Rand, _ int) float64 { return 1 + float64(r.IntN(9))*0x1p-23 }},
	{"tiny, of either sign", func(r *rand.Rand, _ int) float64 { return r.NormFloat64() * 0x1p-124 }},
	{"of every size", func(r *rand.Rand, _ int) float64 { return math.Ldexp(2*r.Float64()-1, r.IntN(256)-128) }},
	{"at the ends of the floats", func(r *rand.Rand, _ int) float64 {
		return pick(r, math.MaxFloat32, -math.MaxFloat32, -math.MaxFloat32, math.Inf(-1))
	}},
}

func randomLaw(random *rand.Rand, logit func(*rand.Rand, int) float64, width int) rowop.Law {
	values := make([]float32, width)
	for token := range values {
		values[token] = float32(logit(random, token))
	}
	law := rowop.Law{
		Values: kernels.Float32Row(values),
		Scale:  pick[float32](random, 1.44, 1.44, 0.3, 5, 0x1p-126, 0x1p125),
		Floor:  pick(random, rowop.Absent, rowop.Absent, -3, -0x1p-125),
		TopK:   int32(pick(random, 0, 0, 2, 50, 700, width/2, width-1) % width),
		TopP:   pick[uint64](random, 0, 1, 1<<62, 0xe<<60, 0xfe<<56, math.MaxUint64),
	}
	if law.TopP != 0 {
		law.Order = pick(random, rowop.TopPLast, rowop.TopPAfterTopK, rowop.TopPFirst)
		law.FilterScale = pick[float32](random, 0, 0, 1.44, 40)
	}
	if random.IntN(3) == 0 {
		law.Edits = randomEdits(random, width)
	}
	return law
}

// randomEdits may fill a bucket with several batches.
func randomEdits(random *rand.Rand, width int) rowop.Edits {
	edits := rowop.Edits{Penalties: rowop.Penalties{
		Repetition:        pick[float32](random, 1.3, 0x1p-126, 0x1p127),
		InverseRepetition: pick[float32](random, 1/1.3, 0x1p-126, 0x1p127),
		Frequency:         pick[float32](random, 0, 0.3, -2),
		Presence:          pick[float32](random, 0, 0x1p-126, 1.7),
	}}
	oneIn := pick(random, 3, 200)
	for token := range int32(width) {
		if random.IntN(oneIn) == 0 {
			edits.Seen = append(edits.Seen, kernels.TokenCount{Token: token, Count: pick[int32](random, 0, 1, 5, 1<<24+1)})
		}
		if random.IntN(4*oneIn) == 0 {
			bias := pick(random, 0.7, -0x1p-126, -math.MaxFloat32, rowop.Absent)
			edits.Own = append(edits.Own, rowop.Edit{Token: token, Count: random.Int32N(4) - 1, Bias: bias})
		}
	}
	return edits
}

// describe runs every job on a law, and spells out the results. A total shows a cut-off that is off by one value.
func describe(d rowop.Device, law rowop.Law, seed uint64) (string, error) {
	if err := d.Run(&rowop.Batch{Laws: []*rowop.Law{&law}}); err != nil || law.Empty() {
		return "empty", err
	}
	random := rand.New(rand.NewPCG(seed, 0))
	token := random.Int32N(int32(law.Values.Len()))
	draw := rowop.Draw{P: &law, Random: random.Uint64()}
	residual := rowop.Draw{P: &law, Q: &law, Beta: 0.6, Fixed: []rowop.TokenWeight{{Token: token}}, Random: random.Uint64()}
	race := rowop.Race{P: &law, Key: random.Uint64(), Position: random.Uint32()}
	narrowed := rowop.Race{P: &law, Without: []int32{token}, Key: random.Uint64()}
	top := rowop.Top{Law: &law, N: 3}
	rank := rowop.Rank{Law: &law, Value: rowop.Flush(law.Max / 2)}
	err := d.Run(&rowop.Batch{
		Draws: []*rowop.Draw{&draw, &residual},
		Races: []*rowop.Race{&race, &narrowed},
		Tops:  []*rowop.Top{&top},
		Ranks: []*rowop.Rank{&rank},
	})
	return fmt.Sprintln(
		"max", law.Max, "total", law.Total, "draw", draw.Token, draw.Total, "residual", residual.Token, residual.Total,
		"races", race.Token, narrowed.Token, "top", top.Best[:top.Found], "rank", rank.Count), err
}

// onRows gives the body a function that requires the NPU to agree with the definition on a law.
func onRows(t *testing.T, body func(agree func(law rowop.Law, about string))) {
	onEmulator(t, func(*device.Device) {
		var plain rowop.Plain
		seed := uint64(0)
		require.NoError(t, ascend.WithRowDevice(func(call func(func(rowop.Device) error) error) {
			body(func(law rowop.Law, about string) {
				seed++
				expected, err := describe(&plain, law, seed)
				require.NoError(t, err)
				var got string
				require.NoError(t, call(func(npu rowop.Device) (err error) {
					got, err = describe(npu, law, seed)
					return err
				}))
				require.Equal(t, expected, got, "law %d, %s: %d wide, scale %v, filter scale %v, floor %v, top-k %d, top-p %#x, order %d",
					seed, about, law.Values.Len(), law.Scale, law.FilterScale, law.Floor, law.TopK, law.TopP, law.Order)
			})
		}))
	})
}

func TestEveryShapeOfRowHasTheBitsOfTheDefinition(t *testing.T) {
	onRows(t, func(agree func(rowop.Law, string)) {
		random := rand.New(rand.NewPCG(1, 1))
		for _, shape := range rowShapes {
			for _, width := range slices.Repeat([]int{1, 65, 300, 2049, 8192, 8193, 20_011}, 3) {
				agree(randomLaw(random, shape.logit, width), shape.name)
			}
		}
	})
}

func TestARowWhoseShortlistsOverflowTheList(t *testing.T) {
	onRows(t, func(agree func(rowop.Law, string)) {
		const width = 40 * 8192
		values := slices.Repeat([]float32{-100}, width)
		for token := 0; token < width; token += 33 {
			values[token] = float32(token%1013) / 500
		}
		agree(rowop.Law{Values: kernels.Float32Row(values), Scale: 1.44, Floor: rowop.Absent, TopP: 0xf << 60}, "249 in each tile")
	})
}

// The groups of such a row race in two batches. Both have entrants, and about equal chances.
func TestARaceOfMoreGroupsThanOneBatch(t *testing.T) {
	onRows(t, func(agree func(rowop.Law, string)) {
		const batchTokens = rowop.RaceGroupTokens * rowop.RaceGroupTokens
		halves := slices.Repeat([]uint16{0xff80}, batchTokens+3*rowop.RaceGroupTokens)
		for _, token := range []int{5, 70_000, batchTokens - 1, batchTokens, batchTokens + 2100, batchTokens + 4100} {
			halves[token] = 0
		}
		agree(rowop.Law{Values: kernels.BFloat16Row(halves), Scale: 1.44, Floor: rowop.Absent}, "six equal tokens")
	})
}
