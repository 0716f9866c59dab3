package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "options.toml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTheExampleHoldsTheDefaults(t *testing.T) {
	got, err := Load(Sources{File: "example.toml"})
	require.NoError(t, err)
	assert.Equal(t, Default(), got)
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	var unknown []string
	got, err := Load(Sources{
		File:    file(t, "threads = 1\nseed = 1\n[limits]\ndrafts = 1"),
		Environ: []string{"DRAFTGATE_THREADS=2", "DRAFTGATE_LIMITS_DRAFTS=2", "DRAFTGATE_THREDS=9", "DRAFTGATE_LIBRARY=x", "HOME=/"},
		Flags:   map[string]string{"threads": "3"},
		Unknown: func(name string) { unknown = append(unknown, name) },
	})
	require.NoError(t, err)
	assert.Equal(t, []int{3, 2, 1}, []int{got.Threads, got.Limits.Drafts, int(*got.Seed)})
	assert.Equal(t, []string{"DRAFTGATE_THREDS"}, unknown)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	text := "\uFEFFDevice = 'CPU, cuda:0'\r\nlog.level = 'INFO'\r\n\r\n" +
		"[TIMEOUTS]\r\nJoin = '2s'\r\n" +
		"[Limits]\r\nBatch_Bytes = '1.5 gb'\r\nrequests = 1e3\r\nlive_bytes = 0\r\n"
	got, err := Load(Sources{File: file(t, text)})
	require.NoError(t, err)
	expected := Default()
	expected.Devices = []string{"cpu", "cuda:0"}
	expected.Timeouts.Join = 2 * time.Second
	expected.Limits.BatchBytes = 1_500_000_000
	expected.Limits.Requests = 1000
	expected.Limits.LiveBytes = 0
	assert.Equal(t, expected, got)
}

func TestEveryFaultIsNamedAtOnce(t *testing.T) {
	_, err := Load(Sources{
		File:    file(t, "threads = -1\n[timeouts]\njoin = 30\n[limits]\ndraft = 4\n[serve]\ntls_key = 'key'"),
		Environ: []string{"DRAFTGATE_SEED=x"},
	})
	for _, part := range []string{
		"threads is -1",
		`timeouts.join is "30", expected a duration`,
		"limits.draft is not an option",
		"DRAFTGATE_SEED",
		"serve.tls_cert",
	} {
		assert.ErrorContains(t, err, part)
	}
	_, err = Load(Sources{File: file(t, "threads = 1\nseed 7")})
	assert.ErrorContains(t, err, "line 2")
}
