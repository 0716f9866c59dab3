// Package cpu runs the row operations on the host's cores, with AVX-512, AVX2
// or portable Go. To verify rounds, use package device, which supplies the threads.
package cpu

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/draftgate/draftgate/kernels/internal/tile"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// InstructionSets lists those that this processor has, best first.
func InstructionSets() []string {
	var names []string
	for _, set := range tile.Sets() {
		names = append(names, set.Name)
	}
	return names
}

// Crew is the threads that share the work on a row.
type Crew interface {
	// Size is how many threads there are, the caller's included.
	Size() int
	// Run calls do for each part from 0 up to parts, which is at most Size, and
	// returns when all are done. If one panics, so does Run, once none is running.
	Run(parts int, do func(part int))
}

// Kernels is a [rowop.Device] for dense rows in host memory, for one goroutine
// at a time. It keeps its scratch memory, and so does not allocate in steady state.
type Kernels struct {
	set  *tile.Set
	crew Crew
	// rows holds what is known of each law, under its slot.
	rows []*row
	// scratch has an entry for each part of a pass. The first is also for the work between passes.
	scratch []*scratch
	pass    pass
	// everyBlock counts from 0, as the list of a row that has no block to skip.
	everyBlock []int32

	listed    []int32
	peaks     []float32
	residual  tally
	selection selection
	best      rowop.List
	bitmask   rowop.Bitmask

	// These are methods, bound once so that a pass allocates nothing.
	doPass, doBitmask func(part int)
}

// New returns the kernels of one of the [InstructionSets]. With a nil crew they use the calling thread alone.
func New(set string, crew Crew) (*Kernels, error) {
	names := InstructionSets()
	i := slices.Index(names, set)
	if i < 0 {
		return nil, fmt.Errorf("this processor lacks the instruction set %.40q: it has %s", set, strings.Join(names, ", "))
	}
	k := &Kernels{set: tile.Sets()[i], crew: crew, scratch: []*scratch{newScratch()}}
	k.doPass, k.doBitmask = k.runPart, k.maskPart
	return k, nil
}

// Run implements [rowop.Device].
func (k *Kernels) Run(batch *rowop.Batch) error {
	if len(batch.Reads) > 0 {
		return errors.New("the CPU has no device memory to read")
	}
	for _, law := range batch.Laws {
		for len(k.rows) <= law.Slot {
			k.rows = append(k.rows, nil)
		}
		if k.rows[law.Slot] == nil {
			k.rows[law.Slot] = new(row)
		}
		k.rows[law.Slot].open(k.set, law)
	}
	for i, law := range batch.Laws {
		r := k.rowOf(law)
		if i+1 < len(batch.Laws) {
			r.following = k.rowOf(batch.Laws[i+1]).bytesToStream()
		}
		k.summarize(r)
		r.following = nil
	}
	for _, top := range batch.Tops {
		k.top(top)
	}
	for _, draw := range batch.Draws {
		k.draw(draw)
	}
	return nil
}

func (k *Kernels) rowOf(law *rowop.Law) *row {
	r := k.rows[law.Slot]
	r.law = law
	return r
}
