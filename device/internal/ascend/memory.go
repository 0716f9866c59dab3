package ascend

import (
	"errors"
	"unsafe"
)

// Alloc, Free, Write and Read implement [backend.Memory]. The other methods in this file need the context to be current.

func (n *npu) Alloc(bytes int) (addr uint64, err error) {
	err = n.inContext(func() error {
		return n.call(n.malloc, uintptr(unsafe.Pointer(&addr)), uintptr(bytes), hugePagesFirst)
	})
	return addr, err
}

// Free does not wait for any stream. An address of 0 is memory that was never allocated.
func (n *npu) Free(addr uint64) error {
	if addr == 0 {
		return nil
	}
	return n.inContext(func() error { return n.call(n.free, uintptr(addr)) })
}

func (n *npu) Write(addr uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	bytes := uintptr(len(data))
	return n.inContext(func() error {
		return n.call(n.copy, uintptr(addr), bytes, uintptr(unsafe.Pointer(&data[0])), bytes, hostToDevice)
	})
}

func (n *npu) Read(data []byte, addr uint64) error {
	if len(data) == 0 {
		return nil
	}
	bytes := uintptr(len(data))
	return n.inContext(func() error {
		return n.call(n.copy, uintptr(unsafe.Pointer(&data[0])), bytes, uintptr(addr), bytes, deviceToHost)
	})
}

// allocPinned returns host memory that ACL can copy without blocking. Go does not move or collect it.
func (n *npu) allocPinned(bytes int) ([]byte, error) {
	var start *byte
	if err := n.call(n.mallocHost, uintptr(unsafe.Pointer(&start)), uintptr(bytes)); err != nil {
		return nil, err
	}
	return unsafe.Slice(start, bytes), nil
}

func (n *npu) freePinned(pinned []byte) error {
	if pinned == nil {
		return nil
	}
	return n.call(n.freeHost, hostAddr(pinned))
}

func hostAddr(pinned []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(pinned))) }

// arena is device memory that is handed out from its start, and taken back all at once.
type arena struct {
	addr        uint64
	bytes, used int
}

// restart takes all back, and makes sure of room for so many bytes. No work that uses the arena may be under way.
func (a *arena) restart(n *npu, bytes int) error {
	a.used = 0
	if bytes <= a.bytes {
		return nil
	}
	if err := a.free(n); err != nil {
		return err
	}
	// Room to spare keeps a slowly growing batch from allocating each time.
	bytes += bytes / 2
	addr, err := n.Alloc(bytes)
	if err != nil {
		return err
	}
	*a = arena{addr: addr, bytes: bytes}
	return nil
}

// take returns the address of so many bytes, which are a multiple of 8.
func (a *arena) take(bytes int) uint64 {
	addr := a.addr + uint64(a.used)
	a.used += bytes
	return addr
}

func (a *arena) free(n *npu) error {
	addr := a.addr
	*a = arena{}
	return n.Free(addr)
}

// mirror is an arena with a twin in pinned memory, for records that cross between host and device in one copy.
type mirror struct {
	arena
	pinned []byte
}

func (m *mirror) restart(n *npu, bytes int) error {
	if err := m.arena.restart(n, bytes); err != nil || len(m.pinned) >= m.bytes {
		return err
	}
	err := n.freePinned(m.pinned)
	m.pinned = nil
	if err == nil {
		m.pinned, err = n.allocPinned(m.bytes)
	}
	return err
}

func (m *mirror) free(n *npu) error {
	pinned := m.pinned
	m.pinned = nil
	return errors.Join(m.arena.free(n), n.freePinned(pinned))
}

// twinOf returns the pinned twins of so many records that were taken at a device address.
func twinOf[Record any](m *mirror, addr uint64, count int) []Record {
	bytes := m.pinned[addr-m.addr:][:count*sizeOf[Record]()]
	return unsafe.Slice((*Record)(unsafe.Pointer(unsafe.SliceData(bytes))), count)
}
