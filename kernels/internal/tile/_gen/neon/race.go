package main

import "github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"

// racer is the registers of raceScores.
type racer struct {
	// keys are the three words of Threefry's key schedule.
	keys     [3]register
	position register
	// The kernel has more constants than there are registers, so each is put in operand when it is needed.
	operand    vector
	a, b, c, d quad
}

func (r racer) bits(bits uint32) quad { return all(fillBits(r.operand, bits)) }
func (r racer) number(x float32) quad { return all(fillNumber(r.operand, x)) }
func (r racer) word(w register) quad  { return all(repeat(r.operand, words, w)) }

// raceScores follows rowop.RaceScore step by step. It meets no subnormal.
func raceScores() {
	f := newFunction("raceScores", "scores []float32, entrants []uint32, key uint64, position uint32", "")
	scores := f.base("scores")
	entrants := f.base("entrants")
	r := racer{
		keys:     [3]register{f.scalar("key"), f.register(), f.register()},
		position: f.scalar("position"),
		operand:  f.vector(),
	}
	r.a, r.b, r.c, r.d = f.quad(), f.quad(), f.quad(), f.quad()
	asm("LSR $32, %v, %v", r.keys[0], r.keys[1])
	asm("MOVD $%#x, %v", norm.ThreefryParity, r.keys[2])
	asm("EORW %v, %v", r.keys[0], r.keys[2])
	asm("EORW %v, %v", r.keys[1], r.keys[2])

	countDown("quads", f.length("scores"), quadValues, func() {
		r.a.load(entrants)
		r.threefry()
		r.exponentials()
		r.reciprocals()
		asm("VLD1 (%v), %v", scores, r.a)
		r.a.set(fmul, r.a, r.b)
		r.a.store(scores)
	})
	asm("RET")
}

// threefry turns the entrants in a into their first word of random bits.
func (r racer) threefry() {
	x0, x1, rotated := r.a, r.b, r.c
	x0.set(words.add, x0, r.word(r.keys[0]))
	asm("ADDW %v, %v, %v", r.position, r.keys[1], temporary)
	for _, v := range x1 {
		repeat(v, words, temporary)
	}
	for injection := 1; injection <= norm.ThreefryInjections; injection++ {
		for _, rotation := range norm.ThreefryRotations[(injection-1)%2] {
			x0.set(words.add, x0, x1)
			for i := range x1 {
				shl(rotated[i], x1[i], rotation)
				sri(rotated[i], x1[i], 32-rotation)
			}
			x1.set(eor, rotated, x0)
		}
		x0.set(words.add, x0, r.word(r.keys[injection%3]))
		if injection < norm.ThreefryInjections {
			asm("ADDW $%d, %v, %v", injection, r.keys[(injection+1)%3], temporary)
			x1.set(words.add, x1, r.word(temporary))
		}
	}
}

// exponentials turns the random bits in a into the noise −log₂(1 − u).
func (r racer) exponentials() {
	u, halvings, t, series := r.a, r.b, r.c, r.d
	for _, v := range u {
		ushr(v, v, 1)
	}
	u.convert(ucvtf)
	u.set(fadd, u, r.number(0.5))
	u.set(fmul, u, r.number(0x1p-31))
	u.set(fmin, u, r.number(1-0x1p-24))

	halvings.set(fsub, r.number(1), u)
	halvings.set(words.sub, r.bits(norm.BelowSqrt2), halvings)
	for _, v := range halvings {
		ushr(v, v, 23)
	}
	// T is first the power 2^halvings, and then (power − 1) − u · power.
	t.set(words.add, halvings, r.bits(127))
	for _, v := range t {
		shl(v, v, 23)
	}
	u.set(fmul, u, t)
	t.set(fsub, t, r.number(1))
	t.set(fsub, t, u)

	series.set(fmul, t, r.number(norm.Log2Terms[0]))
	for _, term := range norm.Log2Terms[1:] {
		series.set(fadd, series, r.number(term))
		series.set(fmul, series, t)
	}
	halvings.convert(ucvtf)
	r.a.set(fsub, halvings, series)
}

// reciprocals leaves those of a in b, by Newton's steps y · (2 − x · y).
func (r racer) reciprocals() {
	x, y, factor := r.a, r.b, r.c
	y.set(words.sub, r.bits(norm.ReciprocalGuess), x)
	two := r.number(2)
	for range norm.NewtonSteps {
		factor.set(fmul, x, y)
		factor.set(fsub, two, factor)
		y.set(fmul, y, factor)
	}
}
