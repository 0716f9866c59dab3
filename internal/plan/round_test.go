package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func TestAnEarlierRoundChangesNothingInThePlanOfALaterOne(t *testing.T) {
	row := kernels.Float32Row([]float32{0, 1, 2})
	chain := func() *kernels.Round {
		request := kernels.NewRequest(1)
		request.Settings.PresencePenalty = 1
		return &kernels.Round{Request: request, Drafts: []int32{1, 2}, Logits: []kernels.Row{row, row, row}}
	}
	tree := chain()
	tree.Parents = []int32{-1, -1}
	var earlier Round
	require.Nil(t, earlier.Open(tree, "cpu"))

	unpenalized := kernels.NewRequest(1)
	unpenalized.Append([]int32{1})
	uncounted, _, err := kernels.ParseState(unpenalized.AppendState(nil, 0))
	require.Nil(t, err)

	for name, change := range map[string]func(*kernels.Round){
		"the same settings":         func(*kernels.Round) {},
		"another setting":           func(r *kernels.Round) { r.Request.Settings.TopK = 2 },
		"another draft temperature": func(r *kernels.Round) { r.DraftTemperature = new(0.5) },
		"a history without counts":  func(r *kernels.Round) { r.Request.History = uncounted.History },
	} {
		input := chain()
		change(input)
		var alone, later Round
		assert.Equal(t, alone.Begin(input, nil), later.Begin(input, &earlier), name)
		assert.Equal(t, alone, later, name)
	}
}
