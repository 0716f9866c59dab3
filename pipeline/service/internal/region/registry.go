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
	unwatch func() bool
}

// NewRegistry returns a registry of at most limit regions, which these devices will read.
func NewRegistry(limit int, devices []*device.Device, log zerolog.Logger) *Registry {
	return &Registry{limit: limit, devices: devices, log: log, regions: map[string]*region{}}
}

// AddHost maps the sealed memfd that a process holds as fd. The region lasts until it is released or owner ends.
func (r *Registry) AddHost(owner context.Context, pid, fd int) (name string, bytes int64, err error) {
	if err := r.checkRoom(); err != nil {
		return "", 0, err
	}
	data, unmap, err := mapMemfd(pid, fd)
	if err != nil {
		return "", 0, err
	}
	undo := []func() error{unmap}
	for _, d := range r.devices {
		if unpin, err := d.Pin(data); err == nil {
			undo = append(undo, unpin)
		} else {
			r.log.Warn().Err(err).Str("device", d.Info().Name).Msg("a region cannot be pinned, so its rows are copied more slowly")
		}
	}
	view := func(dtype kernels.DType, offset int) kernels.Row { return kernels.BytesRow(dtype, data[offset:]) }
	return r.add(owner, &region{bytes: int64(len(data)), view: view}, undo)
}

// AddDevice maps the allocation behind an IPC handle, on the preferred device if the stage has it, or else on the first that can.
func (r *Registry) AddDevice(owner context.Context, handle []byte, preferred string) (name string, bytes int64, err error) {
	if err := r.checkRoom(); err != nil {
		return "", 0, err
	}
	devices := slices.DeleteFunc(slices.Clone(r.devices), func(d *device.Device) bool { return !d.HasMemory() })
	if i := slices.IndexFunc(devices, func(d *device.Device) bool { return d.Info().Name == preferred }); i > 0 {
		devices[0], devices[i] = devices[i], devices[0]
	}
	err = errors.New("the stage runs on no GPU, expected rows in host memory")
	for _, d := range devices {
		var buffer *device.Buffer
		if buffer, err = d.Attach(handle); err != nil {
			continue
		}
		view := func(dtype kernels.DType, offset int) kernels.Row {
			whole := buffer.Row(dtype)
			return whole.Slice(offset/dtype.Size(), whole.Len())
		}
		return r.add(owner, &region{bytes: int64(buffer.Len()), view: view}, []func() error{buffer.Close})
	}
	return "", 0, err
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
func (r *Registry) add(owner context.Context, added *region, undo []func() error) (string, int64, error) {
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
		return "", 0, err
	}
	r.mapped.Add(1)
	added.holders.Store(1)
	added.letGo = func() {
		if added.holders.Add(-1) == 0 {
			free()
			r.mapped.Done()
		}
	}
	name := rand.Text()
	r.regions[name], added.unwatch = added, context.AfterFunc(owner, func() { r.Release(name) })
	return name, added.bytes, nil
}

// Release reports whether there was such a region. Rounds that point into it already still get their verdicts.
func (r *Registry) Release(name string) bool {
	r.mu.Lock()
	released := r.regions[name]
	delete(r.regions, name)
	r.mu.Unlock()
	if released != nil {
		released.unwatch()
		released.letGo()
	}
	return released != nil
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
		return kernels.Matrix{}, nil, kernels.Errorf(kernels.BadValue, "offset is %d, expected a multiple of the %d bytes of %v", ref.Offset, size, ref.Type)
	}
	// Dividing, where multiplying could overflow.
	if room := found.bytes - ref.Offset - ref.Width*size; room < 0 || ref.Stride > 0 && ref.Rows-1 > room/ref.Stride {
		return kernels.Matrix{}, nil, kernels.Errorf(kernels.BadShape,
			"%d rows of %d %v at offset %d and stride %d end past the region, which has %d bytes", ref.Rows, ref.Width, ref.Type, ref.Offset, ref.Stride, found.bytes)
	}
	found.holders.Add(1)
	m := kernels.Matrix{Data: found.view(ref.Type, int(ref.Offset)), Rows: int(ref.Rows), Width: int(ref.Width), Stride: int(ref.Stride / size)}
	return m, found.letGo, nil
}
