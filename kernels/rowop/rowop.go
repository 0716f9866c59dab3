// Package rowop is the boundary between the rules and the devices. The rules
// make a few scalar decisions; a [Device] does the work on whole rows that lies
// between them. The arithmetic is fixed to the bit, and [Plain] is its
// definition in executable form.
package rowop

import "github.com/draftgate/draftgate/kernels"

// Device runs row operations. Its callers have checked every length and id.
type Device interface {
	// Run fills in the results of every job in the batch. No job depends on
	// another in the same batch. An error is a failure of the device, never of a row.
	Run(batch *Batch) error
}

// Features is a set of the operations that a [Device] need not have.
type Features uint32

// The features.
const (
	// Races is the [Race] job.
	Races Features = 1 << iota
	// Ranks is the [Rank] job. Without it, tokens of rows in the device's own memory get the rank 0.
	Ranks
	// FilterOrders is [Law.Order] and [Law.FilterScale].
	FilterOrders
)

// Extended is a [Device] that declares features. A device never gets a job that
// needs one which it has not declared. The rules run such a round with [Plain]
// if its rows are in host memory, and refuse it otherwise.
type Extended interface {
	Device
	Features() Features
}

// Batch holds the jobs of one launch, from any number of rounds.
type Batch struct {
	// Laws are to be summarised: the device sets each one's Summary.
	Laws  []*Law
	Draws []*Draw
	Tops  []*Top
	Reads []*Read
	Races []*Race
	Ranks []*Rank
}

// Empty reports whether the batch has no job.
func (b *Batch) Empty() bool {
	return len(b.Laws)+len(b.Draws)+len(b.Tops)+len(b.Reads)+len(b.Races)+len(b.Ranks) == 0
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	b.Laws = b.Laws[:0]
	b.Draws = b.Draws[:0]
	b.Tops = b.Tops[:0]
	b.Reads = b.Reads[:0]
	b.Races = b.Races[:0]
	b.Ranks = b.Ranks[:0]
}

// Draw totals the weights (P − Beta · Q)₊ and draws a token from them.
type Draw struct {
	// P is a Logits law and Q any law but Greedy, or nil for none. Both were
	// summarised, and found valid and not empty. Q is no wider than P, and is zero beyond its end.
	P, Q *Law
	// Beta is finite, normal and above 0 if there is a Q.
	Beta float32
	// Fixed lists, by rising token, weights that replace the computed ones. None is above the token's weight in P.
	Fixed []TokenWeight
	// Random picks the token, through [DrawPoint].
	Random uint64

	// Total and Token are the results. Token is -1 if Total is 0, or if the row changed while it was read.
	Total uint64
	Token int32
}

// TokenWeight is a token and its integer weight.
type TokenWeight struct {
	Token  int32
	Weight uint32
}

// Top finds the tokens of a law that have the largest values.
type Top struct {
	// Law is a Logits law that was summarised and found valid. Its cut-off plays no part.
	Law *Law
	// N is from 1 to kernels.MaxLogprobs.
	N int

	// Best[:Found] is the result: up to N tokens that are not [Absent], by falling value, then rising id.
	Best  [kernels.MaxLogprobs]TokenValue
	Found int
}

// TokenValue is a token and its value in a law.
type TokenValue struct {
	Token int32
	Value float32
}

// Rank counts the tokens of a law whose value is at least some number.
type Rank struct {
	// Law is a Logits law that was summarised and found valid. Its cut-off plays no part.
	Law *Law
	// Value is finite and flushed.
	Value float32

	// Count is the result.
	Count int32
}

// Read fetches one element from the device's own memory. Host rows never need one.
type Read struct {
	// Addr is a multiple of Size, which is 2 or 4 bytes.
	Addr uint64
	Size uint32

	// Bits is the result, zero-extended.
	Bits uint32
}

// Bitmask sets the logits that a mask forbids to -∞, in place. Row i of Mask
// governs row i of Logits; bits beyond the width are ignored, and tokens beyond
// a narrow mask are forbidden. Bytes between rows stay untouched.
type Bitmask struct {
	// Logits and Mask passed Check. Each is in host memory or in the device's.
	Logits, Mask kernels.Matrix
	// Rows lists the rows to mask, each in range and none twice. Nil means all.
	Rows []int32
}
