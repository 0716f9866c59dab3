package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// The kernels in this file touch the caller's rows. They leave MXCSR alone.

// prefetchBytes is how far ahead of itself a kernel asks for a row.
const prefetchBytes = 4096

// format is a type of element.
type format struct {
	name string
	size int
}

var (
	float32s  = format{"Float32", 4}
	float16s  = format{"Float16", 2}
	bfloat16s = format{"BFloat16", 2}
)

// masker applies the bits of a mask to lanes of one size.
type masker struct {
	isa
	size int
	// selector picks each lane's bit, by a test for 16-bit lanes and by a shift into the sign for 32-bit ones.
	selector, zeros VecVirtual
}

func (s isa) masker(size int) masker {
	m := masker{isa: s, size: size}
	if s.hasMasks {
		return m
	}
	m.selector = YMM()
	if size == 2 {
		m.zeros = s.zero()
		fourBits := func(i int) uint64 { return 0x0008_0004_0002_0001 << (4 * i) }
		VMOVDQU(table("laneBits", 4, fourBits), m.selector)
	} else {
		twoShifts := func(i int) uint64 { return uint64(30-2*i)<<32 | uint64(31-2*i) }
		VMOVDQU(table("laneShifts", 4, twoShifts), m.selector)
	}
	return m
}

// bitsOf returns where the bits for vector i of a block lie.
func (m masker) bitsOf(mask Mem, i int) Mem { return mask.Offset(i * m.bytes / m.size / 8) }

// allowed loads the bits for vector i into an AVX-512 mask register.
func (m masker) allowed(mask Mem, i int) OpmaskVirtual {
	k := K()
	bySize(m.size, KMOVD, KMOVW)(m.bitsOf(mask, i), k)
	return k
}

// replace overwrites with fill the lanes of v, vector i of a block, that the mask forbids.
func (m masker) replace(v, fill VecVirtual, mask Mem, i int) {
	if m.hasMasks {
		bySize(m.size, VPBLENDMW, VPBLENDMD)(v, fill, m.allowed(mask, i), v)
		return
	}
	bits := YMM()
	if m.size == 2 {
		VPBROADCASTW(m.bitsOf(mask, i), bits)
		VPAND(m.selector, bits, bits)
		VPCMPEQW(m.zeros, bits, bits)
		VPBLENDVB(bits, fill, v, v)
		return
	}
	VPBROADCASTB(m.bitsOf(mask, i), bits)
	VPSLLVD(m.selector, bits, bits)
	VBLENDVPS(bits, v, fill, v)
}

// blockLoop is one turn of a loop over the parameter blocks.
type blockLoop struct {
	// index is the block's number, and left counts the blocks from this one on.
	index, left     Register
	list, row, data Mem
	mask            Mem
	masked          bool
}

// eachBlock runs body for each listed block, in one loop for rows with a mask and another for those without.
func eachBlock(size int, body func(b blockLoop)) {
	b := blockLoop{list: base("blocks"), row: base("row"), left: length("blocks")}
	mask := base("mask")
	loop := func(label string, masked bool) {
		countDown(label, b.left, 1, func() {
			b.index = GP64()
			b.masked = masked
			MOVLQZX(b.list, b.index)
			b.data = blockAt(b.row, b.index, block*size)
			if masked {
				b.mask = blockAt(mask, b.index, block/8)
			}
			body(b)
			advance(4, b.list)
		})
		leave()
	}
	TESTQ(mask.Base, mask.Base)
	JZ(LabelRef("noMask"))
	loop("masked", true)
	Label("noMask")
	loop("plain", false)
}

func blockAt(start Mem, index Register, bytes int) Mem {
	at := GP64()
	IMUL3Q(U32(bytes), index, at)
	ADDQ(start.Base, at)
	return Mem{Base: at}
}

// prefetch asks for a block further down the list, or for the last.
func (b blockLoop) prefetch(size int) {
	distance, last := GP64(), GP64()
	MOVQ(U32(prefetchBytes/(block*size)), distance)
	LEAQ(Mem{Base: b.left, Disp: -1}, last)
	CMPQ(last, distance)
	CMOVQLT(last, distance)
	MOVLQZX(b.list.Idx(distance, 4), distance)
	ahead := blockAt(b.row, distance, block*size)
	for offset := 0; offset < block*size; offset += cacheLine {
		PREFETCHT0(ahead.Offset(offset))
	}
}

// keys turns elements into integers that fall as the elements rise: origin less
// the signed magnitude. The least valid element has the key of all ones, and
// those below it wrap round to beat every other.
type keys struct {
	isa
	size         int
	origin, sign VecVirtual
	// negativeOrigin, plus a negative element, is its key.
	negativeOrigin VecVirtual
}

func (s isa) keys(size int) keys {
	origin := GP32()
	Load(Param("negativeLimit"), origin)
	NOTL(origin)
	k := keys{isa: s, size: size}
	k.origin = s.repeat(origin, size)
	k.sign = s.broadcast(constant(bySize[uint32](size, 0x80008000, 0x80000000)))
	if s.hasMasks {
		k.negativeOrigin = ZMM()
		VPXORD(k.sign, k.origin, k.negativeOrigin)
	}
	return k
}

// of loads a vector of elements, and returns their keys.
func (k keys) of(elements Mem) VecVirtual {
	x, key := k.vector(), k.vector()
	subtract := bySize(k.size, VPSUBW, VPSUBD)
	VMOVUPS(elements, x)
	if k.hasMasks {
		negative := K()
		bySize(k.size, VPMOVW2M, VPMOVD2M)(x, negative)
		subtract(x, k.origin, key)
		bySize(k.size, VPADDW, VPADDD)(x, k.negativeOrigin, negative, key)
		return key
	}
	VPANDN(x, k.sign, key)
	bySize(k.size, VPSIGNW, VPSIGND)(x, key, key)
	subtract(key, k.origin, key)
	return key
}

// best returns the element whose key is the least of a vector, in the first lane.
func (k keys) best(v VecVirtual) Register {
	var x Register
	if k.size == 2 {
		x = k.fold(v, VPMINUW)
		VPHMINPOSUW(x, x)
	} else {
		x = k.foldLanes(v, 4, VPMINUD)
	}
	sign := XMM()
	bySize(k.size, VPSUBW, VPSUBD)(x, k.origin.AsX(), x)
	VPAND(k.sign.AsX(), x, sign)
	bySize(k.size, VPABSW, VPABSD)(x, x)
	VPOR(sign, x, x)
	return x
}

func (s isa) maxima(f format) {
	s.function("maxima"+f.name, "func(out []float32, row, mask []byte, blocks []int32, negativeLimit uint32)")
	out := base("out")
	k := s.keys(f.size)
	m := s.masker(f.size)
	worst := s.broadcast(constant(0xffffffff))
	lower := bySize(f.size, VPMINUW, VPMINUD)
	eachBlock(f.size, func(b blockLoop) {
		b.prefetch(f.size)
		least := k.of(b.data)
		if b.masked {
			m.replace(least, worst, b.mask, 0)
		}
		for i := 1; i < block*f.size/s.bytes; i++ {
			key := k.of(b.data.Offset(i * s.bytes))
			switch {
			case !b.masked:
				lower(key, least, least)
			case s.hasMasks:
				lower(key, least, m.allowed(b.mask, i), least)
			default:
				m.replace(key, worst, b.mask, i)
				lower(key, least, least)
			}
		}
		x := k.best(least)
		switch f {
		case float16s:
			VCVTPH2PS(x, x)
		case bfloat16s:
			VPSLLD(U8(16), x, x)
		}
		VMOVSS(x, out.Idx(b.index, 4))
	})
}

func (s isa) decode(f format) {
	s.function("decode"+f.name, "func(out []float32, row, mask []byte, blocks []int32)")
	out := base("out")
	m := s.masker(4)
	absent := s.broadcast(constant(absentBits))
	lanes := s.bytes / 4
	eachBlock(f.size, func(b blockLoop) {
		for i := range block / lanes {
			v := s.vector()
			elements := b.data.Offset(i * lanes * f.size)
			switch f {
			case float32s:
				VMOVUPS(elements, v)
			case float16s:
				VCVTPH2PS(elements, v)
			case bfloat16s:
				VPMOVZXWD(elements, v)
				VPSLLD(U8(16), v, v)
			}
			if b.masked {
				m.replace(v, absent, b.mask, i)
			}
			VMOVUPS(v, out.Offset(i*s.bytes))
		}
		advance(4*block, out)
	})
}

func (s isa) forbid(size int) {
	s.function(bySize(size, "forbid16", "forbid32"), "func(row, mask []byte, absent uint32)")
	row := base("row")
	mask := base("mask")
	bits := GP32()
	Load(Param("absent"), bits)
	m := s.masker(size)
	absent := s.repeat(bits, size)
	countDown("blocks", length("row"), block*size, func() {
		// A block whose 128 bits are all ones is left alone.
		both := GP64()
		MOVQ(mask, both)
		ANDQ(mask.Offset(8), both)
		INCQ(both)
		JZ(LabelRef("allAllowed"))
		for i := range block * size / s.bytes {
			v := s.vector()
			elements := row.Offset(i * s.bytes)
			if i*s.bytes%cacheLine == 0 {
				PREFETCHT0(elements.Offset(prefetchBytes / 2))
			}
			VMOVUPS(elements, v)
			m.replace(v, absent, mask, i)
			VMOVUPS(v, elements)
		}
		Label("allAllowed")
		advance(block*size, row)
		advance(block/8, mask)
	})
	leave()
}
