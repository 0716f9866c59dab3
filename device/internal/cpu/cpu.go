// Package cpu runs the rules on the host's cores.
package cpu

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/cpu"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// maxThreads is far more than any machine has cores.
const maxThreads = 4096

// Work is estimated in elements of a dense row, each a fraction of a nanosecond.
const (
	workPerRound       = 4 << 10
	workPerSparseEntry = 64
	// workPerThread is the least for which another thread is worth waking.
	workPerThread = 32 << 10
	// workPerLane is the least for which another thread is given rounds of its own.
	workPerLane = 256 << 10
)

// InstructionSets lists those that this processor has, best first.
func InstructionSets() []string { return cpu.InstructionSets() }

// device splits its threads into lanes for each call. A lane takes one whole
// round at a time, so that a row is still in its cache for the second pass, and
// shares the tiles of that round among the threads that it has.
type device struct {
	set string
	// workers has an entry for each thread. The first, which stands for the caller's, never starts.
	workers []worker
	running sync.WaitGroup
	lanes   []*lane
	// leaders is the first thread of each lane.
	leaders crew

	// These are the call in progress.
	rounds   []kernels.Round
	verdicts []kernels.Verdict
	taken    atomic.Int64
	bitmask  rowop.Bitmask

	// These are methods, bound once so that a call allocates nothing.
	doVerify, doBitmask func(lane int)
}

type lane struct {
	crew     crew
	kernels  *cpu.Kernels
	verifier *rules.Verifier
}

// Open returns a device with the named instruction set, or the best for "", on this many threads, or all for 0.
func Open(set string, threads int) (backend.Backend, error) {
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("threads is %d, expected at most %d, or 0 for all cores", threads, maxThreads)
	}
	d := &device{set: cmp.Or(set, InstructionSets()[0]), workers: make([]worker, cmp.Or(threads, runtime.GOMAXPROCS(0)))}
	for i := range d.workers {
		d.workers[i].init(&d.running)
	}
	d.doVerify, d.doBitmask = d.verifyLane, d.bitmaskLane
	if err := d.arrange(1, 1); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *device) Name() string { return "cpu:" + d.set }

func (d *device) Description() string {
	unit := "threads"
	if len(d.workers) == 1 {
		unit = "thread"
	}
	kind := map[string]string{"avx512": "AVX-512", "avx2": "AVX2", "portable": "portable Go"}[d.set]
	return fmt.Sprintf("%s processor, %s, %d %s", runtime.GOARCH, kind, len(d.workers), unit)
}

// arrange deals out so many threads to so many lanes.
func (d *device) arrange(lanes, threads int) error {
	for len(d.lanes) < lanes {
		l := new(lane)
		var err error
		if l.kernels, err = cpu.New(d.set, &l.crew); err != nil {
			return err
		}
		l.verifier = rules.NewVerifier(d.Name(), l.kernels)
		d.lanes = append(d.lanes, l)
	}
	d.leaders.members = d.leaders.members[:0]
	for i, l := range d.lanes[:lanes] {
		l.crew.members = l.crew.members[:0]
		for thread := i * threads / lanes; thread < (i+1)*threads/lanes; thread++ {
			l.crew.members = append(l.crew.members, &d.workers[thread])
		}
		d.leaders.members = append(d.leaders.members, l.crew.members[0])
	}
	return nil
}

// launch runs do on each lane.
func (d *device) launch(lanes, threads int, do func(lane int)) error {
	if err := d.arrange(lanes, threads); err != nil {
		return err
	}
	if failure := d.leaders.guarded(do, 0, lanes); failure != nil {
		// A panic may have left a lane's scratch in any state.
		d.lanes = nil
		return fmt.Errorf("%s: %w", d.Name(), failure)
	}
	return nil
}

func (d *device) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	lanes, threads := 1, 1
	if len(d.workers) > 1 {
		work := estimate(rounds, len(d.workers)*workPerLane)
		threads = max(1, min(len(d.workers), work/workPerThread))
		lanes = max(1, min(threads, len(rounds), work/workPerLane))
	}
	d.rounds, d.verdicts = rounds, verdicts
	d.taken.Store(0)
	err := d.launch(lanes, threads, d.doVerify)
	d.rounds, d.verdicts = nil, nil
	return err
}

// estimate returns the work in some rounds, or stops counting at enough.
func estimate(rounds []kernels.Round, enough int) (work int) {
	for i := 0; i < len(rounds) && work < enough; i++ {
		work += workPerRound
		for _, row := range rounds[i].Logits {
			if n := min(max(row.Len(), 0), kernels.MaxVocab); row.IsSparse() {
				work += n * workPerSparseEntry
			} else {
				work += n
			}
		}
	}
	return work
}

func (d *device) verifyLane(lane int) {
	for {
		i := int(d.taken.Add(1)) - 1
		if i >= len(d.rounds) {
			return
		}
		if err := d.lanes[lane].verifier.Verify(d.rounds[i:i+1], d.verdicts[i:i+1]); err != nil {
			panic(err)
		}
	}
}

func (d *device) ApplyBitmask(job rowop.Bitmask) error {
	d.bitmask = job
	err := d.launch(1, len(d.workers), d.doBitmask)
	d.bitmask = rowop.Bitmask{}
	return err
}

func (d *device) bitmaskLane(lane int) { d.lanes[lane].kernels.ApplyBitmask(d.bitmask) }

func (d *device) Close() error {
	for i := range d.workers {
		d.workers[i].stop()
	}
	d.running.Wait()
	d.lanes = nil
	return nil
}
