package cuda

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/cudatest"
)

// These tests show that the emulator can fail. Their kernels are in internal/cudatest/testdata/planted.cu.

// plantedBugs has the order of Bug in planted.cu, and says what the emulator must report of each.
var plantedBugs = []string{
	"",
	`a read of 4 bytes at \S+ is outside the card's memory`,
	`a write of 4 bytes at \S+ is outside the card's memory`,
	"an access is misaligned, at .*planted.cu",
	"a race in shared memory",
	"a race in shared memory",
	"a race in shared memory",
	"the block's threads are at different barriers",
	"its threads wait for ever",
	"an index is outside its array",
	"outside the 64 bytes of dynamic shared memory",
	"a shift is as wide as its operand",
	"an integer is divided by zero",
	"its threads wait for ever",
}

// unwrittenShared is the bug after those, which shows only in the result.
var unwrittenShared = uint32(len(plantedBugs))

const poison = 0x7fb57fb5

// plantedRig is an emulated card that holds the numbers from 0 to 63.
type plantedRig struct {
	*gpu
	t        *testing.T
	module   module
	launcher launcher
	words    uint64
}

func counting() []uint32 {
	words := make([]uint32, 64)
	for i := range words {
		words[i] = uint32(i)
	}
	return words
}

// withPlantedRig calls test with the context current.
func withPlantedRig(t *testing.T, test func(r *plantedRig)) {
	cudatest.UseEmulator(t)
	opened, err := Open(0)
	require.NoError(t, err)
	defer opened.Close() // After a fault, closing fails too.
	r := &plantedRig{gpu: opened.(*gpu), t: t}
	r.launcher.driver = r.driver
	r.words, err = r.Alloc(4 * 64)
	require.NoError(t, err)
	require.NoError(t, r.Write(r.words, staging.Bytes(counting())))
	require.NoError(t, r.inContext(func() (err error) {
		r.module, err = r.loadModule("any image")
		require.NoError(t, err)
		test(r)
		return nil
	}))
}

func (r *plantedRig) enqueue(name string, stream uintptr, shape launchShape, bug uint32) error {
	kernel, err := r.module.kernel(name)
	require.NoError(r.t, err)
	return r.launcher.launch(kernel, stream, shape, unsafe.Pointer(&[2]uint64{r.words, uint64(bug)}))
}

func (r *plantedRig) reverse(stream uintptr, bug uint32) {
	require.NoError(r.t, r.enqueue("reverse", stream, launchShape{blocks: 1, threads: 64, sharedBytes: 64}, bug))
}

func (r *plantedRig) read() []uint32 {
	words := make([]uint32, 64)
	require.NoError(r.t, r.Read(staging.Bytes(words), r.words))
	return words
}

func (r *plantedRig) newStream() uintptr {
	var stream uintptr
	require.NoError(r.t, r.call(r.createStream, uintptr(unsafe.Pointer(&stream)), streamNonBlocking))
	return stream
}

// entryPoint finds a function of the driver that only tests call.
func entryPoint(t *testing.T, name string) function {
	findSymbol, err := openLibrary("libcuda.so.1")
	require.NoError(t, err)
	addr, err := findSymbol(name)
	require.NoError(t, err)
	return function{name: name, addr: addr}
}

func TestEachPlantedBugIsReported(t *testing.T) {
	for bug, report := range plantedBugs {
		withPlantedRig(t, func(r *plantedRig) {
			r.reverse(r.transfers, uint32(bug))
			err := r.call(r.waitStream, r.transfers)
			if report == "" {
				require.NoError(t, err)
				return
			}
			require.Error(t, err, "bug %d", bug)
			assert.Regexp(t, "CUDA_ERROR_ILLEGAL_ADDRESS: reverse, block 0.*"+report, err.Error(), "bug %d", bug)
		})
	}
}

func TestUnwrittenSharedMemoryIsPoison(t *testing.T) {
	withPlantedRig(t, func(r *plantedRig) {
		r.reverse(r.transfers, unwrittenShared)
		assert.Equal(t, slices.Repeat([]uint32{poison}, 64), r.read())
	})
}

func TestWorkRunsOnlyWhenItIsWaitedFor(t *testing.T) {
	withPlantedRig(t, func(r *plantedRig) {
		stream := r.newStream()
		before := cudatest.Counts()
		r.reverse(stream, 0)
		before.Launches++
		assert.Equal(t, before, cudatest.Counts())
		assert.Equal(t, counting(), r.read(), "read on another stream")

		require.NoError(t, r.call(r.waitStream, stream))
		assert.EqualValues(t, 63, r.read()[0])
		assert.Greater(t, cudatest.Counts().Waits, before.Waits)
	})
}

func TestAGraphReplaysAndAWaitSpoilsItsCapture(t *testing.T) {
	withPlantedRig(t, func(r *plantedRig) {
		begin, end := entryPoint(t, "cuStreamBeginCapture_v2"), entryPoint(t, "cuStreamEndCapture")
		stream := r.newStream()
		var graph, executable uintptr
		require.NoError(t, r.call(begin, stream, 0))
		r.reverse(stream, 0)
		require.NoError(t, r.call(end, stream, uintptr(unsafe.Pointer(&graph))))
		require.NoError(t, r.call(entryPoint(t, "cuGraphInstantiateWithFlags"), uintptr(unsafe.Pointer(&executable)), graph, 0))
		for _, first := range []uint32{63, 0, 63} {
			require.NoError(t, r.call(entryPoint(t, "cuGraphLaunch"), executable, r.transfers))
			assert.Equal(t, first, r.read()[0])
		}

		require.NoError(t, r.call(begin, stream, 0))
		assert.ErrorContains(t, r.call(r.waitStream, stream), "CAPTURE_UNSUPPORTED")
		assert.ErrorContains(t, r.call(end, stream, uintptr(unsafe.Pointer(&graph))), "CAPTURE_INVALIDATED")
	})
}

func TestBlocksCanWaitForEachOtherOnlyIfTheyAllFit(t *testing.T) {
	t.Setenv("EMULATED_PROCESSORS", "4")
	withPlantedRig(t, func(r *plantedRig) {
		require.NoError(t, r.enqueue("meet", r.transfers, launchShape{blocks: 8, threads: 512, cooperative: true}, 0))
		arrivals := r.read()[1:9]
		assert.ElementsMatch(t, counting()[:8], arrivals, "each block has its own shared memory")
		assert.NotEqual(t, counting()[:8], arrivals, "the blocks are shuffled")

		assert.ErrorContains(t, r.enqueue("meet", r.transfers, launchShape{blocks: 9, threads: 512, cooperative: true}, 0), "TOO_LARGE")
		require.NoError(t, r.enqueue("meet", r.transfers, launchShape{blocks: 20, threads: 512}, 0))
		assert.ErrorContains(t, r.call(r.waitStream, r.transfers), "wait for ever")
	})
}
