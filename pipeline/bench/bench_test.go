package bench

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	devicesFlag = flag.String("devices", "auto", "devices for BenchmarkSuites")
	suitesFlag  = flag.String("suites", "verify", "suites for BenchmarkSuites")
	casesFlag   = flag.String("cases", "", "pattern of the cases for BenchmarkSuites")
)

// BenchmarkSuites is pipeline bench under the test binary's profilers.
func BenchmarkSuites(b *testing.B) {
	options := Options{Devices: strings.Split(*devicesFlag, ","),
		Suites: strings.Split(*suitesFlag, ","), Cases: regexp.MustCompile(*casesFlag)}
	for b.Loop() {
		require.NoError(b, Run(b.Context(), options, func(r Result) { fmt.Println(r) }))
	}
}

func TestEverySuiteReports(t *testing.T) {
	bySuite := map[string][]Result{}
	options := Options{Devices: []string{"cpu"}, Suites: []string{"all"}, Threads: 2, Vocab: 1024, Rounds: 4}
	require.NoError(t, Run(t.Context(), options, func(r Result) { bySuite[r.Suite] = append(bySuite[r.Suite], r) }))
	for _, name := range Suites() {
		assert.NotEmpty(t, bySuite[name], name)
	}
	assert.Len(t, bySuite["lists"], len(lists))
	require.Len(t, bySuite["limits"], len(heavyInputs))
	for _, result := range bySuite["limits"] {
		assert.Regexp(t, `^[1-9]\d* served;`, result.Note, "%s is within every limit at this size", result.Case)
	}
	first := bySuite["verify"][0]
	assert.Equal(t, "greedy, 1 request, 1 core", first.Case)
	assert.Equal(t, "a streaming read", first.Baseline)
	assert.True(t, first.TokensPerRound >= 1 && first.TokensPerRound <= rowsPerRound, "tokens per round: %v", first.TokensPerRound)
}

func TestRunRefusesBadOptions(t *testing.T) {
	for _, options := range []Options{{Suites: []string{"fast"}}, {Vocab: 1000}, {Rounds: -1}} {
		assert.ErrorIs(t, Run(t.Context(), options, func(Result) {}), ErrBadOption)
	}
}

func TestRunStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	results := 0
	err := Run(ctx, Options{Devices: []string{"cpu"}, Vocab: 256, Rounds: 2}, func(Result) {
		results++
		cancel()
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 1, results)
}

func TestPeakMemoryCountsWhatWasHeldAndNotWhatWasTaken(t *testing.T) {
	const block = 8 << 20
	c, err := watch(func() error {
		for range 5 {
			held := make([]byte, block)
			runtime.GC()
			time.Sleep(5 * time.Millisecond)
			runtime.KeepAlive(held)
		}
		return nil
	})
	require.NoError(t, err)
	assert.InDelta(t, 5*block, c.allocated, block/2)
	assert.InDelta(t, 1.5*block, c.peak, block)
}
