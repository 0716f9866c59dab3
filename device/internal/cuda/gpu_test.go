package cuda

import (
	"bufio"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/cudatest"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

func greedyRound(logits kernels.Row) kernels.Round {
	request := kernels.NewRequest(1)
	request.Settings.Temperature = 0
	return kernels.Round{Request: request, Logits: []kernels.Row{logits}}
}

func verified(t *testing.T, g *gpu, rounds ...kernels.Round) []kernels.Verdict {
	t.Helper()
	verdicts := make([]kernels.Verdict, len(rounds))
	require.NoError(t, g.Verify(rounds, verdicts))
	return verdicts
}

// mappedFile maps a new file that holds these values.
func mappedFile(t *testing.T, values []float32, protection int) (*os.File, []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rows")
	require.NoError(t, os.WriteFile(path, staging.Bytes(values), 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	data, err := unix.Mmap(int(file.Fd()), 0, 4*len(values), protection, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, unix.Munmap(data))
		assert.NoError(t, file.Close())
	})
	return file, data
}

func TestAFileThatShrankFailsOnlyItsRound(t *testing.T) {
	g := openGPU(t)
	file, data := mappedFile(t, make([]float32, 5000), unix.PROT_READ|unix.PROT_WRITE)
	require.NoError(t, file.Truncate(0))
	gone := kernels.BytesRow(kernels.Float32, data)
	good := greedyRound(kernels.Float32Row([]float32{0, 2, 1}))

	verdicts := verified(t, g, good, greedyRound(gone), good)
	require.NotNil(t, verdicts[1].Err)
	assert.Equal(t, kernels.Incomplete, verdicts[1].Err.Code)
	assert.Equal(t, []int32{1}, verdicts[0].Tokens)
	assert.Equal(t, []int32{1}, verdicts[2].Tokens)

	drafts := make([]kernels.Draft, 2)
	inputs := []kernels.DraftInput{{Request: good.Request, Logits: gone}, {Request: good.Request, Logits: good.Logits[0]}}
	require.NoError(t, g.Draft(inputs, drafts))
	require.NotNil(t, drafts[0].Err)
	assert.Equal(t, kernels.Incomplete, drafts[0].Err.Code)
	assert.Equal(t, kernels.Draft{Token: 1}, drafts[1])

	assert.ErrorContains(t, g.ApplyBitmask(rowop.Bitmask{
		Logits: kernels.Matrix{Data: gone, Rows: 1, Width: 5000},
		Mask:   kernels.Matrix{Data: kernels.MaskRow([]int32{1}), Rows: 1, Width: 1},
	}), "no longer there")
}

func TestPinnedRowsAtEveryAlignment(t *testing.T) {
	g := openGPU(t)
	data, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(data)) }()
	require.NoError(t, g.Pin(data))
	const width = 40_003
	for offset := range 17 {
		for _, best := range []int{0, 20_000, width - 1} {
			row := make([]uint16, width)
			row[best] = 0x3f80
			placed := data[offset:][:2*width]
			copy(placed, staging.Bytes(row))
			round := greedyRound(kernels.BytesRow(kernels.BFloat16, placed))
			assert.Equal(t, []int32{int32(best)}, verified(t, g, round)[0].Tokens, "offset %d", offset)
		}
	}
	require.NoError(t, g.Unpin(data))
	_, pinned := g.Pinned(data)
	assert.False(t, pinned)
}

func TestRowsPastFourGigabytes(t *testing.T) {
	g := openGPU(t)
	const width, row = 151_936, 14_135
	addr, err := g.Alloc(2 * width * (row + 1))
	require.NoError(t, err)
	defer func() { assert.NoError(t, g.Free(addr)) }()
	memory := kernels.DeviceRow(g.name, addr, kernels.BFloat16, width*(row+1))
	logits := kernels.Matrix{Data: memory, Rows: 2, Width: width, Stride: width * row}
	values := make([]uint16, width)
	values[7] = 0x4000
	values[100_000] = 0x3f80
	words := make([]int32, 2*width/32)
	words[(width+100_000)/32] = -1
	require.NoError(t, g.Write(logits.Row(1).Addr(), staging.Bytes(values)))
	assert.Equal(t, []int32{7}, verified(t, g, greedyRound(logits.Row(1)))[0].Tokens)

	mask := kernels.Matrix{Data: resident(t, g, kernels.MaskRow(words), 0), Rows: 2, Width: width / 32}
	require.NoError(t, g.ApplyBitmask(rowop.Bitmask{Logits: logits, Mask: mask}))
	assert.Equal(t, []int32{100_000}, verified(t, g, greedyRound(logits.Row(1)))[0].Tokens)
}

func TestVerifyDoesNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes the driver binding's pool drop its entries")
	}
	g := openGPU(t)
	host := kernels.Float32Row([]float32{0, 2, 1, 3})
	request := kernels.NewRequest(1)
	request.Settings.TopP = 0.9
	request.Settings.Logprobs = 2
	request.Settings.PresencePenalty = 1
	whole := kernels.Round{
		Request:     request,
		Drafts:      []int32{3},
		Logits:      []kernels.Row{host, resident(t, g, host, 1)},
		DraftLogits: []kernels.Row{host},
	}
	lossy := whole
	lossy.Request = new(*request)
	lossy.Request.Settings.Rule = kernels.MagicMTP
	rounds := []kernels.Round{whole, lossy}
	verdicts := verified(t, g, rounds...)
	require.Nil(t, verdicts[0].Err)
	require.Nil(t, verdicts[1].Err)
	assert.Zero(t, testing.AllocsPerRun(20, func() { assert.NoError(t, g.Verify(rounds, verdicts)) }))
}

func TestDriverErrorsAreNamed(t *testing.T) {
	g := openGPU(t)
	_, err := g.Alloc(1 << 50)
	assert.EqualError(t, err, "cuMemAlloc_v2: CUDA_ERROR_OUT_OF_MEMORY: out of memory")
	_, _, err = g.Attach(make([]byte, 3))
	assert.ErrorContains(t, err, "has 3 bytes, expected 64")
	_, _, err = g.Attach(make([]byte, 64))
	assert.ErrorContains(t, err, "cuIpcOpenMemHandle: CUDA_ERROR_")
}

// exporter prints the IPC handle of 6 MiB that begin with four floats, and holds them until its input ends.
const exporter = `
import ctypes as c, sys
cuda, context, addr, handle = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64(), c.create_string_buffer(64)
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) or cuda.cuCtxSetCurrent(context)
    or cuda.cuMemAlloc_v2(c.byref(addr), c.c_size_t(6 << 20))
    or cuda.cuMemcpyHtoD_v2(addr, (c.c_float * 4)(1, 2, 9, 3), c.c_size_t(16)) or cuda.cuCtxSynchronize()
    or cuda.cuIpcGetMemHandle(handle, addr))
print(handle.raw.hex(), flush=True)
sys.stdin.read()
`

func TestAttachMapsAnotherProcessAndOutlivesIt(t *testing.T) {
	g := openGPU(t)
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Skip("needs python3 to own the memory")
	}
	owner := exec.CommandContext(t.Context(), python, "-c", exporter)
	owner.Stderr = os.Stderr
	if cudatest.Use(t) {
		owner.Env = append(os.Environ(), "LD_LIBRARY_PATH="+cudatest.LibraryPath(t))
	}
	input, err := owner.StdinPipe()
	require.NoError(t, err)
	output, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	handle, err := hex.DecodeString(strings.TrimSpace(line))
	require.NoError(t, err)

	addr, bytes, err := g.Attach(handle)
	require.NoError(t, err)
	assert.Equal(t, 6<<20, bytes)
	round := greedyRound(kernels.DeviceRow(g.name, addr, kernels.Float32, 4))
	assert.Equal(t, []int32{2}, verified(t, g, round)[0].Tokens)

	require.NoError(t, input.Close())
	require.NoError(t, owner.Wait())
	assert.Equal(t, []int32{2}, verified(t, g, round)[0].Tokens)
	assert.NoError(t, g.Detach(addr))
}

func TestTwoCardsPinOneRangeOnce(t *testing.T) {
	cudatest.UseEmulator(t)
	t.Setenv("EMULATED_CARDS", "2")
	first := openGPU(t)
	opened, err := Open(1)
	require.NoError(t, err)
	second := opened.(*gpu)
	defer func() { assert.NoError(t, second.Close()) }()
	assert.Equal(t, "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf", first.UUID())
	assert.NotEqual(t, first.UUID(), second.UUID())

	_, data := mappedFile(t, []float32{0, 2, 1}, unix.PROT_READ|unix.PROT_WRITE)
	live := cudatest.Counts().Live
	require.NoError(t, first.Pin(data))
	require.NoError(t, second.Pin(data))
	assert.Equal(t, live+1, cudatest.Counts().Live)

	require.NoError(t, first.Unpin(data))
	assert.ErrorContains(t, first.Unpin(data), "not pinned for cuda:0")
	assert.Equal(t, []int32{1}, verified(t, second, greedyRound(kernels.BytesRow(kernels.Float32, data)))[0].Tokens)
	live = cudatest.Counts().Live
	require.NoError(t, second.Unpin(data))
	assert.Equal(t, live-1, cudatest.Counts().Live)
}

func TestEachSupportedArchitectureOpensAndAnOlderOneIsRefused(t *testing.T) {
	cudatest.UseEmulator(t)
	for _, capability := range []string{"80", "89", "90", "100", "120"} {
		t.Setenv("EMULATED_CAPABILITY", capability)
		// The largest tree needs the most shared memory, of which the cards have different amounts.
		round := newSource(1).chain(9, step.MaxTreeDrafts)
		g := openGPU(t)
		assert.Nil(t, verified(t, g, round)[0].Err, capability)
		assert.Empty(t, g.whole.left, capability)
	}
	t.Setenv("EMULATED_CAPABILITY", "75")
	_, err := Open(0)
	assert.ErrorContains(t, err, "compute capability 7.5, expected 8.0")
}

func TestABitmaskOnAStreamOnlyEnqueues(t *testing.T) {
	cudatest.UseEmulator(t)
	g := openGPU(t)
	logits := resident(t, g, kernels.Float32Row([]float32{1, 2}), 0)
	mask := resident(t, g, kernels.MaskRow([]int32{0b10}), 0)
	counts := cudatest.Counts()
	require.NoError(t, g.EnqueueBitmask(&step.Bitmask{
		Logits: step.Array{Addr: logits.Addr(), Rows: 1, Width: 2, Stride: 2, Type: step.Float32},
		Mask:   step.Array{Addr: mask.Addr(), Rows: 1, Width: 1, Stride: 1, Type: step.Int32},
	}, step.Stream(g.transfers)))
	counts.Launches++
	assert.Equal(t, counts, cudatest.Counts())

	masked := make([]float32, 2)
	require.NoError(t, g.Read(staging.Bytes(masked), logits.Addr()))
	assert.Equal(t, []float32{rowop.Absent, 2}, masked)
}
