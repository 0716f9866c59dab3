//go:build !race

// The race detector sees nothing of the kernels, and slows the host's spinning on their results.

package cuda_test

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/conformance"
	"github.com/draftgate/draftgate/device/internal/cuda"
	"github.com/draftgate/draftgate/internal/cudatest"
)

var wholeSuite = flag.Bool("whole-suite", false, "run every conformance check on the emulator, which takes some minutes")

// slowChecks have too many rounds, or too wide, to emulate in every run. The other tests of this package have a few of each kind.
var slowChecks = []string{
	"frozen seeded tokens",
	"sampling follows the filtered law",
	"wide random rounds",
	"ordinary chains at any offset",
	"the same on wide rows",
	"batch makeup changes nothing",
	"wide steps on slots",
}

func TestTheGPUConforms(t *testing.T) {
	emulated := cudatest.Use(t)
	conform := func(t *testing.T) { runChecks(t, emulated && !*wholeSuite) }
	// The suite's rows are narrow, so its small batches are staged.
	t.Run("as it comes", conform)
	t.Run("streamed", func(t *testing.T) {
		cuda.StreamAllRows(t)
		conform(t)
	})
}

func runChecks(t *testing.T, skipsSlow bool) {
	before := cudatest.Counts()
	d, err := device.Open("cuda:0", device.Options{})
	require.NoError(t, err)
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) {
			if skipsSlow && slices.Contains(slowChecks, check.Name) {
				t.Skip("runs only with -whole-suite")
			}
			require.NoError(t, check.Run(d))
		})
	}
	require.NoError(t, d.Close())
	assert.Equal(t, before.Live, cudatest.Counts().Live, "resources that were not released")
}
