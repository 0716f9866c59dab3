// Package tile holds the innermost loops over rows in host memory, once for each
// instruction set. The portable ones define what the others must do.
//
// Kernels check nothing. Every slice of values or weights is a whole number of
// blocks long, and a row and its mask hold all of each block that is listed.
// Whatever bits the values have, a kernel stays within those slices, and gives
// -∞ the weight 0.
package tile

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

//go:generate go run -C _gen . -pkg tile -out ../kernels_amd64.s -stubs ../kernels_amd64.go
//go:generate go run -C _gen ./neon -out ../kernels_arm64

const (
	// Block is the number of tokens that kernels take or skip together.
	Block = 128
	// MaskBytes is the size of a block's mask.
	MaskBytes = Block / 8
	// ValuesPerPrefetch is how many values a kernel weighs for each step that it prefetches.
	ValuesPerPrefetch = 16
	// KeyMultiple is how many keys [Set.Bisect] compares at a time.
	KeyMultiple = 16
	// EntrantMultiple is how many entrants [Set.RaceScores] takes at a time, at the most.
	EntrantMultiple = 64
)

// Set is the kernels of one instruction set. They read subnormals and -0 as +0, but may
// pass them on. Their scalar parameters must be flushed.
type Set struct {
	Name                       string
	Float32, Float16, BFloat16 Format

	// Penalize applies the penalties to values, which hold the runs one after
	// another. Seen points to pairs of token and count, by rising token.
	Penalize func(values []float32, runs []Run, seen *int32, pairs int, repetition, inverse, frequency, presence float32)

	// WeighLogits and WeighProbs write the weights of a block or more of valid values, and
	// return their sum. Meanwhile they may prefetch from an address on, in steps of so many bytes.
	WeighLogits func(weights []uint32, values []float32, top, scale, cutoff float32, prefetch *byte, step int) uint64
	WeighProbs  func(weights []uint32, values []float32, scale float32, prefetch *byte, step int) uint64
	// Subtract turns weights into (weights − beta · q)₊, and returns their sum.
	Subtract func(weights, q []uint32, beta float32) uint64
	// RaceScores turns each entrant's weight, in scores, into its [rowop.RaceScore].
	// The length of both is a multiple of [EntrantMultiple].
	RaceScores func(scores []float32, entrants []uint32, key uint64, position uint32)

	// PackBetween packs into out the values strictly between low and high, then a block
	// of -∞. It counts them, and those at least low, at least high and above high.
	// Out is a block longer than values, and may start where they do.
	PackBetween func(out, values []float32, low, high float32) (between, fromLow, fromHigh, aboveHigh int)
	// IndicesFrom lists in out, which is as long as values, the indices of those that
	// are least or more, and counts them. It alone takes subnormals as they are.
	IndicesFrom func(out []int32, values []float32, least float32) int

	// Bisect returns the lowest key up to which the weights come to amount, as all of them do.
	// Each key is least plus some of the bits from highBit down to lowBit, and those are
	// settled one at a time. The length of keys is a multiple of [KeyMultiple].
	Bisect func(keys []int32, weights []uint32, amount uint64, least int32, highBit, lowBit uint32) int32
	// PrefetchBits may prefetch the bit of a mask for each id, which need not lie within it.
	PrefetchBits func(mask []byte, ids []int32)
}

// Run is some neighbouring tokens: the first, how many they are, and how many entries of the history lie below them.
type Run = [3]int32

// Format is the kernels that touch rows of one type. A nil mask allows every token.
type Format struct {
	// Maxima sets out[b], for each listed block b, to its largest allowed element. A block
	// with none gives the least valid element, whose magnitude has the bits [NegativeLimit].
	// A block with a NaN, +∞ or anything below that limit gives such an invalid element.
	Maxima func(out []float32, row, mask []byte, blocks []int32, negativeLimit uint32)
	// Decode widens the listed blocks into out, one after another, with -∞ for what the mask forbids.
	Decode func(out []float32, row, mask []byte, blocks []int32)
	// Forbid overwrites the elements that the mask forbids with absent.
	Forbid func(row, mask []byte, absent uint32)
}

// Format returns the kernels for a type of float.
func (s *Set) Format(dtype kernels.DType) *Format {
	switch dtype {
	case kernels.Float16:
		return &s.Float16
	case kernels.BFloat16:
		return &s.BFloat16
	default:
		return &s.Float32
	}
}

// Sets returns the instruction sets that this processor has, best first.
func Sets() []*Set { return append(vectorSets(), &portable) }

// InBlocks rounds a number of tokens up to whole blocks.
func InBlocks(tokens int) int { return (tokens + Block - 1) / Block * Block }

// Resized returns a slice of n entries, in the same memory if that is enough.
func Resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// One is 1 for true and 0 for false. It compiles to no branch.
func One(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
