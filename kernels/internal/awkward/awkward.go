// Package awkward makes seeded rows, masks and laws that are hard on kernels. It is for tests.
package awkward

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Inputs is a source of them. Its rows lie beside pages that fault.
type Inputs struct {
	*rand.Rand
	t        *testing.T
	mappings [][]byte
}

// New returns the inputs of a seed.
func New(t *testing.T, seed int) *Inputs {
	return &Inputs{Rand: rand.New(rand.NewPCG(uint64(seed), 1)), t: t}
}

// OneOf picks a choice.
func OneOf[T any](in *Inputs, choices ...T) T { return choices[in.IntN(len(choices))] }

// Guarded copies data up against a page that faults, or nearly so and unaligned.
func (in *Inputs) Guarded(data []byte, protection int) []byte {
	page := os.Getpagesize()
	size := (len(data)/page + 2) * page
	mapping, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(in.t, err)
	in.mappings = append(in.mappings, mapping)
	inner := mapping[page : page+size]
	require.NoError(in.t, unix.Mprotect(inner, unix.PROT_READ|unix.PROT_WRITE))
	placed := inner[OneOf(in, 0, size-len(data), size-len(data), size-len(data)-1):][:len(data)]
	copy(placed, data)
	require.NoError(in.t, unix.Mprotect(inner, protection))
	return placed
}

// Free unmaps every row.
func (in *Inputs) Free() {
	for _, mapping := range in.mappings {
		require.NoError(in.t, unix.Munmap(mapping))
	}
}

// DType picks a type of float.
func (in *Inputs) DType() kernels.DType {
	return OneOf(in, kernels.Float32, kernels.Float16, kernels.BFloat16)
}

// row truncates values to a type.
func (in *Inputs) row(dtype kernels.DType, values []float32) kernels.Row {
	var data []byte
	for _, x := range values {
		switch bits := math.Float32bits(x); dtype {
		case kernels.Float32:
			data = binary.LittleEndian.AppendUint32(data, bits)
		case kernels.BFloat16:
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
		default:
			half := min(math.Float32bits(x*0x1p-112)&0x7fffffff>>13, 0x7bff)
			if bits&0x7f800000 == 0x7f800000 {
				half = bits >> 13 & 0x7fff
			}
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16&0x8000|half))
		}
	}
	return kernels.BytesRow(dtype, in.Guarded(data, unix.PROT_READ))
}

func (in *Inputs) logits(width int) []float32 {
	// Striped rows hide their best values from an evenly spread sample of blocks, or show it nothing else.
	stripe := max(1, width/128/32)
	shape := OneOf(in,
		func(int) float64 { return -1.5 * math.Log(1+float64(in.IntN(width))) },
		func(int) float64 { return in.NormFloat64() * 3 },
		func(int) float64 { return in.NormFloat64() * 0.05 },
		func(int) float64 { return -100 + float64(in.IntN(6))/2 },
		func(int) float64 { return 1 },
		func(i int) float64 { return float64(i) / float64(width) },
		func(i int) float64 { return -20 * float64(i) / float64(width) },
		func(i int) float64 { return in.Float64() + float64(min(1, (i/128+stripe/2)%stripe)) },
		func(i int) float64 { return in.Float64() - float64(min(1, (i/128+stripe/2)%stripe)) },
		func(int) float64 { return float64(in.IntN(6)-4) * 0x1p-127 },
		func(int) float64 { return OneOf(in, -0x1p-126, -0x1p-126, -1) },
		func(int) float64 { return (2*in.Float64() - 1) * math.MaxFloat32 },
		func(int) float64 { return math.Log(max(0, in.Float64()-0.99)) },
	)
	values := make([]float32, width)
	for i := range values {
		values[i] = float32(shape(i))
	}
	return values
}

func (in *Inputs) probs(width int) []float32 {
	values, spread, factor := make([]float32, width), OneOf(in, 0.0, 5, 110, 5000), OneOf(in, 1, 1, 1e30, 1e-30, math.Copysign(0, -1))
	for i := range values {
		values[i] = float32(factor * math.Exp(-spread*in.Float64()))
	}
	values[in.IntN(width)] = -0x1p-140
	return values
}

// spoil puts in a few elements that are invalid in some kind of law, and returns their tokens.
func (in *Inputs) spoil(values []float32) (tokens []int32) {
	nan := float32(math.NaN())
	for range 1 + in.IntN(3) {
		at := in.IntN(len(values))
		values[at], tokens = OneOf(in, nan, -nan, float32(math.Inf(1)), rowop.Absent, -1), append(tokens, int32(at))
	}
	return tokens
}

// MaskBytes returns a mask of some density.
func (in *Inputs) MaskBytes(words int) []byte {
	mask, density := make([]byte, 4*words), OneOf(in, 0.0005, 0.02, 0.5, 0.5, 0.999, 1)
	for bit := range 32 * words {
		if in.Float64() < density {
			mask[bit/8] |= 1 << (bit % 8)
		}
	}
	return mask
}

// MaskWords returns the width of a mask that fits a row, or is wider or narrower.
func (in *Inputs) MaskWords(width int) int {
	words := (width + 31) / 32
	return OneOf(in, words, words, words, words+5, words-1, in.IntN(words+1))
}

func (in *Inputs) mask(width int) kernels.Row {
	return kernels.BytesRow(kernels.MaskWord, in.Guarded(in.MaskBytes(in.MaskWords(width)), unix.PROT_READ))
}

// Tokens returns up to n more, all different and in rising order.
func (in *Inputs) Tokens(width, n int, tokens ...int32) []int32 {
	for range n {
		tokens = append(tokens, in.Int32N(int32(width)))
	}
	slices.Sort(tokens)
	return slices.Compact(tokens)
}

func (in *Inputs) edits(width int, spoiled []int32) (e rowop.Edits) {
	repetition := OneOf(in, 1, 1.1, 1.1, 3, 1e38, 0.7)
	e.Penalties = rowop.Penalties{
		Repetition: rowop.Saturate(repetition), InverseRepetition: rowop.Saturate(1 / repetition),
		Frequency: OneOf[float32](in, 0, 0, 0.1, 2, -0.1), Presence: OneOf[float32](in, 0, 0, 0.1, 2, -0.1),
	}
	for _, token := range in.Tokens(width, OneOf(in, 0, 3, width/30, 2*width)) {
		e.Seen = append(e.Seen, kernels.TokenCount{Token: token, Count: in.Int32N(3)})
	}
	for _, token := range in.Tokens(width, OneOf(in, 0, 4, 60), spoiled...) {
		bias := OneOf(in, rowop.Absent, rowop.Absent, rowop.Absent, 0, 5, -5)
		e.Own = append(e.Own, rowop.Edit{Token: token, Count: in.Int32N(4) - 1, Bias: bias})
	}
	return e
}

// Law returns a dense law that is not yet summarised.
func (in *Inputs) Law(kind rowop.Kind, width int) rowop.Law {
	law := rowop.Law{Kind: kind, Floor: rowop.Absent, Lenient: kind != rowop.Greedy && in.IntN(10) == 0}
	law.Scale = OneOf[float32](in, math.Log2E, math.Log2E, math.Log2E, 0.3, 40, 0x1p-126, math.MaxFloat32)
	makeValues := in.logits
	if kind == rowop.Probs {
		makeValues = in.probs
	}
	values := makeValues(width)
	var spoiled []int32
	if law.Lenient || in.IntN(8) == 0 {
		spoiled = in.spoil(values)
	}
	law.Values = in.row(in.DType(), values)
	if law.Lenient || kind == rowop.Probs {
		return law
	}
	if in.IntN(2) == 0 {
		law.Mask = in.mask(width)
	}
	if in.IntN(6) == 0 {
		law.Allowed = in.mask(width)
	}
	if in.IntN(2) == 0 {
		law.Edits = in.edits(width, spoiled)
	}
	if kind == rowop.Logits {
		law.Floor = OneOf(in, rowop.Absent, rowop.Absent, rowop.Absent, rowop.Absent, 0, -0.7, -8)
		law.TopK = OneOf(in, 0, 0, 0, 2, 50, in.Int32N(int32(width)+9), in.Int32N(int32(width)/8+1))
		law.TopP = OneOf(in, 0, 0, 0, 1, 1<<63, math.MaxUint64/20*19, math.MaxUint64/1000*999, math.MaxUint64, in.Uint64())
	}
	return law
}
