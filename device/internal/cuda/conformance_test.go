//go:build !race

// The race detector sees nothing of the kernels, and slows the host's spinning on their results.

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/conformance"
	"github.com/draftgate/draftgate/internal/cudatest"
)

// Package conformance runs the same checks on a real card.
func TestTheEmulatedGPUConforms(t *testing.T) {
	cudatest.UseEmulator(t)
	t.Setenv("EMULATED_CAPABILITY", "80")
	before := cudatest.Counts()
	d, err := device.Open("cuda:0", device.Options{})
	require.NoError(t, err)
	for _, check := range conformance.Checks() {
		t.Run(check.Name, func(t *testing.T) { require.NoError(t, check.Run(d)) })
	}
	require.NoError(t, d.Close())
	assert.Equal(t, before.Live, cudatest.Counts().Live, "resources that were not released")
}
