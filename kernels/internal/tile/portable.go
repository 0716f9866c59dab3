package tile

import (
	"math"
	"unsafe"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

var portable = Set{
	Name:         "portable",
	Float32:      portableFormat[uint32](kernels.Float32),
	Float16:      portableFormat[uint16](kernels.Float16),
	BFloat16:     portableFormat[uint16](kernels.BFloat16),
	Penalize:     penalizeGo,
	WeighLogits:  weighLogitsGo,
	WeighProbs:   weighProbsGo,
	Subtract:     subtractGo,
	RaceScores:   raceScoresGo,
	PackBetween:  packBetweenGo,
	IndicesFrom:  indicesFromGo,
	Bisect:       bisectGo,
	PrefetchBits: func([]byte, []int32) {},
}

func penalizeGo(values []float32, runs []Run, seen *int32, pairs int, repetition, inverse, frequency, presence float32) {
	penalties := rowop.Penalties{Repetition: repetition, InverseRepetition: inverse, Frequency: frequency, Presence: presence}
	counts := unsafe.Slice((*kernels.TokenCount)(unsafe.Pointer(seen)), pairs)
	for _, run := range runs {
		first, width, start := run[0], run[1], run[2]
		for _, c := range counts[start:] {
			at := c.Token - first
			if at >= width {
				break
			}
			values[at] = penalties.Apply(rowop.Flush(values[at]), rowop.Edit{Count: c.Count})
		}
		values = values[width:]
	}
}

func weighLogitsGo(weights []uint32, values []float32, top, scale, cutoff float32, _ *byte, _ int) (total uint64) {
	weights = weights[:len(values)]
	cutoff = max(cutoff, -math.MaxFloat32)
	for i, x := range values {
		var weight uint32
		x = rowop.Flush(x)
		if x >= cutoff {
			weight = rowop.LogitWeight(x, top, scale)
		}
		weights[i] = weight
		total += uint64(weight)
	}
	return total
}

func weighProbsGo(weights []uint32, values []float32, scale float32, _ *byte, _ int) (total uint64) {
	weights = weights[:len(values)]
	for i, x := range values {
		var weight uint32
		if x >= 0x1p-126 {
			weight = rowop.ProbWeight(x, scale)
		}
		weights[i] = weight
		total += uint64(weight)
	}
	return total
}

func subtractGo(weights, q []uint32, beta float32) (total uint64) {
	weights = weights[:len(q)]
	for i, taken := range q {
		weights[i] = rowop.ResidualWeight(weights[i], taken, beta)
		total += uint64(weights[i])
	}
	return total
}

func raceScoresGo(scores []float32, entrants []uint32, key uint64, position uint32) {
	for i, weight := range scores {
		if weight > 0 {
			scores[i] = rowop.RaceScore(uint64(weight), key, position, entrants[i])
		}
	}
}

// packBetweenGo and indicesFromGo write every entry, and the next overwrites it
// unless it counts. A branch would be mispredicted.
func packBetweenGo(out, values []float32, low, high float32) (between, fromLow, fromHigh, aboveHigh int) {
	for _, value := range values {
		x := rowop.Flush(value)
		out[between] = value
		between += One(x > low) & One(x < high)
		fromLow += One(x >= low)
		fromHigh += One(x >= high)
		aboveHigh += One(x > high)
	}
	for i := range Block {
		out[between+i] = rowop.Absent
	}
	return between, fromLow, fromHigh, aboveHigh
}

func indicesFromGo(out []int32, values []float32, least float32) (n int) {
	for i, x := range values {
		out[n] = int32(i)
		n += One(x >= least)
	}
	return n
}

func bisectGo(keys []int32, weights []uint32, amount uint64, least int32, highBit, lowBit uint32) int32 {
	weights = weights[:len(keys)]
	for bit := highBit; bit >= lowBit; bit /= 2 {
		trial := least + int32(bit)
		var below uint64
		for i, key := range keys {
			allOnesIfBelow := -uint64(One(key < trial))
			below += uint64(weights[i]) & allOnesIfBelow
		}
		if below < amount {
			least = trial
		}
	}
	return least
}
