package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/draftgate/draftgate/kernels"
)

var (
	floatTypes = []kernels.DType{kernels.Float32, kernels.Float16, kernels.BFloat16}
	infinity   = float32(math.Inf(1))
	notANumber = math.Float32frombits(0x7fc00000)
)

// encode stores values in a row, cutting off the digits that its type has no room for.
func encode(dtype kernels.DType, values ...float32) kernels.Row {
	// The odd first byte leaves the row unaligned, as it may be in a network message.
	data := make([]byte, 1, 1+len(values)*dtype.Size())
	for _, x := range values {
		bits := math.Float32bits(x)
		switch dtype {
		case kernels.Float16:
			data = binary.LittleEndian.AppendUint16(data, half(bits))
		case kernels.BFloat16:
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
		default:
			data = binary.LittleEndian.AppendUint32(data, bits)
		}
	}
	return kernels.BytesRow(dtype, data[1:])
}

func half(bits uint32) uint16 {
	sign := uint16(bits>>16) & 0x8000
	exponent := int(bits>>23&0xff) - 127
	fraction := bits & 0x7fffff
	switch {
	case exponent == 128:
		return sign | 0x7c00 | uint16(fraction>>13)
	case exponent > 15:
		return sign | 0x7bff
	case exponent < -14:
		return sign | uint16((fraction|1<<23)>>min(31, -1-exponent))
	}
	return sign | uint16(exponent+15)<<10 | uint16(fraction>>13)
}

// repeat returns n views of one row.
func repeat(row kernels.Row, n int) []kernels.Row {
	rows := make([]kernels.Row, n)
	for i := range rows {
		rows[i] = row
	}
	return rows
}

// allowing returns a mask of so many words.
func allowing(words int, tokens ...int) kernels.Row {
	mask := make([]int32, words)
	for _, token := range tokens {
		mask[token/32] |= 1 << (token % 32)
	}
	return kernels.MaskRow(mask)
}

// source makes inputs from integers and exact arithmetic alone, so that they have the same bits on every processor.
type source struct{ *rand.Rand }

func newSource(seed uint64) source { return source{rand.New(rand.NewPCG(seed, 0x636f6e666f726d))} }

func (s source) oneIn(n int) bool { return s.IntN(n) == 0 }

func pick[T any](s source, choices ...T) T { return choices[s.IntN(len(choices))] }

// bell is roughly normal, with deviation 1.
func (s source) bell() float32 {
	bits := s.Uint64()
	return float32(int(bits&0xfffff)+int(bits>>20&0xfffff)+int(bits>>40&0xfffff)-3<<19) / (1 << 19)
}

// logits returns a row of one of the shapes that trouble samplers.
func (s source) logits(width int) []float32 {
	shape := s.IntN(12)
	offset := pick[float32](s, 0, 0, 0, -100, 12)
	values := make([]float32, width)
	for i := range values {
		switch x := s.bell(); {
		case shape == 0: // All ties.
			values[i] = offset
		case shape == 1: // Few distinct values, so ties at every cut-off.
			values[i] = offset + float32(int(2*x))
		case shape == 2: // Flat.
			values[i] = offset + x/64
		case shape == 3: // Zeros of both signs, subnormals, and the least normals.
			values[i] = math.Float32frombits(s.Uint32() & pick[uint32](s, 0x80000000, 0x807fffff, 0x81ffffff))
		case shape == 4: // Any finite number.
			values[i] = math.Float32frombits(s.Uint32() & pick[uint32](s, 0xfeffffff, 0xff7fffff))
		case shape == 5 && x < 1: // Already masked.
			values[i] = -infinity
		case shape == 6: // Rising, so that the best lie together at the end.
			values[i] = offset + float32(i-width)/64
		default:
			values[i] = offset + 2*x
		}
	}
	if shape > 6 || shape == 5 {
		for range 1 + s.IntN(5) {
			values[s.IntN(width)] = offset + float32(6+s.IntN(10))
		}
	}
	return values
}

// probabilities returns a row that rises with the logits, over the whole range of float32, and does not sum to 1.
func (s source) probabilities(logits []float32) []float32 {
	top := -infinity
	for _, x := range logits {
		top = max(top, x)
	}
	values := make([]float32, len(logits))
	peak := pick(s, 126, 126, 120, 134)
	for i, x := range logits {
		if below := top - x; below < 90 {
			values[i] = math.Float32frombits(uint32(max(0, peak<<23-int(below*12102203))))
		}
	}
	return values
}

// mask returns a mask that may be null, too narrow or too wide, and that mostly allows the favoured token.
func (s source) mask(vocab int, favoured int32) kernels.Row {
	if s.oneIn(6) {
		return kernels.Row{}
	}
	words := make([]int32, max(0, (vocab+31)/32+pick(s, 0, 0, 0, 0, 0, 2, -1)))
	thinning := pick(s, 0, 1, 1, 3, 11)
	for i := range words {
		words[i] = -1
		for range thinning {
			words[i] &= int32(s.Uint32())
		}
	}
	if int(favoured/32) < len(words) && !s.oneIn(8) {
		words[favoured/32] |= 1 << (favoured % 32)
	}
	return kernels.MaskRow(words)
}
