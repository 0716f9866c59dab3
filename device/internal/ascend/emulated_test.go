//go:build linux && !race

// These tests run the real program against testdata/emulator. The race detector would see nothing of it.

package ascend

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"
)

// home is the stand-in toolkit, and also holds the program and its cache.
var home string

func TestMain(m *testing.M) {
	var err error
	if home, err = os.MkdirTemp("", "emulated-cann"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	m.Run()
}

func compilerFlags() string {
	flags := "-std=c++17 -O3 -g1 -Wall -Werror -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all"
	if runtime.GOARCH == "amd64" && cpu.X86.HasAVX2 {
		flags += " -mavx2 -mf16c"
	}
	return flags
}

func shell(script string) error {
	command := exec.Command("sh", "-ec", script)
	command.Env = append(os.Environ(), "H="+home, "FLAGS="+compilerFlags(), "CGO_ENABLED=0")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

var build = sync.OnceValue(func() error {
	program := make(chan error)
	go func() { program <- shell(`go build -o "$H/pipeline" ../../../cmd/pipeline`) }()
	return errors.Join(shell(`
		cp -r testdata/emulator "$H/include" && cd "$H" && mkdir bin lib64 old old/lib64 && cp include/bisheng bin
		g++ $FLAGS -O1 -shared -fPIC include/acl.cpp -o lib64/libacl_rt.so
		ln -s "$(g++ -print-file-name=libasan.so)" libasan.so`), <-program)
})

var hasCompiler = sync.OnceValue(func() bool {
	return shell(`[ "$(g++ -dumpversion | cut -d. -f1)" -ge 12 ] && [ -e "$(g++ -print-file-name=libasan.so)" ]`) == nil
})

func needEmulator(t *testing.T) {
	if !hasCompiler() {
		t.Skip("the NPU emulator needs g++ 12 or later, with its sanitizers")
	}
	require.NoError(t, build())
}

type outcome struct {
	status         int
	stdout, stderr string
}

func execute(t *testing.T, variables []string, program string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), filepath.Join(home, program), args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	command.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "ASCEND_HOME_PATH=" + home, "XDG_CACHE_HOME=" + home, "EMULATOR_FLAGS=" + compilerFlags(),
		"LD_PRELOAD=" + filepath.Join(home, "libasan.so"), "ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
	}, variables...)
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return outcome{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func pipeline(t *testing.T, variables, args string) outcome {
	needEmulator(t)
	return execute(t, strings.Fields(variables), "pipeline", strings.Fields(args)...)
}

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
		require.Regexp(t, `ascend:0 +Ascend910B1, 40 vector cores, 192 KiB.*\nascend:1 +Ascend910B1, 48 `, got.stdout, got.stderr)
	}
	compilations, err := os.ReadFile(filepath.Join(home, "compilations"))
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(compilations), "--npu-arch=dav-2201"))
}

func TestConformance(t *testing.T) {
	t.Parallel()
	got := pipeline(t, "", "devices --selftest --device ascend:0")
	assert.Zero(t, got.status, got.stdout+got.stderr)
	assert.Contains(t, got.stdout, "checks passed")
}

func TestTwoNPUsAtOnceGiveTheGoldenVerdicts(t *testing.T) {
	t.Parallel()
	const a950 = "EMULATED_SOC=Ascend950PR_9599 EMULATED_CORES="
	for _, chip := range []string{"EMULATED_CORES=40", a950 + "56", a950 + "64"} {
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
	for code, text := range map[string]string{"207001": "out of device memory", "507035": "the vector core raised an exception"} {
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

func TestAnOlderRuntimeLacksOptionalSymbols(t *testing.T) {
	needEmulator(t)
	require.NoError(t, shell(`cd "$H" && g++ $FLAGS -O0 -DOLD_RELEASE -shared -fPIC include/acl.cpp -o old/lib64/libascendcl.so && ln -s ../bin old/bin`))
	replays(t, "ASCEND_HOME_PATH="+filepath.Join(home, "old"), "gpt2", "ascend:1")
}

func TestWhatIsMissingIsSaidInOneLine(t *testing.T) {
	for variables, cause := range map[string]string{
		"ASCEND_HOME_PATH=":               "install Huawei's CANN toolkit",
		"ASCEND_HOME_PATH=" + t.TempDir(): "has no lib64/libacl_rt.so",
		"EMULATED_SOC=Ascend310P3":        "expected a 910B",
	} {
		got := pipeline(t, variables, "run ../../../testdata/gpt2 --device ascend:0")
		assert.Equal(t, outcome{1, "", got.stderr}, got)
		assert.Regexp(t, "^[^\n]*"+cause+"[^\n]*\n$", got.stderr)
	}
}

func TestEachPlantedBugFiresItsCheck(t *testing.T) {
	needEmulator(t)
	t.Parallel()
	require.NoError(t, shell(`cd "$H" && g++ $FLAGS -O0 include/planted.cpp "$H/lib64/libacl_rt.so" -o planted`))
	reports := strings.Split(strings.TrimSpace(execute(t, nil, "planted").stdout), "\n")
	require.Greater(t, len(reports), 30)
	assert.Equal(t, outcome{}, execute(t, nil, "planted", "0"), "the sound kernel")
	for i, report := range reports[1:] {
		got := execute(t, nil, "planted", fmt.Sprint(i+1))
		assert.NotZero(t, got.status, report)
		assert.Contains(t, got.stderr, report)
	}
}
