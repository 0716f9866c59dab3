package cuda

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// slots keeps requests on the card, and runs each step as one launch on the caller's stream.
type slots struct {
	gpu    *gpu
	config step.Config
	// records is the address of a slotRecord for each slot.
	records  uint64
	launcher stepLauncher
	// The driver reads a launch's arguments from here, since Go's stacks move.
	verifying verifyCall
	drafting  draftCall

	// What follows serves Start.
	memories []slotMemory
	idMaps   []*sharedIDMap
	packer   slotPacker
	record   [1]slotRecord
	joined   []byte
	uploader uploader

	// allocations lists what Close must free.
	allocations []uint64
}

var _ backend.Stepper = (*gpu)(nil)

// NewSlots implements [backend.Stepper].
func (g *gpu) NewSlots(config step.Config) (step.Slots, error) {
	if config.Vocab > stepMaxVocab {
		return nil, kernels.Errorf(kernels.TooLarge, "vocab_size is %d, and the limit for a step on a GPU is %d",
			config.Vocab, stepMaxVocab)
	}
	s := &slots{gpu: g, config: config, memories: make([]slotMemory, config.Slots), uploader: uploader{gpu: g}}
	s.launcher.open(g)
	if err := g.context.run(s.open); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// open leaves every record zero, which is a slot that was never started.
func (s *slots) open() (err error) {
	g := s.gpu
	bytes := s.config.Slots * int(unsafe.Sizeof(slotRecord{}))
	s.records, err = s.allocate(bytes)
	if err != nil {
		return err
	}
	if err := g.call(g.fill, uintptr(s.records), 0, uintptr(bytes), g.transfers); err != nil {
		return err
	}
	// This waits for that too.
	return s.launcher.reserve(s.config.Vocab, s.config.MaxDrafts, g.transfers)
}

func (s *slots) allocate(bytes int) (addr uint64, err error) {
	if err := s.gpu.call(s.gpu.alloc, uintptr(unsafe.Pointer(&addr)), uintptr(bytes)); err != nil {
		return 0, err
	}
	s.allocations = append(s.allocations, addr)
	return addr, nil
}

func (s *slots) recordAddr(slot int) uint64 {
	return s.records + uint64(slot)*uint64(unsafe.Sizeof(slotRecord{}))
}

func (s *slots) grid() stepGrid {
	return stepGrid{slots: s.records, slotCount: uint32(s.config.Slots), maxDrafts: uint32(s.config.MaxDrafts)}
}

func arrayOf(a *step.Array) stepArray {
	rowBytes := a.Stride * int64(a.Type.Size())
	return stepArray{addr: a.Addr, rowBytes: rowBytes, rows: uint32(a.Rows), width: uint32(a.Width), element: a.Type}
}

// Verify implements [step.Slots].
func (s *slots) Verify(call *step.Verify, stream step.Stream) error {
	s.verifying = verifyCall{
		grid:              s.grid(),
		draftLayout:       call.DraftLayout,
		draftRowLayout:    call.DraftRowLayout,
		draftRowsPerSlot:  uint32(call.DraftRowsPerSlot),
		draftRowsAreProbs: call.DraftRowsAreProbs,

		slots:        arrayOf(&call.Slots),
		draftCounts:  arrayOf(&call.DraftCounts),
		rowStarts:    arrayOf(&call.RowStarts),
		drafts:       arrayOf(&call.Drafts),
		parents:      arrayOf(&call.Parents),
		logits:       arrayOf(&call.Logits),
		mask:         arrayOf(&call.Mask),
		draftRows:    arrayOf(&call.DraftRows),
		hasDraftRows: arrayOf(&call.HasDraftRows),
		commit:       arrayOf(&call.Commit),

		tokens:         arrayOf(&call.Tokens),
		counts:         arrayOf(&call.Counts),
		errors:         arrayOf(&call.Errors),
		path:           arrayOf(&call.Path),
		finish:         arrayOf(&call.Finish),
		logprobs:       arrayOf(&call.Logprobs),
		ranks:          arrayOf(&call.Ranks),
		topTokens:      arrayOf(&call.TopTokens),
		topLogprobs:    arrayOf(&call.TopLogprobs),
		chosenLogprobs: arrayOf(&call.ChosenLogprobs),
	}
	if call.Mask.Present() && call.Mask.Width == 0 {
		// A mask without words forbids every token. It may have no address, and that would allow them all.
		s.verifying.mask.addr = s.records
	}
	rounds := int(call.Slots.Rows)
	sizes := stepSizes{
		rounds:       rounds,
		vocab:        s.config.Vocab,
		rows:         max(1, min(ceilDiv(int(call.Logits.Rows), rounds), s.config.MaxDrafts+1)),
		hasDraftRows: call.DraftRows.Present(),
		hasTrees:     call.Parents.Present(),
		hasReports:   call.Logprobs.Present(),
	}
	return s.launch(s.gpu.step.verify, &s.verifying.grid, sizes, stream)
}

// Draft implements [step.Slots].
func (s *slots) Draft(call *step.Draft, stream step.Stream) error {
	s.drafting = draftCall{
		grid:          s.grid(),
		slots:         arrayOf(&call.Slots),
		logits:        arrayOf(&call.Logits),
		earlier:       arrayOf(&call.Earlier),
		earlierCounts: arrayOf(&call.EarlierCounts),
		parents:       arrayOf(&call.Parents),
		tokens:        arrayOf(&call.Tokens),
		errors:        arrayOf(&call.Errors),
	}
	sizes := stepSizes{rounds: int(call.Slots.Rows), vocab: s.config.Vocab, rows: 1}
	return s.launch(s.gpu.step.draft, &s.drafting.grid, sizes, stream)
}

func (s *slots) launch(kernel stepKernel, grid *stepGrid, sizes stepSizes, stream step.Stream) error {
	return s.gpu.context.run(func() error { return s.launcher.launch(kernel, grid, sizes, uintptr(stream)) })
}

// Generator implements [step.Slots].
func (s *slots) Generator(slot int, stream step.Stream) (kernels.Generator, error) {
	g := s.gpu
	record := &s.record[0]
	err := g.context.run(func() error {
		from := uintptr(s.recordAddr(slot))
		return cmp.Or(
			g.call(g.download, uintptr(unsafe.Pointer(record)), from, unsafe.Sizeof(*record), uintptr(stream)),
			g.call(g.waitStream, uintptr(stream)),
		)
	})
	if err != nil {
		return kernels.Generator{}, err
	}
	if record.vocab == 0 {
		return kernels.Generator{}, kernels.Errorf(kernels.UnknownRequest, "slot %d was never started", slot)
	}
	return record.generator, nil
}

// Close implements [step.Slots]. It waits for the whole card, since a graph may have been replayed on any stream.
func (s *slots) Close() error {
	g := s.gpu
	return g.context.run(func() error {
		err := errors.Join(g.call(g.waitContext), s.launcher.close(), s.uploader.close())
		for _, addr := range s.allocations {
			err = errors.Join(err, g.call(g.free, uintptr(addr)))
		}
		s.allocations = nil
		return err
	})
}
