//go:build cgo && linux

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/internal/cudatest"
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
	compile := func(t *testing.T, source string, libraries ...string) string {
		program := filepath.Join(folder, filepath.Base(source)+".out")
		flags := []string{"-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I.", "-o", program, source}
		flags = append(flags, "-L"+folder, "-ldraftgate", "-Wl,-rpath,"+folder)
		flags = append(flags, libraries...)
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
	t.Run("a graph on the emulated GPU serves other requests", func(t *testing.T) {
		cudatest.UseEmulator(t)
		driver := cudatest.LibraryPath(t)
		program := compile(t, "testdata/on_card.c", "-L"+driver, "-l:libcuda.so.1")
		t.Setenv("LD_LIBRARY_PATH", driver)
		assert.Equal(t, "2 0\n1 -1\n2 -1\n", run(t, program))
	})
}
