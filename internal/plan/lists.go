package plan

import (
	"cmp"
	"slices"
	"sync"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Lists are a request's lists of tokens, in the forms that rows need. They are made once for the request,
// are never changed, and are shared by all its rows. Call [Settings.CheckTokens] before using any of their ids.
type Lists struct {
	// Bias is logit_bias, and a ban for each bad word of one token, by rising token. Each Count is rowop.Unseen.
	Bias []rowop.Edit
	// EarlyBias takes the place of Bias while the output is shorter than min_tokens: it bans the stop tokens too.
	// If that leaves no token in a row that has a mask, the grammar wins, and the row uses Bias.
	EarlyBias []rowop.Edit
	// StopTokens rise, and none repeats.
	StopTokens []int32
	// BadWords are those of more than one token, ordered by [compareWords]. See [Lists.AppendWordBans].
	BadWords [][]int32
	// LogprobTokenIDs and DraftIDMap are as they were given.
	LogprobTokenIDs, DraftIDMap []int32
	// RisingIDMap is set if DraftIDMap is in rising order, as EAGLE-3's is.
	RisingIDMap bool

	needs       Features
	fingerprint uint64
	// leastID and mostID span the ids of all the lists.
	leastID, mostID int32
	// repeated is set if a list has a token twice that must not.
	repeated *kernels.Error
	// allowed is made on first use, when the ids are known to be in the vocabulary: its size follows the highest.
	allowed func() []int32
}

// Allowed returns allowed_tokens as the words of a mask, or a null row if the list is empty.
func (l *Lists) Allowed() kernels.Row {
	if l.allowed == nil {
		return kernels.Row{}
	}
	return kernels.MaskRow(l.allowed())
}

// IsStop reports whether a token ends the output.
func (l *Lists) IsStop(token int32) bool {
	_, found := slices.BinarySearch(l.StopTokens, token)
	return found
}

// MostID returns the highest id in any list, or 0.
func (l *Lists) MostID() int32 { return l.mostID }

func compileLists(s *kernels.Settings) *Lists {
	l := &Lists{LogprobTokenIDs: s.LogprobTokenIDs, DraftIDMap: s.DraftIDMap}
	eachList(s, func(_ string, tokens ...int32) bool {
		for _, token := range tokens {
			l.leastID = min(l.leastID, token)
			l.mostID = max(l.mostID, token)
		}
		return true
	})
	var banned []int32
	for _, word := range s.BadWords {
		if len(word) == 1 {
			banned = append(banned, word[0])
		} else {
			l.BadWords = append(l.BadWords, word)
		}
	}
	slices.SortFunc(l.BadWords, compareWords)
	l.StopTokens = sortedSet(s.StopTokens)
	l.Bias = withBans(l.sortBias(s.LogitBias), sortedSet(banned))
	l.EarlyBias = l.Bias
	if s.MinTokens > 0 {
		l.EarlyBias = withBans(l.Bias, l.StopTokens)
	}
	if allowed := s.AllowedTokens; len(allowed) > 0 {
		l.allowed = sync.OnceValue(func() []int32 { return maskOf(allowed) })
	}
	l.RisingIDMap = slices.IsSorted(s.DraftIDMap)
	l.noteRepeat("draft_id_map", slices.Sorted(slices.Values(s.DraftIDMap)))

	l.needs = when(len(l.EarlyBias) > 0, Bias) |
		when(l.allowed != nil, AllowedTokens) |
		when(len(l.BadWords) > 0, BadWords) |
		when(len(l.StopTokens) > 0, Stops) |
		when(len(l.LogprobTokenIDs) > 0, ChosenLogprobs) |
		when(len(l.DraftIDMap) > 0, DraftIDMap)
	return l
}

// eachList visits every id of every list, with the list's column, until visit returns false.
func eachList(s *kernels.Settings, visit func(column string, tokens ...int32) bool) {
	more := visit("allowed_tokens", s.AllowedTokens...) &&
		visit("stop_tokens", s.StopTokens...) &&
		visit("logprob_token_ids", s.LogprobTokenIDs...) &&
		visit("draft_id_map", s.DraftIDMap...)
	for i := 0; more && i < len(s.BadWords); i++ {
		more = visit("bad_words", s.BadWords[i]...)
	}
	biased := make([]int32, len(s.LogitBias))
	for i, entry := range s.LogitBias {
		biased[i] = entry.Token
	}
	if more {
		visit("logit_bias", biased...)
	}
}

// CheckTokens returns an error if a list of the request, or its appended tokens, hold an id outside the vocabulary.
func (s *Settings) CheckTokens(request *kernels.Request, vocab int) *kernels.Error {
	if err := request.History.Check(vocab); err != nil {
		return err
	}
	if s.leastID >= 0 && int(s.mostID) < vocab {
		return s.repeated
	}
	var err *kernels.Error
	eachList(&request.Settings, func(column string, tokens ...int32) bool {
		err = kernels.CheckTokens(column, vocab, tokens...)
		return err == nil
	})
	return err
}

func (l *Lists) sortBias(bias []kernels.TokenBias) []rowop.Edit {
	edits := make([]rowop.Edit, len(bias))
	for i, entry := range bias {
		edits[i] = rowop.Edit{Token: entry.Token, Count: rowop.Unseen, Bias: rowop.Flush(entry.Bias)}
	}
	slices.SortFunc(edits, func(a, b rowop.Edit) int { return cmp.Compare(a.Token, b.Token) })
	tokens := make([]int32, len(edits))
	for i, edit := range edits {
		tokens[i] = edit.Token
	}
	l.noteRepeat("logit_bias", tokens)
	return edits
}

func (l *Lists) noteRepeat(column string, sorted []int32) {
	for i := 1; i < len(sorted) && l.repeated == nil; i++ {
		if sorted[i] == sorted[i-1] {
			l.repeated = kernels.Errorf(kernels.BadValue, "%s holds token %d twice, expected each token once", column, sorted[i])
		}
	}
}

func sortedSet(tokens []int32) []int32 {
	sorted := slices.Clone(tokens)
	slices.Sort(sorted)
	return slices.Compact(sorted)
}

// withBans merges sorted edits with a ban for each of the sorted tokens. It changes neither.
func withBans(edits []rowop.Edit, tokens []int32) []rowop.Edit {
	if len(tokens) == 0 {
		return edits
	}
	merged := make([]rowop.Edit, 0, len(edits)+len(tokens))
	for _, token := range tokens {
		for len(edits) > 0 && edits[0].Token <= token {
			if edits[0].Token < token {
				merged = append(merged, edits[0])
			}
			edits = edits[1:]
		}
		merged = append(merged, rowop.Edit{Token: token, Count: rowop.Unseen, Bias: rowop.Absent})
	}
	return append(merged, edits...)
}

func maskOf(tokens []int32) []int32 {
	words := make([]int32, slices.Max(tokens)/32+1)
	for _, token := range tokens {
		words[token/32] |= 1 << (token % 32)
	}
	return words
}
