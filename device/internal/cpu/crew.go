package cpu

import (
	"fmt"
	"runtime/debug"
)

// crew is some threads, of which the first is the one that calls it.
type crew struct{ members []*worker }

func (c *crew) Size() int { return len(c.members) }

func (c *crew) Run(parts int, do func(part int)) {
	if failure := c.guarded(do, 0, parts); failure != nil {
		panic(failure)
	}
}

// guarded does the parts from first up to end, on the thread of member first
// and those after it, and returns what any of them panicked with. Handing on
// half at a time reaches every thread in a few steps. A thread that is slow to
// start is not waited for: its half is taken back.
func (c *crew) guarded(do func(part int), first, end int) error {
	if end-first == 1 {
		return guard(do, first)
	}
	middle := (first + end + 1) / 2
	helper := c.members[middle]
	helper.offer(job{crew: c, do: do, first: middle, end: end})
	failure := c.guarded(do, first, middle)
	var other error
	if helper.retract() {
		other = c.guarded(do, middle, end)
	} else {
		other = helper.result()
	}
	if failure != nil {
		return failure
	}
	return other
}

// guard turns a panic into an error, and a memory fault too: a mapped file or a shared region may shrink under a row.
func guard(do func(part int), part int) (failure error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			failure = fmt.Errorf("memory fault at %#x: a row or mask lies in memory that was unmapped, cut short or protected", cause.Addr())
		case error:
			failure = cause
		default:
			failure = fmt.Errorf("%v", cause)
		}
	}()
	do(part)
	return nil
}
