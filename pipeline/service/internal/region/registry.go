// Package region keeps the memory that local clients have shared with the stage.
package region

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// Registry maps names to regions. It is safe for concurrent use.
type Registry struct {
	limit   int
	devices []*device.Device
	log     zerolog.Logger
	// mapped counts the regions whose memory is not yet given back.
	mapped sync.WaitGroup

	mu      sync.RWMutex
	regions map[string]*region
	closed  bool
}

type region struct {
	bytes int64
	// view returns the whole region from an offset on, as elements of one type.
	view func(dtype kernels.DType, offset int) kernels.Row
	// holders counts the batches that point into the region, and one while it is registered.
	holders atomic.Int64
	letGo   func()
	// unmapped is closed once the last holder has let go, and the memory is given back.
	unmapped chan struct{}
	// unwatch stops waiting for the end of the region's owner.
	unwatch func() bool
}

// Added describes a region that has been registered.
type Added struct {
	Name  string
	Bytes int64
	// Device is the name of the device that holds the memory, or empty for the host.
	Device string
}

// NewRegistry returns a registry of at most limit regions, which these devices will read.
func NewRegistry(limit int, devices []*device.Device, log zerolog.Logger) *Registry {
	return &Registry{limit: limit, devices: devices, log: log, regions: map[string]*region{}}
}

// AddHost maps the sealed memfd that a process holds as fd. The region lasts until it is released or owner ends.
func (r *Registry) AddHost(owner context.Context, pid, fd int) (Added, error) {
	if err := r.checkRoom(); err != nil {
		return Added{}, err
	}
	data, unmap, err := mapMemfd(pid, fd)
	if err != nil {
		return Added{}, err
	}
	undo := []func() error{unmap}
	// The driver pins the memory once. Each further card only learns its own address for it.
	for _, d := range r.devices {
		unpin, err := d.Pin(data)
		if err != nil {
			r.log.Warn().Err(err).Str("device", d.Info().Name).Msg("a region cannot be pinned, so its rows are copied more slowly")
			continue
		}
		undo = append(undo, unpin)
	}
	view := func(dtype kernels.DType, offset int) kernels.Row { return kernels.BytesRow(dtype, data[offset:]) }
	return r.add(owner, &region{bytes: int64(len(data)), view: view}, undo)
}

// AddDevice maps the allocation behind an IPC handle, on the card that holds it.
func (r *Registry) AddDevice(owner context.Context, handle []byte, card Card) (Added, error) {
	if err := r.checkRoom(); err != nil {
		return Added{}, err
	}
	buffer, holder, err := r.attach(handle, card)
	if err != nil {
		return Added{}, err
	}
	view := func(dtype kernels.DType, offset int) kernels.Row {
		whole := buffer.Row(dtype)
		return whole.Slice(offset/dtype.Size(), whole.Len())
	}
	added, err := r.add(owner, &region{bytes: int64(buffer.Len()), view: view}, []func() error{buffer.Close})
	added.Device = holder
	return added, err
}

// attach returns the mapping, and the name of the device that made it.
func (r *Registry) attach(handle []byte, card Card) (*device.Buffer, string, error) {
	var devices []*device.Device
	var cards []Card
	for _, d := range r.devices {
		if d.HasMemory() {
			devices = append(devices, d)
			cards = append(cards, Card{UUID: d.UUID(), Name: d.Info().Name})
		}
	}
	candidates, err := card.candidates(cards)
	for _, i := range candidates {
		var buffer *device.Buffer
		buffer, err = devices[i].Attach(handle)
		if err == nil {
			return buffer, cards[i].Name, nil
		}
	}
	return nil, "", err
}

func (r *Registry) checkRoom() error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.roomError()
}

func (r *Registry) roomError() error {
	switch {
	case r.closed:
		return errors.New("the service is closed")
	case len(r.regions) >= r.limit:
		return kernels.Errorf(kernels.TooLarge, "%d regions are registered, and serve.regions is %d", len(r.regions), r.limit)
	}
	return nil
}

// add gives the region a name that no one can guess. The steps of undo run last to first.
func (r *Registry) add(owner context.Context, added *region, undo []func() error) (Added, error) {
	free := func() {
		for _, step := range slices.Backward(undo) {
			if err := step(); err != nil {
				r.log.Warn().Err(err).Msg("a region's memory could not be given back")
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.roomError(); err != nil {
		free()
		return Added{}, err
	}
	r.mapped.Add(1)
	added.unmapped = make(chan struct{})
	added.holders.Store(1)
	added.letGo = func() {
		if added.holders.Add(-1) == 0 {
			free()
			close(added.unmapped)
			r.mapped.Done()
		}
	}
	name := rand.Text()
	r.regions[name] = added
	added.unwatch = context.AfterFunc(owner, func() { r.Release(name) })
	return Added{Name: name, Bytes: added.bytes}, nil
}

// Release forgets a region, if there is one of this name. Rounds that point into it
// already still get their verdicts, and unmapped is closed after the last of them.
func (r *Registry) Release(name string) (unmapped <-chan struct{}, found bool) {
	r.mu.Lock()
	released := r.regions[name]
	delete(r.regions, name)
	r.mu.Unlock()
	if released == nil {
		return nil, false
	}
	released.unwatch()
	released.letGo()
	return released.unmapped, true
}

// Len returns the number of regions.
func (r *Registry) Len() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.regions)
}

// Close releases every region, and waits until no round reads one or ctx ends.
func (r *Registry) Close(ctx context.Context) error {
	r.mu.Lock()
	r.closed = true
	names := slices.Collect(maps.Keys(r.regions))
	r.mu.Unlock()
	for _, name := range names {
		r.Release(name)
	}
	unmapped := make(chan struct{})
	go func() {
		r.mapped.Wait()
		close(unmapped)
	}()
	select {
	case <-unmapped:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("a device still reads a region: %w", context.Cause(ctx))
	}
}

// Resolve implements [arrowio.Regions].
func (r *Registry) Resolve(ref arrowio.Ref) (kernels.Matrix, func(), *kernels.Error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	found := r.regions[ref.Region]
	if found == nil {
		return kernels.Matrix{}, nil, kernels.Errorf(kernels.BadValue,
			"region is %.60q, expected one that is registered: it may have been released, or its owner may have gone", ref.Region)
	}
	size := int64(ref.Type.Size())
	if ref.Offset%size != 0 {
		return kernels.Matrix{}, nil, kernels.Errorf(kernels.BadValue, "offset is %d, expected a multiple of the %d bytes of %v",
			ref.Offset, size, ref.Type)
	}
	// Dividing, where multiplying could overflow.
	afterFirstRow := found.bytes - ref.Offset - ref.Width*size
	if afterFirstRow < 0 || (ref.Stride > 0 && ref.Rows-1 > afterFirstRow/ref.Stride) {
		return kernels.Matrix{}, nil, kernels.Errorf(kernels.BadShape,
			"%d rows of %d %v at offset %d and stride %d end past the region, which has %d bytes",
			ref.Rows, ref.Width, ref.Type, ref.Offset, ref.Stride, found.bytes)
	}
	found.holders.Add(1)
	m := kernels.Matrix{
		Data:   found.view(ref.Type, int(ref.Offset)),
		Rows:   int(ref.Rows),
		Width:  int(ref.Width),
		Stride: int(ref.Stride / size),
	}
	return m, found.letGo, nil
}
