package rules

import (
	"cmp"
	"math"
	"slices"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// check tests every setting, shape and id of the round, whether or not the
// rule will come to it, and builds its tree. After it, no kernel can be sent
// out of bounds.
func (w *walk) check() *kernels.Error {
	for _, step := range [...]func(*walk) *kernels.Error{
		(*walk).checkSettings, (*walk).checkTargets, (*walk).checkTokens, (*walk).growTree,
		(*walk).checkMask, (*walk).checkDraftRows, (*walk).checkLossy,
	} {
		if err := step(w); err != nil {
			return err
		}
	}
	w.cutAtFinish()
	return nil
}

func (w *walk) checkSettings() *kernels.Error {
	if err := w.settings.Check(); err != nil {
		return err
	}
	if t := w.round.DraftTemperature; t != nil && !(*t >= 0 && *t <= math.MaxFloat64) {
		return kernels.Errorf(kernels.BadValue, "draft_temperature is %v, expected a finite number, 0 or more", *t)
	}
	if _, known := w.round.Request.History.Counts(); !known && w.settings.HasPenalty() {
		return kernels.Errorf(kernels.BadValue, "a penalty is on, but the request was resumed from a state saved without one, which holds no token counts")
	}
	return nil
}

// checkTargets finds the number of drafts and the vocabulary.
func (w *walk) checkTargets() *kernels.Error {
	drafts, logits := w.round.Drafts, w.round.Logits
	if len(drafts) > kernels.MaxDrafts {
		return kernels.Errorf(kernels.TooLarge, "draft_tokens has %d drafts, and the limit is %d", len(drafts), kernels.MaxDrafts)
	}
	for w.drafts = len(drafts); w.drafts > 0 && drafts[w.drafts-1] == kernels.Padding; {
		w.drafts--
	}
	if w.vocab = w.settings.VocabSize; w.vocab > kernels.MaxVocab {
		return kernels.Errorf(kernels.TooLarge, "vocab_size is %d, and the limit is %d", w.vocab, kernels.MaxVocab)
	}
	if len(logits) == 0 && w.drafts == 0 {
		if w.vocab == kernels.Off {
			w.vocab = kernels.MaxVocab
		}
		return nil
	}
	if err := w.checkRowCount("logits", logits); err != nil {
		return err
	}
	width := kernels.Off
	for i, row := range logits[:w.drafts+1] {
		switch {
		case row.IsSparse() && w.settings.VocabSize == kernels.Off:
			return kernels.Errorf(kernels.BadShape, "logit_ids makes the rows sparse, and that needs vocab_size")
		case row.IsSparse() || row.IsNull():
		case width == kernels.Off:
			width = row.Len()
		case row.Len() != width:
			return kernels.Errorf(kernels.BadShape, "logits row %d is %d wide, expected the %d of the rows before it", i, row.Len(), width)
		}
		if w.settings.VocabSize == kernels.Off {
			w.vocab = width
		}
		if err := w.checkValues("logits", "logit_ids", i, row); err != nil {
			return err
		}
	}
	return w.checkWidth(width)
}

func (w *walk) checkWidth(width int) *kernels.Error {
	switch {
	case width != kernels.Off && width < w.vocab:
		return kernels.Errorf(kernels.BadShape, "vocab_size is %d, expected at most the width of logits, %d", w.vocab, width)
	case w.vocab > kernels.MaxVocab:
		return kernels.Errorf(kernels.TooLarge, "logits are %d wide, and the limit is %d", w.vocab, kernels.MaxVocab)
	}
	return nil
}

// checkRowCount allows spare rows for drafts that are padding.
func (w *walk) checkRowCount(column string, rows []kernels.Row) *kernels.Error {
	if len(rows) <= w.drafts || len(rows) > len(w.round.Drafts)+1 {
		return kernels.Errorf(kernels.BadShape, "%s has %d rows, expected %d: one more than the %d drafts", column, len(rows), w.drafts+1, w.drafts)
	}
	return nil
}

// checkValues tests a row of logits or probabilities.
func (w *walk) checkValues(column, idColumn string, i int, row kernels.Row) *kernels.Error {
	switch {
	case !row.Type().IsFloat():
		return kernels.Errorf(kernels.BadShape, "%s row %d is %v, expected a row of floats", column, i, row.Type())
	case !row.IsSparse() && row.Len() <= 0:
		return kernels.Errorf(kernels.BadShape, "%s row %d has no values, expected one for each token", column, i)
	case row.IsSparse() && len(row.IDs()) != row.Len():
		return kernels.Errorf(kernels.BadShape, "%s row %d has %d ids, expected one for each of the %d values in %s", idColumn, i, len(row.IDs()), row.Len(), column)
	}
	if id, found := w.shared.sparse.FirstBadID(row.IDs(), w.vocab); found {
		return cmp.Or(kernels.CheckTokens(idColumn, w.vocab, id),
			kernels.Errorf(kernels.BadValue, "%s row %d holds %d twice, expected each id once", idColumn, i, id))
	}
	return rowop.CheckPlace(column, row, w.shared.place)
}

func (w *walk) checkTokens() *kernels.Error {
	s := w.settings
	err := cmp.Or(
		kernels.CheckTokens("draft_tokens", w.vocab, w.round.Drafts[:w.drafts]...),
		kernels.CheckTokens("allowed_tokens", w.vocab, s.AllowedTokens...),
		kernels.CheckTokens("stop_tokens", w.vocab, s.StopTokens...),
		w.round.Request.History.Check(w.vocab),
	)
	for _, word := range s.BadWords {
		if err == nil {
			err = kernels.CheckTokens("bad_words", w.vocab, word...)
		}
	}
	if err != nil {
		return err
	}
	return w.sortBias()
}

func (w *walk) checkMask() *kernels.Error {
	mask := w.round.Mask
	if len(mask) == 0 || len(w.round.Logits) == 0 {
		return nil
	}
	if err := w.checkRowCount("mask", mask); err != nil {
		return err
	}
	for i, row := range mask[:w.drafts+1] {
		if !row.IsNull() && (row.Type() != kernels.MaskWord || row.IsSparse()) {
			return kernels.Errorf(kernels.BadShape, "mask row %d is %v, expected dense int32 words", i, row.Type())
		}
		if err := rowop.CheckPlace("mask", row, w.shared.place); err != nil {
			return err
		}
	}
	return nil
}

// checkDraftRows finds the rows of q, if there is one.
func (w *walk) checkDraftRows() *kernels.Error {
	rows, column := w.round.DraftProbs, "draft_probs"
	if len(w.round.DraftLogits) > 0 {
		if len(rows) > 0 {
			return kernels.Errorf(kernels.BadShape, "the round has both draft_probs and draft_logits, expected at most one of them")
		}
		rows, column = w.round.DraftLogits, "draft_logits"
	}
	w.draftRows, w.draftColumn = nil, column
	if len(rows) == 0 {
		return nil
	}
	if len(rows) > len(w.round.Drafts)+1 {
		return kernels.Errorf(kernels.BadShape, "%s has %d rows, expected one for each of the %d drafts", column, len(rows), len(w.round.Drafts))
	}
	sampled := len(w.round.DraftProbs) > 0 || w.draftTemperature() != 0
	if sampled && w.paddingWasSampled(rows) {
		return kernels.Errorf(kernels.BadValue, "draft_tokens[%d] is -1 but has a row of %s, expected the token that was sampled, even if the grammar forbids it", w.drafts, column)
	}
	for i := range w.nodes {
		if err := w.checkDraftRow(rows, i); err != nil {
			return err
		}
	}
	if sampled && w.drafts > 0 {
		w.draftRows = rows
	}
	return nil
}

func (w *walk) paddingWasSampled(rows []kernels.Row) bool {
	// In a chain the row before a draft gave it. Padding has no place in a tree, so there its own row tells.
	first := w.drafts + 1
	if len(w.round.Parents) == 0 {
		first = w.drafts
	}
	return w.drafts < len(w.round.Drafts) &&
		slices.ContainsFunc(rows[min(first, len(rows)):], func(row kernels.Row) bool { return !row.IsNull() })
}

func (w *walk) checkDraftRow(rows []kernels.Row, i int) *kernels.Error {
	if i >= len(rows) || rows[i].IsNull() {
		if child := w.nodes[i].firstChild; child != 0 {
			return kernels.Errorf(kernels.BadShape, "%s lacks row %d, expected the law that gave draft_tokens[%d]", w.draftColumn, i, child-1)
		}
		return nil
	}
	row := rows[i]
	if !row.IsSparse() && row.Len() > w.vocab && w.settings.VocabSize == kernels.Off {
		return kernels.Errorf(kernels.BadShape, "%s row %d is %d wide, expected at most the %d of logits, or a vocab_size", w.draftColumn, i, row.Len(), w.vocab)
	}
	return w.checkValues(w.draftColumn, "draft_ids", i, row)
}

func (w *walk) draftTemperature() float64 {
	if t := w.round.DraftTemperature; t != nil {
		return *t
	}
	return w.settings.Temperature
}

// checkLossy refuses a lossy option that the round would have to ignore.
func (w *walk) checkLossy() *kernels.Error {
	s := w.settings
	switch magic := s.Rule == kernels.MagicMTP; {
	case magic && !w.isChain():
		return kernels.Errorf(kernels.BadValue, "rule is magicmtp and draft_parents makes a tree, expected a chain, or the rule block or token")
	case w.drafts > 0 && w.relaxed() && (magic || len(w.draftRows) > 0):
		return kernels.Errorf(kernels.BadValue, "threshold_single is %v and threshold_acc is %v, expected 1: they apply only to drafts without a draft law, and not under magicmtp",
			s.ThresholdSingle, s.ThresholdAcc)
	}
	return nil
}
