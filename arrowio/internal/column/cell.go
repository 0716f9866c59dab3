package column

import (
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
)

// Cell is one value of a bound view. The zero Cell is null.
type Cell struct {
	view *View
	slot int
}

// At returns cell i. A nil view, which stands for an absent column, has only null cells.
func (v *View) At(i int) Cell {
	for v != nil && v.kind != Null && !v.isNull(i) {
		if v.layout != dictionary {
			return Cell{v, i}
		}
		i = v.index(i)
		v = &v.children[0]
	}
	return Cell{}
}

func (v *View) index(i int) int {
	bits, _, _ := Cell{v, i}.Bits()
	return int(bits)
}

// IsNull reports whether the cell is null. The other methods need one that is not, and of the right kind.
func (c Cell) IsNull() bool { return c.view == nil }

// Kind returns what the cell holds.
func (c Cell) Kind() Kind { return c.view.kind }

// Bool returns a boolean.
func (c Cell) Bool() bool { return bit(c.view.values, c.view.offset+c.slot) }

// raw returns the first 8 bytes or fewer of a fixed-width value.
func (c Cell) raw() uint64 {
	switch b := c.view.values[(c.view.offset+c.slot)*c.view.width:]; c.view.width {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(b))
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	default:
		return binary.LittleEndian.Uint64(b)
	}
}

// Bits returns a whole number from -2⁶³ to 2⁶⁴-1 in two's complement. A float
// counts only while it is small enough that no other integer rounds to it.
func (c Cell) Bits() (bits uint64, negative, ok bool) {
	switch v := c.view; {
	case v.kind == Uint:
		return c.raw(), false, true
	case v.kind == Float:
		x := c.Float()
		isExact := x == math.Trunc(x) && math.Abs(x) < exactBelow[v.width]
		return uint64(int64(x)), x < 0, isExact
	case v.width == 16:
		low := c.raw()
		high := int64(binary.LittleEndian.Uint64(c.Bytes()[8:]))
		fits := high == 0 || (high == -1 && int64(low) < 0)
		return low, high < 0, fits
	}
	// Shifting up and back extends the sign of a narrow integer.
	spare := 64 - 8*c.view.width
	n := int64(c.raw()) << spare >> spare
	return uint64(n), n < 0, true
}

var exactBelow = [...]float64{2: 1 << 11, 4: 1 << 24, 8: 1 << 53}

// Int returns a whole number, if it is from least to most.
func (c Cell) Int(least, most int64) (n int64, ok bool) {
	bits, negative, ok := c.Bits()
	n = int64(bits)
	fitsInt64 := negative == (n < 0)
	return n, ok && fitsInt64 && n >= least && n <= most
}

// Float returns any number.
func (c Cell) Float() float64 {
	switch v := c.view; {
	case v.kind == Float && v.width == 8:
		return math.Float64frombits(c.raw())
	case v.kind == Float && v.width == 4:
		return float64(math.Float32frombits(uint32(c.raw())))
	case v.kind == Float:
		return half(uint16(c.raw()))
	case v.width == 16:
		x, _ := c.wide().Float64()
		return x
	}
	bits, negative, _ := c.Bits()
	if negative {
		return float64(int64(bits))
	}
	return float64(bits)
}

// half widens a float16. Arrow's own conversion gets subnormals wrong.
func half(bits uint16) float64 {
	sign := 1 - 2*float64(bits>>15)
	exponent := int(bits >> 10 & 31)
	fraction := float64(bits & 1023)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}

func (c Cell) wide() *big.Int {
	n := big.NewInt(int64(binary.LittleEndian.Uint64(c.Bytes()[8:])))
	return n.Lsh(n, 64).Add(n, new(big.Int).SetUint64(c.raw()))
}

// Bytes returns a view of text or binary data.
func (c Cell) Bytes() []byte {
	v := c.view
	if v.layout == viewBytes {
		text, _ := v.viewed(c.slot)
		return text
	}
	lo, hi := v.bounds(c.slot)
	if v.layout == fixedWidth {
		return v.values[lo:hi:hi]
	}
	return v.extra[lo:hi:hi]
}

// String spells a number, text or null for a message.
func (c Cell) String() string {
	const mostText = 40
	switch v := c.view; {
	case v == nil:
		return "null"
	case v.kind == Text:
		text := c.Bytes()
		return strconv.Quote(string(text[:min(len(text), mostText)]))
	case v.kind == Float:
		if x := c.Float(); x == math.Trunc(x) && math.Abs(x) < 1<<53 {
			return strconv.FormatFloat(x, 'f', -1, 64)
		}
		return strconv.FormatFloat(c.Float(), 'g', -1, max(32, 8*v.width))
	case v.kind == Uint:
		return strconv.FormatUint(c.raw(), 10)
	case v.width == 16:
		return c.wide().String()
	}
	bits, _, _ := c.Bits()
	return strconv.FormatInt(int64(bits), 10)
}

// Field returns field i of a struct, or null if i is negative.
func (c Cell) Field(i int) Cell {
	if i < 0 {
		return Cell{}
	}
	return c.view.children[i].At(c.view.offset + c.slot)
}

// List returns the elements of a list. A null list has none.
func (c Cell) List() Span {
	if c.view == nil {
		return Span{}
	}
	lo, hi := c.view.bounds(c.slot)
	return Span{&c.view.children[0], lo, hi}
}
