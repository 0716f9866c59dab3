package main

import "github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"

// ends returns the least and the greatest float that count as equal to a flushed
// parameter. Comparing with these saves a kernel the cost of changing the floating-point mode.
func (f *function) ends(name string) (least, greatest quad) {
	value := f.scalar(name)
	asm("CMP $0, %v", value)
	end := func(subnormal uint32) quad {
		asm("MOVD $%#x, %v", subnormal, temporary)
		asm("CSEL EQ, %v, %v, %v", temporary, value, temporary)
		return all(repeat(f.vector(), words, temporary))
	}
	return end(norm.LeastSubnormal), end(norm.GreatestSubnormal)
}

// packer appends chosen lanes to the parameter out.
type packer struct {
	start, end    register
	orders, code  register
	codes, packed vector
}

func (f *function) packer() packer {
	p := packer{
		start:  f.base("out"),
		end:    f.base("out"),
		orders: f.register(),
		code:   f.register(),
		codes:  f.fromTable(packCodes, 0),
		packed: f.vector(),
	}
	asm("MOVD $%s<>(SB), %v", packOrders, p.orders)
	return p
}

// append overwrites chosen. It writes whole vectors, of which only the chosen lanes count.
func (p packer) append(values, chosen quad) {
	chosen.set(and, chosen, all(p.codes))
	for i := range values {
		words.addv(chosen[i])
		asm("VMOV %v.S[0], %v", chosen[i], p.code)
		asm("ADD %v.UXTB, %v, %v", p.code, p.orders, temporary)
		asm("VLD1 (%v), [%v.B16]", temporary, p.packed)
		tbl(p.packed, values[i], p.packed)
		asm("VST1 [%v.B16], (%v)", p.packed, p.end)
		asm("ADD %v>>8, %v", p.code, p.end)
	}
}

// count leaves in the temporary register how many lanes were appended.
func (p packer) count() register {
	asm("SUB %v, %v, %v", p.start, p.end, temporary)
	asm("LSR $2, %v", temporary)
	return temporary
}

func indicesFrom() {
	f := newFunction("indicesFrom", "out []int32, values []float32, least float32", "int")
	in := f.base("values")
	least := all(f.broadcast("least"))
	p := f.packer()
	step := all(f.bits(quadValues))
	var indices quad
	for i := range indices {
		indices[i] = f.fromTable(laneIndices, i)
	}
	values := f.quad()
	countDown("quads", f.length("values"), quadValues, func() {
		values.load(in)
		values.set(fcmge, values, least)
		p.append(indices, values)
		indices.set(words.add, indices, step)
	})
	f.setResult(0, p.count())
	asm("RET")
}

func packBetween() {
	f := newFunction("packBetween", "out, values []float32, low, high float32", "(between, fromLow, fromHigh, aboveHigh int)")
	in := f.base("values")
	p := f.packer()
	leastLow, greatestLow := f.ends("low")
	leastHigh, greatestHigh := f.ends("high")
	fromLow, fromHigh, aboveHigh := f.bits(0), f.bits(0), f.bits(0)
	values, holds, inside := f.quad(), f.quad(), f.quad()
	// A comparison that holds gives -1, so subtracting it counts.
	count := func(counts vector, compare binaryOp, bound quad) {
		holds.set(compare, values, bound)
		all(counts).set(words.sub, all(counts), holds)
	}
	countDown("quads", f.length("values"), quadValues, func() {
		values.load(in)
		count(fromLow, fcmge, leastLow)
		count(aboveHigh, fcmgt, greatestHigh)
		count(fromHigh, fcmge, leastHigh)
		inside.set(fcmgt, values, greatestLow)
		inside.set(bic, inside, holds)
		p.append(values, inside)
	})
	f.setResult(0, p.count())
	for i, counts := range []vector{fromLow, fromHigh, aboveHigh} {
		words.addv(counts)
		asm("VMOV %v.S[0], %v", counts, temporary)
		f.setResult(i+1, temporary)
	}

	for _, v := range values {
		fillBits(v, norm.AbsentBits)
	}
	for range words.quadsPerBlock() {
		values.store(p.end)
	}
	asm("RET")
}
