package cuda

import (
	"errors"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
)

const (
	warpThreads = 32
	maxThreads  = 1024
)

// pending is in each result word until the kernel has written it.
const pending = ^uint64(0)

// A kernel that fails writes nothing, so after so many looks at pending results the driver is asked.
const pollsPerQuery = 1 << 16

// stream launches kernels in order, and allocates nothing to do so. Its methods need the context to be current.
type stream struct {
	*gpu
	// id holds the handle, as the argument list of a call. queried is such a list too.
	id, queried [1]uintptr
	launcher    launcher
	// mailbox is host memory in which kernels find their jobs and leave their
	// results. Its first taken words may be in use by the device.
	mailbox mapped
	taken   int

	// area holds the host data of this stream's launches. Pageable data reaches it through bounce.
	area   *staging.Area
	bounce mapped
	// copies is the parameter of the kernel that fills the area.
	copies uint64
}

func (s *stream) open(g *gpu, bounceBytes int) (err error) {
	s.gpu = g
	s.launcher.driver = g.driver
	if err := g.call(g.createStream, uintptr(unsafe.Pointer(&s.id[0])), streamNonBlocking); err != nil {
		return err
	}
	s.bounce, err = g.allocMapped(bounceBytes / 8)
	s.area = staging.New(s, staging.Bytes(s.bounce.words), s.bounce.addr)
	return err
}

func (s *stream) close() error {
	if s.area == nil {
		return nil
	}
	return errors.Join(
		s.Wait(),
		s.area.Reset(0),
		s.freeMapped(&s.bounce),
		s.freeMapped(&s.mailbox),
		s.release(s.destroyStream, s.id[0]),
	)
}

// enqueue launches a kernel of one parameter, which the driver copies before it returns.
func (s *stream) enqueue(kernel uintptr, shape launchShape, parameter unsafe.Pointer) error {
	return s.launcher.launch(kernel, s.id[0], shape, parameter)
}

// Wait returns once the stream is idle.
func (s *stream) Wait() error {
	s.freeMailbox()
	return s.check(s.waitStream.name, s.waitStream.status(s.id[:]))
}

// post puts a launch's records in the mailbox, and after them its pending results.
func (s *stream) post(records []byte, resultWords int) (recordsAddr uint64, results mapped, err error) {
	recordWords := ceilDiv(len(records), 8)
	room, err := s.take(recordWords + resultWords)
	if err != nil {
		return 0, mapped{}, err
	}
	copy(staging.Bytes(room.words), records)
	results = room.from(recordWords)
	results.markPending()
	return room.addr, results, nil
}

// take returns words of the mailbox that no launch under way is using.
func (s *stream) take(words int) (room mapped, err error) {
	const (
		leastWords = 1 << 16
		// lineWords keeps two launches out of one line of the cache.
		lineWords = 16
	)
	if s.taken+words > len(s.mailbox.words) {
		if err := s.Wait(); err != nil {
			return mapped{}, err
		}
	}
	if words > len(s.mailbox.words) {
		if err := s.freeMapped(&s.mailbox); err != nil {
			return mapped{}, err
		}
		s.mailbox, err = s.allocMapped(max(leastWords, 2*words))
		if err != nil {
			return mapped{}, err
		}
	}
	room = s.mailbox.from(s.taken)
	room.words = room.words[:words]
	s.taken += ceilDiv(words, lineWords) * lineWords
	return room, nil
}

// await spins until the last launch has written all its results, which is
// sooner than the driver would report its end. That frees the mailbox, though
// the results stay until the next post.
func (s *stream) await(results []uint64) error {
	polls := 0
	for i := range results {
		for atomic.LoadUint64(&results[i]) == pending {
			polls++
			if polls%pollsPerQuery != 0 {
				continue
			}
			if err := s.failure(s.id[0], &results[i]); err != nil {
				return err
			}
		}
	}
	s.freeMailbox()
	return nil
}

// failure asks the driver whether a result will never come from this stream, or from a lane.
func (s *stream) failure(id uintptr, result *uint64) error {
	s.queried[0] = id
	status := s.queryStream.status(s.queried[:])
	if status != 0 && status != errNotReady {
		return s.check(s.queryStream.name, status)
	}
	if status == 0 && atomic.LoadUint64(result) == pending {
		return errors.New("a CUDA kernel ended without its results")
	}
	return nil
}

// freeMailbox is for when no launch that uses it is under way.
func (s *stream) freeMailbox() { s.taken = 0 }

// Start begins copies from pinned memory.
func (s *stream) Start(copies []staging.Copy) (err error) {
	const threadBytes = 64
	s.copies, _, err = s.post(staging.Bytes(copies), 0)
	if err != nil {
		return err
	}
	longest := 0
	for _, c := range copies {
		longest = max(longest, int(c.Bytes))
	}
	return s.enqueue(s.copyIn, launchShape{blocks: len(copies), threads: threadsFor(longest, threadBytes)}, unsafe.Pointer(&s.copies))
}

// threadsFor returns the size of a block, a power of two, in which each thread has about so many items.
func threadsFor(items, each int) int {
	threads := min(max(ceilDiv(items, each), warpThreads), maxThreads)
	return 1 << bits.Len(uint(threads-1))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
