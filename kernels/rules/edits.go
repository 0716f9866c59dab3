package rules

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// roundEdits is the scratch that turns a round's settings into edits.
type roundEdits struct {
	// bias is logit_bias in rising order of token, which every row starts from.
	bias []rowop.Edit
	// allowed is allowed_tokens as mask words.
	allowed []int32
	// text is the end of the output and the drafts that lead to a row.
	text []int32
}

func byEditToken(a, b rowop.Edit) int { return cmp.Compare(a.Token, b.Token) }

func (w *walk) sortBias() *kernels.Error {
	bias := w.edits.bias[:0]
	for _, b := range w.settings.LogitBias {
		if err := kernels.CheckTokens("logit_bias", w.vocab, b.Token); err != nil {
			return err
		}
		bias = append(bias, rowop.Edit{Token: b.Token, Count: rowop.Unseen, Bias: rowop.Flush(b.Bias)})
	}
	slices.SortFunc(bias, byEditToken)
	w.edits.bias = bias
	for i := 1; i < len(bias); i++ {
		if bias[i].Token == bias[i-1].Token {
			return kernels.Errorf(kernels.BadValue, "logit_bias holds token %d twice, expected each token once", bias[i].Token)
		}
	}
	return nil
}

// sharedEdits returns the edits that all the target rows have: the history, if a penalty is on.
func (w *walk) sharedEdits() rowop.Edits {
	s := w.settings
	if !s.HasPenalty() {
		return rowop.Edits{}
	}
	seen, _ := w.round.Request.History.Counts()
	// Tokens of rounds that had a wider vocabulary, or none, have no logit to change.
	seen = seen[:sortedIndex(seen, int32(w.vocab))]
	edits := rowop.Edits{Seen: seen[sortedIndex(seen, 0):], Penalties: rowop.Penalties{
		Repetition:        rowop.Saturate(s.RepetitionPenalty),
		InverseRepetition: rowop.Saturate(1 / s.RepetitionPenalty),
		Frequency:         rowop.Flush(float32(s.FrequencyPenalty)),
		Presence:          rowop.Flush(float32(s.PresencePenalty)),
	}}
	for i := range w.edits.bias {
		if prior, found := edits.Find(w.edits.bias[i].Token); found {
			w.edits.bias[i].Count = prior.Count
		}
	}
	return edits
}

func sortedIndex(counts []kernels.TokenCount, token int32) int {
	i, _ := slices.BinarySearchFunc(counts, token, func(c kernels.TokenCount, token int32) int { return cmp.Compare(c.Token, token) })
	return i
}

// allowedMask returns allowed_tokens as a mask, or a null row.
func (w *walk) allowedMask() kernels.Row {
	tokens := w.settings.AllowedTokens
	if len(tokens) == 0 {
		return kernels.Row{}
	}
	words := int(slices.Max(tokens))/32 + 1
	w.edits.allowed = slices.Grow(w.edits.allowed[:0], words)[:words]
	clear(w.edits.allowed)
	for _, token := range tokens {
		w.edits.allowed[token>>5] |= 1 << (token & 31)
	}
	return kernels.MaskRow(w.edits.allowed)
}

// editRow fills in the edits that depend on the drafts leading to a row.
func (w *walk) editRow(edits *rowop.Edits, row int32) {
	s, history := w.settings, &w.round.Request.History
	edits.Own = append(edits.Own, w.edits.bias...)
	if s.HasPenalty() {
		for at := row; at != 0; at = w.nodes[at].parent {
			edit := ownEdit(edits, w.nodes[at].token)
			edit.Count = max(edit.Count, 0) + 1
		}
	}
	if history.Len()+int(w.nodes[row].depth) < s.MinTokens {
		for _, token := range s.StopTokens {
			ownEdit(edits, token).Bias = rowop.Absent
		}
	}
	if len(s.BadWords) == 0 {
		return
	}
	text := w.textBefore(row)
	for _, word := range s.BadWords {
		last := len(word) - 1
		if last <= len(text) && slices.Equal(word[:last], text[len(text)-last:]) {
			ownEdit(edits, word[last]).Bias = rowop.Absent
		}
	}
}

// ownEdit returns the row's own edit of a token, which starts as the history's.
func ownEdit(edits *rowop.Edits, token int32) *rowop.Edit {
	i, found := slices.BinarySearchFunc(edits.Own, rowop.Edit{Token: token}, byEditToken)
	if !found {
		edit, seen := edits.Find(token)
		if !seen {
			edit = rowop.Edit{Token: token, Count: rowop.Unseen}
		}
		edits.Own = slices.Insert(edits.Own, i, edit)
	}
	return &edits.Own[i]
}

func (w *walk) textBefore(row int32) []int32 {
	tail := w.round.Request.History.Tail()
	text := w.edits.text[:0]
	text = append(text, tail...)
	for at := row; at != 0; at = w.nodes[at].parent {
		text = append(text, w.nodes[at].token)
	}
	slices.Reverse(text[len(tail):])
	w.edits.text = text
	return text
}
