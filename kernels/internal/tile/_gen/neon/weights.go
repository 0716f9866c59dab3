package main

import "github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"

// sum adds up weights in 64-bit lanes. It has two vectors, so that one need not wait for the other.
type sum [2]vector

func (f *function) sum() sum {
	s := sum{f.vector(), f.vector()}
	s.clear()
	return s
}

func (s sum) clear() {
	for _, v := range s {
		eor(v, v, v)
	}
}

func (s sum) add(weights quad) {
	for i, v := range weights {
		uadalp(s[i%len(s)], v)
	}
}

// total overwrites the sum, and leaves it in the temporary register.
func (s sum) total() register {
	doubles.add(s[0], s[0], s[1])
	addDoubles(s[0])
	asm("VMOV %v.D[0], %v", s[0], temporary)
	return temporary
}

// weigher runs the loops of a kernel that turns a slice into the parameter weights, and returns their sum.
type weigher struct {
	*function
	in, weights, left register
	sum               sum
}

func (f *function) weigher(in string) weigher {
	return weigher{function: f, in: f.base(in), weights: f.base("weights"), left: f.length(in), sum: f.sum()}
}

// loop weighs what is left. Weigh is given the next quad of the input, and returns its weights.
func (w weigher) loop(name string, in quad, weigh func() quad) {
	countDown(name, w.left, quadValues, func() {
		in.load(w.in)
		weights := weigh()
		weights.store(w.weights)
		w.sum.add(weights)
	})
}

func (w weigher) finish() {
	w.setResult(0, w.sum.total())
	asm("RET")
}

// prefetcher returns what asks for the next step of the memory that the parameter prefetch points to.
func (f *function) prefetcher() func() {
	address := f.scalar("prefetch")
	step := f.scalar("step")
	return func() {
		asm("PRFM (%v), PLDL2KEEP", address)
		asm("ADD %v, %v", step, address)
	}
}

func weighLogits() {
	f := newFunction("weighLogits",
		"weights []uint32, values []float32, top, scale, cutoff float32, prefetch *byte, step int", "uint64")
	w := f.weigher("values")
	prefetch := f.prefetcher()
	cutoffBits := f.scalar("cutoff")
	cutoff := repeat(f.vector(), words, cutoffBits)
	values := f.quad()
	weigh := f.logitWeights(values)

	f.flushing(func() {
		asm("MOVD $%#x, %v", norm.AbsentBits, temporary)
		asm("CMP %v, %v", temporary, cutoffBits)
		asm("BNE hasCutoff")
		w.loop("whole", values, func() quad {
			prefetch()
			return weigh()
		})
		// The loop above leaves nothing for the one below.
		label("hasCutoff")
		w.loop("cut", values, func() quad {
			prefetch()
			weights := weigh()
			values.set(fcmge, values, all(cutoff))
			weights.set(and, weights, values)
			return weights
		})
	})
	w.finish()
}

// logitWeights loads the constants of rowop.LogitWeight, and returns what applies it to some values, which it keeps.
func (f *function) logitWeights(values quad) func() quad {
	top := all(f.broadcast("top"))
	scale := all(f.broadcast("scale"))
	leastExponent := all(f.number(norm.LeastExponent))
	roundingShift := all(f.number(norm.RoundingShift))
	var terms []quad
	for _, term := range norm.Exp2Terms {
		terms = append(terms, all(f.number(term)))
	}
	t, shifted, w := f.quad(), f.quad(), f.quad()
	return func() quad {
		t.set(fsub, values, top)
		t.set(fmul, t, scale)
		t.set(fmax, t, leastExponent)

		// The exponent's whole part is left in the low bits of shifted, and its fraction in t.
		shifted.set(fadd, t, roundingShift)
		w.set(fsub, shifted, roundingShift)
		t.set(fsub, t, w)

		series := terms[0]
		for _, term := range terms[1:] {
			w.set(fmul, t, series)
			w.set(fadd, w, term)
			series = w
		}
		for _, v := range shifted {
			shl(v, v, 23)
		}
		w.set(words.add, w, shifted)
		w.convert(fcvtnu)
		return w
	}
}

// weighProbs needs no test for -∞ or a negative subnormal, as the conversion gives 0 for those.
func weighProbs() {
	f := newFunction("weighProbs", "weights []uint32, values []float32, scale float32, prefetch *byte, step int", "uint64")
	w := f.weigher("values")
	prefetch := f.prefetcher()
	scale := all(f.broadcast("scale"))
	values := f.quad()
	f.flushing(func() {
		w.loop("quads", values, func() quad {
			prefetch()
			values.set(fmul, values, scale)
			values.convert(fcvtnu)
			return values
		})
	})
	w.finish()
}

// subtract meets no subnormal, as its operands are whole numbers and beta is normal.
func subtract() {
	f := newFunction("subtract", "weights, q []uint32, beta float32", "uint64")
	w := f.weigher("q")
	beta := all(f.broadcast("beta"))
	p, q := f.quad(), f.quad()
	w.loop("quads", q, func() quad {
		asm("VLD1 (%v), %v", w.weights, p)
		q.convert(ucvtf)
		p.convert(ucvtf)
		q.set(fmul, q, beta)
		p.set(fsub, p, q)
		p.convert(fcvtnu)
		return p
	})
	w.finish()
}
