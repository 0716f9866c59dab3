package cuda

import (
	"cmp"
	"runtime"
	"unsafe"
)

// context is a hold on a card's primary context, which PyTorch and the CUDA runtime use too.
type context struct {
	*driver
	card int32
	// push and pop are the arguments that make the context current, and undo that.
	push, pop [1]uintptr
}

func (c *context) retain(d *driver, card int32) error {
	c.driver = d
	c.card = card
	return c.call(c.retainContext, uintptr(unsafe.Pointer(&c.push[0])), uintptr(card))
}

func (c *context) release() error { return c.call(c.releaseContext, uintptr(c.card)) }

// run does work on one thread with the context current, and leaves that thread as it found it.
func (c *context) run(work func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.check(c.pushContext.name, c.pushContext.status(c.push[:])); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, c.check(c.popContext.name, c.popContext.status(c.pop[:]))) }()
	return work()
}
