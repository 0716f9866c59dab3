package cuda

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// ipcHandle is a CUipcMemHandle.
type ipcHandle struct{ W0, W1, W2, W3, W4, W5, W6, W7 uint64 }

func hostAddr(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func (g *gpu) Alloc(bytes int) (uint64, error) {
	var addr uint64
	err := g.inContext(func() error { return g.call(g.alloc, uintptr(unsafe.Pointer(&addr)), uintptr(bytes)) })
	return addr, err
}

func (g *gpu) Free(addr uint64) error {
	return g.inContext(func() error { return g.call(g.free, uintptr(addr)) })
}

func (g *gpu) Write(addr uint64, data []byte) error {
	return g.transfer(data, func() error {
		return g.call(g.upload, uintptr(addr), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), g.transfers)
	})
}

func (g *gpu) Read(data []byte, addr uint64) error {
	return g.transfer(data, func() error {
		return g.call(g.download, uintptr(unsafe.Pointer(&data[0])), uintptr(addr), uintptr(len(data)), g.transfers)
	})
}

// transfer waits for the copy, as even the driver's plain one may return before the bytes are there.
func (g *gpu) transfer(data []byte, start func() error) error {
	if len(data) == 0 {
		return nil
	}
	defer runtime.KeepAlive(data)
	return g.inContext(func() error { return cmp.Or(start(), g.call(g.waitStream, g.transfers)) })
}

func (g *gpu) Attach(handle []byte) (uint64, int, error) {
	var ipc ipcHandle
	if size := binary.Size(ipc); len(handle) != size {
		return 0, 0, fmt.Errorf("the CUDA IPC handle has %d bytes, expected %d", len(handle), size)
	}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&ipc)), len(handle)), handle)
	var addr, base, bytes uint64
	err := g.inContext(func() error {
		if err := g.check("cuIpcOpenMemHandle", g.openHandle()(&addr, ipc, ipcLazyEnablePeerAccess)); err != nil {
			return err
		}
		if err := g.call(g.addressRange, uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&bytes)), uintptr(addr)); err != nil {
			return errors.Join(err, g.call(g.closeHandle, uintptr(addr)))
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	return addr, int(base + bytes - addr), nil
}

func (g *gpu) Detach(addr uint64) error {
	return g.inContext(func() error { return g.call(g.closeHandle, uintptr(addr)) })
}

// mapped is pinned host memory of the driver's, which kernels read and write in place.
type mapped struct {
	words []uint64
	addr  uint64
}

func (g *gpu) allocMapped(words int) (mapped, error) {
	var start *uint64
	if err := g.call(g.allocHost, uintptr(unsafe.Pointer(&start)), uintptr(8*words), hostPortableAndMapped); err != nil {
		return mapped{}, err
	}
	// With unified addressing, which every supported card has, the two addresses are the same.
	return mapped{words: unsafe.Slice(start, words), addr: uint64(uintptr(unsafe.Pointer(start)))}, nil
}

func (g *gpu) freeMapped(m *mapped) error {
	addr := m.addr
	*m = mapped{}
	return g.release(g.freeHost, uintptr(addr))
}

// from returns the memory from one of its words on.
func (m mapped) from(word int) mapped {
	return mapped{words: m.words[word:], addr: m.addr + uint64(8*word)}
}

// markPending marks the words as results that are yet to come.
func (m mapped) markPending() {
	for i := range m.words {
		m.words[i] = pending
	}
}
