package main

func bisect() {
	f := newFunction("bisect", "keys []int32, weights []uint32, amount uint64, least int32, highBit, lowBit uint32", "int32")
	firstKey := f.base("keys")
	firstWeight := f.base("weights")
	count := f.length("keys")
	amount := f.scalar("amount")
	found := f.scalar("least")
	bit := f.scalar("highBit")
	lowBit := f.scalar("lowBit")
	trial, nextKey, nextWeight, left := f.register(), f.register(), f.register(), f.register()
	keys, weights := f.quad(), f.quad()
	bound := f.vector()

	label("bits")
	asm("ADDW %v, %v, %v", bit, found, trial)
	repeat(bound, words, trial)
	below := f.sum()
	asm("MOVD %v, %v", firstKey, nextKey)
	asm("MOVD %v, %v", firstWeight, nextWeight)
	asm("MOVD %v, %v", count, left)
	countDown("quads", left, quadValues, func() {
		keys.load(nextKey)
		weights.load(nextWeight)
		keys.set(words.cmgt, all(bound), keys)
		weights.set(and, weights, keys)
		below.add(weights)
	})
	// The bit stays if the keys below the trial fall short.
	asm("CMP %v, %v", amount, below.total())
	asm("CSEL LO, %v, %v, %v", trial, found, found)
	asm("LSR $1, %v", bit)
	asm("CMP %v, %v", lowBit, bit)
	asm("BHS bits")
	f.setResult(0, found)
	asm("RET")
}

func prefetchBits() {
	f := newFunction("prefetchBits", "mask []byte, ids []int32", "")
	mask := f.base("mask")
	ids := f.base("ids")
	countDown("ids", f.length("ids"), 1, func() {
		asm("MOVWU.P 4(%v), %v", ids, temporary)
		asm("ADD %v>>3, %v, %v", temporary, mask, temporary)
		asm("PRFM (%v), PLDL2KEEP", temporary)
	})
	asm("RET")
}
