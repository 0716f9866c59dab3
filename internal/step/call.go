package step

import "fmt"

// Type is the type of an array's elements. The floats have the values of their kernels.DType.
type Type uint32

// The types. The zero Type marks an absent array.
const (
	Float32 Type = iota + 1
	Float16
	BFloat16
	Int32
	Int64
)

var typeNames = [...]string{"absent", "float32", "float16", "bfloat16", "int32", "int64"}

func (t Type) String() string {
	if t > Int64 {
		return fmt.Sprintf("of type %d", uint32(t))
	}
	return typeNames[t]
}

// Size returns the bytes of one element.
func (t Type) Size() int {
	switch t {
	case Float16, BFloat16:
		return 2
	case Int64:
		return 8
	}
	return 4
}

// Array is a view of a matrix in the memory of the slots' device. A vector is a matrix of width 1.
// Its layout is that of the C library's draftgate_array.
type Array struct {
	// Addr is the address of the first element, aligned for its type.
	Addr uint64
	// Rows and Width count the rows and the elements of each. Elements of a row are adjacent.
	Rows, Width int64
	// Stride is the distance between row starts, in elements. In an input it may be 0, for one row that serves all.
	Stride int64
	Type   Type
}

// Present reports whether the array was given. It may still have no rows.
func (a *Array) Present() bool { return a.Type != 0 }

// Span returns the number of bytes from the first element of a checked array to the end of its last.
func (a *Array) Span() int {
	if a.Rows == 0 || a.Width == 0 {
		return 0
	}
	return int((a.Rows-1)*a.Stride+a.Width) * a.Type.Size()
}

// Layout says where the entries of round r lie in an array. Below, the round has K drafts, its first target row
// is row s of the logits, and "entry i" is the one that goes with draft i, or for q with target row i.
type Layout uint32

// The layouts.
const (
	// ByDraft packs K entries for each round: entry i is at s − r + i.
	ByDraft Layout = iota
	// ByRow has an entry for each target row. Entry i of q is at s + i. Entry i of the drafts
	// is at s + 1 + i, after one that is not read, as in vLLM.
	ByRow
	// BySlot is for q alone, as vLLM keeps it: entry i is at slot · [Verify.DraftRowsPerSlot] + i.
	BySlot
)

// Verify is the arguments of one verifying step of R rounds. Integer inputs are Int32 or Int64.
//
// The tokens are those that kernels.Round gives, except that a draft of -1 always means that no draft was
// made, whatever row of q lies beside it. A slot whose output has ended emits nothing, with the code OK,
// and goes on reporting its Finish.
//
// A round is checked in this order, and then as kernels.Round is:
//
//   - Its slot is [NoSlot], which is no error; or is out of range or was never started, [UnknownRequest].
//   - An earlier round names its slot, whatever became of that round: [OutOfOrder].
//   - It has fewer than 0 drafts, [BadShape]; or more than Config.MaxDrafts, or than [MaxChainDrafts]
//     in a step without Parents, [TooLarge].
//   - Its rows of Logits, its K entries of Drafts, or its K rows of q if it has one, lie outside
//     their arrays or beyond DraftRowsPerSlot, or its results have no room: [BadShape].
type Verify struct {
	// Slots (R) names each round's slot, or is [NoSlot].
	Slots Array
	// Exactly one of DraftCounts (R) and RowStarts (R + 1) is given. A round has one more row than drafts.
	// With DraftCounts the rounds' rows follow one another, and a count below 0 fails its round and counts as 0.
	DraftCounts, RowStarts Array
	// Drafts is a vector in DraftLayout. Parents, which is optional, has the same layout, and makes trees.
	Drafts, Parents Array
	DraftLayout     Layout
	// Logits is a matrix of floats, at least Config.Vocab wide.
	Logits Array
	// Mask, which is optional, has a row of Int32 words for each row of Logits.
	Mask Array

	// DraftRows, which is optional, holds q as floats in DraftRowLayout: probabilities, or else logits.
	// Its rows may be narrower than the vocabulary, or as wide as the slot's draft_id_map.
	DraftRows         Array
	DraftRowLayout    Layout
	DraftRowsPerSlot  int64
	DraftRowsAreProbs bool
	// HasDraftRows (R), which is optional, is 0 for a round whose drafts were not sampled. It then has no q.
	HasDraftRows Array
	// Commit (R), which is optional, is 0 for a round whose result the engine throws away.
	// Its results are written as ever, and its slot does not change.
	Commit Array

	// Tokens (R, W) is Int32 or Int64, and is padded with -1. A round whose drafts are more than W − 1 deep
	// fails. Drafts of -1, and those that follow from them, do not count.
	Tokens Array
	// Counts (R) and Errors (R) are Int32: the number of tokens, and a [Code]. A round that fails has no tokens.
	Counts, Errors Array

	// The other results are optional. Every element of one that is given is written: ids and
	// ranks that have no meaning are -1, and log-probabilities -∞.

	// Path (R, W) is Int32: the index of each accepted draft. Finish (R) is Int32.
	Path, Finish Array
	// Logprobs (R, W) is Float32 and Ranks (R, W) Int32. They are given together, for the slots that ask for them.
	Logprobs, Ranks Array
	// TopTokens (R · W, N) is Int32 and TopLogprobs (R · W, N) Float32. They are given together, and
	// with Logprobs. ChosenLogprobs (R · W, C) is Float32, and is given with Logprobs.
	//
	// If Logprobs is absent, none are computed. If it is given, a round fails as BadShape whose
	// slot asks for more alternatives than N, or more chosen ids than C.
	TopTokens, TopLogprobs, ChosenLogprobs Array
}

// Draft is the arguments of one drafting step of R rounds. Integer inputs are Int32 or Int64.
// A slot may appear several times, for several nodes of its tree. There are at most Config.Slots rounds.
//
// A round fails as [UnknownRequest] if its slot was never started, as [BadShape] if its count of earlier drafts
// is out of range, as [TooLarge] if one more draft would be too many for [Verify], and then as kernels.DraftInput does.
type Draft struct {
	// Slots (R) names each round's slot, or is [NoSlot].
	Slots Array
	// Logits (R, width) is the drafter's row for each round.
	Logits Array
	// Earlier (R, E), which is optional, holds the drafts so far.
	Earlier Array
	// EarlierCounts (R), which is optional, says how many of those count: from 0 to E. The default is E.
	// It lets one captured graph serve every depth.
	EarlierCounts Array
	// Parents (R, E + 1), which is optional, makes trees: each earlier draft's parent, and then the new draft's,
	// which is in the column that EarlierCounts gives.
	Parents Array

	// Tokens (R) is Int32 or Int64, and may be a column of the matrix that Earlier views. It is -1 where no draft was made.
	Tokens Array
	// Errors (R), which is optional, is Int32: a [Code].
	Errors Array
}

// Bitmask is the arguments of a call that sets forbidden logits to -∞ in place, as device.Device.ApplyBitmask does.
type Bitmask struct {
	// Logits is a matrix of floats, whose rows do not overlap. Row i of Mask, which is Int32, governs its row i.
	Logits, Mask Array
	// Rows, which is optional, is a vector of Int32 or Int64 that lists the rows to mask. An entry that is
	// not a row of both matrices is skipped, so -1 pads it. Without it, both have the same number of rows.
	Rows Array
}
