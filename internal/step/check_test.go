package step

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var testConfig = Config{Slots: 4, Vocab: 100, MaxDrafts: 3}

// unmapped is at an address that would fault, were a check to read it.
func unmapped(elements Type, rows, width int64) Array {
	return Array{Addr: 64, Rows: rows, Width: width, Stride: width, Type: elements}
}

func goodVerify() *Verify {
	return &Verify{
		Slots: unmapped(Int64, 2, 1), DraftCounts: unmapped(Int32, 2, 1), Drafts: unmapped(Int32, 6, 1),
		Logits: unmapped(BFloat16, 8, 128), Mask: unmapped(Int32, 8, 4), DraftRows: unmapped(Float16, 6, 50),
		Tokens: unmapped(Int64, 2, 4), Counts: unmapped(Int32, 2, 1), Errors: unmapped(Int32, 2, 1),
		Logprobs: unmapped(Float32, 2, 4), Ranks: unmapped(Int32, 2, 4),
		TopTokens: unmapped(Int32, 8, 5), TopLogprobs: unmapped(Float32, 8, 5),
	}
}

func TestBadArraysOfAVerifyingStepAreNamed(t *testing.T) {
	require.NoError(t, goodVerify().Check(testConfig))
	for message, spoil := range map[string]func(*Verify){
		"slots has 5 entries":               func(v *Verify) { v.Slots.Rows = 5 },
		"slots is 2 wide":                   func(v *Verify) { v.Slots.Width = 2 },
		"both or neither":                   func(v *Verify) { v.RowStarts = unmapped(Int32, 3, 1) },
		"row_starts has 2 rows, expected 3": func(v *Verify) { v.RowStarts, v.DraftCounts = v.DraftCounts, Array{} },
		"parents has 5 rows":                func(v *Verify) { v.Parents = unmapped(Int32, 5, 1) },
		"draft_layout is 2":                 func(v *Verify) { v.DraftLayout = BySlot },
		"draft_row_layout is 3":             func(v *Verify) { v.DraftRowLayout = 3 },
		"draft_rows_per_slot is 0":          func(v *Verify) { v.DraftRowLayout = BySlot },
		"draft_rows is 0 wide":              func(v *Verify) { v.DraftRows.Width = 0 },
		"logits is of type 9":               func(v *Verify) { v.Logits.Type = 9 },
		"logits is 99 wide":                 func(v *Verify) { v.Logits.Width = 99 },
		"logits has -1 rows":                func(v *Verify) { v.Logits.Rows = -1 },
		"logits has a stride of -128":       func(v *Verify) { v.Logits.Stride = -128 },
		"logits has a stride of 127":        func(v *Verify) { v.Logits.Stride = 127 },
		"in one address space":              func(v *Verify) { v.Logits.Stride = math.MaxInt64/7 + 1 },
		"logits is at address 0x41":         func(v *Verify) { v.Logits.Addr++ },
		"address 0xfffffffffffffffe":        func(v *Verify) { v.Logits.Addr = math.MaxUint64 - 1 },
		"tokens is at address 0x44":         func(v *Verify) { v.Tokens.Addr += 4 },
		"mask has 7 rows":                   func(v *Verify) { v.Mask.Rows = 7 },
		"mask is int64":                     func(v *Verify) { v.Mask.Type = Int64 },
		"masks are packed":                  func(v *Verify) { v.Mask = unmapped(Int32, 8, 128) },
		"commit has no type":                func(v *Verify) { v.Commit.Rows = 2 },
		"tokens is 0 wide":                  func(v *Verify) { v.Tokens.Width = 0 },
		"counts has a stride of 0":          func(v *Verify) { v.Counts.Stride = 0 },
		"errors is absent":                  func(v *Verify) { v.Errors = Array{} },
		"path is 3 wide":                    func(v *Verify) { v.Path = unmapped(Int32, 2, 3) },
		"ranks is absent":                   func(v *Verify) { v.Ranks = Array{} },
		"top_tokens is absent":              func(v *Verify) { v.TopTokens = Array{} },
		"top_logprobs is 4 wide":            func(v *Verify) { v.TopLogprobs.Width = 4 },
		"chosen_logprobs has 2 rows":        func(v *Verify) { v.ChosenLogprobs = unmapped(Float32, 2, 1) },
	} {
		call := goodVerify()
		spoil(call)
		assert.ErrorContains(t, call.Check(testConfig), message)
	}
}

func TestBadArraysOfADraftingStepAreNamed(t *testing.T) {
	good := Draft{
		Slots: unmapped(Int32, 2, 1), Logits: unmapped(Float32, 2, 50), Earlier: unmapped(Int64, 2, 2), Tokens: unmapped(Int32, 2, 1),
	}
	require.NoError(t, good.Check(testConfig))
	for message, spoil := range map[string]func(*Draft){
		"draft_logits has 1 rows":       func(d *Draft) { d.Logits.Rows = 1 },
		"earlier is float32":            func(d *Draft) { d.Earlier.Type = Float32 },
		"earlier_counts has 3 rows":     func(d *Draft) { d.EarlierCounts = unmapped(Int32, 3, 1) },
		"parents is 2 wide, expected 3": func(d *Draft) { d.Parents = d.Earlier },
		"tokens is at address 0x0":      func(d *Draft) { d.Tokens.Addr = 0 },
		"errors is int64":               func(d *Draft) { d.Errors = unmapped(Int64, 2, 1) },
	} {
		call := good
		spoil(&call)
		assert.ErrorContains(t, call.Check(testConfig), message)
	}
}

func TestBadArraysOfABitmaskAreNamed(t *testing.T) {
	good := Bitmask{Logits: unmapped(Float16, 2, 100), Mask: unmapped(Int32, 2, 4)}
	require.NoError(t, good.Check())
	for message, spoil := range map[string]func(*Bitmask){
		"logits has a stride of 0": func(b *Bitmask) { b.Logits.Stride = 0 },
		"mask has a stride of 0":   func(b *Bitmask) { b.Mask.Stride = 0 },
		"mask has 3 rows":          func(b *Bitmask) { b.Mask.Rows = 3 },
		"masks are packed":         func(b *Bitmask) { b.Mask = unmapped(Int32, 2, 100) },
		"rows is float32":          func(b *Bitmask) { b.Rows = unmapped(Float32, 1, 1) },
	} {
		call := good
		spoil(&call)
		assert.ErrorContains(t, call.Check(), message)
	}
}
