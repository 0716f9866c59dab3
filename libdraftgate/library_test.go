//go:build cgo && linux

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func run(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, arguments...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestCPrograms(t *testing.T) {
	folder := t.TempDir()
	run(t, "go", "build", "-buildmode=c-shared", "-o", filepath.Join(folder, "libdraftgate.so"), ".")
	compiler := strings.Fields(run(t, "go", "env", "CC"))
	compile := func(t *testing.T, source string) string {
		program := filepath.Join(folder, filepath.Base(source)+".out")
		flags := []string{"-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I.", "-o", program, source}
		flags = append(flags, "-L"+folder, "-ldraftgate", "-Wl,-rpath,"+folder)
		run(t, compiler[0], append(compiler[1:], flags...)...)
		return program
	}

	t.Run("the example prints its seeded tokens", func(t *testing.T) {
		// CI holds the arm64 library to the same file.
		assert.Equal(t, run(t, "cat", "example/output.txt"), run(t, compile(t, "example/example.c")))
	})
	t.Run("mistakes are refused", func(t *testing.T) {
		assert.Empty(t, run(t, compile(t, "testdata/mistakes.c")))
	})
}
