package cuda

import (
	"cmp"
	_ "embed" // for the kernels
	"errors"
	"unsafe"

	"github.com/draftgate/draftgate/internal/step"
)

//go:embed images/step.fatbin
var stepImage string

// functionMaxDynamicShared is a number from cuda.h.
const functionMaxDynamicShared = 8

// stepKernels are the kernels of kernels/cuda/step, loaded on a card.
type stepKernels struct {
	verify, draft uintptr
}

// load needs the context to be current.
func (k *stepKernels) load(g *gpu, image string) error {
	module, err := g.loadModule(image)
	if err != nil {
		return err
	}
	for name, kernel := range map[string]*uintptr{"verify_step": &k.verify, "draft_step": &k.draft} {
		*kernel, err = module.kernel(name)
		if err != nil {
			return err
		}
		if err := g.call(g.setAttribute, *kernel, functionMaxDynamicShared, uintptr(nodesBytes(step.MaxTreeDrafts))); err != nil {
			return err
		}
	}
	return nil
}

func nodesBytes(maxDrafts int) int { return (maxDrafts + 1) * nodeBytes }

// stepLauncher launches the step kernels, and owns their scratch. So its launches must run one after another.
// It must lie on the heap, serves one goroutine at a time, and needs the context to be current.
type stepLauncher struct {
	gpu      *gpu
	launcher launcher

	// The scratch has room for so many blocks, on rows of up to vocab tokens.
	scratch         uint64
	blocks, vocab   int
	residentByNodes [step.MaxTreeDrafts + 1]int
}

func (l *stepLauncher) open(g *gpu) {
	*l = stepLauncher{gpu: g, launcher: launcher{driver: g.driver}}
}

// residentBlocks returns how many blocks the card runs at once, if each has room for so many drafts.
func (l *stepLauncher) residentBlocks(maxDrafts int) (int, error) {
	if known := l.residentByNodes[maxDrafts]; known != 0 {
		return known, nil
	}
	g := l.gpu
	shared := uintptr(nodesBytes(maxDrafts))
	var verifying, drafting int32
	if err := cmp.Or(
		g.call(g.occupancy, uintptr(unsafe.Pointer(&verifying)), g.step.verify, stepThreads, shared),
		g.call(g.occupancy, uintptr(unsafe.Pointer(&drafting)), g.step.draft, stepThreads, shared),
	); err != nil {
		return 0, err
	}
	// More than two blocks on a multiprocessor would only cost scratch.
	each := int(min(verifying, drafting, 2))
	if each == 0 {
		return 0, errors.New("the card has no room for a block of the step kernels")
	}
	l.residentByNodes[maxDrafts] = each * g.card.multiprocessors
	return l.residentByNodes[maxDrafts], nil
}

func (l *stepLauncher) rowBytes() int {
	const lineBytes = 128
	return rowScratchBytes + ceilDiv(ceilDiv(l.vocab, peakTokens)*peakBytes, lineBytes)*lineBytes
}

// reserve makes sure of the scratch for launches with these limits. It waits only if it must allocate.
func (l *stepLauncher) reserve(vocab, maxDrafts int, stream uintptr) error {
	blocks, err := l.residentBlocks(maxDrafts)
	if err != nil || l.scratch != 0 && blocks <= l.blocks && vocab <= l.vocab {
		return err
	}
	if err := l.close(); err != nil {
		return err
	}
	l.blocks = max(l.blocks, blocks)
	l.vocab = max(l.vocab, vocab)
	g := l.gpu
	bytes := uintptr(l.blocks * (blockScratchBytes + rowsPerBlock*l.rowBytes()))
	var scratch uint64
	if err := g.call(g.alloc, uintptr(unsafe.Pointer(&scratch)), bytes); err != nil {
		return err
	}
	l.scratch = scratch
	if err := cmp.Or(g.call(g.fill, uintptr(scratch), 0, bytes, stream), g.call(g.waitStream, stream)); err != nil {
		return errors.Join(err, l.close())
	}
	return nil
}

// launch enqueues a kernel whose parameter starts with this grid. The caller has set the grid's
// slots, slotCount, maxDrafts and hostPolls, and has reserved the scratch.
func (l *stepLauncher) launch(kernel uintptr, grid *stepGrid, sizes stepSizes, stream uintptr) error {
	resident := l.residentByNodes[grid.maxDrafts]
	teams := chooseTeaming(sizes, resident)
	grid.blocks = l.scratch
	grid.rows = l.scratch + uint64(l.blocks*blockScratchBytes)
	grid.rowBytes = uint32(l.rowBytes())
	grid.rounds = uint32(sizes.rounds)
	grid.teamBlocks = uint32(teams.teamBlocks)
	grid.windowRows = uint32(teams.windowRows)
	grid.countingBlocks = uint32(teams.countingBlocks)
	shape := launchShape{
		blocks:      min(sizes.rounds, resident/teams.teamBlocks) * teams.teamBlocks,
		threads:     stepThreads,
		sharedBytes: nodesBytes(int(grid.maxDrafts)),
		cooperative: teams.teamBlocks > 1,
	}
	return l.launcher.launch(kernel, stream, shape, unsafe.Pointer(grid))
}

// close frees the scratch, which waits for the launches that use it.
func (l *stepLauncher) close() error {
	scratch := l.scratch
	l.scratch = 0
	return l.gpu.release(l.gpu.free, uintptr(scratch))
}
