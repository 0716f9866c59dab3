package bench

import (
	"errors"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
)

// cost is what some input took, from its first byte to its last verdict.
type cost struct {
	elapsed time.Duration
	// busy is the processor time of the whole process, which other work on the machine hardly changes.
	busy time.Duration
	// allocated counts all memory that was taken, and peak the most that was held at once, garbage included.
	allocated, peak int64
	stats           pipeline.Stats
}

// costOf gives the input to a new stage three times, and returns the least time and the most memory.
// Other work on the machine can only add time.
func (r *runner) costOf(cfg config.Config, feed func(*pipeline.Stage) error) (cost, error) {
	var best cost
	for attempt := range 3 {
		stage, err := pipeline.New(cfg, pipeline.WithDevices(r.device))
		if err != nil {
			return cost{}, err
		}
		c, err := watch(func() error { return feed(stage) })
		best.stats = stage.Stats()
		if err := errors.Join(err, stage.Close(), r.ctx.Err()); err != nil {
			return cost{}, err
		}
		if attempt == 0 {
			best.elapsed = c.elapsed
			best.busy = c.busy
		}
		best.elapsed = min(best.elapsed, c.elapsed)
		best.busy = min(best.busy, c.busy)
		best.allocated = max(best.allocated, c.allocated)
		best.peak = max(best.peak, c.peak)
	}
	return best, nil
}

// watch runs a function, and samples the heap and the stacks every millisecond meanwhile.
func watch(run func() error) (cost, error) {
	runtime.GC()
	runtime.GC() // Pools take two collections to empty.
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	heldBefore := heldBytes()
	done := make(chan struct{})
	peak := make(chan int64)
	go func() { peak <- peakUntil(done) }()

	busyBefore := processorTime()
	start := time.Now()
	err := run()
	c := cost{elapsed: time.Since(start), busy: processorTime() - busyBefore}
	runtime.ReadMemStats(&after) // This also brings the sampled figures up to date.
	close(done)
	c.allocated = int64(after.TotalAlloc - before.TotalAlloc)
	c.peak = max(0, <-peak-heldBefore)
	return c, err
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for wrong arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func peakUntil(done <-chan struct{}) (peak int64) {
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for running := true; running; {
		select {
		case <-ticker.C:
		case <-done:
			running = false
		}
		peak = max(peak, heldBytes())
	}
	return peak
}

// heldBytes does not stop the world, as runtime.ReadMemStats would.
func heldBytes() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

func (r *runner) costResult(name string, c cost) Result {
	result := r.result(trial{name: name}, timing{micros: float64(c.elapsed.Nanoseconds()) / 1e3})
	result.PeakBytes = c.peak
	return result
}
