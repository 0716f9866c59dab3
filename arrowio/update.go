package arrowio

import (
	"bytes"
	"math"
	"math/bits"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

// Update holds the settings, prompt and appended tokens of one row. It owns its
// memory and never changes, so it may outlive its batch and be shared by rows.
type Update struct {
	// given has a bit for each column that is not null.
	given            uint64
	settings         kernels.Settings
	prompt, appended []int32
}

// Apply changes the settings that the row gives, then the prompt, then appends
// the tokens. It checks no range: [kernels.Settings.Check] does. A nil Update changes nothing.
func (u *Update) Apply(r *kernels.Request) {
	if u == nil {
		return
	}
	to, from := &r.Settings, &u.settings
	for left := u.given; left != 0; left &= left - 1 {
		switch c := col(bits.TrailingZeros64(left)); c {
		case colRule:
			to.Rule = from.Rule
		case colLogprobsMode:
			to.LogprobsMode = from.LogprobsMode
		case colLogitBias:
			to.LogitBias = from.LogitBias
		case colAllowed:
			to.AllowedTokens = from.AllowedTokens
		case colBadWords:
			to.BadWords = from.BadWords
		case colStop:
			to.StopTokens = from.StopTokens
		case colPrompt:
			r.History.SetPrompt(u.prompt)
		case colAppend:
			r.Append(u.appended)
		default:
			if count := countSetting(to, c); count != nil {
				*count = *countSetting(from, c)
			} else {
				*numberSetting(to, c) = *numberSetting(from, c)
			}
		}
	}
}

func countSetting(s *kernels.Settings, c col) *int {
	switch c {
	case colTopK:
		return &s.TopK
	case colVocabSize:
		return &s.VocabSize
	case colMinTokens:
		return &s.MinTokens
	case colMaxTokens:
		return &s.MaxTokens
	case colLogprobs:
		return &s.Logprobs
	}
	return nil
}

func numberSetting(s *kernels.Settings, c col) *float64 {
	switch c {
	case colTemperature:
		return &s.Temperature
	case colTopP:
		return &s.TopP
	case colMinP:
		return &s.MinP
	case colRepetition:
		return &s.RepetitionPenalty
	case colFrequency:
		return &s.FrequencyPenalty
	case colPresence:
		return &s.PresencePenalty
	case colThresholdSingle:
		return &s.ThresholdSingle
	case colThresholdAcc:
		return &s.ThresholdAcc
	}
	return nil
}

const listColumns = 1<<colLogitBias | 1<<colAllowed | 1<<colBadWords | 1<<colStop | 1<<colPrompt | 1<<colAppend

// repeats reports whether both give the same values, and no lists.
func (u *Update) repeats(other *Update) bool {
	if other == nil || u.given != other.given || u.given&listColumns != 0 {
		return false
	}
	a, b := &u.settings, &other.settings
	for left := u.given; left != 0; left &= left - 1 {
		c := col(bits.TrailingZeros64(left))
		if n := countSetting(a, c); n != nil && *n != *countSetting(b, c) {
			return false
		}
		if x := numberSetting(a, c); x != nil && math.Float64bits(*x) != math.Float64bits(*numberSetting(b, c)) {
			return false
		}
	}
	return a.Rule == b.Rule && a.LogprobsMode == b.LogprobsMode
}

func (w *workspace) decodeUpdate() {
	var u Update
	for _, c := range w.settings {
		if cell := w.cell(c); !cell.IsNull() {
			u.given |= 1 << c
			w.readSetting(&u, c, cell)
		}
	}
	if u.given == 0 {
		return
	}
	// Engines tend to send the same few settings with every round.
	if !u.repeats(w.lastUpdate) {
		afford[Update](w, 1)
		w.lastUpdate = w.updates.New(u)
	}
	w.entry.Update = w.lastUpdate
}

func (w *workspace) readSetting(u *Update, c col, cell column.Cell) {
	switch s := &u.settings; c {
	case colRule:
		s.Rule = keyword(cell, kernels.Block, kernels.Token, kernels.MagicMTP)
	case colLogprobsMode:
		s.LogprobsMode = keyword(cell, kernels.RawLogprobs, kernels.ProcessedLogprobs)
	case colLogitBias:
		s.LogitBias = w.copyBias(cell.List())
	case colAllowed:
		s.AllowedTokens = w.copyTokens(c, cell.List())
	case colBadWords:
		s.BadWords = w.copyBadWords(cell.List())
	case colStop:
		s.StopTokens = w.copyTokens(c, cell.List())
	case colPrompt:
		u.prompt = w.copyTokens(c, cell.List())
	case colAppend:
		u.appended = w.copyTokens(c, cell.List())
	default:
		if number := numberSetting(s, c); number != nil {
			*number = cell.Float()
		} else if n, ok := cell.Int(math.MinInt, math.MaxInt); ok {
			*countSetting(s, c) = int(n)
		} else {
			w.failValue(c, cell, "a whole number")
		}
	}
}

// keyword returns the known word that the text spells in any letter case, or else the start of the text, for the message that refuses it.
func keyword[T ~string](cell column.Cell, known ...T) T {
	text := cell.Bytes()
	for _, word := range known {
		if bytes.EqualFold(text, []byte(word)) {
			return word
		}
	}
	return T(text[:min(len(text), 64)])
}

// room reports whether a list has elements, and the batch can afford to copy them.
func room[T any](w *workspace, c col, list column.Span) bool {
	if !afford[T](w, list.Len()) {
		w.fail(w.tooLarge(c, list.Len()))
		return false
	}
	return list.Len() > 0
}

func (w *workspace) copyTokens(c col, list column.Span) []int32 {
	if !room[int32](w, c, list) {
		return nil
	}
	tokens, err := convertInts(c, list, w.tokens.Take(list.Len()))
	w.fail(err)
	return tokens
}

func (w *workspace) copyBadWords(list column.Span) [][]int32 {
	if !room[[]int32](w, colBadWords, list) {
		return nil
	}
	words := make([][]int32, list.Len())
	for i := 0; i < len(words) && w.entry.Err == nil; i++ {
		if list.At(i).IsNull() {
			w.failValue("a word of bad_words", list.At(i), "a list of tokens")
		}
		words[i] = w.copyTokens(colBadWords, list.At(i).List())
	}
	return words
}

func (w *workspace) copyBias(list column.Span) []kernels.TokenBias {
	if !room[kernels.TokenBias](w, colLogitBias, list) {
		return nil
	}
	biases, keyField := make([]kernels.TokenBias, list.Len()), biasKeyField(w.views[colLogitBias].Child(0))
	for i := range biases {
		var key, value column.Cell
		if pair := list.At(i); !pair.IsNull() {
			key, value = pair.Field(keyField), pair.Field(1-keyField)
		}
		token, ok := biasToken(key)
		switch {
		case !ok:
			w.failValue("a key of logit_bias", key, "a token id")
			return nil
		case value.IsNull():
			w.failValue("a value of logit_bias", value, "a number")
			return nil
		}
		biases[i] = kernels.TokenBias{Token: token, Bias: column.Narrow(value.Float())}
	}
	return biases
}

// biasToken also reads text, which is what the keys of a JSON object are.
func biasToken(key column.Cell) (int32, bool) {
	n, ok := int64(0), false
	if key.IsNull() || key.Kind() != column.Text {
		n, ok = integer(key, math.MinInt32, math.MaxInt32)
	} else if digits, whole := wholeBits(key); whole {
		n, ok = int64(digits), digits <= math.MaxInt32
	}
	return int32(n), ok
}
