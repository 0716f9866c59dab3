// Package slab cuts many small slices from few allocations.
package slab

import "unsafe"

// Reused hands out memory that is valid until Reset. The zero value is ready.
type Reused[T any] struct{ block []T }

// Take returns n elements, which may hold old values.
func (s *Reused[T]) Take(n int) []T {
	if n > cap(s.block)-len(s.block) {
		s.block = make([]T, 0, max(n, 2*cap(s.block)))
	}
	start := len(s.block)
	s.block = s.block[:start+n]
	return s.block[start : start+n : start+n]
}

// Reset makes all the memory free again, and returns the part that was in use, for clearing.
func (s *Reused[T]) Reset() []T {
	used := s.block
	s.block = s.block[:0]
	return used
}

// Kept hands out zeroed memory that is never reused. Its blocks are small, as
// one slice that is kept for long keeps its whole block. The zero value is ready.
type Kept[T any] struct{ free []T }

// Take returns n elements.
func (s *Kept[T]) Take(n int) []T {
	if n > len(s.free) {
		const blockBytes, leastElements = 1024, 16
		block := max(leastElements, blockBytes/int(unsafe.Sizeof(*new(T))))
		if n > block/4 {
			return make([]T, n)
		}
		s.free = make([]T, block)
	}
	taken := s.free[:n:n]
	s.free = s.free[n:]
	return taken
}

// New returns a pointer to a copy of value.
func (s *Kept[T]) New(value T) *T {
	p := &s.Take(1)[0]
	*p = value
	return p
}
