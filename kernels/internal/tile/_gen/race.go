package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/draftgate/draftgate/kernels/internal/tile/_gen/norm"
)

// quad is the vectors that go through the race's kernel side by side. Each needs three registers, and AVX2 has 16.
type quad [4]VecVirtual

func (s isa) quad() (q quad) {
	for i := range q {
		q[i] = s.vector()
	}
	return q
}

// set makes q[i] = instruction(b, a[i]) for an operand b in memory that the vectors share.
func (s isa) set(q quad, instruction func(...Op), b Mem, a quad) {
	operand := s.broadcast(b)
	for i := range q {
		instruction(operand, a[i], q[i])
	}
}

// setFrom is set with its operands the other way round, so that a subtraction gives b − a[i].
func (s isa) setFrom(q quad, instruction func(...Op), b Mem, a quad) {
	operand := s.broadcast(b)
	for i := range q {
		instruction(a[i], operand, q[i])
	}
}

// raceScores follows rowop.RaceScore step by step. It meets no subnormal, and so leaves MXCSR alone.
func (s isa) raceScores() {
	s.function("raceScores", "func(scores []float32, entrants []uint32, key uint64, position uint32)")
	scores := base("scores")
	entrants := base("entrants")
	keys := keySchedule()
	vectors := len(quad{})
	countDown("quads", length("scores"), vectors*s.bytes/4, func() {
		inverses := s.reciprocals(s.exponentials(s.threefry(entrants, keys)))
		for i, v := range inverses {
			VMULPS(scores.Offset(i*s.bytes), v, v)
			VMOVUPS(v, scores.Offset(i*s.bytes))
		}
		advance(vectors*s.bytes, scores, entrants)
	})
	leave()
}

// keySchedule leaves on the stack the pair of words that Threefry adds at the start, and after every fourth round.
// The position, which is the second word of the counter, is part of the first pair.
func keySchedule() Mem {
	key := Load(Param("key"), GP64()).(GPVirtual)
	words := [3]GPVirtual{GP32(), GP32(), GP32()}
	MOVL(key.As32(), words[0])
	SHRQ(U8(32), key)
	MOVL(key.As32(), words[1])
	MOVL(U32(norm.ThreefryParity), words[2])
	XORL(words[0], words[2])
	XORL(words[1], words[2])

	schedule := AllocLocal(8 * (norm.ThreefryInjections + 1))
	for i := range norm.ThreefryInjections + 1 {
		second := GP32()
		MOVL(words[(i+1)%3], second)
		if i == 0 {
			ADDL(argument("position"), second)
		} else {
			ADDL(U8(i), second)
		}
		MOVL(words[i%3], schedule.Offset(8*i))
		MOVL(second, schedule.Offset(8*i+4))
	}
	return schedule
}

// threefry returns the first word of random bits for each entrant.
func (s isa) threefry(entrants, keys Mem) quad {
	x0, x1 := s.quad(), s.quad()
	for i := range x0 {
		VMOVUPS(entrants.Offset(i*s.bytes), x0[i])
		VBROADCASTSS(keys.Offset(4), x1[i])
	}
	s.set(x0, VPADDD, keys, x0)
	for injection := 1; injection <= norm.ThreefryInjections; injection++ {
		for _, rotation := range norm.ThreefryRotations[(injection-1)%2] {
			for i := range x0 {
				VPADDD(x1[i], x0[i], x0[i])
				s.rotateLeft(x1[i], rotation)
				VXORPS(x0[i], x1[i], x1[i])
			}
		}
		s.set(x0, VPADDD, keys.Offset(8*injection), x0)
		if injection < norm.ThreefryInjections {
			s.set(x1, VPADDD, keys.Offset(8*injection+4), x1)
		}
	}
	return x0
}

func (s isa) rotateLeft(v VecVirtual, bits int) {
	if s.hasMasks {
		VPROLD(U8(bits), v, v)
		return
	}
	wrapped := s.vector()
	VPSRLD(U8(32-bits), v, wrapped)
	VPSLLD(U8(bits), v, v)
	VPOR(wrapped, v, v)
}

// exponentials turns random bits into the noise −log₂(1 − u).
func (s isa) exponentials(random quad) quad {
	u := random
	for _, v := range u {
		VPSRLD(U8(1), v, v)
		VCVTDQ2PS(v, v)
	}
	s.set(u, VADDPS, number(0.5), u)
	s.set(u, VMULPS, number(0x1p-31), u)
	s.set(u, VMINPS, number(1-0x1p-24), u)

	halvings, t := s.quad(), s.quad()
	s.setFrom(halvings, VSUBPS, number(1), u)
	s.setFrom(halvings, VPSUBD, constant(norm.BelowSqrt2), halvings)
	for _, v := range halvings {
		VPSRLD(U8(23), v, v)
	}
	// T is first the power 2^halvings, and then (power − 1) − u · power.
	s.set(t, VPADDD, constant(127), halvings)
	for i := range t {
		VPSLLD(U8(23), t[i], t[i])
		VMULPS(t[i], u[i], u[i])
	}
	s.set(t, VSUBPS, number(1), t)
	for i := range t {
		VSUBPS(u[i], t[i], t[i])
	}

	series := s.quad()
	s.set(series, VMULPS, number(norm.Log2Terms[0]), t)
	for _, term := range norm.Log2Terms[1:] {
		s.set(series, VADDPS, number(term), series)
		for i := range series {
			VMULPS(t[i], series[i], series[i])
		}
	}
	for i, v := range halvings {
		VCVTDQ2PS(v, v)
		VSUBPS(series[i], v, v)
	}
	return halvings
}

// reciprocals takes Newton's steps y · (2 − x · y).
func (s isa) reciprocals(x quad) quad {
	y := s.quad()
	s.setFrom(y, VPSUBD, constant(norm.ReciprocalGuess), x)
	two := s.broadcast(number(2))
	for range norm.NewtonSteps {
		for i := range y {
			factor := s.vector()
			VMULPS(y[i], x[i], factor)
			VSUBPS(factor, two, factor)
			VMULPS(factor, y[i], y[i])
		}
	}
	return y
}
