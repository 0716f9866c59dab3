// Package mapped maps a file into memory for as long as any part of it is in use.
package mapped

import (
	"fmt"
	"os"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/memory"
	"golang.org/x/sys/unix"
)

// evictBytes is how much is released before its pages leave the process. One call then serves many small batches.
const evictBytes = 8 << 20

// File is a read-only mapping. It is safe for concurrent use.
type File struct {
	data []byte

	mu    sync.Mutex
	users int
	// The parts released since the last eviction add up to released, and lie from low to high.
	released, low, high int
}

// Map maps the first size bytes of a file, which may be closed afterwards.
func Map(file *os.File, size int64) (*File, error) {
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("cannot map the file into memory: %w", err)
	}
	return &File{data: data, users: 1, low: len(data)}, nil
}

// Bytes returns the whole file, valid until Close.
func (f *File) Bytes() []byte { return f.data }

// Buffer returns a part of the file, which keeps the mapping alive until it is released.
func (f *File) Buffer(offset, length int) *memory.Buffer {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users++
	return memory.NewBufferWithAllocator(f.data[offset:offset+length:offset+length], &part{file: f, offset: offset})
}

// Close unmaps the file once every buffer is released. Call it once.
func (f *File) Close() error { return f.release(len(f.data), 0) }

func (f *File) release(offset, length int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	if f.users == 0 {
		return unix.Munmap(f.data)
	}
	if length > 0 {
		f.released += length
		f.low = min(f.low, offset)
		f.high = max(f.high, offset+length)
	}
	if f.released < evictBytes {
		return nil
	}
	// The range may take in parts that are still in use. They only fault in again from the page cache.
	span := f.data[f.low&^(os.Getpagesize()-1) : f.high]
	f.released = 0
	f.low = len(f.data)
	f.high = 0
	return unix.Madvise(span, unix.MADV_DONTNEED)
}

// part is the allocator of one buffer, which is how Arrow reports its last release.
type part struct {
	memory.Allocator
	file   *File
	offset int
}

func (p *part) Free(data []byte) { _ = p.file.release(p.offset, len(data)) }
