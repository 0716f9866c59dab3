package cudatest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAKernelThatOmitsAMemberIsRefused(t *testing.T) {
	UseEmulator(t)
	compile := func(members string) error {
		path := filepath.Join(t.TempDir(), "pair.cu")
		text := "struct Pair { int first, second; };\nPair pair() { return {" + members + "}; }\n"
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := compileModule(path)
		return err
	}
	assert.NoError(t, compile("1, 0"))
	assert.ErrorContains(t, compile("1"), "missing-field-initializers")
}
