package cuda

import (
	"errors"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// wholeFeatures leaves out draft_id_map, whose table is too large to send with every round.
const wholeFeatures = stepFeatures &^ plan.DraftIDMap

const (
	// partRounds is the most rounds in one launch, and about fills a large card. Smaller launches would let the card
	// start sooner, but each lasts as long as its longest round, and that loses more.
	partRounds = 256
	// shortListBytes is the longest list that travels among a launch's inputs. A longer one is staged like a host row.
	shortListBytes = 256
	// inputBytes holds the inputs of the largest launch: 56 bytes for each row, and under 4 KiB more for each round.
	inputBytes = partRounds * (56*(step.MaxTreeDrafts+1) + 4<<10)
)

// rowTable is the element type of an array whose rows lie anywhere, each described by a tableRow.
const rowTable = step.Int64 + 1

// tableRow is Row in kernels/cuda/step/launch.cuh.
type tableRow struct {
	addr  uint64
	width uint32
	dtype uint32
}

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

	// records holds the slots of the next launch, and inputs all else that it reads but rows and long lists.
	records []slotRecord
	inputs  []byte
	// inputsAddr is where the inputs are copied to. Launches can share it, as they run in order.
	inputsAddr uint64
	uploadArgs [4]uintptr
	// slotNumbers counts from 0.
	slotNumbers [partRounds]int32

	verifying wholeVerifying
	drafting  wholeDrafting
}

func (w *wholeRunner) open(s *stream) (err error) {
	w.stream = s
	w.launcher.open(s.gpu)
	// The packer holds pointers into a record, so the records must never move.
	w.records = make([]slotRecord, 0, partRounds)
	for i := range w.slotNumbers {
		w.slotNumbers[i] = int32(i)
	}
	w.inputsAddr, err = s.Alloc(inputBytes)
	return err
}

func (w *wholeRunner) close() error {
	if w.stream == nil {
		return nil
	}
	err := errors.Join(w.launcher.close(), w.stream.release(w.stream.free, uintptr(w.inputsAddr)))
	for i := range w.verifying.parts {
		err = errors.Join(err, w.stream.freeMapped(&w.verifying.parts[i].results))
	}
	return err
}

// inTurns calls run until it has come to the end of count items. A turn returns where it stopped, once all its
// results are in, and its host rows then leave the card. It returns the indices that are left to the rules.
func (w *wholeRunner) inTurns(count int, run func(first int) (next int, err error)) ([]int, error) {
	w.left = w.left[:0]
	for first := 0; first < count; {
		w.discardInputs()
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

func (w *wholeRunner) discardInputs() {
	w.records = w.records[:0]
	w.inputs = w.inputs[:0]
}

// addInput returns the address that data will have on the card, which is a multiple of 16.
func (w *wholeRunner) addInput(data []byte) uint64 {
	var padding [16]byte
	addr := w.inputsAddr + uint64(len(w.inputs))
	w.inputs = append(w.inputs, data...)
	w.inputs = append(w.inputs, padding[:-len(data)&15]...)
	return addr
}

// addVector adds a vector to the inputs.
func addVector[T any](w *wholeRunner, element step.Type, entries []T) stepArray {
	rowBytes := int64(unsafe.Sizeof(entries[0]))
	return stepArray{addr: w.addInput(staging.Bytes(entries)), rowBytes: rowBytes, rows: uint32(len(entries)), width: 1, element: element}
}

// addSlot gives the next round of the launch its request.
func (w *wholeRunner) addSlot(request *kernels.Request, settings *plan.Settings, vocab int) {
	w.records = w.records[:len(w.records)+1]
	for _, list := range w.packer.pack(&w.records[len(w.records)-1], request, settings, vocab) {
		if len(list.data) <= shortListBytes {
			*list.addr = w.addInput(list.data)
		} else {
			*list.addr = w.stream.area.Place(list.data, 8)
		}
	}
}

// extend lengthens a slice by so many zeros, and returns those.
func extend[T any](entries *[]T, count int) []T {
	length := len(*entries)
	*entries = append(*entries, make([]T, count)...)
	return (*entries)[length:]
}

// locate describes up to limit elements of a dense row, and starts to copy it if it is on the host.
// It is quickest for a row on the card that has the type of the last, which it updates.
func (w *wholeRunner) locate(entry *tableRow, row *kernels.Row, limit int, dtype *kernels.DType) {
	addr, length := row.AddrOn(w.stream.name, *dtype)
	if addr == 0 {
		addr = w.stream.area.Locate(row)
		length = row.Len()
		*dtype = row.Type()
	}
	entry.addr = addr
	entry.width = uint32(min(length, limit))
	entry.dtype = uint32(*dtype)
}

// launch sends the inputs, and enqueues a kernel whose parameter starts with this grid.
func (w *wholeRunner) launch(kernel stepKernel, grid *stepGrid, sizes stepSizes, maxDrafts int) error {
	s := w.stream
	*grid = stepGrid{
		slots:     w.addInput(staging.Bytes(w.records)),
		slotCount: uint32(len(w.records)),
		maxDrafts: uint32(maxDrafts),
		hostPolls: true,
	}
	if err := w.launcher.reserve(sizes.vocab, maxDrafts, s.id[0]); err != nil {
		return err
	}
	if err := s.area.Flush(); err != nil {
		return err
	}
	// The driver has read pageable memory by the time that it returns, so the slice can be filled again at once.
	w.uploadArgs = [...]uintptr{uintptr(w.inputsAddr), uintptr(unsafe.Pointer(&w.inputs[0])), uintptr(len(w.inputs)), s.id[0]}
	if err := s.check(s.upload.name, s.upload.status(w.uploadArgs[:])); err != nil {
		return err
	}
	w.discardInputs()
	return w.launcher.launch(kernel, grid, sizes, s.id[0])
}

// codesIn is the array of a launch's error codes. Each takes the low half of a word, which is pending until then.
func codesIn(words mapped) stepArray {
	words.markPending()
	return stepArray{addr: words.addr, rowBytes: 8, rows: uint32(len(words.words)), width: 1, element: step.Int32}
}

func succeeded(codeWord uint64) bool { return step.Code(codeWord) == step.OK }
