package tile

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// element is the bits of a float.
type element interface{ uint16 | uint32 }

// magnitudeBits is all the bits of an element but its sign.
func magnitudeBits[E element]() E { return ^E(0) >> 1 }

func portableFormat[E element](dtype kernels.DType) Format {
	return Format{
		Maxima: func(out []float32, row, mask []byte, blocks []int32, negativeLimit uint32) {
			leastValid := E(negativeLimit) | ^magnitudeBits[E]()
			for _, b := range blocks {
				var elements [Block]E
				loadBlock(&elements, row, mask, int(b), leastValid)
				out[b] = rowop.Decode(dtype, uint32(largest(&elements, E(negativeLimit))))
			}
		},
		Decode: func(out []float32, row, mask []byte, blocks []int32) {
			absent := E(LayoutOf(dtype).Absent)
			for i, b := range blocks {
				var elements [Block]E
				loadBlock(&elements, row, mask, int(b), absent)
				widen((*[Block]float32)(out[i*Block:]), &elements, dtype)
			}
		},
		Forbid: func(row, mask []byte, absent uint32) { forbidGo(row, mask, E(absent)) },
	}
}

// loadBlock copies block b of a row, which need not be aligned, with fill for what the mask forbids.
func loadBlock[E element](elements *[Block]E, row, mask []byte, b int, fill E) {
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(elements)), unsafe.Sizeof(*elements))
	copy(bytes, row[b*len(bytes):][:len(bytes)])
	if mask != nil {
		forbidGo(bytes, mask[b*MaskBytes:], fill)
	}
}

func widen[E element](values *[Block]float32, elements *[Block]E, dtype kernels.DType) {
	if dtype == kernels.Float16 {
		for i, e := range elements {
			values[i] = rowop.Decode(dtype, uint32(e))
		}
		return
	}
	// A bfloat16 is the upper half of a float32.
	for i, e := range elements {
		values[i] = math.Float32frombits(uint32(e) << (32 - 8*unsafe.Sizeof(e)))
	}
}

// largest returns a block's largest element, or an invalid one.
//
// It compares integer keys: an element's magnitude, with its sign, plus the limit.
// So the least valid element has the key 0, and those below it wrap round to the
// top, where +∞ and the positive NaNs are too.
func largest[E element](elements *[Block]E, negativeLimit E) E {
	signShift := 8*unsafe.Sizeof(negativeLimit) - 1
	key := func(e E) uint32 {
		// Negating by flipping the bits and adding 1 takes no branch.
		allOnesIfNegative := -(e >> signShift)
		magnitude := e & (^E(0) >> 1)
		signed := (magnitude ^ allOnesIfNegative) - allOnesIfNegative
		return uint32(signed + negativeLimit)
	}
	var most uint32
	for i := 0; i < Block; i += 4 {
		ofFour := max(key(elements[i]), key(elements[i+1]), key(elements[i+2]), key(elements[i+3]))
		most = max(most, ofFour)
	}
	signed := E(most) - negativeLimit
	if signed>>signShift != 0 {
		return -signed | 1<<signShift
	}
	return signed
}

// keptHalves and keptSingles spread mask bits over the elements in eight bytes.
var (
	keptHalves = [16]uint64{
		0x0000_0000_0000_0000, 0x0000_0000_0000_ffff, 0x0000_0000_ffff_0000, 0x0000_0000_ffff_ffff,
		0x0000_ffff_0000_0000, 0x0000_ffff_0000_ffff, 0x0000_ffff_ffff_0000, 0x0000_ffff_ffff_ffff,
		0xffff_0000_0000_0000, 0xffff_0000_0000_ffff, 0xffff_0000_ffff_0000, 0xffff_0000_ffff_ffff,
		0xffff_ffff_0000_0000, 0xffff_ffff_0000_ffff, 0xffff_ffff_ffff_0000, 0xffff_ffff_ffff_ffff,
	}
	keptSingles = [4]uint64{0, 0x0000_0000_ffff_ffff, 0xffff_ffff_0000_0000, 0xffff_ffff_ffff_ffff}
)

// forbidGo takes 64 bits of the mask at a time, and within those eight bytes of the row.
func forbidGo[E element](row, mask []byte, absent E) {
	size := int(unsafe.Sizeof(absent))
	oneInEachElement := math.MaxUint64 / uint64(^E(0))
	fill := uint64(absent) * oneInEachElement
	for len(row) > 0 {
		words := row[:64*size]
		bits := binary.LittleEndian.Uint64(mask)
		row = row[64*size:]
		mask = mask[8:]
		if bits == math.MaxUint64 {
			continue
		}
		for len(words) >= 8 {
			kept := keptSingles[bits&3]
			if size == 2 {
				kept = keptHalves[bits&15]
			}
			word := binary.LittleEndian.Uint64(words)
			binary.LittleEndian.PutUint64(words, (word&kept)|(fill&^kept))
			words = words[8:]
			bits >>= 8 / size
		}
	}
}
