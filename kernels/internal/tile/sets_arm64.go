package tile

// vectorSets needs no test of the processor, as Go requires NEON on arm64.
func vectorSets() []*Set { return []*Set{&neon} }

var neon = Set{
	Name:         "neon",
	Float32:      Format{Maxima: maximaFloat32NEON, Decode: decodeFloat32NEON, Forbid: forbid32NEON},
	Float16:      Format{Maxima: maximaFloat16NEON, Decode: decodeFloat16NEON, Forbid: forbid16NEON},
	BFloat16:     Format{Maxima: maximaBFloat16NEON, Decode: decodeBFloat16NEON, Forbid: forbid16NEON},
	Penalize:     penalizeNEON,
	WeighLogits:  weighLogitsNEON,
	WeighProbs:   weighProbsNEON,
	Subtract:     subtractNEON,
	RaceScores:   raceScoresNEON,
	PackBetween:  packBetweenNEON,
	IndicesFrom:  indicesFromNEON,
	Bisect:       bisectNEON,
	PrefetchBits: prefetchBitsNEON,
}
