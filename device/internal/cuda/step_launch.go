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

// stepKernel is a kernel of kernels/cuda/step, in its two ways to read rows.
type stepKernel struct {
	staged, streamed uintptr
}

// stepKernels are loaded on a card.
type stepKernels struct {
	verify, draft stepKernel
}

// load needs the context to be current.
func (k *stepKernels) load(g *gpu, image string) error {
	module, err := g.loadModule(image)
	if err != nil {
		return err
	}
	sharedBytes := min(stepSharedBytes(step.MaxTreeDrafts, maxStagedTiles), g.card.blockSharedBytes)
	for name, kernel := range map[string]*uintptr{
		"verify_staged":   &k.verify.staged,
		"verify_streamed": &k.verify.streamed,
		"draft_staged":    &k.draft.staged,
		"draft_streamed":  &k.draft.streamed,
	} {
		*kernel, err = module.kernel(name)
		if err != nil {
			return err
		}
		if err := g.call(g.setAttribute, *kernel, functionMaxDynamicShared, uintptr(sharedBytes)); err != nil {
			return err
		}
	}
	return nil
}

func stepSharedBytes(maxDrafts, stagedTiles int) int {
	bytes := fixedSharedBytes + (maxDrafts+1)*nodeBytes
	if stagedTiles > 0 {
		bytes += stagedPeaksBytes + stagedTiles*stagedTileBytes
	}
	return bytes
}

// stepLauncher launches the step kernels, and owns their scratch. So its launches must run one after another,
// unless all are told that they overlap.
// It must lie on the heap, serves one goroutine at a time, and needs the context to be current.
type stepLauncher struct {
	gpu      *gpu
	launcher launcher

	// The scratch serves so many blocks, on rows of up to vocab tokens.
	scratch       uint64
	blocks, vocab int
	// rooms is by the most drafts that a round may have. An entry is zero until it is needed.
	rooms [step.MaxTreeDrafts + 1]room
}

func (l *stepLauncher) open(g *gpu) {
	*l = stepLauncher{gpu: g, launcher: launcher{driver: g.driver}}
}

// residentBlocks returns how many blocks of either kernel the card runs at once.
func (l *stepLauncher) residentBlocks(verify, draft uintptr, sharedBytes int) (int, error) {
	g := l.gpu
	if sharedBytes > g.card.blockSharedBytes {
		return 0, nil
	}
	var verifying, drafting int32
	err := cmp.Or(
		g.call(g.occupancy, uintptr(unsafe.Pointer(&verifying)), verify, stepThreads, uintptr(sharedBytes)),
		g.call(g.occupancy, uintptr(unsafe.Pointer(&drafting)), draft, stepThreads, uintptr(sharedBytes)),
	)
	// More than two blocks on a multiprocessor would only cost scratch.
	return min(int(min(verifying, drafting, 2))*g.card.multiprocessors, maxScratches), err
}

func (l *stepLauncher) roomFor(maxDrafts int) (room, error) {
	if known := l.rooms[maxDrafts]; known.streamed != 0 {
		return known, nil
	}
	k := &l.gpu.step
	staged, stagedErr := l.residentBlocks(k.verify.staged, k.draft.staged, stepSharedBytes(maxDrafts, maxStagedTiles))
	streamed, streamedErr := l.residentBlocks(k.verify.streamed, k.draft.streamed, stepSharedBytes(maxDrafts, 0))
	if err := cmp.Or(stagedErr, streamedErr); err != nil {
		return room{}, err
	}
	if streamed == 0 {
		return room{}, errors.New("the card has no room for a block of the step kernels")
	}
	l.rooms[maxDrafts] = room{multiprocessors: l.gpu.card.multiprocessors, staged: staged, streamed: streamed}
	return l.rooms[maxDrafts], nil
}

func (l *stepLauncher) peakRowBytes() int {
	const lineBytes = 128
	return ceilDiv(ceilDiv(l.vocab, peakTokens)*peakBytes, lineBytes) * lineBytes
}

// reserve makes sure of the scratch for launches with these limits. It waits only if it must allocate.
func (l *stepLauncher) reserve(vocab, maxDrafts int, stream uintptr) error {
	card, err := l.roomFor(maxDrafts)
	blocks := max(card.staged, card.streamed)
	if err != nil || l.scratch != 0 && blocks <= l.blocks && vocab <= l.vocab {
		return err
	}
	if err := l.close(); err != nil {
		return err
	}
	l.blocks = max(l.blocks, blocks)
	l.vocab = max(l.vocab, vocab)
	g := l.gpu
	bytes := uintptr(l.blocks * (blockScratchBytes + peakRowsPerBlock*l.peakRowBytes()))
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
func (l *stepLauncher) launch(kernel stepKernel, grid *stepGrid, sizes stepSizes, stream uintptr) error {
	teams := loneBlocks(sizes)
	if !sizes.overlaps {
		teams = chooseTeaming(sizes, l.rooms[grid.maxDrafts])
	}
	grid.borrowsScratch = sizes.overlaps || sizes.rounds > l.blocks
	grid.blocks = l.scratch
	grid.peaks = l.scratch + uint64(l.blocks*blockScratchBytes)
	grid.peakRowBytes = uint32(l.peakRowBytes())
	grid.scratches = uint32(l.blocks)
	grid.tiles = uint32(ceilDiv(sizes.vocab, stepTileTokens))
	grid.simpleRows = uint8(teams.simpleRows)
	grid.hasSimpleRounds = teams.hasSimpleRounds
	grid.windowJobs = uint32(teams.windowJobs)
	grid.crewBlocks = uint32(teams.crewBlocks)
	grid.countingBlocks = uint32(teams.countingBlocks)
	grid.shortTiles = uint32(teams.shortTiles)
	shape := launchShape{
		blocks:      sizes.rounds,
		blockRows:   teams.teamBlocks,
		threads:     stepThreads,
		sharedBytes: stepSharedBytes(int(grid.maxDrafts), teams.stagedTiles),
		cooperative: teams.teamBlocks > 1,
	}
	function := kernel.streamed
	if teams.stagedTiles > 0 {
		function = kernel.staged
	}
	return l.launcher.launch(function, stream, shape, unsafe.Pointer(grid))
}

// close frees the scratch, which waits for the launches that use it.
func (l *stepLauncher) close() error {
	scratch := l.scratch
	l.scratch = 0
	return l.gpu.release(l.gpu.free, uintptr(scratch))
}
