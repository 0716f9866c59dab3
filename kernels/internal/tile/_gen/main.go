// Command _gen writes the amd64 assembly of package tile. The Go twins in that
// package say what each kernel does.
package main

import (
	. "github.com/mmcloughlin/avo/build"
)

func main() {
	for _, set := range []isa{avx2, avx512} {
		for _, f := range []format{float32s, float16s, bfloat16s} {
			set.maxima(f)
			set.decode(f)
		}
		set.forbid(2)
		set.forbid(4)
		set.weighLogits()
		set.weighProbs()
		set.subtract()
		set.packBetween()
		set.indicesFrom()
		set.raceScores()
	}
	penalize()
	bisect()
	prefetchBits()
	Generate()
}
