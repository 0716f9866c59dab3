package wire

import (
	"math/bits"
	"sync"
)

// Pool reuses buffers for Arrow and for gRPC and, unlike their own, does not zero them.
// They are aligned to 64 bytes. The collector takes those that lie idle.
type Pool struct {
	classes [64 * stepsPerDoubling]sync.Pool
}

const (
	stepsPerDoubling = 4
	// leastBytes keeps every class a multiple of 64, which Go's allocator then aligns to 64.
	leastBytes = 512
)

// class rounds a size up by at most a quarter.
func class(size int) (index, capacity int) {
	last := max(size, leastBytes) - 1
	shift := bits.Len(uint(last)) - bits.Len(stepsPerDoubling)
	steps := last>>shift + 1
	return shift*stepsPerDoubling + steps, steps << shift
}

// Allocate implements memory.Allocator.
func (p *Pool) Allocate(size int) []byte { return *p.Get(size) }

// Reallocate implements memory.Allocator.
func (p *Pool) Reallocate(size int, old []byte) []byte {
	buffer := p.Allocate(size)
	copy(buffer, old)
	p.Free(old)
	return buffer
}

// Free implements memory.Allocator.
func (p *Pool) Free(buffer []byte) { p.Put(&buffer) }

// Get implements gRPC's mem.BufferPool.
func (p *Pool) Get(size int) *[]byte {
	index, capacity := class(size)
	if buffer, ok := p.classes[index].Get().(*[]byte); ok {
		*buffer = (*buffer)[:size]
		return buffer
	}
	return new(make([]byte, size, capacity))
}

// Put implements gRPC's mem.BufferPool.
func (p *Pool) Put(buffer *[]byte) {
	if index, capacity := class(cap(*buffer)); capacity == cap(*buffer) {
		p.classes[index].Put(buffer)
	}
}
