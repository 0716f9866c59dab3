package cuda

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

// standardRound has the shape of the standard workload under top_p. Its rows are at addresses that nothing reads.
func standardRound(g *gpu, seed int) kernels.Round {
	const vocab = 151_936
	rows := func(count int, dtype kernels.DType, length int) []kernels.Row {
		rows := make([]kernels.Row, count)
		for i := range rows {
			rows[i] = kernels.DeviceRow(g.name, uint64(1+i)<<20, dtype, length)
		}
		return rows
	}
	request := kernels.NewRequest(uint64(seed))
	request.Settings.TopP = 0.95
	request.Settings.Rule = kernels.Token
	return kernels.Round{
		Request:     request,
		Drafts:      []int32{11, 12, 13, 14},
		Logits:      rows(5, kernels.BFloat16, vocab),
		Mask:        rows(5, kernels.MaskWord, vocab/32),
		DraftLogits: rows(4, kernels.BFloat16, vocab),
	}
}

// BenchmarkPacking times what the host does for a full part before it can launch that. It needs no card.
func BenchmarkPacking(b *testing.B) {
	b.Run("equal settings", func(b *testing.B) { benchmarkPacking(b, 1) })
	b.Run("mixed settings", func(b *testing.B) { benchmarkPacking(b, partRounds) })
}

func benchmarkPacking(b *testing.B, kinds int) {
	g := openGPU(b)
	rounds := make([]kernels.Round, partRounds)
	for i := range rounds {
		rounds[i] = standardRound(g, i)
		rounds[i].Request.Settings.MaxTokens = 100 + i%kinds
	}
	w := &g.whole
	p := &w.verifying.parts[0]
	require.NoError(b, g.inContext(func() error { return p.inputs.open(g) }))
	for b.Loop() {
		w.fill(p, rounds, 0, partRounds)
	}
	require.Equal(b, len(rounds), p.count)
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(rounds)), "ns/round")
}
