package tile

import "golang.org/x/sys/cpu"

func vectorSets() (sets []*Set) {
	x86 := &cpu.X86
	// F16C has no flag here. Every processor with AVX2 has it.
	if !x86.HasAVX2 || !x86.HasPOPCNT {
		return nil
	}
	if x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL {
		sets = append(sets, &avx512)
	}
	return append(sets, &avx2)
}

var avx512 = Set{
	Name:         "avx512",
	Float32:      Format{Maxima: maximaFloat32AVX512, Decode: decodeFloat32AVX512, Forbid: forbid32AVX512},
	Float16:      Format{Maxima: maximaFloat16AVX512, Decode: decodeFloat16AVX512, Forbid: forbid16AVX512},
	BFloat16:     Format{Maxima: maximaBFloat16AVX512, Decode: decodeBFloat16AVX512, Forbid: forbid16AVX512},
	Penalize:     penalize,
	WeighLogits:  weighLogitsAVX512,
	WeighProbs:   weighProbsAVX512,
	Subtract:     subtractAVX512,
	RaceScores:   raceScoresAVX512,
	PackBetween:  packBetweenAVX512,
	IndicesFrom:  indicesFromAVX512,
	Bisect:       bisect,
	PrefetchBits: prefetchBits,
}

var avx2 = Set{
	Name:         "avx2",
	Float32:      Format{Maxima: maximaFloat32AVX2, Decode: decodeFloat32AVX2, Forbid: forbid32AVX2},
	Float16:      Format{Maxima: maximaFloat16AVX2, Decode: decodeFloat16AVX2, Forbid: forbid16AVX2},
	BFloat16:     Format{Maxima: maximaBFloat16AVX2, Decode: decodeBFloat16AVX2, Forbid: forbid16AVX2},
	Penalize:     penalize,
	WeighLogits:  weighLogitsAVX2,
	WeighProbs:   weighProbsAVX2,
	Subtract:     subtractAVX2,
	RaceScores:   raceScoresAVX2,
	PackBetween:  packBetweenAVX2,
	IndicesFrom:  indicesFromAVX2,
	Bisect:       bisect,
	PrefetchBits: prefetchBits,
}
