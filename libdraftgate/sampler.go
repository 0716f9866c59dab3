//go:build cgo

package main

import (
	"errors"
	"fmt"
	"sync"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// sampler is what a handle stands for.
type sampler struct {
	// busy is held for each call. Nobody waits for it: two threads that share a sampler would
	// put their steps in an order that neither chose, so the later one is refused.
	busy   sync.Mutex
	closed bool
	// broken is the error of every call after one that panicked.
	broken error

	device *device.Device
	// slots is nil in a sampler that only masks.
	slots step.Slots

	// These hold the call in progress, so that it allocates nothing.
	verify  step.Verify
	draft   step.Draft
	bitmask step.Bitmask
}

// samplers maps handles to samplers. A handle is no pointer, so that a stale one is an error and not a crash.
var samplers = struct {
	sync.RWMutex
	open       map[uint64]*sampler
	lastHandle uint64
}{open: map[uint64]*sampler{}}

// misuse is the error of a call that breaks a rule of the header.
type misuse string

func (m misuse) Error() string { return string(m) }

func misusef(format string, args ...any) error { return misuse(fmt.Sprintf(format, args...)) }

func openSampler(name string, threads int, config step.Config) (uint64, error) {
	if name == device.Auto {
		return 0, kernels.Errorf(kernels.BadValue, "device is auto, expected the one whose memory holds the arrays")
	}
	if threads < 0 {
		return 0, kernels.Errorf(kernels.BadValue, "threads is %d, expected a count, or 0 for all cores", threads)
	}
	opened, err := device.Open(name, device.Options{Threads: threads})
	if err != nil {
		return 0, err
	}
	s := &sampler{device: opened}
	if config.Slots != 0 {
		s.slots, err = step.Open(opened, config)
	}
	if err != nil {
		return 0, errors.Join(err, opened.Close())
	}
	samplers.Lock()
	defer samplers.Unlock()
	samplers.lastHandle++
	samplers.open[samplers.lastHandle] = s
	return samplers.lastHandle, nil
}

// acquire returns a sampler whose busy lock the caller now holds.
func acquire(id uint64) (*sampler, error) {
	const notOpen = misuse("the sampler is closed, or was never opened")
	samplers.RLock()
	s := samplers.open[id]
	samplers.RUnlock()
	if s == nil {
		return nil, notOpen
	}
	if !s.busy.TryLock() {
		return nil, misuse("another thread is in a call on this sampler, which takes one call at a time")
	}
	if s.closed {
		s.busy.Unlock()
		return nil, notOpen
	}
	return s, nil
}

// release ends a call. It is deferred, and turns a panic, which would end the host's process, into the call's error.
func (s *sampler) release(err *error) {
	if cause := recover(); cause != nil {
		s.broken = fmt.Errorf("the sampler met an internal error, and can only be closed: %v", cause)
		*err = s.broken
	}
	s.busy.Unlock()
}

// use runs one call on a sampler.
func use(id uint64, call func(*sampler) error) (err error) {
	s, err := acquire(id)
	if err != nil {
		return err
	}
	defer s.release(&err)
	if s.broken != nil {
		return s.broken
	}
	return call(s)
}

// useSlots is use for a call that needs slots.
func useSlots(id uint64, call func(*sampler) error) error {
	return use(id, func(s *sampler) error {
		if s.slots == nil {
			return misuse("the sampler was opened without slots, and can only apply bitmasks")
		}
		return call(s)
	})
}

func closeSampler(id uint64) (err error) {
	s, err := acquire(id)
	if err != nil {
		return err
	}
	defer s.release(&err)
	s.closed = true
	samplers.Lock()
	delete(samplers.open, id)
	samplers.Unlock()
	if s.slots != nil {
		err = s.slots.Close()
	}
	return errors.Join(err, s.device.Close())
}
