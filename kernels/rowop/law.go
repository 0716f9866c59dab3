package rowop

import (
	"encoding/binary"
	"math"

	"github.com/draftgate/draftgate/kernels"
)

// Kind says how a row's values become weights.
type Kind uint8

// The kinds of law.
const (
	// Logits weigh [LogitWeight] from the cut-off up, and 0 below it.
	Logits Kind = iota
	// Greedy logits have no weights. Only the best one matters.
	Greedy
	// Probs weigh [ProbWeight]. They have no masks, edits or filters, and a negative one is invalid.
	Probs
)

// Order says which of a law's filters come before top-p, and so what mass top-p takes its fraction of.
// In every order the cut-off is the highest of the three filters' own.
type Order uint8

// The orders. Any but the first needs the feature [FilterOrders].
const (
	// TopPLast takes its fraction of what min-p and top-k leave.
	TopPLast Order = iota
	// TopPAfterTopK takes its fraction of what top-k leaves.
	TopPAfterTopK
	// TopPFirst takes its fraction of the whole row.
	TopPFirst
)

// Law says how one row becomes a probability law, without writing that law down.
type Law struct {
	// Values is dense when a device sees it, from 1 to kernels.MaxVocab wide, and without padding.
	Values kernels.Row
	// Mask and Allowed are bit rows of any width, or null. A token needs its bit
	// in each that is not null. Allowed is in host memory.
	Mask, Allowed kernels.Row
	Edits         Edits
	Kind          Kind
	// Lenient counts invalid values as [Absent] instead of reporting them. Such a law has no masks, edits or filters.
	Lenient bool
	// Scale is log₂e over the temperature, saturated.
	Scale float32
	// Floor is min-p as the furthest that a value may lie below the best, or -∞. See [MinPCutoff].
	Floor float32
	// TopK is 0 for off. Top-k keeps every value at least as large as the k-th.
	TopK int32
	// TopP is a fraction of 2⁶⁴, or 0 for off. Top-p keeps a value while the weight
	// strictly above it is less than the [TopPMass] of the total that Order names.
	TopP uint64
	// Order is [TopPLast] unless top-p is on.
	Order Order
	// FilterScale, unless it is 0, takes the place of Scale in the weights that top-p
	// sees. It is 0 unless top-p is on, and needs the feature [FilterOrders].
	FilterScale float32
	// Slot numbers from 0 the laws of one call of a verifier. What a device keeps
	// under this number when it summarises the law is good for its draws and tops.
	Slot int

	Summary
}

// Summary is what a device finds out about a law.
type Summary struct {
	// Invalid is the lowest token whose value is NaN or +∞, or a negative
	// probability, and that no mask or ban leaves out; or -1. If there is one, nothing else is set.
	Invalid int32
	// Max is the largest value. If it is [Absent], or a probability of 0, the law is empty and Total is 0.
	Max float32
	// Argmax is the lowest token of value Max. Only a Greedy law that is not empty has it.
	Argmax int32
	// Cutoff is min-p, top-k and top-p in one, for a Logits law: any number that
	// parts the values they keep from the values of weight above 0 that they drop.
	Cutoff float32
	// Total is the sum of the weights. A Greedy law has none.
	Total uint64
}

// Empty reports whether a summarised law has no token to give.
func (l *Law) Empty() bool { return l.Max == Absent || l.Kind == Probs && l.Max == 0 }

// Weight returns the weight of a value in a summarised law.
func (l *Law) Weight(value float32) uint32 {
	switch {
	case value == Absent:
		return 0
	case l.Kind == Probs:
		return ProbWeight(value, ProbScale(l.Max))
	case value < l.Cutoff:
		return 0
	}
	return LogitWeight(value, l.Max, l.Scale)
}

// Value returns what the law makes of an element that Mask allows. Valid is
// false for an element that the summary reports as Invalid.
func (l *Law) Value(token int32, element float32) (value float32, valid bool) {
	if !Allows(l.Allowed, token) {
		return Absent, true
	}
	edit, edited := l.Edits.Find(token)
	value = Flush(element)
	switch {
	case edited && edit.Bans():
		return Absent, true
	case !(value <= math.MaxFloat32) || l.Kind == Probs && value < 0:
		return Absent, l.Lenient
	case edited:
		return l.Edits.Apply(value, edit), true
	}
	return value, true
}

// ValueAt is [Law.Value] for a token of a dense row whose values and mask are in host memory.
func (l *Law) ValueAt(token int32) (value float32, valid bool) {
	if int(token) >= l.Values.Len() || !Allows(l.Mask, token) {
		return Absent, true
	}
	return l.Value(token, Decode(l.Values.Type(), Element(l.Values, int(token))))
}

// Allows reports whether a mask in host memory has a token's bit. A null mask has all.
func Allows(mask kernels.Row, token int32) bool {
	return mask.IsNull() || int(token>>5) < mask.Len() && Element(mask, int(token>>5))>>(token&31)&1 != 0
}

// Element returns the bits of element i of a row in host memory.
func Element(row kernels.Row, i int) uint32 {
	if row.Type().Size() == 2 {
		return uint32(binary.LittleEndian.Uint16(row.Bytes()[2*i:]))
	}
	return binary.LittleEndian.Uint32(row.Bytes()[4*i:])
}

// Decode widens the bits of an element to float32, exactly.
func Decode(dtype kernels.DType, bits uint32) float32 {
	switch dtype {
	case kernels.BFloat16:
		return math.Float32frombits(bits << 16)
	case kernels.Float16:
		return decodeHalf(bits)
	default:
		return math.Float32frombits(bits)
	}
}

func decodeHalf(bits uint32) float32 {
	sign, magnitude := bits&0x8000<<16, bits&0x7fff
	switch {
	case magnitude >= 0x7c00:
		return math.Float32frombits(sign | exponents | magnitude<<13)
	case magnitude < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + (127-15)<<exponentBit))
}
