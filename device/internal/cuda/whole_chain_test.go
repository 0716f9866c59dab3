package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// Each bad chain lies between two good ones. Some are launched before the host has seen what is wrong with them.
func TestABadChainOnTheCardGetsTheVerdictOfTheRules(t *testing.T) {
	g := openGPU(t)
	values := kernels.Float32Row([]float32{0, 2, 1, 3, 0})
	wide := resident(t, g, values, 0)
	row := wide.Slice(0, 4)
	chain := func(row kernels.Row) kernels.Round {
		return kernels.Round{Request: kernels.NewRequest(1), Drafts: []int32{3}, Logits: []kernels.Row{row, row}}
	}
	both := func(row kernels.Row) func(*kernels.Round) {
		return func(r *kernels.Round) { r.Logits = []kernels.Row{row, row} }
	}
	for name, c := range map[string]struct {
		spoil      func(*kernels.Round)
		isLaunched bool
	}{
		"rows of two widths":      {func(r *kernels.Round) { r.Logits[1] = wide }, true},
		"too wide a q":            {func(r *kernels.Round) { r.DraftLogits = []kernels.Row{wide} }, true},
		"too many rows of q":      {func(r *kernels.Round) { r.DraftLogits = []kernels.Row{row, row, row} }, true},
		"a negative id":           {func(r *kernels.Round) { r.Request.Settings.AllowedTokens = []int32{-99} }, false},
		"too large a vocab":       {func(r *kernels.Round) { r.Request.Settings.VocabSize = stepMaxVocab }, false},
		"rows that are no floats": {both(kernels.DeviceRow(g.name, row.Addr(), kernels.MaskWord, 4)), false},
		"rows at an odd address":  {both(kernels.DeviceRow(g.name, row.Addr()+1, kernels.Float32, 4)), false},
	} {
		t.Run(name, func(t *testing.T) {
			good := chain(values.Slice(0, 4))
			bad := chain(row)
			c.spoil(&bad)
			want := make([]kernels.Verdict, 3)
			require.NoError(t, rules.NewVerifier(g.name, new(rowop.Plain)).Verify([]kernels.Round{good, bad, good}, want))
			require.NotNil(t, want[1].Err)

			requireVerdicts(t, g, []kernels.Round{chain(row), bad, chain(row)}, want)
			assert.Equal(t, c.isLaunched, len(g.whole.verifying.parts[0].incomplete) == 3)
		})
	}
}
