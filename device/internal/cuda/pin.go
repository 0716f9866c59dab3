package cuda

import (
	"errors"
	"slices"
	"sync"
	"unsafe"
)

// pin is registered host memory, and its address for one card.
type pin struct {
	data []byte
	addr uint64
}

// hostRange identifies a slice of host memory.
type hostRange struct {
	start uintptr
	bytes int
}

func rangeOf(data []byte) hostRange { return hostRange{start: hostAddr(data), bytes: len(data)} }

// registration is a range that the driver has page-locked. It does so once for
// all the cards of a process, and refuses to do it again.
type registration struct {
	// context is that of the card that asked first. The registration would end with it, so it is held.
	context context
	pins    int
}

var (
	registrationsMu sync.Mutex
	registrations   = map[hostRange]*registration{}
)

// addRegistration counts one more pin of a range, and registers it if that is the first.
func (g *gpu) addRegistration(data []byte) error {
	registrationsMu.Lock()
	defer registrationsMu.Unlock()
	if r, ok := registrations[rangeOf(data)]; ok {
		r.pins++
		return nil
	}
	r := &registration{pins: 1}
	if err := r.context.retain(g.driver, g.card.handle); err != nil {
		return err
	}
	register := func(flags uintptr) error {
		return r.context.run(func() error { return g.call(g.register, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags) })
	}
	err := register(hostPortableAndMapped)
	// A mapping without write access takes a flag that not every system supports.
	if err != nil && register(hostPortableAndMapped|hostRegisterReadOnly) != nil {
		return errors.Join(err, r.context.release())
	}
	registrations[rangeOf(data)] = r
	return nil
}

// dropRegistration undoes an addRegistration.
func (g *gpu) dropRegistration(data []byte) error {
	registrationsMu.Lock()
	defer registrationsMu.Unlock()
	r := registrations[rangeOf(data)]
	r.pins--
	if r.pins > 0 {
		return nil
	}
	delete(registrations, rangeOf(data))
	err := r.context.run(func() error { return g.call(g.unregister, uintptr(unsafe.Pointer(&data[0]))) })
	return errors.Join(err, r.context.release())
}

func (g *gpu) Pin(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	if err := g.addRegistration(data); err != nil {
		return err
	}
	var addr uint64
	err := g.inContext(func() error { return g.call(g.hostAddress, uintptr(unsafe.Pointer(&addr)), hostAddr(data), 0) })
	if err != nil {
		return errors.Join(err, g.dropRegistration(data))
	}
	g.pinsMu.Lock()
	defer g.pinsMu.Unlock()
	g.pins = append(g.pins, pin{data: data, addr: addr})
	return nil
}

func (g *gpu) Unpin(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	g.pinsMu.Lock()
	i := slices.IndexFunc(g.pins, func(p pin) bool { return rangeOf(p.data) == rangeOf(data) })
	if i >= 0 {
		g.pins = slices.Delete(g.pins, i, i+1)
	}
	g.pinsMu.Unlock()
	if i < 0 {
		return errors.New("the memory is not pinned for " + g.name)
	}
	return g.dropRegistration(data)
}

// Pinned returns the device's address of host memory that lies within one pinned range.
func (g *gpu) Pinned(data []byte) (uint64, bool) {
	g.pinsMu.RLock()
	defer g.pinsMu.RUnlock()
	for _, p := range g.pins {
		// The offset of memory that lies before the range wraps round to a huge one.
		offset := hostAddr(data) - hostAddr(p.data)
		if offset < uintptr(len(p.data)) && len(data) <= len(p.data)-int(offset) {
			return p.addr + uint64(offset), true
		}
	}
	return 0, false
}
