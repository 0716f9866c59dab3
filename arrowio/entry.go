package arrowio

import (
	"cmp"
	"slices"
	"strings"

	"github.com/draftgate/draftgate/kernels"
)

// Stream is one of the three input streams, or a set of them.
type Stream uint8

// The input streams.
const (
	Drafts Stream = 1 << iota
	Targets
	Masks
	// AllStreams is the one stream that holds all the columns. Its mask column may be left out.
	AllStreams = Drafts | Targets | Masks
)

// String returns "drafts", "targets" or "masks", or several of them joined by "+".
func (s Stream) String() string {
	var names []string
	for i, name := range [...]string{"drafts", "targets", "masks"} {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return cmp.Or(strings.Join(names, "+"), "none")
}

// IDType is how verdicts spell request_id. It follows the drafts stream.
type IDType uint8

// The types of request_id in verdicts. Integers of any other width become int64.
const (
	TextID IDType = iota
	Int64ID
	Uint64ID
)

// Entry is one Arrow row: the parts of one round that its batch carries. Its
// rows and lists are views, valid until that batch is released.
type Entry struct {
	// Request is the request's id. An integer id is spelled in decimal.
	Request string
	Round   int64
	// Unkeyed is set if request_id or round is null or unusable. Err says which.
	Unkeyed bool
	// Err is a fault in this row. It fails the round, and no other.
	Err *kernels.Error
	// RowFault is a fault in a target or mask row of a stream that lacks the drafts,
	// and so cannot tell whether that row is spare. Ask it once the round is joined.
	RowFault *RowFault

	// Parts holds the fields of a kernels.Round that the batch's streams supply. Request stays nil.
	Parts kernels.Round

	// Masked is nil where the masked column is null or absent.
	Masked *bool
	// Last ends the request, and ReturnState asks for its state in the verdict.
	Last, ReturnState bool
	// State, unless nil, is a saved state to resume from.
	State []byte
	// Seed is nil where the seed column is null or absent.
	Seed *uint64
	// Update is nil unless the row has a setting, prompt_tokens or append_tokens.
	Update *Update
	// Emitted is what another engine output for the round. It is nil where the emitted column is null or absent.
	Emitted []int32
	// LogitsRest and DraftRest describe what reduced rows leave out. Unless both are nil, Err is set: see [ErrReduced].
	LogitsRest, DraftRest []kernels.Row

	// Reset and Refused come from a recording. Reset says that the stage knew no request of
	// this id, as after a cancel. Refused says that Err failed the round before it reached one.
	Reset, Refused bool
}

// RowFault is a fault that counts only if its row is not a spare one behind
// padding. The row itself is left unusable, so a round that needs it always fails.
type RowFault struct {
	row int
	err *kernels.Error
}

// For returns the fault if the joined round needs its row. A nil RowFault returns nil.
func (f *RowFault) For(round *kernels.Round) *kernels.Error {
	if f == nil || len(round.Logits) == 0 || f.row > countDrafts(round) {
		return nil
	}
	return f.err
}

// Check is [RowFault.For] for a caller that keeps the result in a variable of type error.
func (f *RowFault) Check(round *kernels.Round) error { return f.For(round).AsError() }

// Earlier returns whichever fault lies in the lower row. Either may be nil.
func (f *RowFault) Earlier(other *RowFault) *RowFault {
	if f == nil || (other != nil && other.row < f.row) {
		return other
	}
	return f
}

// countDrafts leaves out the padding, whose rows are spare. In a chain, that is everything from its first padding on.
func countDrafts(round *kernels.Round) int {
	drafts := round.Drafts
	if first := slices.Index(drafts, kernels.Padding); first >= 0 && len(round.Parents) == 0 {
		return first
	}
	n := len(drafts)
	for n > 0 && drafts[n-1] == kernels.Padding {
		n--
	}
	return n
}

// Verdict is one row of the verdict stream.
type Verdict struct {
	Request string
	Round   int64
	// Unkeyed makes request_id and round null.
	Unkeyed bool
	// Verdict.Generator.Seed is the seed column. It is null for a round that belongs to no request, which has NoSeed.
	kernels.Verdict
	NoSeed bool
	// State is nil unless it was asked for.
	State []byte
}
