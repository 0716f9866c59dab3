package device

import (
	"errors"
	"fmt"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/kernels"
)

// Buffer is a block of an accelerator's memory. Close it before its device.
type Buffer struct {
	device  string
	memory  backend.Memory
	addr    uint64
	bytes   int
	release func(addr uint64) error // nil once closed
}

// part returns the optional side of a device's backend.
func part[T any](d *Device, lacks string) (T, error) {
	var none T
	if d.closed.Load() {
		return none, ErrClosed
	}
	if p, ok := d.backend.(T); ok {
		return p, nil
	}
	return none, fmt.Errorf("%s %s: %w", d.info.Name, lacks, errors.ErrUnsupported)
}

// HasMemory reports whether the device has memory of its own, as a CPU does not.
func (d *Device) HasMemory() bool {
	_, ok := d.backend.(backend.Memory)
	return ok
}

// UUID identifies a GPU in every process, whatever its ordinal there. It has the
// form that nvidia-smi prints, and is empty for any other device.
func (d *Device) UUID() string {
	if card, ok := d.backend.(interface{ UUID() string }); ok {
		return card.UUID()
	}
	return ""
}

// Upload copies data, which must not be empty, into new memory of the device.
// Callers whose logits are there already use [kernels.DeviceRow] instead.
func (d *Device) Upload(data []byte) (*Buffer, error) {
	memory, err := part[backend.Memory](d, "has no memory of its own")
	if err != nil {
		return nil, err
	}
	addr, err := memory.Alloc(len(data))
	if err != nil {
		return nil, err
	}
	b := &Buffer{device: d.info.Name, memory: memory, addr: addr, bytes: len(data), release: memory.Free}
	if err := memory.Write(addr, data); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Fetch returns a copy in host memory of a row in the device's memory.
func (d *Device) Fetch(row kernels.Row) (kernels.Row, error) {
	memory, err := part[backend.Memory](d, "has no memory of its own")
	if err != nil {
		return kernels.Row{}, err
	}
	if row.Device() != d.info.Name || row.Len() < 0 {
		return kernels.Row{}, fmt.Errorf("the row is not in the memory of %s", d.info.Name)
	}
	data := make([]byte, row.Len()*row.Type().Size())
	fetched := kernels.BytesRow(row.Type(), data)
	if row.IsSparse() {
		fetched = fetched.WithIDs(row.IDs())
	}
	return fetched, memory.Read(data, row.Addr())
}

// Attach maps the whole allocation that another process exported, such as through a CUDA IPC handle.
func (d *Device) Attach(handle []byte) (*Buffer, error) {
	sharing, err := part[backend.Sharing](d, "cannot map another process's memory")
	if err != nil {
		return nil, err
	}
	addr, bytes, err := sharing.Attach(handle)
	if err != nil {
		return nil, err
	}
	return &Buffer{device: d.info.Name, memory: sharing, addr: addr, bytes: bytes, release: sharing.Detach}, nil
}

// Pin makes the device's copies from this host memory fast. Call unpin before
// the memory is freed. Several devices may pin the same slice.
// On a device that has no use for it, Pin does nothing.
func (d *Device) Pin(data []byte) (unpin func() error, err error) {
	sharing, err := part[backend.Sharing](d, "pins no memory")
	if errors.Is(err, errors.ErrUnsupported) {
		return func() error { return nil }, nil
	}
	if err != nil {
		return nil, err
	}
	if err := sharing.Pin(data); err != nil {
		return nil, err
	}
	return func() error { return sharing.Unpin(data) }, nil
}

// Len returns the buffer's size in bytes.
func (b *Buffer) Len() int { return b.bytes }

// Row views the whole buffer as elements of one type.
func (b *Buffer) Row(dtype kernels.DType) kernels.Row {
	return kernels.DeviceRow(b.device, b.addr, dtype, b.bytes/dtype.Size())
}

// Download fills data from the buffer, starting at an offset in bytes.
func (b *Buffer) Download(data []byte, offset int) error {
	if err := b.check(data, offset); err != nil {
		return err
	}
	return b.memory.Read(data, b.addr+uint64(offset))
}

// Write copies data into the buffer, starting at an offset in bytes.
func (b *Buffer) Write(data []byte, offset int) error {
	if err := b.check(data, offset); err != nil {
		return err
	}
	return b.memory.Write(b.addr+uint64(offset), data)
}

func (b *Buffer) check(data []byte, offset int) error {
	if b.release == nil {
		return errors.New("the buffer is closed")
	}
	if offset < 0 || len(data) > b.bytes-offset {
		return fmt.Errorf("%d bytes at offset %d do not lie in a buffer of %d", len(data), offset, b.bytes)
	}
	return nil
}

// Close frees or unmaps the memory, which no round in flight may refer to. Closing twice does nothing.
func (b *Buffer) Close() error {
	release := b.release
	if release == nil {
		return nil
	}
	b.release = nil
	return release(b.addr)
}
