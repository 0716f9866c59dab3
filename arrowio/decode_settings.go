package arrowio

import (
	"bytes"
	"math"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

func (w *workspace) decodeUpdate() {
	var u Update
	spentBefore := w.spent
	for _, c := range w.settings {
		if cell := w.cell(c); !cell.IsNull() {
			u.given |= 1 << c
			w.readSetting(u.field(c), c, cell)
		}
	}
	if u.given == 0 {
		return
	}
	u.listBytes = w.spent - spentBefore
	// Engines tend to send the same few settings with every round.
	if !u.repeats(w.lastUpdate) {
		afford[Update](w, 1)
		w.lastUpdate = w.updates.New(u)
	}
	w.entry.Update = w.lastUpdate
}

// readSetting fills in the field of an Update that a column holds.
func (w *workspace) readSetting(field any, c col, cell column.Cell) {
	switch field := field.(type) {
	case *float64:
		*field = cell.Float()
	case *int:
		*field = w.readCount(c, cell)
	case *bool:
		*field, _ = w.flag(c)
	case *kernels.Rule:
		*field = keyword(cell, kernels.Block, kernels.Token, kernels.MagicMTP, kernels.Invariant)
	case *kernels.LogprobsMode:
		*field = keyword(cell, kernels.RawLogprobs, kernels.ProcessedLogprobs, kernels.TemperedLogprobs)
	case *kernels.FilterOrder:
		*field = keyword(cell, kernels.VLLMOrder, kernels.SGLangOrder, kernels.TransformersOrder, kernels.LlamaCppOrder)
	case *[]int32:
		*field = w.copyTokens(c, cell.List())
	case *[][]int32:
		*field = w.copyBadWords(cell.List())
	case *[]kernels.TokenBias:
		*field = w.copyBias(cell.List())
	}
}

func (w *workspace) readCount(c col, cell column.Cell) int {
	// Engines say "no limit" with their largest integer. JSON and pandas round
	// it to a float, which from 2⁵³ on would not pass for a whole number.
	const noLimit = 1 << 53
	if c == colMaxTokens || c == colTopK {
		if x := cell.Float(); x >= noLimit && !math.IsInf(x, 1) {
			return kernels.Off
		}
	}
	n, ok := cell.Int(math.MinInt, math.MaxInt)
	if !ok {
		w.failValue(c, cell, "a whole number")
		return 0
	}
	return int(n)
}

// keyword returns the known word that the text spells in any letter case,
// or else the start of the text, for the message that refuses it.
func keyword[T ~string](cell column.Cell, known ...T) T {
	text := cell.Bytes()
	for _, word := range known {
		if bytes.EqualFold(text, []byte(word)) {
			return word
		}
	}
	return T(text[:min(len(text), 64)])
}

// mayCopy reports whether a list has elements, and no more than its limit and its batch allow. Too many fail the round.
func mayCopy[T any](w *workspace, c col, list column.Span) bool {
	if err := checkLength(c, list); err != nil {
		w.fail(err)
		return false
	}
	if !afford[T](w, list.Len()) {
		w.fail(w.tooLarge(c, list.Len()))
		return false
	}
	return list.Len() > 0
}

func (w *workspace) copyTokens(c col, list column.Span) []int32 {
	if !mayCopy[int32](w, c, list) {
		return nil
	}
	tokens, err := convertInts(c, list, w.tokens.Take(list.Len()))
	w.fail(err)
	return tokens
}

func (w *workspace) copyBadWords(list column.Span) [][]int32 {
	if !mayCopy[[]int32](w, colBadWords, list) {
		return nil
	}
	total := 0
	for i := range list.Len() {
		total += list.At(i).List().Len()
	}
	if limit := listLimits[colBadWords][1]; total > limit {
		w.fail(kernels.Errorf(kernels.TooLarge, "bad_words has more than %d tokens in all, which is the limit", limit))
		return nil
	}
	words := make([][]int32, list.Len())
	for i := 0; i < len(words) && w.entry.Err == nil; i++ {
		word := list.At(i)
		if word.IsNull() {
			w.failValue("a word of bad_words", word, "a list of tokens")
		}
		words[i] = w.copyTokens(colBadWords, word.List())
	}
	return words
}

func (w *workspace) copyBias(list column.Span) []kernels.TokenBias {
	if !mayCopy[kernels.TokenBias](w, colLogitBias, list) {
		return nil
	}
	biases := make([]kernels.TokenBias, list.Len())
	keyField := biasKeyField(w.views[colLogitBias].Child(0))
	for i := range biases {
		var key, value column.Cell
		if pair := list.At(i); !pair.IsNull() {
			key = pair.Field(keyField)
			value = pair.Field(1 - keyField)
		}
		token, ok := biasToken(key)
		if !ok {
			w.failValue("a key of logit_bias", key, "a token id")
			return nil
		}
		if value.IsNull() {
			w.failValue("a value of logit_bias", value, "a number")
			return nil
		}
		biases[i] = kernels.TokenBias{Token: token, Bias: column.Narrow(value.Float())}
	}
	return biases
}

// biasToken also reads text, which is what the keys of a JSON object are.
func biasToken(key column.Cell) (int32, bool) {
	if key.IsNull() || key.Kind() != column.Text {
		n, ok := integer(key, math.MinInt32, math.MaxInt32)
		return int32(n), ok
	}
	n, isWhole := wholeBits(key)
	return int32(n), isWhole && n <= math.MaxInt32
}
