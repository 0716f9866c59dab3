package main

import (
	"fmt"
	"log"
	"math"
	"strings"

	"github.com/mmcloughlin/avo/gotypes"
)

// vector is a NEON register, and register a general one. Both print in Go's syntax.
type (
	vector   int
	register int
)

func (v vector) String() string   { return fmt.Sprintf("V%d", int(v)) }
func (r register) String() string { return fmt.Sprintf("R%d", int(r)) }

const (
	vectorBytes = 16
	// temporary is for a value that the next instruction uses.
	temporary register = 0
	// lastRegister is the last before those that the linker and the runtime keep for themselves.
	lastRegister register = 15
	lastVector   vector   = 31
)

// quad is four registers in a row, which one instruction can load or store. They go through a kernel side by side.
type quad [4]vector

// quadBytes is the size of a quad, and quadValues how many float32 it holds.
const (
	quadBytes  = 4 * vectorBytes
	quadValues = quadBytes / 4
)

func (q quad) String() string {
	return fmt.Sprintf("[%v.S4, %v.S4, %v.S4, %v.S4]", q[0], q[1], q[2], q[3])
}

// load and store move the pointer on.
func (q quad) load(pointer register)  { asm("VLD1.P %d(%v), %v", quadBytes, pointer, q) }
func (q quad) store(pointer register) { asm("VST1.P %v, %d(%v)", q, quadBytes, pointer) }

// set makes q[i] = n[i] op m[i].
func (q quad) set(op binaryOp, n, m quad) {
	for i := range q {
		op(q[i], n[i], m[i])
	}
}

// convert makes q[i] = op q[i].
func (q quad) convert(op unaryOp) {
	for _, v := range q {
		op(v, v)
	}
}

// all makes one vector the operand of every member of a quad.
func all(v vector) quad { return quad{v, v, v, v} }

// asm writes one line in Go's assembly syntax.
func asm(format string, operands ...any) {
	fmt.Fprintf(&assembly, "\t"+format+"\n", operands...)
}

func label(name string) { fmt.Fprintf(&assembly, "\n%s:\n", name) }

// function is the kernel that is being written. It hands out each register once, as no kernel needs more than there are.
type function struct {
	name         string
	signature    *gotypes.Signature
	nextVector   vector
	nextRegister register
}

func newFunction(name, parameters, results string) *function {
	declaration := strings.TrimSpace(fmt.Sprintf("(%s) %s", parameters, results))
	// The arguments lie on the stack just as they do on amd64, for which avo works this out.
	signature, err := gotypes.ParseSignature("func" + declaration)
	if err != nil {
		log.Fatalf("%s: %v", name, err)
	}
	name += "NEON"
	fmt.Fprintf(&declarations, "\n//go:noescape\nfunc %s%s\n", name, declaration)
	fmt.Fprintf(&assembly, "\n// func %s%s\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, declaration, name, signature.Bytes())
	return &function{name: name, signature: signature, nextRegister: temporary + 1}
}

func (f *function) vector() vector {
	if f.nextVector > lastVector {
		log.Fatalf("%s needs too many vectors", f.name)
	}
	f.nextVector++
	return f.nextVector - 1
}

func (f *function) quad() quad { return quad{f.vector(), f.vector(), f.vector(), f.vector()} }

func (f *function) register() register {
	if f.nextRegister > lastRegister {
		log.Fatalf("%s needs too many registers", f.name)
	}
	f.nextRegister++
	return f.nextRegister - 1
}

// place returns where part of an argument or a result lies, and the suffix of a move of its size.
func (f *function) place(component gotypes.Component) (address, size string) {
	resolved, err := component.Resolve()
	if err != nil {
		log.Fatalf("%s: %v", f.name, err)
	}
	if gotypes.Sizes.Sizeof(resolved.Type) == 4 {
		return resolved.Addr.Asm(), "WU"
	}
	return resolved.Addr.Asm(), "D"
}

func (f *function) load(to register, component gotypes.Component) register {
	address, size := f.place(component)
	asm("MOV%s %s, %v", size, address, to)
	return to
}

// These load the bits of a scalar parameter, the address of a slice's first entry, and a slice's length.

func (f *function) scalar(name string) register { return f.load(f.register(), f.parameter(name)) }
func (f *function) base(name string) register   { return f.load(f.register(), f.parameter(name).Base()) }
func (f *function) length(name string) register { return f.load(f.register(), f.parameter(name).Len()) }

func (f *function) parameter(name string) gotypes.Component { return f.signature.Params().Lookup(name) }

func (f *function) setResult(index int, from register) {
	address, size := f.place(f.signature.Results().At(index))
	asm("MOV%s %v, %s", strings.TrimSuffix(size, "U"), from, address)
}

// repeat fills the lanes of a vector with the low bits of a register.
func repeat(v vector, s shape, from register) vector {
	asm("VDUP %v, %v.%s", from, v, s.goName)
	return v
}

// broadcast returns a new vector that is filled with a 32-bit parameter.
func (f *function) broadcast(name string) vector {
	return repeat(f.vector(), words, f.load(temporary, f.parameter(name)))
}

func fillBits(v vector, bits uint32) vector {
	asm("MOVD $%#x, %v", bits, temporary)
	return repeat(v, words, temporary)
}

func fillNumber(v vector, x float32) vector { return fillBits(v, math.Float32bits(x)) }

// These return a new vector that is filled with a constant.

func (f *function) bits(bits uint32) vector { return fillBits(f.vector(), bits) }
func (f *function) number(x float32) vector { return fillNumber(f.vector(), x) }

// fromTable returns a new vector with entry i of a table of vectors.
func (f *function) fromTable(name string, i int) vector {
	v := f.vector()
	asm("MOVD $%s<>+%d(SB), %v", name, i*vectorBytes, temporary)
	asm("VLD1 (%v), [%v.B16]", temporary, v)
	return v
}

// countDown runs body until the register, less step each time, is no longer above 0.
func countDown(name string, left register, step int, body func()) {
	asm("CBZ %v, %sDone", left, name)
	label(name)
	body()
	asm("SUBS $%d, %v", step, left)
	asm("BGT %s", name)
	label(name + "Done")
}

// flushing runs body with subnormals read and written as zero. Body must touch
// only the package's own memory: a fault would leave the thread in that mode.
//
// Arm flushes a result before rounding it, and x86 after. They differ only in a
// product that rounds up to the least normal, which rowop's arithmetic never keeps.
func (f *function) flushing(body func()) {
	const flushToZero = 1 << 24
	saved := f.register()
	asm("MRS FPCR, %v", saved)
	asm("ORR $%#x, %v, %v", flushToZero, saved, temporary)
	asm("MSR %v, FPCR", temporary)
	body()
	asm("MSR %v, FPCR", saved)
}
