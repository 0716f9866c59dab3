package cpu

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/kernels"
)

// rewrittenRow returns a row that another goroutine overwrites until the test ends. Like a shared
// region, it lies outside Go's heap, where the race detector does not look.
func rewrittenRow(t *testing.T, width int) kernels.Row {
	data, err := unix.Mmap(-1, 0, 4*width, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_SHARED)
	require.NoError(t, err)
	// A lower version takes all the weight away, and a higher one is above the maximum that a summary found.
	var versions [][]byte
	random := rand.New(rand.NewPCG(1, 1))
	for _, offset := range []float64{0, -1000, 1000} {
		values := make([]float32, width)
		for i := range values {
			values[i] = float32(offset + random.NormFloat64())
		}
		versions = append(versions, kernels.Float32Row(values).Bytes())
	}

	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !stop.Load(); i++ {
			copy(data, versions[i%len(versions)])
		}
	})
	t.Cleanup(func() {
		stop.Store(true)
		writer.Wait()
		require.NoError(t, unix.Munmap(data))
	})
	return kernels.BytesRow(kernels.Float32, data)
}

// The kernels' own tests rewrite rows at chosen moments. This one lets the whole device meet a real writer.
func TestRewrittenRowFailsAtMostItsRound(t *testing.T) {
	const width, repeats = 3000, 100
	row := rewrittenRow(t, width)
	rounds := someRounds(24, width)
	for i := range rounds {
		rounds[i].Logits = []kernels.Row{row, row, row}
		rounds[i].DraftLogits = []kernels.Row{row, row}
	}
	verdicts := make([]kernels.Verdict, len(rounds))
	d := open(t, "", 1)
	for range repeats {
		require.NoError(t, d.Verify(rounds, verdicts))
		for _, v := range verdicts {
			if v.Err != nil {
				require.Equal(t, kernels.BadValue, v.Err.Code, v.Err)
				continue
			}
			require.NotEmpty(t, v.Tokens)
			require.Nil(t, kernels.CheckTokens("tokens", width, v.Tokens...))
		}
	}
}
