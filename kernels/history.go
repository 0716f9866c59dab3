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
	// newPrompt and newOutput span the ids that came from the caller since the last commit.
	newPrompt, newOutput idSpan
}

type idSpan struct{ least, most int32 }

func (s idSpan) with(tokens []int32) idSpan {
	for _, token := range tokens {
		s = idSpan{least: min(s.least, token), most: max(s.most, token)}
	}
	return s
}

// Check returns a [BadValue] error if the prompt or the appended tokens that
// came since the last commit hold an id outside the vocabulary.
func (h *History) Check(vocab int) *Error {
	return cmp.Or(
		CheckTokens("prompt_tokens", vocab, h.newPrompt.least, h.newPrompt.most),
		CheckTokens("append_tokens", vocab, h.newOutput.least, h.newOutput.most),
	)
}

// Len returns the number of tokens in the output.
func (h *History) Len() int { return h.length }

// Tail returns the end of the output, as much of it as a bad word can span. It must not be changed.
func (h *History) Tail() []int32 { return h.tail[max(0, len(h.tail)-MaxBadWordTokens):] }

// Counts returns the tokens of the prompt and the output in rising order. They
// must not be changed. Known is false for a request resumed from a state that
// was saved while no penalty was on.
func (h *History) Counts() (counts []TokenCount, known bool) { return h.counts, !h.uncounted }

// SetPrompt replaces the prompt, which only the repetition penalty looks at.
func (h *History) SetPrompt(tokens []int32) {
	counts := make([]TokenCount, 0, len(h.counts)+len(tokens))
	for _, c := range h.counts {
		if c.Count > 0 {
			counts = append(counts, c)
		}
	}
	for _, token := range tokens {
		counts = append(counts, TokenCount{Token: token})
	}
	h.counts, h.newPrompt = slices.Clone(mergeCounts(counts)), idSpan{}.with(tokens)
}

// unshare gives the history memory of its own, so that a copy of it stays as it was.
func (h *History) unshare() {
	h.tail, h.counts = slices.Clone(h.tail), slices.Clone(h.counts)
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
		for _, token := range tokens {
			h.counts = append(h.counts, TokenCount{Token: token, Count: 1})
		}
		h.counts = mergeCounts(h.counts)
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

// mergeCounts sorts in place and adds up the entries of each token.
func mergeCounts(counts []TokenCount) []TokenCount {
	slices.SortFunc(counts, byToken)
	merged := counts[:0]
	for _, c := range counts {
		if last := len(merged) - 1; last >= 0 && merged[last].Token == c.Token {
			merged[last].Count += c.Count
		} else {
			merged = append(merged, c)
		}
	}
	return merged
}
