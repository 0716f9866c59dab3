package kernels

import (
	"cmp"
	"slices"
)

// TokenCount is a token of the prompt or the output, and how often the output holds it.
type TokenCount struct {
	Token int32
	// Count is 0 for a token that only the prompt holds.
	Count int32
}

// History is what the settings need to know of a request's text: the output's
// length, its last tokens, and a count of each token. The zero value is empty.
type History struct {
	length int
	tail   []int32
	counts []TokenCount
	// uncounted is set when the counts were left out of a saved state.
	uncounted bool
	unchecked unchecked
}

// unchecked describes what came from the caller since the last commit. The next round checks it.
type unchecked struct {
	// leastID and mostID span the appended tokens.
	leastID, mostID int32
	// refusedPrompt and refusedOutput are the lengths of lists that were too long to take in.
	refusedPrompt, refusedOutput int
}

func (u *unchecked) note(appended []int32) {
	u.leastID = min(u.leastID, slices.Min(appended))
	u.mostID = max(u.mostID, slices.Max(appended))
}

// Check returns an error if the prompt or the appended tokens that came since the
// last commit were too many, or if an appended id is outside the vocabulary. A prompt
// may hold any id, as engines mark images with ids of their own. See [Error.AsError].
func (h *History) Check(vocab int) *Error {
	u := &h.unchecked
	switch {
	case u.refusedPrompt > 0:
		return tooLong("prompt_tokens", u.refusedPrompt, MaxTextTokens)
	case u.refusedOutput > 0:
		return tooLong("append_tokens", u.refusedOutput, MaxTextTokens)
	}
	return CheckTokens("append_tokens", vocab, u.leastID, u.mostID)
}

// Len returns the number of tokens in the output.
func (h *History) Len() int { return h.length }

// Tail returns the end of the output, as much of it as a bad word can span. It must not be changed.
func (h *History) Tail() []int32 { return h.tail[max(0, len(h.tail)-MaxBadWordTokens):] }

// Counts returns the tokens of the prompt and the output in rising order. They
// must not be changed. Known is false for a request resumed from a state that
// was saved while no penalty was on.
func (h *History) Counts() (counts []TokenCount, known bool) { return h.counts, !h.uncounted }

// SetPrompt replaces the prompt, which only the repetition penalty looks at. One
// of more than [MaxTextTokens] is not taken in, and fails the next round.
func (h *History) SetPrompt(tokens []int32) {
	if len(tokens) > MaxTextTokens {
		h.unchecked.refusedPrompt = len(tokens)
		return
	}
	h.unchecked.refusedPrompt = 0
	output := slices.DeleteFunc(slices.Clone(h.counts), func(c TokenCount) bool { return c.Count == 0 })
	h.counts = withTokens(output, tokens, 0)
}

// unshare gives the history memory of its own, so that a copy of it stays as it was.
func (h *History) unshare() {
	h.tail = slices.Clone(h.tail)
	h.counts = slices.Clone(h.counts)
}

func (h *History) add(tokens []int32) {
	h.length += len(tokens)
	if len(h.tail) >= 2*MaxBadWordTokens {
		h.tail = append(h.tail[:0], h.Tail()...)
	}
	h.tail = append(h.tail, tokens[max(0, len(tokens)-MaxBadWordTokens):]...)
	if !h.uncounted {
		h.count(tokens)
	}
}

func (h *History) count(tokens []int32) {
	// Inserting moves the rest of the list, which only pays for the few tokens of a round.
	const insertLimit = 32
	if len(tokens) > insertLimit {
		h.counts = withTokens(h.counts, tokens, 1)
		return
	}
	for _, token := range tokens {
		i, found := slices.BinarySearchFunc(h.counts, TokenCount{Token: token}, byToken)
		if !found {
			h.counts = slices.Insert(h.counts, i, TokenCount{Token: token})
		}
		h.counts[i].Count++
	}
}

func byToken(a, b TokenCount) int { return cmp.Compare(a.Token, b.Token) }

// withTokens returns new counts, in which each of the tokens has counted for increment.
func withTokens(counts []TokenCount, tokens []int32, increment int32) []TokenCount {
	sorted := slices.Clone(tokens)
	slices.Sort(sorted)
	var merged []TokenCount
	for _, token := range sorted {
		for len(counts) > 0 && counts[0].Token <= token {
			merged = append(merged, counts[0])
			counts = counts[1:]
		}
		if len(merged) == 0 || merged[len(merged)-1].Token != token {
			merged = append(merged, TokenCount{Token: token})
		}
		merged[len(merged)-1].Count += increment
	}
	return append(merged, counts...)
}
