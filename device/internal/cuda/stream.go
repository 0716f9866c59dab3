package cuda

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
)

// geometry is the size of a block, and of the cluster of blocks that shares a job.
type geometry struct {
	threads, clusterBlocks int
	// overlapping lets the kernel start before the one ahead of it has ended.
	overlapping bool
}

// stream launches kernels in order. Its methods need the context to be current.
// It holds every argument itself, so that a launch allocates nothing.
type stream struct {
	*gpu
	id [1]uintptr
	// board holds records and results, of which taken words may be in use by the device.
	board mapped
	taken int

	launcher launcher
	copies   records

	// area holds the host data of this stream's launches. Pageable data reaches it through bounce.
	area   *staging.Area
	bounce mapped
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
	return errors.Join(s.Wait(), s.area.Reset(0), s.freeMapped(&s.bounce), s.freeMapped(&s.board), s.release(s.destroyStream, s.id[0]))
}

// enqueue launches a kernel of one parameter, which the driver copies before it returns.
func (s *stream) enqueue(kernel uintptr, clusters int, shape geometry, parameter unsafe.Pointer) error {
	return s.launcher.launch(kernel, s.id[0], launchShape{
		blocks: clusters * shape.clusterBlocks, threads: shape.threads, clusterBlocks: shape.clusterBlocks, overlapping: shape.overlapping,
	}, parameter)
}

// Wait returns once the stream is idle.
func (s *stream) Wait() error {
	s.taken = 0
	return s.check(s.waitStream.name, s.waitStream.status(s.id[:]))
}

// post puts a launch's records where its kernel can read them, and returns its pending results.
func (s *stream) post(to *records, results int, lists ...[]byte) (mapped, error) {
	words := 0
	for _, list := range lists {
		words += len(list) / 8
	}
	posted := 0
	if words > len(to.within) {
		posted = words
	}
	room, err := s.take(posted + results)
	if err != nil {
		return mapped{}, err
	}
	rest := staging.Bytes(to.within[:])
	if to.mapped = 0; posted > 0 {
		to.mapped, rest = room.addr, staging.Bytes(room.words)
	}
	for _, list := range lists {
		rest = rest[copy(rest, list):]
	}
	return expect(mapped{words: room.words[posted:], addr: room.addr + uint64(8*posted)}), nil
}

// expect marks words as results that are yet to come.
func expect(results mapped) mapped {
	for i := range results.words {
		results.words[i] = pending
	}
	return results
}

// take returns words of the board that no launch under way is using.
func (s *stream) take(words int) (room mapped, err error) {
	const leastWords, lineWords = 1 << 16, 16
	if s.taken+words > len(s.board.words) {
		if err := s.Wait(); err != nil {
			return mapped{}, err
		}
	}
	if words > len(s.board.words) {
		if err := s.freeMapped(&s.board); err != nil {
			return mapped{}, err
		}
		if s.board, err = s.allocMapped(max(leastWords, 2*words)); err != nil {
			return mapped{}, err
		}
	}
	room = mapped{words: s.board.words[s.taken:][:words], addr: s.board.addr + uint64(8*s.taken)}
	s.taken += (words + lineWords - 1) &^ (lineWords - 1)
	return room, nil
}

// await spins until the last launch has written all its results, which is
// sooner than the driver would report its end. That frees the board, though
// the results stay until the next post.
func (s *stream) await(results []uint64) error {
	const spinsPerCheck = 1 << 17
	for i, spins := 0, 0; i < len(results); {
		if atomic.LoadUint64(&results[i]) != pending {
			i++
		} else if spins++; spins%spinsPerCheck == 0 {
			switch status := s.queryStream.status(s.id[:]); {
			case status == 0 && atomic.LoadUint64(&results[i]) == pending:
				return errors.New("a CUDA kernel ended without its results")
			case status != 0 && status != errNotReady:
				return s.check(s.queryStream.name, status)
			}
		}
	}
	s.taken = 0
	return nil
}

// Start begins copies from pinned memory.
func (s *stream) Start(copies []staging.Copy) error {
	if _, err := s.post(&s.copies, 0, staging.Bytes(copies)); err != nil {
		return err
	}
	return s.enqueue(s.copyIn, len(copies), geometry{threads: 512, clusterBlocks: 1}, unsafe.Pointer(&s.copies))
}
