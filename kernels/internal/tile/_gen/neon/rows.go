package main

import (
	"fmt"
	"math/bits"

	"github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"
)

// The kernels in this file touch the caller's rows. They leave the floating-point mode alone.

// format is a type of element.
type format struct {
	name string
	shape
	// widenLower and widenUpper turn half of a vector of 16-bit elements into float32.
	widenLower, widenUpper unaryOp
}

var (
	float32s  = format{name: "Float32", shape: words}
	float16s  = format{name: "Float16", shape: halves, widenLower: fcvtl, widenUpper: fcvtl2}
	bfloat16s = format{name: "BFloat16", shape: halves, widenLower: shll, widenUpper: shll2}
)

// quadsPerBlock is how many quads a block of such lanes fills.
func (s shape) quadsPerBlock() int { return norm.Block * s.bytes / quadBytes }

// masker applies a mask to lanes of one shape, 16 bits at a time.
type masker struct {
	shape
	// selectors has the bit of each of 16 lanes.
	selectors     []vector
	bits, allowed vector
}

func (f *function) masker(s shape) masker {
	m := masker{shape: s, bits: f.vector(), allowed: f.vector()}
	table := wordBits
	if s == halves {
		table = halfBits
	}
	for i := range 16 * s.bytes / vectorBytes {
		m.selectors = append(m.selectors, f.fromTable(table, i))
	}
	return m
}

// replace overwrites with fill the lanes of a quad that the mask forbids, and moves the mask's pointer on.
func (m masker) replace(q quad, fill vector, mask register) {
	for i, v := range q {
		selector := i % len(m.selectors)
		if selector == 0 {
			asm("VLD1R.P 2(%v), [%v.H8]", mask, m.bits)
		}
		m.cmtst(m.allowed, m.bits, m.selectors[selector])
		bif(v, fill, m.allowed)
	}
}

// listedBlock is one turn of a loop over the parameter blocks.
type listedBlock struct {
	// index is the block's number, and data and mask point to its elements and its bits.
	index, data, mask register
	masked            bool
}

// eachBlock runs body for each listed block, in one loop for rows with a mask and another for those without.
func (f *function) eachBlock(s shape, body func(b listedBlock)) {
	list := f.base("blocks")
	left := f.length("blocks")
	row := f.base("row")
	mask := f.base("mask")
	b := listedBlock{index: f.register(), data: f.register(), mask: f.register()}
	loop := func(name string, masked bool) {
		b.masked = masked
		countDown(name, left, 1, func() {
			asm("MOVWU.P 4(%v), %v", list, b.index)
			asm("ADD %v<<%d, %v, %v", b.index, log2(norm.Block*s.bytes), row, b.data)
			if masked {
				asm("ADD %v<<%d, %v, %v", b.index, log2(norm.Block/8), mask, b.mask)
			}
			body(b)
		})
		asm("RET")
	}
	asm("CBZ %v, noMask", mask)
	loop("masked", true)
	label("noMask")
	loop("plain", false)
}

func log2(power int) int { return bits.TrailingZeros(uint(power)) }

// maxima compares the elements' bits as integers, which serves all three formats and needs no care for NaN:
//
//   - The signed maximum is the answer if any element is positive. +∞ and the positive NaNs beat all others.
//   - Otherwise it is the unsigned minimum, which is the negative element of least magnitude.
//   - But the unsigned maximum is the negative element of greatest magnitude, and wins if that is invalid.
func maxima(e format) {
	f := newFunction("maxima"+e.name, "out []float32, row, mask []byte, blocks []int32, negativeLimit uint32", "")
	out := f.base("out")
	limit := f.scalar("negativeLimit")
	asm("ORR $%#x, %v", 1<<(8*e.bytes-1), limit)
	leastValid := repeat(f.vector(), e.shape, limit)
	m := f.masker(e.shape)
	elements := f.quad()
	signedMax, unsignedMin, unsignedMax := f.vector(), f.vector(), f.vector()
	left, right := f.vector(), f.vector()

	f.eachBlock(e.shape, func(b listedBlock) {
		for i := range e.quadsPerBlock() {
			elements.load(b.data)
			if b.masked {
				m.replace(elements, leastValid, b.mask)
			}
			// Reducing in pairs keeps the chain through each running result short.
			reduce := func(op binaryOp, running vector) {
				op(left, elements[0], elements[1])
				op(right, elements[2], elements[3])
				if i == 0 {
					op(running, left, right)
					return
				}
				op(left, left, right)
				op(running, running, left)
			}
			reduce(e.smax, signedMax)
			reduce(e.umin, unsignedMin)
			reduce(e.umax, unsignedMax)
		}
		e.smaxv(signedMax)
		e.uminv(unsignedMin)
		e.umaxv(unsignedMax)

		best := signedMax
		e.isNegative(left, signedMax)
		bit(best, unsignedMin, left)
		e.cmhi(right, unsignedMax, leastValid)
		bit(best, unsignedMax, right)
		if e.widenLower != nil {
			e.widenLower(best, best)
		}
		asm("FMOVS F%d, (%v)(%v<<2)", best, out, b.index)
	})
}

func decode(e format) {
	f := newFunction("decode"+e.name, "out []float32, row, mask []byte, blocks []int32", "")
	out := f.base("out")
	absent := f.bits(norm.AbsentBits)
	m := f.masker(words)
	values := f.quad()
	f.eachBlock(e.shape, func(b listedBlock) {
		for range words.quadsPerBlock() {
			if e.shape == words {
				values.load(b.data)
			} else {
				// The elements land in the upper two registers, and each is read before it is overwritten.
				asm("VLD1.P 32(%v), [%v.H8, %v.H8]", b.data, values[2], values[3])
				e.widenLower(values[0], values[2])
				e.widenUpper(values[1], values[2])
				e.widenLower(values[2], values[3])
				e.widenUpper(values[3], values[3])
			}
			if b.masked {
				m.replace(values, absent, b.mask)
			}
			values.store(out)
		}
	})
}

func forbid(s shape) {
	f := newFunction(fmt.Sprint("forbid", 8*s.bytes), "row, mask []byte, absent uint32", "")
	row := f.base("row")
	mask := f.base("mask")
	absent := repeat(f.vector(), s, f.scalar("absent"))
	m := f.masker(s)
	elements := f.quad()
	data, blockMask, both := f.register(), f.register(), f.register()
	countDown("blocks", f.length("row"), norm.Block*s.bytes, func() {
		// A block whose 128 bits are all ones is left alone.
		asm("MOVD %v, %v", mask, blockMask)
		asm("LDP.P 16(%v), (%v, %v)", mask, temporary, both)
		asm("AND %v, %v", temporary, both)
		asm("CMN $1, %v", both)
		asm("BEQ allAllowed")
		asm("MOVD %v, %v", row, data)
		for range s.quadsPerBlock() {
			asm("VLD1 (%v), %v", data, elements)
			m.replace(elements, absent, blockMask)
			elements.store(data)
		}
		label("allAllowed")
		asm("ADD $%d, %v", norm.Block*s.bytes, row)
	})
	asm("RET")
}
