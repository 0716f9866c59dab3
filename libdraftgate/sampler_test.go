//go:build cgo

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/internal/step"
)

func TestAPanicBreaksOnlyItsSampler(t *testing.T) {
	succeed := func(*sampler) error { return nil }
	broken, err := openSampler("cpu", 1, step.Config{})
	require.NoError(t, err)
	other, err := openSampler("cpu", 1, step.Config{})
	require.NoError(t, err)

	assert.ErrorContains(t, use(broken, func(*sampler) error { panic("a bug") }), "a bug")
	assert.ErrorContains(t, use(broken, succeed), "can only be closed")
	assert.NoError(t, use(other, succeed))
	assert.NoError(t, closeSampler(broken))
	assert.NoError(t, closeSampler(other))
}

func TestASamplerCannotBeClosedDuringACall(t *testing.T) {
	id, err := openSampler("cpu", 1, step.Config{Slots: 1, Vocab: 1})
	require.NoError(t, err)
	assert.ErrorContains(t, use(id, func(*sampler) error { return closeSampler(id) }), "one call at a time")
	assert.NoError(t, closeSampler(id))
}
