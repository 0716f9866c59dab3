// Package staging places host rows, masks and edit lists in an accelerator's
// memory for the length of one call. It knows nothing of any one driver.
package staging

import (
	"errors"
	"unsafe"
)

const (
	// Align is what placed data is aligned to, unless it is copied directly from pinned memory.
	Align = 16
	// blockBytes is the least device memory taken at a time.
	blockBytes = 4 << 20
	// copyBytes is the longest single copy, so that a device can run many at once.
	copyBytes = 32 << 10
	// flushBytes is how much gathers before the device starts on it, while the host goes on.
	flushBytes = 1 << 20
)

// Copy is a transfer from pinned host memory. To and From are equal modulo [Align].
type Copy struct{ To, From, Bytes uint64 }

// Link is what an [Area] needs of a device.
type Link interface {
	// Alloc returns device memory that is aligned to [Align].
	Alloc(bytes int) (addr uint64, err error)
	Free(addr uint64) error
	// Pinned returns the address at which the device reads this host memory, if it can.
	Pinned(data []byte) (addr uint64, ok bool)
	// Start begins copies, which end before any work that is started later. It does not keep the slice.
	Start(copies []Copy) error
	// Wait returns once all the work that was started has ended.
	Wait() error
}

// Area is the device memory that holds one call's host data. It serves one goroutine at a time.
type Area struct {
	link Link
	// bounce is pinned memory through which other host memory passes.
	bounce     []byte
	bounceAddr uint64
	bounced    int

	blocks []block
	// filling indexes the block in use, of which used bytes are taken.
	filling, used int
	placed        int
	shared        map[extent]uint64
	pending       []Copy
	pendingBytes  int
	err           error
}

type block struct {
	addr  uint64
	bytes int
}

type extent struct {
	start *byte
	bytes int
}

// New returns an empty area. Bounce is pinned memory, at bounceAddr for the
// device; its address and length are multiples of [Align].
func New(link Link, bounce []byte, bounceAddr uint64) *Area {
	return &Area{link: link, bounce: bounce, bounceAddr: bounceAddr, shared: map[extent]uint64{}}
}

// Bytes views the memory of a slice whose elements hold no pointers.
func Bytes[T any](list []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), len(list)*int(unsafe.Sizeof(list[0])))
}

// Share is [Area.Place] for data that stays unchanged until [Area.Reset]. It is copied only the first time.
func (a *Area) Share(data []byte, elementSize int) uint64 {
	key := extent{start: unsafe.SliceData(data), bytes: len(data)}
	addr, found := a.shared[key]
	if !found || addr%uint64(elementSize) != 0 {
		addr = a.Place(data, elementSize)
		a.shared[key] = addr
	}
	return addr
}

// Place returns the device address that will hold data after the next
// [Area.Flush], which also reports any failure. The address is a multiple of
// elementSize, or 0 for no data.
func (a *Area) Place(data []byte, elementSize int) uint64 {
	if len(data) == 0 {
		return 0
	}
	a.placed += len(data)
	from, pinned := a.link.Pinned(data)
	if pinned && from%uint64(elementSize) == 0 {
		skew := from % Align
		addr := a.take(int(skew)+len(data)) + skew
		a.queue(addr, from, len(data))
		return addr
	}
	addr := a.take(len(data))
	for done := 0; done < len(data) && a.err == nil; {
		if a.bounced == len(a.bounce) {
			a.err = errors.Join(a.Flush(), a.link.Wait())
			a.bounced = 0
		}
		n := copy(a.bounce[a.bounced:], data[done:])
		a.queue(addr+uint64(done), a.bounceAddr+uint64(a.bounced), n)
		a.bounced += Aligned(n)
		done += n
	}
	return addr
}

// Placed returns the bytes that were placed since [Area.Reset].
func (a *Area) Placed() int { return a.placed }

// Aligned rounds a size up to a multiple of [Align].
func Aligned(bytes int) int { return (bytes + Align - 1) &^ (Align - 1) }

// take returns room in the first block that has enough, and adds a block if none has.
func (a *Area) take(bytes int) uint64 {
	for a.err == nil {
		if a.filling == len(a.blocks) {
			fresh := block{bytes: max(blockBytes, Aligned(bytes))}
			fresh.addr, a.err = a.link.Alloc(fresh.bytes)
			if a.err != nil {
				break
			}
			a.blocks = append(a.blocks, fresh)
		}
		current := a.blocks[a.filling]
		if bytes <= current.bytes-a.used {
			addr := current.addr + uint64(a.used)
			a.used += Aligned(bytes)
			return addr
		}
		a.filling++
		a.used = 0
	}
	return 0
}

func (a *Area) queue(to, from uint64, bytes int) {
	for done := 0; done < bytes; done += copyBytes {
		part := Copy{To: to + uint64(done), From: from + uint64(done), Bytes: uint64(min(copyBytes, bytes-done))}
		a.pending = append(a.pending, part)
	}
	a.pendingBytes += bytes
	if a.pendingBytes >= flushBytes {
		a.err = a.Flush()
	}
}

// Flush starts the copies that are still waiting, and returns the first failure since [Area.Reset].
func (a *Area) Flush() error {
	if a.err == nil && len(a.pending) > 0 {
		a.err = a.link.Start(a.pending)
	}
	a.pending = a.pending[:0]
	a.pendingBytes = 0
	return a.err
}

// Reset forgets all that was placed, and frees the device memory beyond
// keepBytes. No work that uses the area may be under way.
func (a *Area) Reset(keepBytes int) (err error) {
	clear(a.shared)
	*a = Area{link: a.link, bounce: a.bounce, bounceAddr: a.bounceAddr, blocks: a.blocks, shared: a.shared, pending: a.pending[:0]}
	kept := a.blocks[:0]
	for _, b := range a.blocks {
		if b.bytes <= keepBytes {
			kept = append(kept, b)
			keepBytes -= b.bytes
		} else {
			err = errors.Join(err, a.link.Free(b.addr))
		}
	}
	a.blocks = kept
	return err
}
