package cuda

import (
	"errors"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/step"
)

const (
	// shortListBytes is the longest list that travels among a launch's inputs. A longer one is staged like a host row.
	shortListBytes = 256
	// listBytes holds the short lists of a launch. A slot has eight lists.
	listBytes = partRounds * 8 * shortListBytes
	// partRows is the most rows in one launch, each of which takes 56 bytes of its vectors.
	partRows = 16 << 10
	// inputBytes also has room for the slots, and for the vectors that have an entry for each round.
	inputBytes = listBytes + partRounds*(int(unsafe.Sizeof(slotRecord{}))+64) + 56*partRows
)

// inputs is all that one launch reads, but for rows and long lists. It is written in pinned memory, and goes to the card
// in one copy. The lists grow down from the first slot, and the slots and then the vectors grow up from there.
type inputs struct {
	pinned mapped
	// addr is where the copy of the pinned memory lies on the card.
	addr uint64
	// The bytes from begin up to end are in use.
	begin, end int
	slots      int
	uploadArgs [4]uintptr
}

// open does nothing the second time.
func (in *inputs) open(g *gpu) (err error) {
	if in.pinned.addr == 0 {
		if in.pinned, err = g.allocMapped(inputBytes / 8); err != nil {
			return err
		}
	}
	if in.addr == 0 {
		in.addr, err = g.Alloc(inputBytes)
	}
	return err
}

func (in *inputs) close(g *gpu) error {
	return errors.Join(g.freeMapped(&in.pinned), g.release(g.free, uintptr(in.addr)))
}

// reset is for when the last copy has ended.
func (in *inputs) reset() {
	in.begin = listBytes
	in.end = listBytes
	in.slots = 0
}

func (in *inputs) bytes() []byte { return staging.Bytes(in.pinned.words) }

func (in *inputs) slotsAddr() uint64 { return in.addr + listBytes }

// addSlot returns a record to be filled in. All slots come before the first vector.
func (in *inputs) addSlot() *slotRecord {
	record := in.bytes()[in.end:][:unsafe.Sizeof(slotRecord{})]
	in.end += len(record)
	in.slots++
	return (*slotRecord)(unsafe.Pointer(&record[0]))
}

// addList returns the address that a short list will have on the card.
func (in *inputs) addList(data []byte) uint64 {
	in.begin -= staging.Aligned(len(data))
	copy(in.bytes()[in.begin:], data)
	return in.addr + uint64(in.begin)
}

func addVector[T any](in *inputs, element step.Type, entries []T) stepArray {
	data := staging.Bytes(entries)
	addr := in.addr + uint64(in.end)
	copy(in.bytes()[in.end:][:len(data)], data)
	in.end += staging.Aligned(len(data))
	return stepArray{addr: addr, rowBytes: int64(unsafe.Sizeof(entries[0])), rows: uint32(len(entries)), width: 1, element: element}
}

// upload enqueues the copy.
func (in *inputs) upload(g *gpu, stream uintptr) error {
	begin := uintptr(in.begin)
	in.uploadArgs = [...]uintptr{uintptr(in.addr) + begin, uintptr(in.pinned.addr) + begin, uintptr(in.end) - begin, stream}
	return g.check(g.upload.name, g.upload.status(in.uploadArgs[:]))
}
