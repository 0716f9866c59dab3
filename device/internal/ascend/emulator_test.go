//go:build linux && !race

// The tests of this package run the real host code and kernels against testdata/emulator, each in a process of its own:
// ACL is loaded once in a process, and the emulator ends the process at the first misuse. The race detector would see
// nothing of that. This file builds the emulator and starts those processes.

package ascend_test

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
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

const (
	// childVariable is set in a process that runs on the emulator.
	childVariable = "EMULATOR_FLAGS"
	a950          = "EMULATED_SOC=Ascend950PR_9599"
)

// home is the stand-in toolkit. It also holds the program, and the cache of compiled kernels.
var home string

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		home = os.Getenv("ASCEND_HOME_PATH")
		m.Run()
		return
	}
	var err error
	home, err = os.MkdirTemp("", "emulated-cann")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	m.Run()
}

func compilerFlags() string {
	flags := "-std=c++17 -O1 -g1 -Wall -Werror -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all"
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

var hasCompiler = sync.OnceValue(func() bool {
	return shell(`[ "$(g++ -dumpversion | cut -d. -f1)" -ge 12 ] && [ -e "$(g++ -print-file-name=libasan.so)" ]`) == nil
})

var buildEmulator = sync.OnceValue(func() error {
	return shell(`
		cp -r testdata/emulator "$H/include"
		cd "$H"
		mkdir bin lib64
		cp include/bisheng bin
		g++ $FLAGS -fno-sanitize=undefined -ftls-model=initial-exec -shared -fPIC include/acl.cpp -o lib64/libacl_rt.so
		ln -s "$(g++ -print-file-name=libasan.so)" libasan.so`)
})

var buildPipeline = sync.OnceValue(func() error { return shell(`go build -o "$H/pipeline" ../../../cmd/pipeline`) })

func requireEmulator(t *testing.T) {
	if !hasCompiler() {
		t.Skip("the NPU emulator needs g++ 12 or later, with its sanitizers")
	}
	require.NoError(t, buildEmulator())
}

type outcome struct {
	status         int
	stdout, stderr string
}

// execute runs a program on the emulator.
func execute(t *testing.T, variables []string, program string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stdout = &stdout
	command.Stderr = &stderr
	command.Env = append([]string{
		"PATH=" + os.Getenv("PATH"),
		"ASCEND_HOME_PATH=" + home,
		"XDG_CACHE_HOME=" + home,
		childVariable + "=" + compilerFlags(),
		"LD_PRELOAD=" + filepath.Join(home, "libasan.so"),
		// The emulator checks the range of each memcpy and memset itself, and far more quickly.
		"ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:replace_intrin=0:replace_str=0",
	}, variables...)
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return outcome{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func pipeline(t *testing.T, variables, args string) outcome {
	requireEmulator(t)
	require.NoError(t, buildPipeline())
	return execute(t, strings.Fields(variables), filepath.Join(home, "pipeline"), strings.Fields(args)...)
}

// onEmulator runs the calling test again in a process on the emulator, once for each set of variables, and there calls
// the body with NPU 0.
func onEmulator(t *testing.T, body func(npu *device.Device), variableSets ...string) {
	if os.Getenv(childVariable) != "" {
		body(openChip(t))
		return
	}
	requireEmulator(t)
	t.Parallel()
	program, err := os.Executable()
	require.NoError(t, err)
	if len(variableSets) == 0 {
		variableSets = []string{""}
	}
	for _, variables := range variableSets {
		got := execute(t, strings.Fields(variables), program, "-test.v", "-test.run=^"+t.Name()+"$")
		require.Zero(t, got.status, "with %q:\n%s%s", variables, got.stdout, got.stderr)
		require.Contains(t, got.stdout, "--- PASS: "+t.Name())
		t.Log(got.stdout)
	}
}

// callACL calls a function of ACL or of its stand-in, once a device has loaded that, and returns its status.
//
//go:uintptrescapes
func callACL(t testing.TB, name string, args ...uintptr) int32 {
	function, err := purego.Dlsym(purego.RTLD_DEFAULT, name)
	require.NoError(t, err)
	status, _, _ := purego.SyscallN(function, args...)
	return int32(status)
}

// counters has the layout of Counters in emulator.h.
type counters struct {
	launches, waits       uint64
	hostBytes, coreBytes  uint64
	instructions, vectors uint64
	scalarAccesses        uint64
}

// takeCounters returns the work that NPU 0 has been given since the last call.
func takeCounters(t testing.TB) counters {
	var taken counters
	callACL(t, "emulatorTakeCounters", 0, uintptr(unsafe.Pointer(&taken)))
	return taken
}

// upload copies a host row to the NPU for the rest of the test.
func upload(t *testing.T, npu *device.Device, row kernels.Row) kernels.Row {
	buffer, err := npu.Upload(row.Bytes())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, buffer.Close()) })
	return buffer.Row(row.Type())
}
