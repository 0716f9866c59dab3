package main

import "math"

// runCursor is a place in the history, and the run of values that is being penalized.
type runCursor struct {
	// next points to a pair of token and count, and end past the last one.
	next, end register
	// values points to the run's width tokens, from token first on.
	values, first, width register
	// places, tokens, counts and x hold the entries that are being penalized, one in each lane.
	places            [4]register
	tokens, counts, x vector
	apply             func(x, counts vector)
}

func penalize() {
	f := newFunction("penalize",
		"values []float32, runs [][3]int32, seen *int32, pairs int, repetition, inverse, frequency, presence float32", "")
	runs := f.base("runs")
	seen := f.scalar("seen")
	r := runCursor{
		next:   f.register(),
		end:    f.scalar("pairs"),
		values: f.base("values"),
		first:  f.register(),
		width:  f.register(),
		places: [4]register{f.register(), f.register(), f.register(), f.register()},
		tokens: f.vector(),
		counts: f.vector(),
		x:      f.vector(),
		apply:  f.penalties(),
	}
	asm("ADD %v<<3, %v, %v", r.end, seen, r.end)
	f.flushing(func() {
		countDown("runs", f.length("runs"), 1, func() {
			asm("MOVWU.P 4(%v), %v", runs, r.first)
			asm("MOVWU.P 4(%v), %v", runs, r.width)
			asm("MOVWU.P 4(%v), %v", runs, r.next)
			asm("ADD %v<<3, %v, %v", r.next, seen, r.next)
			r.take("fours", 4)
			r.take("ones", 1)
			asm("ADD %v<<2, %v", r.width, r.values)
		})
	})
	asm("RET")
}

// take penalizes so many tokens at a time, while they lie in the run.
func (r runCursor) take(name string, lanes int) {
	label(name)
	asm("ADD $%d, %v, %v", 8*lanes, r.next, temporary)
	asm("CMP %v, %v", r.end, temporary)
	asm("BHI %sDone", name)
	// Tokens rise, so all lie in the run if the last does.
	for lane := lanes - 1; lane >= 0; lane-- {
		place := r.places[lane]
		asm("MOVWU %d(%v), %v", 8*lane, r.next, place)
		asm("SUBW %v, %v", r.first, place)
		if lane == lanes-1 {
			asm("CMP %v, %v", r.width, place)
			asm("BHS %sDone", name)
		}
		asm("ADD %v<<2, %v, %v", place, r.values, place)
	}
	// The first lane's load clears the others, so that it need not wait for the last turn.
	asm("FMOVS (%v), F%d", r.places[0], r.x)
	for lane := 1; lane < lanes; lane++ {
		asm("VLD1 (%v), %v.S[%d]", r.places[lane], r.x, lane)
	}
	if lanes == 1 {
		asm("FMOVS 4(%v), F%d", r.next, r.counts)
	} else {
		asm("VLD2 (%v), [%v.S4, %v.S4]", r.next, r.tokens, r.counts)
	}
	r.apply(r.x, r.counts)
	for lane := range lanes {
		asm("VST1 %v.S[%d], (%v)", r.x, lane, r.places[lane])
	}
	asm("ADD $%d, %v", 8*lanes, r.next)
	asm("B %s", name)
	label(name + "Done")
}

// penalties loads the constants of rowop.Penalties.Apply, and returns what does it without bias and without a branch.
func (f *function) penalties() func(x, counts vector) {
	repetition := f.broadcast("repetition")
	inverse := f.broadcast("inverse")
	frequency := f.broadcast("frequency")
	presence := f.broadcast("presence")
	leastNormal := f.number(0x1p-126)
	one := f.number(1)
	lowest := f.number(-math.MaxFloat32)
	highest := f.number(math.MaxFloat32)
	least, t := f.vector(), f.vector()
	return func(x, counts vector) {
		fmin(least, x, lowest) // This is -∞ only for a value that is absent already.

		// The repetition penalty goes by the sign. A product no larger than the least normal becomes 0.
		words.isNegative(t, x)
		bsl(t, repetition, inverse)
		fmul(x, x, t)
		facgt(t, x, leastNormal)
		and(x, x, t)

		// A count of 0 takes nothing away for frequency or presence.
		ucvtf(counts, counts)
		fmul(t, counts, frequency)
		fsub(x, x, t)
		fmin(counts, counts, one)
		fmul(t, counts, presence)
		fsub(x, x, t)

		// A finite value stays finite.
		fmin(x, x, highest)
		fmax(x, x, least)
	}
}
