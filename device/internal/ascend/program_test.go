//go:build linux && !race

package ascend_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// replays requires a recording to give its golden verdicts.
func replays(t *testing.T, variables, recording, devices string) (log string) {
	golden, err := os.ReadFile("../../../testdata/" + recording + "/verdicts.jsonl")
	require.NoError(t, err)
	got := pipeline(t, variables, "run --json ../../../testdata/"+recording+" --device "+devices)
	require.Zero(t, got.status, got.stderr)
	assert.Equal(t, string(golden), got.stdout)
	return got.stderr
}

func TestKernelsAreCompiledOnceForEachArchitecture(t *testing.T) {
	for range 2 {
		got := pipeline(t, "", "devices")
		require.Regexp(t, `ascend:0 +Ascend910B1, 40 vector cores.*\nascend:1 +Ascend910B1, 48 `, got.stdout, got.stderr)
	}
	compilations, err := os.ReadFile(filepath.Join(home, "compilations"))
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(compilations), "--npu-arch=dav-2201"))
}

func TestTwoNPUsAtOnceGiveTheGoldenVerdicts(t *testing.T) {
	t.Parallel()
	for _, chip := range []string{"EMULATED_CORES=40", a950 + " EMULATED_CORES=56", a950 + " EMULATED_CORES=64"} {
		for _, recording := range []string{"gpt2", "gpt2-tree"} {
			log := replays(t, chip, recording, "auto")
			assert.Regexp(t, `(?s)ascend:0[^\n]*rounds: [1-9].*ascend:1[^\n]*rounds: [1-9]`, log)
			assert.NotContains(t, log, "failed")
		}
	}
}

func TestThePublishedBitmaskShapesRun(t *testing.T) {
	got := pipeline(t, "", "bench --device ascend:0 --suite bitmask --rounds 7 --vocab 256")
	require.Zero(t, got.status, got.stderr)
	assert.Equal(t, 11, strings.Count(got.stdout, "allowed"))
}

func TestInjectedFaultsLoseNoRound(t *testing.T) {
	faults := map[string]string{
		"207001": "out of device memory",
		"507035": "the vector core raised an exception",
		"507027": "the kernel was not found",
	}
	for code, text := range faults {
		for _, devices := range []string{"ascend:0", "ascend:0,ascend:1"} {
			log := replays(t, "EMULATED_FAULT="+code, "gpt2-tree", devices)
			assert.Contains(t, log, "ACL error "+code+": EE1001: "+text)
			assert.Contains(t, log, "a device has failed")
		}
	}
}

func TestAnNPUThatDisagreesIsRefused(t *testing.T) {
	got := pipeline(t, "EMULATED_FAULT=1", "run ../../../testdata/gpt2 --device ascend:0")
	assert.Equal(t, 1, got.status)
	assert.Regexp(t, `failed its self-test on float32, and is refused: it gives .* weight of \d+, and the CPU`, got.stderr)
	assert.Contains(t, replays(t, "EMULATED_FAULT=1", "gpt2", "auto"), "skipped a device")
}

func TestTheRuntimeIsFoundUnderItsOlderName(t *testing.T) {
	requireEmulator(t)
	require.NoError(t, shell(`
		cd "$H"
		mkdir -p old/lib64
		ln -s ../bin old/bin
		cp lib64/libacl_rt.so old/lib64/libascendcl.so`))
	replays(t, "ASCEND_HOME_PATH="+filepath.Join(home, "old"), "gpt2", "ascend:1")
}

func TestWhatIsMissingIsSaidInOneLine(t *testing.T) {
	causes := map[string]string{
		"ASCEND_HOME_PATH=":               "install Huawei's CANN toolkit",
		"ASCEND_HOME_PATH=" + t.TempDir(): "has no lib64/libacl_rt.so",
		"EMULATED_SOC=Ascend310P3":        "expected a 910B",
	}
	for variables, cause := range causes {
		got := pipeline(t, variables, "run ../../../testdata/gpt2 --device ascend:0")
		assert.Equal(t, 1, got.status)
		assert.Empty(t, got.stdout)
		assert.Regexp(t, "^[^\n]*"+cause+"[^\n]*\n$", got.stderr)
	}
}

func TestEachPlantedBugFiresItsCheck(t *testing.T) {
	requireEmulator(t)
	t.Parallel()
	require.NoError(t, shell(`cd "$H" && g++ $FLAGS -O0 include/planted.cpp "$H/lib64/libacl_rt.so" -o planted`))
	planted := filepath.Join(home, "planted")
	reports := strings.Split(strings.TrimSpace(execute(t, nil, planted).stdout), "\n")
	require.Greater(t, len(reports), 30)
	quiet := []string{"ASCEND_COREDUMP_SIGNAL=none", "ASAN_OPTIONS=detect_leaks=0:symbolize=0"}
	assert.Equal(t, outcome{}, execute(t, quiet, planted, "0"), "the kernel without a bug")
	for i, report := range reports[1:] {
		got := execute(t, quiet, planted, fmt.Sprint(i+1))
		assert.NotZero(t, got.status, report)
		assert.Contains(t, got.stderr, report)
	}
}
