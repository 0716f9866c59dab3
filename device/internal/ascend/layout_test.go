package ascend

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/internal/step"
)

// The shapes are rows × width of the eleven that sgl-kernel-npu publishes, some of which differ only in their masks.
func TestTheBitmasksSpansFitATileAndGiveEveryCoreSome(t *testing.T) {
	shapes := [][2]int{
		{1, 32_000}, {1, 32_100}, {1, 128_256}, {1, 200_000}, {1, 151_936}, {2, 151_936}, {8, 151_936}, {32, 151_936},
	}
	for _, cores := range []int{40, 48, 56, 64, 72} {
		for _, shape := range shapes {
			rows, width := shape[0], shape[1]
			spans := spansOf(cores, rows, width)
			units := ceilDiv(width, unitTokens)
			assert.GreaterOrEqual(t, rows*spans, cores, shape)
			assert.LessOrEqual(t, spans, units, "%v: a span would be empty", shape)
			assert.LessOrEqual(t, ceilDiv(units, spans)*unitTokens, tileTokens, shape)
		}
	}
}

// The conformance suite would show a field in the wrong place. This shows a size that is wrong, which it might not.
func TestRecordsHaveTheSizesThatTheKernelsUse(t *testing.T) {
	// The emulator's headers need the 16-bit floats of g++ 12.
	if exec.Command("sh", "-c", `[ "$(g++ -dumpversion | cut -d. -f1)" -ge 12 ]`).Run() != nil {
		t.Skip("the NPU emulator needs g++ 12 or later")
	}
	sizes := map[string]int{
		"sizeof(Array)":      sizeOf[step.Array](),
		"sizeof(Batch)":      sizeOf[batchArgument](),
		"sizeof(Bucket)":     sizeOf[bucketRecord](),
		"sizeof(DraftCall)":  sizeOf[draftArgument](),
		"sizeof(Job)":        sizeOf[jobRecord](),
		"sizeof(Law)":        sizeOf[lawRecord](),
		"sizeof(MaskCall)":   sizeOf[maskArgument](),
		"sizeof(Node)":       nodeBytes,
		"sizeof(Outcome)":    sizeOf[outcomeRecord](),
		"sizeof(Patch)":      sizeOf[patchRecord](),
		"sizeof(Piece)":      sizeOf[pieceRecord](),
		"sizeof(Query)":      sizeOf[queryRecord](),
		"sizeof(Reads)":      sizeOf[readsArgument](),
		"sizeof(Round)":      roundBytes,
		"sizeof(Slot)":       sizeOf[slotRecord](),
		"sizeof(Summary)":    sizeOf[summaryRecord](),
		"sizeof(Survey)":     sizeOf[surveyRecord](),
		"sizeof(Sums)":       totalsBytes,
		"sizeof(VerifyCall)": sizeOf[verifyArgument](),
		"kMaxChainDrafts":    step.MaxChainDrafts,
		"kMaxDrafts":         step.MaxTreeDrafts,
		"kReadsAtOnce":       readsAtOnce,
		"kShortlistBytes":    shortlistBytes,
		"kTileTokens":        tileTokens,
		"kUnitTokens":        unitTokens,
	}
	var source strings.Builder
	for _, header := range []string{"bitmask.h", "draft.h", "moves.h", "verify_plan.h"} {
		fmt.Fprintf(&source, "#include %q\n", header)
	}
	source.WriteString("using namespace draftgate;\n")
	for expression, size := range sizes {
		fmt.Fprintf(&source, "static_assert(%s == %d);\n", expression, size)
	}
	path := filepath.Join(t.TempDir(), "sizes.cpp")
	require.NoError(t, os.WriteFile(path, []byte(source.String()), 0o600))
	compile := exec.Command("g++", "-std=c++17", "-fsyntax-only", "-Itestdata/emulator", "-I../../../kernels/ascend", path)
	output, err := compile.CombinedOutput()
	assert.NoError(t, err, string(output))
}

func TestChipsAreKnownOrRefusedByName(t *testing.T) {
	known := map[string]string{"Ascend910B2C": "dav-2201", "Ascend910_9382": "dav-2201", "Ascend950PR_9599": "dav-3510"}
	for soc, expected := range known {
		arch, err := architecture(soc)
		assert.NoError(t, err)
		assert.Equal(t, expected, arch)
	}
	for _, soc := range []string{"Ascend910B", "Ascend310P3"} {
		_, err := architecture(soc)
		assert.ErrorContains(t, err, soc)
	}
}
