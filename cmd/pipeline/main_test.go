package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// asProgram in its environment makes the test binary be the program itself.
const asProgram = "PIPELINE_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// outcome is what a command line gave.
type outcome struct {
	status         int
	stdout, stderr string
}

// invocation is the surroundings of a command line that runs in this process.
type invocation struct {
	stdin   string
	environ []string
}

func (in invocation) run(t *testing.T, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	a := &app{stdin: strings.NewReader(in.stdin), stdout: &stdout, stderr: &stderr, environ: in.environ}
	status := a.execute(t.Context(), args)
	return outcome{status, stdout.String(), stderr.String()}
}

// invoke runs a command line in this process, with no input and no variables.
func invoke(t *testing.T, args ...string) outcome {
	t.Helper()
	return invocation{}.run(t, args...)
}

// succeed runs a command line that must end with status 0, and returns its standard output.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	got := invoke(t, args...)
	require.Equal(t, exitDone, got.status, got.stderr)
	return got.stdout
}

// program returns a command line as a process of its own, for tests of signals and files. It is killed when the test ends.
func program(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = []string{asProgram + "=1"}
	return cmd
}

// tempFile writes a file in a new folder, and returns its path.
func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}
