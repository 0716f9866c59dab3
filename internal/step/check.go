package step

import (
	"math"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
)

// This file checks a call's arrays, once for all devices. It reads none of their elements.

// MaxSlots is the most slots in one set.
const MaxSlots = 1 << 16

// maxSpanElements is more than any memory holds, and leaves room for every product in 64 bits.
const maxSpanElements = 1 << 44

// Check returns a *kernels.Error unless each size is in range.
func (c Config) Check() error {
	for _, size := range [...]struct {
		name               string
		value, least, most int
	}{
		{"slots", c.Slots, 1, MaxSlots},
		{"vocab_size", c.Vocab, 1, kernels.MaxVocab},
		{"max_drafts", c.MaxDrafts, 0, MaxTreeDrafts},
	} {
		if size.value < size.least || size.value > size.most {
			return kernels.Errorf(kernels.BadValue, "%s is %d, expected %d to %d", size.name, size.value, size.least, size.most)
		}
	}
	return nil
}

// Check returns a *kernels.Error unless the arrays' types, shapes, strides and addresses fit together.
func (v *Verify) Check(config Config) error {
	var c checker
	rounds := c.rounds(&v.Slots, config)
	v.checkDrafts(&c, rounds)
	v.checkRows(&c, config)
	c.optionalInput("has_draft_rows", &v.HasDraftRows, integers, rounds, 1)
	c.optionalInput("commit", &v.Commit, integers, rounds, 1)
	v.checkResults(&c, rounds)
	return c.err.AsError()
}

func (v *Verify) checkDrafts(c *checker, rounds int64) {
	if v.DraftCounts.Present() == v.RowStarts.Present() {
		c.fail("both or neither of draft_counts and row_starts are given, expected one of them")
	}
	c.optionalInput("draft_counts", &v.DraftCounts, integers, rounds, 1)
	c.optionalInput("row_starts", &v.RowStarts, integers, rounds+1, 1)
	c.input("drafts", &v.Drafts, integers, anySize, 1)
	c.optionalInput("parents", &v.Parents, integers, v.Drafts.Rows, 1)
	if v.DraftLayout > ByRow {
		c.fail("draft_layout is %d, expected by draft (0) or by row (1)", v.DraftLayout)
	}
}

func (v *Verify) checkRows(c *checker, config Config) {
	c.input("logits", &v.Logits, floats, anySize, anySize)
	c.widthWithin("logits", &v.Logits, int64(config.Vocab))
	c.optionalInput("mask", &v.Mask, words, v.Logits.Rows, anySize)
	if v.Mask.Present() && c.err == nil {
		c.err = plan.CheckPacked(int(v.Mask.Width), config.Vocab, int(v.Logits.Width))
	}
	if !v.DraftRows.Present() {
		return
	}
	c.input("draft_rows", &v.DraftRows, floats, anySize, anySize)
	c.widthWithin("draft_rows", &v.DraftRows, 1)
	switch {
	case v.DraftRowLayout > BySlot:
		c.fail("draft_row_layout is %d, expected by draft (0), by row (1) or by slot (2)", v.DraftRowLayout)
	case v.DraftRowLayout == BySlot && (v.DraftRowsPerSlot < 1 || v.DraftRowsPerSlot > kernels.MaxDrafts):
		c.fail("draft_rows_per_slot is %d, expected 1 to %d", v.DraftRowsPerSlot, kernels.MaxDrafts)
	}
}

func (v *Verify) checkResults(c *checker, rounds int64) {
	c.output("tokens", &v.Tokens, integers, rounds, anySize)
	width := v.Tokens.Width
	if width < 1 || width > kernels.MaxDrafts+1 {
		c.fail("tokens is %d wide, expected 1 to %d", width, kernels.MaxDrafts+1)
	}
	c.output("counts", &v.Counts, words, rounds, 1)
	c.output("errors", &v.Errors, words, rounds, 1)
	c.optionalOutput("path", &v.Path, words, rounds, width)
	c.optionalOutput("finish", &v.Finish, words, rounds, 1)

	hasTop := v.TopTokens.Present() || v.TopLogprobs.Present()
	if !hasTop && !v.Logprobs.Present() && !v.Ranks.Present() && !v.ChosenLogprobs.Present() {
		return
	}
	c.output("logprobs", &v.Logprobs, singles, rounds, width)
	c.output("ranks", &v.Ranks, words, rounds, width)
	if hasTop {
		c.output("top_tokens", &v.TopTokens, words, rounds*width, anySize)
		c.output("top_logprobs", &v.TopLogprobs, singles, rounds*width, v.TopTokens.Width)
	}
	c.optionalOutput("chosen_logprobs", &v.ChosenLogprobs, singles, rounds*width, anySize)
}

// Check returns a *kernels.Error unless the arrays' types, shapes, strides and addresses fit together.
func (d *Draft) Check(config Config) error {
	var c checker
	rounds := c.rounds(&d.Slots, config)
	c.input("draft_logits", &d.Logits, floats, rounds, anySize)
	c.widthWithin("draft_logits", &d.Logits, 1)
	c.optionalInput("earlier", &d.Earlier, integers, rounds, anySize)
	c.optionalInput("earlier_counts", &d.EarlierCounts, integers, rounds, 1)
	c.optionalInput("parents", &d.Parents, integers, rounds, d.Earlier.Width+1)
	c.output("tokens", &d.Tokens, integers, rounds, 1)
	c.optionalOutput("errors", &d.Errors, words, rounds, 1)
	return c.err.AsError()
}

// Check returns a *kernels.Error unless the arrays' types, shapes, strides and addresses fit together.
func (b *Bitmask) Check() error {
	var c checker
	c.output("logits", &b.Logits, floats, anySize, anySize)
	c.widthWithin("logits", &b.Logits, 0)
	maskRows := b.Logits.Rows
	if b.Rows.Present() {
		maskRows = anySize
	}
	c.input("mask", &b.Mask, words, maskRows, anySize)
	c.optionalInput("rows", &b.Rows, integers, anySize, 1)
	if b.Mask.Rows > 1 && b.Mask.Stride < b.Mask.Width {
		c.fail("mask has a stride of %d, expected at least its width, %d", b.Mask.Stride, b.Mask.Width)
	}
	if c.err == nil {
		c.err = plan.CheckPacked(int(b.Mask.Width), int(b.Logits.Width), int(b.Logits.Width))
	}
	return c.err.AsError()
}

// types is a range of types that an array may have.
type types struct {
	first, last Type
	name        string
}

var (
	floats   = types{Float32, BFloat16, "float32, float16 or bfloat16"}
	singles  = types{Float32, Float32, "float32"}
	integers = types{Int32, Int64, "int32 or int64"}
	words    = types{Int32, Int32, "int32"}
)

// anySize stands for a number of rows, or a width, that nothing else decides.
const anySize = -1

// checker keeps the first fault, so that later checks may rest on sizes that were refused.
type checker struct{ err *kernels.Error }

func (c *checker) fail(format string, args ...any) {
	if c.err == nil {
		c.err = kernels.Errorf(kernels.BadShape, format, args...)
	}
}

func (c *checker) rounds(slots *Array, config Config) int64 {
	c.input("slots", slots, integers, anySize, 1)
	if slots.Rows > int64(config.Slots) {
		c.fail("slots has %d entries, expected at most the %d slots that there are", slots.Rows, config.Slots)
	}
	return slots.Rows
}

func (c *checker) widthWithin(name string, a *Array, least int64) {
	if a.Width < least || a.Width > kernels.MaxVocab {
		c.fail("%s is %d wide, expected %d to %d", name, a.Width, least, kernels.MaxVocab)
	}
}

func (c *checker) input(name string, a *Array, allowed types, rows, width int64) {
	switch {
	case a.Type < allowed.first || a.Type > allowed.last:
		c.fail("%s is %v, expected %s", name, a.Type, allowed.name)
	case a.Rows < 0 || a.Rows > math.MaxInt32 || a.Width < 0 || a.Width > math.MaxInt32:
		c.fail("%s has %d rows of width %d, expected 0 to %d of each", name, a.Rows, a.Width, math.MaxInt32)
	case rows != anySize && a.Rows != rows:
		c.fail("%s has %d rows, expected %d", name, a.Rows, rows)
	case width != anySize && a.Width != width:
		c.fail("%s is %d wide, expected %d", name, a.Width, width)
	default:
		c.memory(name, a)
	}
}

func (c *checker) memory(name string, a *Array) {
	switch {
	case a.Stride < 0 || a.Stride > maxSpanElements/max(a.Rows, 1):
		c.fail("%s has a stride of %d, expected 0 or more, and all its rows in one address space", name, a.Stride)
	case a.Rows > 1 && a.Stride != 0 && a.Stride < a.Width:
		c.fail("%s has a stride of %d, expected at least its width, %d", name, a.Stride, a.Width)
	case a.Span() == 0:
	case a.Addr == 0 || a.Addr%uint64(a.Type.Size()) != 0 || a.Addr > math.MaxUint64-uint64(a.Span()):
		c.fail("%s is at address %#x, expected memory that is aligned for %v", name, a.Addr, a.Type)
	}
}

func (c *checker) output(name string, a *Array, allowed types, rows, width int64) {
	c.input(name, a, allowed, rows, width)
	if a.Rows > 1 && a.Stride < a.Width {
		c.fail("%s has a stride of %d, expected at least its width, %d, since it is written", name, a.Stride, a.Width)
	}
}

func (c *checker) optionalInput(name string, a *Array, allowed types, rows, width int64) {
	if c.given(name, a) {
		c.input(name, a, allowed, rows, width)
	}
}

func (c *checker) optionalOutput(name string, a *Array, allowed types, rows, width int64) {
	if c.given(name, a) {
		c.output(name, a, allowed, rows, width)
	}
}

// given refuses an array that lacks only its type, which would otherwise be ignored.
func (c *checker) given(name string, a *Array) bool {
	if !a.Present() && *a != (Array{}) {
		c.fail("%s has no type, expected one, or else no address and no size", name)
	}
	return a.Present()
}
