package kernels

import (
	"slices"
	"unsafe"

	"github.com/draftgate/draftgate/internal/memo"
)

// Generator is the whole random state of a request. Draws are a pure function of it.
type Generator struct {
	Seed uint64
	// DraftRounds counts the sampled rounds that had drafts.
	DraftRounds uint64
	// PlainRounds counts the sampled rounds that had none. They draw from a stream of their own.
	PlainRounds uint64
}

// Request is what one generation carries from round to round. Verifying a round
// only reads it, so a round can run again, on any device, with the same result.
//
// A copy made by assignment can be given other settings, another prompt and
// appended tokens without touching the original. Once either is committed to,
// the other must not be used.
type Request struct {
	Settings  Settings
	Generator Generator
	History   History
	// Finish is set once the output has ended. Further rounds emit nothing.
	Finish Finish

	compiledLists
}

// compiledLists keeps the sorted form of the settings' lists from round to round.
// A request that was not made by [NewRequest] or [ParseState] has them sorted for each round.
type compiledLists = memo.Holder

// NewRequest returns a request with the default settings and an empty history.
func NewRequest(seed uint64) *Request {
	return &Request{Settings: DefaultSettings(), Generator: Generator{Seed: seed}, compiledLists: memo.New()}
}

// Clone returns a copy that can be committed to while the original is still being read.
func (r *Request) Clone() *Request {
	clone := *r
	clone.History.unshare()
	return &clone
}

// Commit advances the request past a verdict. A failed round changes nothing.
func (r *Request) Commit(v *Verdict) {
	if v.Err != nil {
		return
	}
	r.Generator = v.Generator
	r.Finish = v.Finish
	r.History.add(v.Tokens)
	r.History.unchecked = unchecked{}
}

// Append adds tokens that joined the output without being verified, as in
// jump-forward decoding. A stop token among them ends the output. More than
// [MaxTextTokens] are not added, and fail the next round.
func (r *Request) Append(tokens []int32) {
	if len(tokens) == 0 {
		return
	}
	if len(tokens) > MaxTextTokens {
		r.History.unchecked.refusedOutput = len(tokens)
		return
	}
	beforeMinTokens := min(max(r.Settings.MinTokens-r.History.length, 0), len(tokens))
	if shareToken(tokens[beforeMinTokens:], r.Settings.StopTokens) {
		r.Finish = FinishStop
	}
	r.History.unshare()
	r.History.add(tokens)
	r.History.unchecked.note(tokens)
}

// shareToken sorts the shorter list, so that two long lists cost no more than sorting one.
func shareToken(a, b []int32) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	sorted := slices.Clone(a)
	slices.Sort(sorted)
	return slices.ContainsFunc(b, func(token int32) bool {
		_, found := slices.BinarySearch(sorted, token)
		return found
	})
}

// Bytes estimates the memory that the request holds between rounds, with the
// sorted forms that verifying makes of its lists.
func (r *Request) Bytes() int {
	const (
		tokenBytes = 4
		sliceBytes = 24
		editBytes  = 12
	)
	s := &r.Settings
	// Under min_tokens, a second list of edits holds the first and the stop tokens.
	edits := len(s.LogitBias) + len(s.BadWords)
	if s.MinTokens > 0 {
		edits = 2*edits + len(s.StopTokens)
	}
	tokens := cap(r.History.tail) + 2*cap(r.History.counts) + 2*len(s.LogitBias) + 2*len(s.StopTokens)
	tokens += len(s.AllowedTokens) + len(s.LogprobTokenIDs) + len(s.DraftIDMap)
	for _, word := range s.BadWords {
		tokens += len(word)
	}
	if len(s.AllowedTokens) > 0 {
		maskWords := int(min(max(slices.Max(s.AllowedTokens), 0), MaxVocab)) / 32
		tokens += maskWords
	}
	return int(unsafe.Sizeof(*r)) + tokens*tokenBytes + edits*editBytes + 2*len(s.BadWords)*sliceBytes
}
