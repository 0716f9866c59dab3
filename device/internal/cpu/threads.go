package cpu

import (
	"fmt"
	"runtime/debug"
)

// threadGroup is some threads that run the parts of one job side by side. The
// first member stands for the thread that calls. It implements [cpu.Crew].
type threadGroup struct{ members []*worker }

func (g *threadGroup) Size() int { return len(g.members) }

func (g *threadGroup) Run(parts int, do func(part int)) {
	if err := g.runParts(do, 0, parts); err != nil {
		panic(err)
	}
}

// runParts does the parts from first up to end, on the thread of member first
// and those after it, and returns what any of them panicked with.
//
// It hands the upper half to another member, who does the same, so that n
// threads are all at work after log n steps. A thread that is slow to wake is
// not waited for: its half is taken back.
func (g *threadGroup) runParts(do func(part int), first, end int) error {
	if end-first == 1 {
		return catchPanic(do, first)
	}
	middle := (first + end + 1) / 2
	helper := g.members[middle]
	helper.offer(job{group: g, do: do, first: middle, end: end})

	lowerErr := g.runParts(do, first, middle)
	var upperErr error
	if helper.retract() {
		upperErr = g.runParts(do, middle, end)
	} else {
		upperErr = helper.result()
	}
	if lowerErr != nil {
		return lowerErr
	}
	return upperErr
}

// catchPanic does one part, and turns a panic into an error. It does the same
// with a memory fault, as a mapped file or a shared region may shrink under a row.
func catchPanic(do func(part int), part int) (err error) {
	previous := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(previous)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("memory fault at %#x: a row or mask lies in memory that was unmapped, cut short or protected",
				cause.Addr())
		case error:
			err = cause
		default:
			err = fmt.Errorf("%v", cause)
		}
	}()
	do(part)
	return nil
}
