package tile

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

var portable = Set{
	Name:         "portable",
	Float32:      portableFormat[uint32](kernels.Float32),
	Float16:      portableFormat[uint16](kernels.Float16),
	BFloat16:     portableFormat[uint16](kernels.BFloat16),
	Penalize:     penalizeGo,
	WeighLogits:  weighLogitsGo,
	WeighProbs:   weighProbsGo,
	Subtract:     subtractGo,
	Sift:         siftGo,
	Reaching:     reachingGo,
	Bisect:       bisectGo,
	PrefetchBits: func([]byte, []int32) {},
}

// element is the bits of a float.
type element interface{ uint16 | uint32 }

func portableFormat[E element](dtype kernels.DType) Format {
	return Format{
		Maxima: func(out []float32, row, mask []byte, blocks []int32, depth uint32) {
			for _, b := range blocks {
				var elements [Block]E
				loadBlock(&elements, row, mask, int(b), E(depth)|^(^E(0)>>1))
				out[b] = rowop.Decode(dtype, uint32(largest(&elements, E(depth))))
			}
		},
		Decode: func(out []float32, row, mask []byte, blocks []int32) {
			for i, b := range blocks {
				var elements [Block]E
				loadBlock(&elements, row, mask, int(b), E(LayoutOf(dtype).Absent))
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
	for i, e := range elements {
		values[i] = math.Float32frombits(uint32(e) << (32 - 8*unsafe.Sizeof(e)))
	}
}

// largest compares signed magnitudes, raised by depth so that those below -depth wrap round to the top.
func largest[E element](elements *[Block]E, depth E) E {
	signShift := 8*unsafe.Sizeof(depth) - 1
	key := func(e E) uint32 {
		negative := -(e >> signShift)
		return uint32(e&(^E(0)>>1) ^ negative - negative + depth)
	}
	var most uint32
	for i := 0; i < Block; i += 4 {
		most = max(most, max(key(elements[i]), key(elements[i+1]), key(elements[i+2]), key(elements[i+3])))
	}
	best := E(most)
	if best -= depth; best>>signShift != 0 {
		return -best | 1<<signShift
	}
	return best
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

func forbidGo[E element](row, mask []byte, absent E) {
	size := int(unsafe.Sizeof(absent))
	fill := uint64(absent) * (math.MaxUint64 / uint64(^E(0)))
	for ; len(row) > 0; row, mask = row[64*size:], mask[8:] {
		bits := binary.LittleEndian.Uint64(mask)
		if bits == math.MaxUint64 {
			continue
		}
		for words := row[:64*size]; len(words) >= 8; words, bits = words[8:], bits>>(8/size) {
			kept := keptSingles[bits&3]
			if size == 2 {
				kept = keptHalves[bits&15]
			}
			binary.LittleEndian.PutUint64(words, binary.LittleEndian.Uint64(words)&kept|fill&^kept)
		}
	}
}

func penalizeGo(values []float32, runs []Run, seen *int32, pairs int, repetition, inverse, frequency, presence float32) {
	penalties := rowop.Penalties{Repetition: repetition, InverseRepetition: inverse, Frequency: frequency, Presence: presence}
	counts := unsafe.Slice((*kernels.TokenCount)(unsafe.Pointer(seen)), pairs)
	for _, run := range runs {
		first, width, start := run[0], run[1], run[2]
		for _, c := range counts[start:] {
			at := c.Token - first
			if at >= width {
				break
			}
			values[at] = penalties.Apply(rowop.Flush(values[at]), rowop.Edit{Count: c.Count})
		}
		values = values[width:]
	}
}

func weighLogitsGo(weights []uint32, values []float32, top, scale, cutoff float32, _ *byte, _ int) (total uint64) {
	weights, cutoff = weights[:len(values)], max(cutoff, -math.MaxFloat32)
	for i, x := range values {
		var weight uint32
		if x = rowop.Flush(x); x >= cutoff {
			weight = rowop.LogitWeight(x, top, scale)
		}
		weights[i] = weight
		total += uint64(weight)
	}
	return total
}

func weighProbsGo(weights []uint32, values []float32, scale float32, _ *byte, _ int) (total uint64) {
	weights = weights[:len(values)]
	for i, x := range values {
		var weight uint32
		if x >= 0x1p-126 {
			weight = rowop.ProbWeight(x, scale)
		}
		weights[i] = weight
		total += uint64(weight)
	}
	return total
}

func subtractGo(weights, q []uint32, beta float32) (total uint64) {
	weights = weights[:len(q)]
	for i, taken := range q {
		weights[i] = rowop.ResidualWeight(weights[i], taken, beta)
		total += uint64(weights[i])
	}
	return total
}

func siftGo(out, values []float32, low, high float32) (between, fromLow, fromHigh, aboveHigh int) {
	for _, value := range values {
		x := rowop.Flush(value)
		out[between] = value
		between += One(x > low) & One(x < high)
		fromLow += One(x >= low)
		fromHigh += One(x >= high)
		aboveHigh += One(x > high)
	}
	for i := range Block {
		out[between+i] = rowop.Absent
	}
	return between, fromLow, fromHigh, aboveHigh
}

func reachingGo(out []int32, values []float32, least float32) (n int) {
	for i, x := range values {
		out[n] = int32(i)
		n += One(x >= least)
	}
	return n
}

func bisectGo(keys []int32, weights []uint32, need uint64, least int32, highBit, lowBit uint32) int32 {
	weights = weights[:len(keys)]
	for bit := highBit; bit >= lowBit; bit /= 2 {
		trial, below := least+int32(bit), uint64(0)
		for i, key := range keys {
			below += uint64(weights[i]) & -uint64(One(key < trial))
		}
		if below < need {
			least = trial
		}
	}
	return least
}

// One is 1 for true and 0 for false. It compiles to no branch.
func One(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
