package plan

import (
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// This file checks the shapes, types and places of a round's rows. Their values are
// checked only where a rule needs them, since rows after a bad draft often hold rubbish.

func (r *Round) findVocab() *kernels.Error {
	if drafts := len(r.Input.Drafts); drafts > kernels.MaxDrafts {
		return kernels.Errorf(kernels.TooLarge, "draft_tokens has %d drafts, and the limit is %d", drafts, kernels.MaxDrafts)
	}
	logits := r.Input.Logits
	switch {
	case r.VocabSize != kernels.Off:
		r.Vocab = r.VocabSize
	case len(logits) == 0 || logits[0].IsSparse() || logits[0].Len() <= 0:
		// Either no row will be read, or the first will be refused.
		r.Vocab = kernels.MaxVocab
	default:
		r.Vocab = logits[0].Len()
	}
	if r.Vocab > kernels.MaxVocab {
		return kernels.Errorf(kernels.TooLarge, "logits are %d wide, and the limit is %d", r.Vocab, kernels.MaxVocab)
	}
	return nil
}

func (r *Round) checkTargetRows(device string) *kernels.Error {
	logits := r.Input.Logits
	if len(logits) == 0 && !r.HasDrafts() {
		return nil
	}
	if err := r.checkRowCount("logits", logits); err != nil {
		return err
	}
	width, err := r.checkLogits(logits, device)
	if err != nil {
		return err
	}
	if width != 0 && width < r.Vocab {
		return kernels.Errorf(kernels.BadShape, "vocab_size is %d, expected at most the width of logits, %d", r.Vocab, width)
	}
	return r.checkMask(width, device)
}

// checkLogits returns the width of the dense rows, or 0.
func (r *Round) checkLogits(logits []kernels.Row, device string) (width int, err *kernels.Error) {
	if dtype, length := commonShape(logits[:len(r.Nodes)], device); dtype.IsFloat() {
		return length, nil
	}
	for i := range r.Nodes {
		row := &logits[i]
		if r.Nodes[i].Parent == Dropped {
			continue
		}
		if row.IsSparse() && r.VocabSize == kernels.Off {
			return 0, kernels.Errorf(kernels.BadShape, "logit_ids makes the rows sparse, and that needs vocab_size")
		}
		if err := r.checkValues("logits", "logit_ids", i, row, device); err != nil {
			return 0, err
		}
		if row.IsSparse() {
			continue
		}
		if width != 0 && row.Len() != width {
			return 0, kernels.Errorf(kernels.BadShape, "logits row %d is %d wide, expected the %d of the rows before it",
				i, row.Len(), width)
		}
		width = row.Len()
	}
	return width, nil
}

// commonShape returns the type and length of some rows, if they are alike and lie aligned in the device's memory, or else
// zeros. On an accelerator they nearly always do, and then need not be asked each question, which copies a row each time.
func commonShape(rows []kernels.Row, device string) (kernels.DType, int) {
	dtype := rows[0].Type()
	width := rows[0].Len()
	var addrBits uint64
	for i := range rows {
		addr, length := rows[i].AddrOn(device, dtype)
		if length != width || length <= 0 {
			return 0, 0
		}
		addrBits |= addr
	}
	if addrBits&uint64(dtype.Size()-1) != 0 {
		return 0, 0
	}
	return dtype, width
}

// checkRowCount allows spare rows for drafts that are padding.
func (r *Round) checkRowCount(column string, rows []kernels.Row) *kernels.Error {
	if len(rows) < len(r.Nodes) || len(rows) > len(r.Input.Drafts)+1 {
		return kernels.Errorf(kernels.BadShape, "%s has %d rows, expected %d: one more than the %d drafts",
			column, len(rows), len(r.Nodes), len(r.Nodes)-1)
	}
	return nil
}

// checkValues tests a row of logits or probabilities.
func (s *Settings) checkValues(column, idColumn string, i int, row *kernels.Row, device string) *kernels.Error {
	switch {
	case !row.Type().IsFloat():
		return kernels.Errorf(kernels.BadShape, "%s row %d is %v, expected a row of floats", column, i, row.Type())
	case !row.IsSparse() && row.Len() <= 0:
		return kernels.Errorf(kernels.BadShape, "%s row %d has no values, expected one for each token", column, i)
	case row.IsSparse() && len(row.IDs()) != row.Len():
		return kernels.Errorf(kernels.BadShape, "%s row %d has %d ids, expected one for each of the %d values in %s",
			idColumn, i, len(row.IDs()), row.Len(), column)
	}
	s.Needs |= when(row.IsSparse(), SparseRows)
	return checkPlace(column, row, device)
}

// checkPlace passes a host row without copying it.
func checkPlace(column string, row *kernels.Row, device string) *kernels.Error {
	if row.Device() == "" {
		return nil
	}
	return rowop.CheckPlace(column, *row, device)
}

func (r *Round) checkMask(width int, device string) *kernels.Error {
	mask := r.Input.Mask
	if len(mask) == 0 {
		return nil
	}
	if err := r.checkRowCount("mask", mask); err != nil {
		return err
	}
	if dtype, words := commonShape(mask[:len(r.Nodes)], device); dtype == kernels.MaskWord {
		return CheckPacked(words, r.Vocab, width)
	}
	for i := range r.Nodes {
		row := &mask[i]
		if r.Nodes[i].Parent == Dropped {
			continue
		}
		if !row.IsNull() && (row.Type() != kernels.MaskWord || row.IsSparse()) {
			return kernels.Errorf(kernels.BadShape, "mask row %d is %v, expected dense int32 words", i, row.Type())
		}
		if err := CheckPacked(row.Len(), r.Vocab, width); err != nil {
			return err
		}
		if err := checkPlace("mask", row, device); err != nil {
			return err
		}
	}
	return nil
}

// CheckPacked refuses a mask that has about a word for each token, where it should have a bit. Read as
// bits, it would allow tokens that it means to forbid. The width is that of the dense logits, or 0.
func CheckPacked(words, vocab, width int) *kernels.Error {
	const leastVocab = 64 // Below this, such a mask may as well be a packed one with words to spare.
	packedWords := (width + 31) / 32
	aboutOneEach := words >= vocab-vocab/8 && words <= 2*width
	if vocab < leastVocab || !aboutOneEach || words <= packedWords {
		return nil
	}
	return kernels.Errorf(kernels.BadShape,
		"mask has %d words for %d logits, expected %d: masks are packed, with token v as bit v%%32 of word v/32",
		words, width, packedWords)
}

// InputDraftRows returns the round's draft probabilities or draft logits, whether or not the method reads them.
func (r *Round) InputDraftRows() []kernels.Row {
	if len(r.Input.DraftProbs) > 0 {
		return r.Input.DraftProbs
	}
	return r.Input.DraftLogits
}

// CheckedDraftRows returns the input's draft rows, or none under the invariant rule, which does not look at them.
func (r *Round) CheckedDraftRows() []kernels.Row {
	if r.Rule == kernels.Invariant {
		return nil
	}
	return r.InputDraftRows()
}

// DraftColumn names the input's draft rows, for an error.
func (r *Round) DraftColumn() string {
	if r.DraftsAreProbs {
		return "draft_probs"
	}
	return "draft_logits"
}

// wereSampled reports whether the drafts came from a q that the rule takes into account.
func (r *Round) wereSampled() bool {
	hasQ := len(r.Input.DraftProbs) > 0 || len(r.Input.DraftLogits) > 0 && !r.Draft.Greedy
	return hasQ && r.Rule != kernels.Invariant
}

// MayReadDraftRows reports whether a round that has begun will have DraftRows, if any of its drafts can be verified.
func (r *Round) MayReadDraftRows() bool { return !r.Target.Greedy && r.wereSampled() }

func (r *Round) checkDraftRows(device string) *kernels.Error {
	if r.DraftsAreProbs && len(r.Input.DraftLogits) > 0 {
		return kernels.Errorf(kernels.BadShape, "the round has both draft_probs and draft_logits, expected at most one of them")
	}
	rows := r.CheckedDraftRows()
	if len(rows) == 0 {
		return nil
	}
	if len(rows) > len(r.Input.Drafts)+1 {
		return kernels.Errorf(kernels.BadShape, "%s has %d rows, expected one for each of the %d drafts",
			r.DraftColumn(), len(rows), len(r.Input.Drafts))
	}
	if err := r.checkLawsOfDrafts(rows, device); err != nil {
		return err
	}
	if !r.wereSampled() {
		return nil
	}
	if r.HasDrafts() {
		r.DraftRows = rows
	}
	return r.findPaddingRows(rows, device)
}

func (r *Round) checkLawsOfDrafts(rows []kernels.Row, device string) *kernels.Error {
	// The last node has no children, and needs no row.
	dtype, width := commonShape(rows, device)
	fits := width <= r.Vocab || r.VocabSize != kernels.Off
	if dtype.IsFloat() && len(rows) >= len(r.Nodes)-1 && fits && len(r.DraftIDMap) == 0 {
		return nil
	}
	for i := range r.Nodes {
		node := &r.Nodes[i]
		present := i < len(rows) && !rows[i].IsNull()
		if !present && node.FirstChild != 0 {
			return kernels.Errorf(kernels.BadShape, "%s lacks row %d, expected the law that gave draft_tokens[%d]",
				r.DraftColumn(), i, node.FirstChild-1)
		}
		if !present || node.Parent == Dropped {
			continue
		}
		if err := r.checkDraftRow(r.DraftColumn(), i, &rows[i], r.Vocab, device); err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) checkDraftRow(column string, i int, row *kernels.Row, vocab int, device string) *kernels.Error {
	mapped := len(s.DraftIDMap)
	switch {
	case row.IsSparse():
	case mapped > 0 && row.Len() != mapped:
		return kernels.Errorf(kernels.BadShape, "%s row %d is %d wide, expected the %d of draft_id_map",
			column, i, row.Len(), mapped)
	case row.Len() > vocab && s.VocabSize == kernels.Off:
		return kernels.Errorf(kernels.BadShape, "%s row %d is %d wide, expected at most the %d of logits, or a vocab_size",
			column, i, row.Len(), vocab)
	}
	return s.checkValues(column, "draft_ids", i, row, device)
}

func (r *Round) findPaddingRows(rows []kernels.Row, device string) *kernels.Error {
	isTree := len(r.Input.Parents) > 0
	for draft, token := range r.Input.Drafts {
		// In a chain the row before a draft gave it, and only the draft that ends the chain matters.
		// In a tree that row gave its siblings too, so its own row tells.
		i := draft
		if isTree {
			i++
		} else if draft != len(r.Nodes)-1 {
			continue
		}
		if token != kernels.Padding || i >= len(rows) || rows[i].IsNull() {
			continue
		}
		if err := r.checkDraftRow(r.DraftColumn(), i, &rows[i], r.Vocab, device); err != nil {
			return err
		}
		r.PaddingRows = append(r.PaddingRows, int32(i))
	}
	return nil
}

// HiddenDraft returns the error for one of [Round.PaddingRows] that is a real law.
func (r *Round) HiddenDraft(row int32) *kernels.Error {
	draft := row
	if len(r.Input.Parents) > 0 {
		draft--
	}
	return kernels.Errorf(kernels.BadValue,
		"draft_tokens[%d] is -1 but has a row of %s, expected the token that was sampled, even if the grammar forbids it",
		draft, r.DraftColumn())
}
