package tile

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// Field is the entrants of one level of a [rowop.Race]. A Field that is used again allocates nothing.
type Field struct {
	entrants []uint32
	// scores holds each entrant's weight until the race is run.
	scores []float32
}

// Reset empties the field.
func (f *Field) Reset() {
	f.entrants = f.entrants[:0]
	f.scores = f.scores[:0]
}

// Add enters a token, unless it has no weight.
func (f *Field) Add(token int32, weight uint32) {
	if weight > 0 {
		f.entrants = append(f.entrants, uint32(token))
		f.scores = append(f.scores, float32(weight))
	}
}

// AddBlock enters those tokens of a block that have weight.
func (f *Field) AddBlock(block int32, weights *[Block]uint32) {
	held := len(f.entrants)
	f.resize(held + Block)
	entrants := (*[Block]uint32)(f.entrants[held:])
	scores := (*[Block]float32)(f.scores[held:])
	// Each token is written, and the next overwrites it unless it counts. A branch would be mispredicted.
	var n uint
	for i, weight := range weights {
		entrants[n%Block] = uint32(block)*Block + uint32(i)
		scores[n%Block] = float32(weight)
		n += uint(One(weight > 0))
	}
	f.resize(held + int(n))
}

// resize keeps the entrants that fit. What it adds may hold anything.
func (f *Field) resize(n int) {
	more := max(0, n-len(f.entrants))
	f.entrants = slices.Grow(f.entrants, more)[:n]
	f.scores = slices.Grow(f.scores, more)[:n]
}

// WinningGroup races the groups, given the sum of each one's weights. It returns -1 if none has any.
func (f *Field) WinningGroup(set *Set, job *rowop.Race, sums []uint64) int {
	f.Reset()
	for group, sum := range sums {
		if sum > 0 {
			f.entrants = append(f.entrants, rowop.RaceGroupBit|uint32(group))
			f.scores = append(f.scores, float32(sum))
		}
	}
	if len(f.entrants) == 0 {
		return -1
	}
	return int(f.winner(set, job) &^ rowop.RaceGroupBit)
}

// WinningToken races the tokens that were added. It returns -1 if there are none.
func (f *Field) WinningToken(set *Set, job *rowop.Race) int32 {
	if len(f.entrants) == 0 {
		return -1
	}
	return int32(f.winner(set, job))
}

// winner returns the lowest entrant of the best score.
func (f *Field) winner(set *Set, job *rowop.Race) uint32 {
	n := len(f.entrants)
	if n == 1 {
		return f.entrants[0]
	}
	f.resize((n + EntrantMultiple - 1) / EntrantMultiple * EntrantMultiple)
	clear(f.scores[n:])
	set.RaceScores(f.scores, f.entrants, job.Key, job.Position)

	var best uint32
	var bestScore float32
	for i, score := range f.scores[:n] {
		if score < bestScore {
			continue
		}
		if score > bestScore || f.entrants[i] < best {
			best = f.entrants[i]
			bestScore = score
		}
	}
	return best
}
