// Package cpu runs the rules on the host's cores.
//
// Each call splits the device's threads into crews. A crew takes one whole round
// at a time, so that a row is still in its cache for the second pass, and its
// threads share the tiles of each pass. With many rounds, every thread is a crew
// of its own. With one round, there is one crew.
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
	// workPerCrew is the least for which another thread is given rounds of its own.
	workPerCrew = 256 << 10
)

// setTitles names the instruction sets in a device's description.
var setTitles = map[string]string{"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON", "portable": "portable Go"}

// InstructionSets lists those that this processor has, best first.
func InstructionSets() []string { return cpu.InstructionSets() }

// device is the CPU's [backend.Backend].
type device struct {
	set string
	// workers has an entry for each thread. The first, which stands for the caller's, never starts.
	workers []worker
	running sync.WaitGroup
	crews   []*crew
	// leaders is the first thread of each crew.
	leaders threadGroup

	// These are the call in progress. A crew takes the next round or draft by adding to taken.
	rounds   []kernels.Round
	verdicts []kernels.Verdict
	inputs   []kernels.DraftInput
	drafts   []kernels.Draft
	taken    atomic.Int64
	bitmask  rowop.Bitmask

	// These are methods, bound once so that a call allocates nothing.
	doVerify, doDraft, doBitmask func(crew int)
}

// crew is the threads that work on one round together, and the scratch memory that they use.
type crew struct {
	threads  threadGroup
	kernels  *cpu.Kernels
	verifier *rules.Verifier
}

// Open returns a device with the named instruction set, or the best for "", on this many threads, or all for 0.
func Open(set string, threads int) (backend.Backend, error) {
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("threads is %d, expected at most %d, or 0 for all cores", threads, maxThreads)
	}
	d := &device{
		set:     cmp.Or(set, InstructionSets()[0]),
		workers: make([]worker, cmp.Or(threads, runtime.GOMAXPROCS(0))),
	}
	for i := range d.workers {
		d.workers[i].init(&d.running)
	}
	d.doVerify = d.verifyOnCrew
	d.doDraft = d.draftOnCrew
	d.doBitmask = d.maskOnCrew
	// Making the first crew now refuses an instruction set that the processor lacks.
	if err := d.formCrews(1, 1); err != nil {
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
	return fmt.Sprintf("%s processor, %s, %d %s", runtime.GOARCH, setTitles[d.set], len(d.workers), unit)
}

// formCrews deals out so many threads, evenly, to so many crews.
func (d *device) formCrews(crews, threads int) error {
	for len(d.crews) < crews {
		c, err := d.newCrew()
		if err != nil {
			return err
		}
		d.crews = append(d.crews, c)
	}
	d.leaders.members = d.leaders.members[:0]
	for i, c := range d.crews[:crews] {
		first := i * threads / crews
		end := (i + 1) * threads / crews
		c.threads.members = c.threads.members[:0]
		for thread := first; thread < end; thread++ {
			c.threads.members = append(c.threads.members, &d.workers[thread])
		}
		d.leaders.members = append(d.leaders.members, &d.workers[first])
	}
	return nil
}

func (d *device) newCrew() (*crew, error) {
	c := new(crew)
	var err error
	c.kernels, err = cpu.New(d.set, &c.threads)
	if err != nil {
		return nil, err
	}
	c.verifier = rules.NewVerifier(d.Name(), c.kernels)
	return c, nil
}

// launch forms the crews, and runs do on the first thread of each.
func (d *device) launch(crews, threads int, do func(crew int)) error {
	if err := d.formCrews(crews, threads); err != nil {
		return err
	}
	if err := d.leaders.runParts(do, 0, crews); err != nil {
		// A panic may have left a crew's scratch in any state.
		d.crews = nil
		return fmt.Errorf("%s: %w", d.Name(), err)
	}
	return nil
}

// divide returns how many crews, and threads in all, are worth using for so much work in so many rounds.
func (d *device) divide(work, rounds int) (crews, threads int) {
	threads = max(1, min(len(d.workers), work/workPerThread))
	crews = max(1, min(threads, rounds, work/workPerCrew))
	return crews, threads
}

// enoughWork is the amount beyond which more work changes nothing in how a call is divided.
func (d *device) enoughWork() int {
	if len(d.workers) == 1 {
		return 0
	}
	return len(d.workers) * workPerCrew
}

// workIn estimates the work in a row, which has not been checked yet.
func workIn(row kernels.Row) int {
	elements := min(max(row.Len(), 0), kernels.MaxVocab)
	if row.IsSparse() {
		return elements * workPerSparseEntry
	}
	return elements
}

func (d *device) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	work := 0
	for i := 0; i < len(rounds) && work < d.enoughWork(); i++ {
		work += workPerRound
		for _, row := range rounds[i].Logits {
			work += workIn(row)
		}
	}
	crews, threads := d.divide(work, len(rounds))

	d.rounds, d.verdicts = rounds, verdicts
	d.taken.Store(0)
	err := d.launch(crews, threads, d.doVerify)
	d.rounds, d.verdicts = nil, nil
	return err
}

func (d *device) verifyOnCrew(crew int) {
	verifier := d.crews[crew].verifier
	for {
		i := int(d.taken.Add(1)) - 1
		if i >= len(d.rounds) {
			return
		}
		if err := verifier.Verify(d.rounds[i:i+1], d.verdicts[i:i+1]); err != nil {
			panic(err)
		}
	}
}

// Draft implements [backend.Drafter]. It divides its work as if each draft were a round of one row.
func (d *device) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	work := 0
	for i := 0; i < len(inputs) && work < d.enoughWork(); i++ {
		work += workPerRound + workIn(inputs[i].Logits)
	}
	crews, threads := d.divide(work, len(inputs))

	d.inputs, d.drafts = inputs, drafts
	d.taken.Store(0)
	err := d.launch(crews, threads, d.doDraft)
	d.inputs, d.drafts = nil, nil
	return err
}

func (d *device) draftOnCrew(crew int) {
	verifier := d.crews[crew].verifier
	for {
		i := int(d.taken.Add(1)) - 1
		if i >= len(d.inputs) {
			return
		}
		if err := verifier.Draft(d.inputs[i:i+1], d.drafts[i:i+1]); err != nil {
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

func (d *device) maskOnCrew(crew int) { d.crews[crew].kernels.ApplyBitmask(d.bitmask) }

func (d *device) Close() error {
	for i := range d.workers {
		d.workers[i].stop()
	}
	d.running.Wait()
	d.crews = nil
	return nil
}
