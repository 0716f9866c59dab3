package ascend

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
)

// bounceBytes is the pinned memory through which host rows pass, and leastResultBytes the first room for results.
const bounceBytes, leastResultBytes = 16 << 20, 1 << 20

// stream runs copies and kernels in order. Its methods need the context to be current.
type stream struct {
	*npu
	id     uintptr
	area   *staging.Area
	bounce []byte
	// results is device memory that kernels write, and fetched is its pinned twin.
	results uint64
	fetched []byte
}

func (s *stream) open(n *npu) (err error) {
	s.npu = n
	if err := s.call(s.createStream, uintptr(unsafe.Pointer(&s.id))); err != nil {
		return err
	}
	if s.bounce, err = s.allocPinned(bounceBytes); err != nil {
		return err
	}
	s.area = staging.New(s, s.bounce, uint64(hostAddr(s.bounce)))
	return s.reserve(leastResultBytes)
}

func hostAddr(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func (s *stream) allocPinned(bytes int) ([]byte, error) {
	var start *byte
	if err := s.call(s.mallocHost, uintptr(unsafe.Pointer(&start)), uintptr(bytes)); err != nil {
		return nil, err
	}
	return unsafe.Slice(start, bytes), nil
}

// release frees a resource, unless it was never made. ACL does not wait for the stream first.
func (s *stream) release(with function, resource uintptr) error {
	if resource == 0 {
		return nil
	}
	return s.call(with, resource)
}

func (s *stream) freeResults() error {
	results, fetched := s.results, s.fetched
	s.results, s.fetched = 0, nil
	return errors.Join(s.release(s.free, uintptr(results)), s.release(s.freeHost, hostAddr(fetched)))
}

func (s *stream) close() (err error) {
	if s.id == 0 {
		return nil
	}
	_ = s.Wait() // A failure has been reported by the call that met it.
	if s.area != nil {
		err = s.area.Reset(0)
	}
	return errors.Join(err, s.freeResults(), s.release(s.freeHost, hostAddr(s.bounce)), s.call(s.destroyStream, s.id))
}

// reserve makes room for a kernel's results. No kernel is under way between launches, so the old room can go.
func (s *stream) reserve(bytes int) (err error) {
	if bytes <= len(s.fetched) {
		return nil
	}
	if err = s.freeResults(); err == nil {
		s.results, err = s.Alloc(2 * bytes)
	}
	if err == nil {
		s.fetched, err = s.allocPinned(2 * bytes)
	}
	return err
}

// run launches a kernel whose first arguments are its records and its results, and returns so many words of those.
// They stay valid until the next launch.
func (s *stream) run(launcher function, items int, records []byte, resultWords int, args ...uintptr) ([]uint32, error) {
	addr := s.area.Place(records, 8)
	if err := cmp.Or(s.reserve(4*resultWords), s.area.Flush()); err != nil {
		return nil, err
	}
	args = append([]uintptr{uintptr(s.chip.blocks(items)), s.id, uintptr(addr), uintptr(s.results)}, args...)
	if err := s.launch(launcher, args...); err != nil {
		return nil, err
	}
	err := s.download(s.fetched[:4*resultWords], s.results)
	return unsafe.Slice((*uint32)(unsafe.Pointer(&s.fetched[0])), resultWords), err
}

// download fills pinned memory once the stream's work is done.
func (s *stream) download(pinned []byte, addr uint64) error {
	size := uintptr(len(pinned))
	return cmp.Or(s.call(s.copyAsync, hostAddr(pinned), size, uintptr(addr), size, deviceToHost, s.id), s.Wait())
}

// Wait returns once the stream is idle.
func (s *stream) Wait() error { return s.call(s.waitStream, s.id) }

// Pinned is false, as ACL copies quickly only from memory that it allocated.
func (s *stream) Pinned([]byte) (uint64, bool) { return 0, false }

// Start joins copies that lie end to end, as each is a call.
func (s *stream) Start(copies []staging.Copy) error {
	for len(copies) > 0 {
		c := copies[0]
		for copies = copies[1:]; len(copies) > 0 && copies[0].To == c.To+c.Bytes && copies[0].From == c.From+c.Bytes; copies = copies[1:] {
			c.Bytes += copies[0].Bytes
		}
		if err := s.call(s.copyAsync, uintptr(c.To), uintptr(c.Bytes), uintptr(c.From), uintptr(c.Bytes), hostToDevice, s.id); err != nil {
			return err
		}
	}
	return nil
}
