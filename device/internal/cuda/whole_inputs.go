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
	// vectorBytes is what a thread of the kernels copies at once.
	vectorBytes = 16
	// noteBytes come first, and say how far a launch has come with its copy.
	noteBytes = 2 * vectorBytes
	// listBytes holds those, and the short lists of a launch. A slot has eight lists.
	listBytes = noteBytes + partRounds*8*shortListBytes
	// partRows is the most rows in one launch, each of which takes 56 bytes of its vectors.
	partRows = 16 << 10
	// inputBytes also has room for the slots, and for the vectors that have an entry for each round.
	inputBytes = listBytes + partRounds*(int(unsafe.Sizeof(slotRecord{}))+64) + 56*partRows
)

// inputs is all that one launch reads, but for rows and long lists. It is written in pinned memory, and the launch copies it
// to the card. The lists grow down from the first slot, and the slots and then the vectors grow up from there.
type inputs struct {
	pinned mapped
	// addr is where the copy of the pinned memory lies on the card.
	addr uint64
	// The bytes from begin up to end are in use.
	begin, end int
	slots      int
	// launches counts those that have fetched the inputs.
	launches uint64
}

// open does nothing the second time.
func (in *inputs) open(g *gpu) (err error) {
	if in.pinned.addr == 0 {
		if in.pinned, err = g.allocMapped(inputBytes / 8); err != nil {
			return err
		}
	}
	if in.addr != 0 {
		return nil
	}
	addr, err := g.Alloc(inputBytes)
	if err != nil {
		return err
	}
	// Memory that was used before may hold the notes of an earlier launch.
	if err := g.Write(addr, make([]byte, noteBytes)); err != nil {
		return errors.Join(err, g.release(g.free, uintptr(addr)))
	}
	in.addr = addr
	return nil
}

func (in *inputs) close(g *gpu) error {
	return errors.Join(g.freeMapped(&in.pinned), g.release(g.free, uintptr(in.addr)))
}

// reset is for when the last launch has answered.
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

// nextParcel tells a launch what to fetch.
func (in *inputs) nextParcel() parcel {
	in.launches++
	return parcel{
		from:   in.pinned.addr,
		to:     in.addr,
		begin:  uint32(in.begin / vectorBytes),
		end:    uint32(ceilDiv(in.end, vectorBytes)),
		number: in.launches,
	}
}
