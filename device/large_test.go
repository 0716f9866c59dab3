//go:build unix

package device

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

// Row 14,135 of 151,936 is the first to start past 2³¹ elements. Only its pages are ever touched on the host.
func TestARowPastThirtyTwoBitsIsThatRowAlone(t *testing.T) {
	const far, vocab = 14_135, 151_936
	const untouched = syscall.MAP_ANON | syscall.MAP_PRIVATE | syscall.MAP_NORESERVE
	block, err := syscall.Mmap(-1, 0, 2*(far+1)*vocab, syscall.PROT_READ|syscall.PROT_WRITE, untouched)
	require.NoError(t, err)
	defer func() { assert.NoError(t, syscall.Munmap(block)) }()
	words := make([]int32, 2*(far+1))
	words[2*far+1] = 0b101
	mask := kernels.Matrix{Data: kernels.MaskRow(words), Rows: far + 1, Width: 2}

	for _, name := range Names(nil) {
		d, row := open(t, name), block[2*far*vocab:]
		for i := range row {
			row[i] = byte(i % 61)
		}
		alone := kernels.Matrix{Data: kernels.BytesRow(kernels.BFloat16, slices.Clone(row)), Rows: 1, Width: vocab}
		logits := kernels.Matrix{Data: kernels.BytesRow(kernels.BFloat16, block), Rows: far + 1, Width: vocab}
		var buffer *Buffer
		if d.HasMemory() {
			buffer, err = d.Upload(block)
			require.NoError(t, err)
			logits.Data = buffer.Row(kernels.BFloat16)
		}

		request, verdicts := kernels.NewRequest(1), make([]kernels.Verdict, 2)
		rounds := []kernels.Round{
			{Request: request, Logits: alone.AppendRows(nil)},
			{Request: request, Logits: []kernels.Row{logits.Row(far)}},
		}
		require.NoError(t, d.Verify(rounds, verdicts))
		require.Len(t, verdicts[0].Tokens, 1)
		assert.Equal(t, verdicts[0], verdicts[1], name)

		require.NoError(t, d.ApplyBitmask(alone, kernels.Matrix{Data: mask.Row(far), Rows: 1, Width: 2}))
		require.NoError(t, d.ApplyBitmaskRows(logits, mask, []int32{far}))
		if buffer != nil {
			require.NoError(t, buffer.Download(row, 2*far*vocab))
			require.NoError(t, buffer.Close())
		}
		assert.True(t, slices.Equal(alone.Data.Bytes(), row), name)
	}
}
