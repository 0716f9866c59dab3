// Package cpu runs the row operations on the host's cores, with AVX-512, AVX2,
// NEON or portable Go. To verify rounds, use package device, which supplies the threads.
//
// A row is cut into blocks of 128 tokens. The first pass reads it all, and keeps
// only the maximum of each block. Every later pass lists the blocks whose maximum
// is high enough to matter, and decodes those again, 16 at a time (a tile), into
// scratch memory. So no row is ever copied, and no weight is stored.
//
// As a row is read more than once, a caller who rewrites it meanwhile can make
// the passes contradict each other. That never causes a panic, or an id outside
// the row. If a summary notices, it reports token 0 as invalid. If a draw or a
// race does, it gives token -1, and a draw has a total above 0 even so.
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
// Between calls it refers to no law, row or list of the caller's.
type Kernels struct {
	set  *tile.Set
	crew Crew
	// findings holds what the summary of each law found out, under the law's slot.
	findings []*findings
	// p and q are the rows of the job in progress. Only a draw has a q.
	p, q row

	// scratch has an entry for each part of a pass. The first is also for the work between passes.
	scratch []*scratch
	pass    pass
	// everyBlock counts from 0, as the list of a row that has no block to skip.
	everyBlock []int32
	// listed is the list of blocks that a step makes for its own use. The next step overwrites it.
	listed []int32

	peaks []float32
	// expectsRace is set if the last token came from a race and not from a draw. A summary then
	// sums its weights as a race needs them. A wrong guess costs a pass, and changes no result.
	expectsRace bool
	// sums belongs to the draw or race in progress.
	sums    tileSums
	search  search
	best    rowop.List
	field   tile.Field
	bitmask rowop.Bitmask
	// upToTopP is the law that top-p sees, where that is not the row's own.
	upToTopP rowop.Law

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
	k.doPass = k.runPart
	k.doBitmask = k.maskPart
	return k, nil
}

// InstructionSet returns the name that [New] was given.
func (k *Kernels) InstructionSet() string { return k.set.Name }

// Features implements [rowop.Extended].
func (k *Kernels) Features() rowop.Features { return rowop.Races | rowop.Ranks | rowop.FilterOrders }

// Run implements [rowop.Device].
func (k *Kernels) Run(batch *rowop.Batch) error {
	if len(batch.Reads) > 0 {
		return errors.New("the CPU has no device memory to read")
	}
	defer k.closeRows()
	for i, law := range batch.Laws {
		r := k.open(&k.p, law)
		if i+1 < len(batch.Laws) {
			r.following = bytesToPrefetch(batch.Laws[i+1])
		}
		k.summarize(r)
	}
	for _, top := range batch.Tops {
		k.top(top)
	}
	for _, rank := range batch.Ranks {
		k.rank(rank)
	}
	for _, draw := range batch.Draws {
		k.draw(draw)
	}
	for _, race := range batch.Races {
		k.race(race)
	}
	return nil
}

// open makes r the row of a law, with the findings of the law's slot, and returns it.
func (k *Kernels) open(r *row, law *rowop.Law) *row {
	for len(k.findings) <= law.Slot {
		k.findings = append(k.findings, nil)
	}
	if k.findings[law.Slot] == nil {
		k.findings[law.Slot] = new(findings)
	}
	r.open(k.set, law, k.findings[law.Slot])
	return r
}

// closeRows drops every reference to the caller's memory, so that the collector can free it.
func (k *Kernels) closeRows() {
	k.p.close()
	k.q.close()
	k.search.goal = goal{}
	k.upToTopP = rowop.Law{}
}
