package bench

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"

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
	options := Options{Devices: strings.Split(*devicesFlag, ","), Suites: strings.Split(*suitesFlag, ","), Cases: regexp.MustCompile(*casesFlag)}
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
	err := Run(ctx, Options{Devices: []string{"cpu"}, Vocab: 256, Rounds: 2}, func(Result) { results++; cancel() })
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 1, results)
}
