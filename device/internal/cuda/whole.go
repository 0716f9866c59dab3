package cuda

import (
	"errors"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// wholeFeatures leaves out draft_id_map, whose table is too large to send with every round.
const wholeFeatures = stepFeatures &^ plan.DraftIDMap

// partRounds is the most rounds in one launch, and about fills a large card.
const partRounds = 256

// wholeRunner makes a synchronous call out of the step kernels. The requests are the caller's, so each round gets a
// slot that lasts for one launch, and to which nothing is committed. The kernels write their results straight to
// host memory, where the host spins on them. Its methods need the context to be current.
type wholeRunner struct {
	// stream is the row operations' too.
	stream   *stream
	launcher stepLauncher
	packer   slotPacker
	// left indexes what the current call leaves to the rules.
	left []int

	// slotNumbers counts from 0.
	slotNumbers [partRounds]int32

	verifying wholeVerifying
	drafting  wholeDrafting
}

func (w *wholeRunner) open(s *stream) error {
	w.stream = s
	w.launcher.open(s.gpu)
	for i := range w.slotNumbers {
		w.slotNumbers[i] = int32(i)
	}
	return w.verifying.lanes.open(s)
}

func (w *wholeRunner) close() error {
	if w.stream == nil {
		return nil
	}
	g := w.stream.gpu
	err := errors.Join(w.verifying.lanes.close(), w.launcher.close(), w.drafting.inputs.close(g))
	for i := range w.verifying.parts {
		p := &w.verifying.parts[i]
		err = errors.Join(err, p.inputs.close(g), g.freeMapped(&p.results))
	}
	return err
}

// inTurns calls run until it has come to the end of count items. A turn returns where it stopped, once all its
// results are in, and its host rows then leave the card. It returns the indices that are left to the rules.
func (w *wholeRunner) inTurns(count int, run func(first int) (next int, err error)) ([]int, error) {
	w.left = w.left[:0]
	for first := 0; first < count; {
		left := len(w.left)
		next := first
		faulted, err := w.stream.area.Use(func() (err error) {
			next, err = run(first)
			return err
		})
		if err != nil {
			return nil, err
		}
		if faulted {
			// Some row's host memory has gone, and the rules find out whose.
			w.left = w.left[:left]
			for ; next < count; next++ {
				w.left = append(w.left, next)
			}
		}
		first = next
	}
	return w.left, nil
}

// addSlot gives the next round of a launch its request.
func (w *wholeRunner) addSlot(in *inputs, request *kernels.Request, settings *plan.Settings, vocab int) {
	for _, list := range w.packer.pack(in.addSlot(), request, settings, vocab) {
		if len(list.data) <= shortListBytes {
			*list.addr = in.addList(list.data)
		} else {
			*list.addr = w.stream.area.Place(list.data, 8)
		}
	}
}

// launch sends the inputs on a stream, and enqueues a kernel whose parameter starts with this grid.
func (w *wholeRunner) launch(kernel stepKernel, grid *stepGrid, in *inputs, sizes stepSizes, maxDrafts int, stream uintptr) error {
	s := w.stream
	*grid = stepGrid{slots: in.slotsAddr(), slotCount: uint32(in.slots), maxDrafts: uint32(maxDrafts), hostPolls: true}
	if err := w.launcher.reserve(sizes.vocab, maxDrafts, s.id[0]); err != nil {
		return err
	}
	if err := s.area.Flush(); err != nil {
		return err
	}
	if err := in.upload(s.gpu, stream); err != nil {
		return err
	}
	return w.launcher.launch(kernel, grid, sizes, stream)
}

// answersIn is the array of a launch's answers. Each word is pending until its answer comes.
func answersIn(words mapped) stepArray {
	words.markPending()
	return stepArray{addr: words.addr, rowBytes: 8, rows: uint32(len(words.words)), width: 1, element: step.Int64}
}
