package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"
)

// Operands are in the Go assembler's order: VSUBPS(b, a, d) is d = a - b.

const (
	block      = norm.Block
	absentBits = norm.AbsentBits
	cacheLine  = 64

	// The predicates of VCMPPS.
	less        = U8(0x11)
	lessOrEqual = U8(0x12)
)

// isa is an instruction set. Its methods hide what differs between the two.
type isa struct {
	name string
	// bytes is the size of a vector.
	bytes int
	// hasMasks is set for AVX-512, which has mask registers.
	hasMasks bool
}

var (
	avx2   = isa{name: "AVX2", bytes: 32}
	avx512 = isa{name: "AVX512", bytes: 64, hasMasks: true}
)

func (s isa) vector() VecVirtual {
	if s.hasMasks {
		return ZMM()
	}
	return YMM()
}

func (s isa) function(name, signature string) {
	TEXT(name+s.name, 0, signature)
	Pragma("noescape")
}

func (s isa) zero() VecVirtual {
	v := s.vector()
	VXORPS(v, v, v)
	return v
}

// broadcast fills a vector with four bytes of memory.
func (s isa) broadcast(from Mem) VecVirtual {
	v := s.vector()
	VBROADCASTSS(from, v)
	return v
}

// repeat fills the lanes of a vector, of size bytes each, with the low bits of a register.
func (s isa) repeat(from GPVirtual, size int) VecVirtual {
	x := XMM()
	v := s.vector()
	VMOVD(from, x)
	bySize(size, VPBROADCASTW, VPBROADCASTD)(x, v)
	return v
}

// bySize chooses between the 16-bit and the 32-bit form of something.
func bySize[T any](size int, words, doublewords T) T {
	if size == 2 {
		return words
	}
	return doublewords
}

var constants = map[uint32]Mem{}

// constant returns four bytes of read-only data.
func constant(bits uint32) Mem {
	if _, ok := constants[bits]; !ok {
		constants[bits] = ConstData(fmt.Sprintf("bits%08x", bits), U32(bits))
	}
	return constants[bits]
}

func number(x float32) Mem { return constant(math.Float32bits(x)) }

var tables = map[string]Mem{}

// table returns read-only data of n 64-bit entries.
func table(name string, n int, entry func(i int) uint64) Mem {
	if _, ok := tables[name]; !ok {
		tables[name] = GLOBL(name, RODATA|NOPTR)
		for i := range n {
			DATA(8*i, U64(entry(i)))
		}
	}
	return tables[name]
}

// argument returns where a scalar parameter lies on the stack.
func argument(name string) Mem {
	resolved, err := Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return resolved.Addr
}

// base loads the address of a slice parameter's first entry.
func base(slice string) Mem { return Mem{Base: Load(Param(slice).Base(), GP64())} }

// length loads the length of a slice parameter.
func length(slice string) Register { return Load(Param(slice).Len(), GP64()) }

// countDown runs body until the register, less step each time, is no longer above 0.
func countDown(label string, left Register, step int, body func()) {
	TESTQ(left, left)
	JLE(LabelRef(label + "Done"))
	Label(label)
	body()
	SUBQ(U32(step), left)
	JG(LabelRef(label))
	Label(label + "Done")
}

func advance(bytes int, pointers ...Mem) {
	for _, p := range pointers {
		ADDQ(U32(bytes), p.Base)
	}
}

// flushing runs body with subnormals read and written as zero. Body must touch
// only the package's own memory: a fault would leave the thread in that mode.
func flushing(body func()) {
	// Every exception is masked, and its flag already set, as raising one is slow on some processors.
	const flushAndMaskAll = 0x9fff
	saved := AllocLocal(8)
	VSTMXCSR(saved)
	VLDMXCSR(constant(flushAndMaskAll))
	body()
	VLDMXCSR(saved)
}

// leave returns. Clearing the vectors' upper halves spares the Go code that follows a penalty.
func leave() {
	VZEROUPPER()
	RET()
}

// fold combines the 128-bit parts of a vector.
func (s isa) fold(v VecVirtual, combine func(...Op)) Register {
	other := YMM()
	if s.hasMasks {
		VEXTRACTI64X4(U8(1), v, other)
		combine(other, v.AsY(), v.AsY())
	}
	VEXTRACTI128(U8(1), v.AsY(), other.AsX())
	combine(other.AsX(), v.AsX(), v.AsX())
	return v.AsX()
}

// foldLanes combines all the lanes of a vector, of 4 or 8 bytes, into the first.
func (s isa) foldLanes(v VecVirtual, size int, combine func(...Op)) Register {
	x := s.fold(v, combine)
	other := XMM()
	const swapHalves, swapNeighbours = U8(0b01001110), U8(0b10110001)
	VPSHUFD(swapHalves, x, other)
	combine(other, x, x)
	if size == 4 {
		VPSHUFD(swapNeighbours, x, other)
		combine(other, x, x)
	}
	return x
}
