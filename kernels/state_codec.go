package kernels

import (
	"encoding/binary"
	"math"
)

// stateCodec appends fields to data or, when reading, takes them from it. Integers
// are varints, and floats are the varints of their bits. Writing never stores
// through a pointer, as rounds in flight may be reading the same slices.
type stateCodec struct {
	data            []byte
	reading, failed bool
}

func (c *stateCodec) uint(n *uint64) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, *n)
		return
	}
	value, size := binary.Uvarint(c.data)
	if size <= 0 {
		c.failed = true
		size = 0
	}
	*n = value
	c.data = c.data[size:]
}

// stateInt uses the zigzag form, in which -1 takes one byte.
func stateInt[T int | int32 | int64](c *stateCodec, n *T) {
	zigzag := uint64(int64(*n)<<1 ^ int64(*n)>>63)
	c.uint(&zigzag)
	if !c.reading {
		return
	}
	value := int64(zigzag>>1) ^ -int64(zigzag&1)
	*n = T(value)
	if int64(*n) != value {
		c.failed = true
	}
}

func (c *stateCodec) float(x *float64) {
	bits := math.Float64bits(*x)
	c.uint(&bits)
	if c.reading {
		*x = math.Float64frombits(bits)
	}
}

func (c *stateCodec) flag(set *bool) {
	var n uint64
	if *set {
		n = 1
	}
	c.uint(&n)
	if c.reading {
		*set = n != 0
	}
}

// length refuses a list with more entries than there are bytes left, so a forged length allocates nothing.
func (c *stateCodec) length(n int) int {
	length := uint64(n)
	c.uint(&length)
	if c.reading && length > uint64(len(c.data)) {
		c.failed = true
		return 0
	}
	return int(length)
}

func (c *stateCodec) text(text *string) {
	n := c.length(len(*text))
	if !c.reading {
		c.data = append(c.data, *text...)
		return
	}
	*text = string(c.data[:n])
	c.data = c.data[n:]
}

func stateList[T any](c *stateCodec, list *[]T, entry func(*stateCodec, *T)) {
	n := c.length(len(*list))
	if c.reading && n > 0 {
		*list = make([]T, n)
	}
	for i := 0; i < len(*list) && !c.failed; i++ {
		entry(c, &(*list)[i])
	}
}

func (c *stateCodec) tokens(tokens *[]int32) { stateList(c, tokens, stateInt[int32]) }

func (c *stateCodec) count(count *TokenCount) {
	stateInt(c, &count.Token)
	stateInt(c, &count.Count)
}

func (c *stateCodec) bias(b *TokenBias) {
	stateInt(c, &b.Token)
	bits := uint64(math.Float32bits(b.Bias))
	c.uint(&bits)
	if c.reading {
		b.Bias = math.Float32frombits(uint32(bits))
	}
}
