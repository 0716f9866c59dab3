package main

import (
	"encoding/binary"
	"fmt"
	"log"

	"golang.org/x/arch/arm64/arm64asm"
)

// Go's assembler lacks most of NEON's arithmetic, so this file encodes it. Each
// word is disassembled again, and must give the instruction that was meant.

// shape is how a vector is cut into lanes.
type shape struct {
	// arm and goName spell the shape, and scalar is the prefix of a register that holds one lane.
	arm, goName, scalar string
	bytes               int
	// size is the shape's field in an instruction.
	size uint32
}

var (
	halves  = shape{arm: "8h", goName: "H8", scalar: "h", bytes: 2, size: 1 << 22}
	words   = shape{arm: "4s", goName: "S4", scalar: "s", bytes: 4, size: 2 << 22}
	doubles = shape{arm: "2d", goName: "D2", scalar: "d", bytes: 8, size: 3 << 22}
)

// emit writes an instruction with its registers filled in. Those that it does not have are 0.
func emit(opcode uint32, d, n, m vector, text string) {
	word := opcode | uint32(m)<<16 | uint32(n)<<5 | uint32(d)
	decoded, err := arm64asm.Decode(binary.LittleEndian.AppendUint32(nil, word))
	if err != nil {
		log.Fatalf("%#08x, meant as %q: %v", word, text, err)
	}
	if found := arm64asm.GNUSyntax(decoded); found != text {
		log.Fatalf("%#08x is %q, and was meant as %q", word, found, text)
	}
	asm("WORD $0x%08x // %s", word, text)
}

// binaryOp is an instruction d = n op m.
type binaryOp func(d, n, m vector)

func newBinary(mnemonic, lanes string, opcode uint32) binaryOp {
	return func(d, n, m vector) {
		emit(opcode, d, n, m, fmt.Sprintf("%[1]s v%[3]d.%[2]s, v%[4]d.%[2]s, v%[5]d.%[2]s", mnemonic, lanes, d, n, m))
	}
}

// The instructions on float32. Fmax and fmin give NaN if either operand is, and a comparison gives all ones if it holds.
var (
	fadd  = newBinary("fadd", "4s", 0x4e20d400)
	fsub  = newBinary("fsub", "4s", 0x4ea0d400)
	fmul  = newBinary("fmul", "4s", 0x6e20dc00)
	fmax  = newBinary("fmax", "4s", 0x4e20f400)
	fmin  = newBinary("fmin", "4s", 0x4ea0f400)
	fcmge = newBinary("fcmge", "4s", 0x6e20e400)
	fcmgt = newBinary("fcmgt", "4s", 0x6ea0e400)
	// facgt compares magnitudes.
	facgt = newBinary("facgt", "4s", 0x6ea0ec00)
)

// The instructions on bits.
var (
	and = newBinary("and", "16b", 0x4e201c00)
	eor = newBinary("eor", "16b", 0x6e201c00)
	// bic is n and not m.
	bic = newBinary("bic", "16b", 0x4e601c00)
	// bit copies n into d where m is set, and bif where it is clear.
	bit = newBinary("bit", "16b", 0x6ea01c00)
	bif = newBinary("bif", "16b", 0x6ee01c00)
	// bsl takes n where d is set, and m elsewhere.
	bsl = newBinary("bsl", "16b", 0x6e601c00)
)

// The instructions on integers. Cmgt is signed, cmhi unsigned, and cmtst looks for a shared bit.

func (s shape) add(d, n, m vector)   { newBinary("add", s.arm, 0x4e208400|s.size)(d, n, m) }
func (s shape) sub(d, n, m vector)   { newBinary("sub", s.arm, 0x6e208400|s.size)(d, n, m) }
func (s shape) smax(d, n, m vector)  { newBinary("smax", s.arm, 0x4e206400|s.size)(d, n, m) }
func (s shape) umax(d, n, m vector)  { newBinary("umax", s.arm, 0x6e206400|s.size)(d, n, m) }
func (s shape) umin(d, n, m vector)  { newBinary("umin", s.arm, 0x6e206c00|s.size)(d, n, m) }
func (s shape) cmgt(d, n, m vector)  { newBinary("cmgt", s.arm, 0x4e203400|s.size)(d, n, m) }
func (s shape) cmhi(d, n, m vector)  { newBinary("cmhi", s.arm, 0x6e203400|s.size)(d, n, m) }
func (s shape) cmtst(d, n, m vector) { newBinary("cmtst", s.arm, 0x4e208c00|s.size)(d, n, m) }

// isNegative gives all ones in the lanes whose sign bit is set.
func (s shape) isNegative(d, n vector) {
	emit(0x4e20a800|s.size, d, n, 0, fmt.Sprintf("cmlt v%[2]d.%[1]s, v%[3]d.%[1]s, #0", s.arm, d, n))
}

// These reduce all the lanes of a vector into its first, and clear the others.

func (s shape) smaxv(v vector) { s.across("smaxv", 0x4e30a800, v) }
func (s shape) umaxv(v vector) { s.across("umaxv", 0x6e30a800, v) }
func (s shape) uminv(v vector) { s.across("uminv", 0x6e31a800, v) }
func (s shape) addv(v vector)  { s.across("addv", 0x4e31b800, v) }

// addDoubles is addv for two lanes of 64 bits.
func addDoubles(v vector) { doubles.across("addp", 0x5e31b800, v) }

func (s shape) across(mnemonic string, opcode uint32, v vector) {
	emit(opcode|s.size, v, v, 0, fmt.Sprintf("%s %s%d, v%d.%s", mnemonic, s.scalar, v, v, s.arm))
}

// unaryOp is an instruction d = op n.
type unaryOp func(d, n vector)

func newUnary(pattern string, opcode uint32) unaryOp {
	return func(d, n vector) { emit(opcode, d, n, 0, fmt.Sprintf(pattern, d, n)) }
}

var (
	// ucvtf turns unsigned integers into floats.
	ucvtf = newUnary("ucvtf v%d.4s, v%d.4s", 0x6e21d800)
	// fcvtnu rounds floats to unsigned integers, ties to even. A negative one, or NaN, gives 0.
	fcvtnu = newUnary("fcvtnu v%d.4s, v%d.4s", 0x6e21a800)
	// uadalp adds each pair of 32-bit lanes of n to a 64-bit lane of d.
	uadalp = newUnary("uadalp v%d.2d, v%d.4s", 0x6ea06800)

	// These widen the lower or the upper four lanes: fcvtl from float16, and shll from bfloat16.
	fcvtl  = newUnary("fcvtl v%d.4s, v%d.4h", 0x0e217800)
	fcvtl2 = newUnary("fcvtl2 v%d.4s, v%d.8h", 0x4e217800)
	shll   = newUnary("shll v%d.4s, v%d.4h, #16", 0x2e613800)
	shll2  = newUnary("shll2 v%d.4s, v%d.8h, #16", 0x6e613800)
)

// These shift 32-bit lanes. Sri shifts right, and keeps the bits of d that the shift leaves empty.

func shl(d, n vector, bits int)  { shift("shl", 0x4f005400, 32+bits, d, n, bits) }
func ushr(d, n vector, bits int) { shift("ushr", 0x6f000400, 64-bits, d, n, bits) }
func sri(d, n vector, bits int)  { shift("sri", 0x6f004400, 64-bits, d, n, bits) }

func shift(mnemonic string, opcode uint32, field int, d, n vector, bits int) {
	emit(opcode|uint32(field)<<16, d, n, 0, fmt.Sprintf("%s v%d.4s, v%d.4s, #%d", mnemonic, d, n, bits))
}

// tbl gives the bytes of n that those of m number.
func tbl(d, n, m vector) {
	emit(0x4e000000, d, n, m, fmt.Sprintf("tbl v%d.16b, {v%d.16b}, v%d.16b", d, n, m))
}
