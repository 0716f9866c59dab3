package bench

import (
	"errors"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
)

// cost is what some input took, from its first byte to its last verdict.
type cost struct {
	elapsed time.Duration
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
		if attempt == 0 || c.elapsed < best.elapsed {
			best.elapsed = c.elapsed
		}
		best.allocated = max(best.allocated, c.allocated)
		best.peak = max(best.peak, c.peak)
	}
	return best, nil
}

// watch runs a function, and samples the heap and the stacks every millisecond meanwhile.
func watch(run func() error) (cost, error) {
	runtime.GC()
	runtime.GC() // Pools take two collections to empty.
	heldBefore, allocatedBefore := readMemory()
	done := make(chan struct{})
	peak := make(chan int64)
	go func() { peak <- peakUntil(done) }()

	start := time.Now()
	err := run()
	elapsed := time.Since(start)
	close(done)
	_, allocated := readMemory()
	return cost{elapsed: elapsed, allocated: allocated - allocatedBefore, peak: max(0, <-peak-heldBefore)}, err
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
		held, _ := readMemory()
		peak = max(peak, held)
	}
	return peak
}

func readMemory() (held, allocated int64) {
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/gc/heap/allocs:bytes"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64()), int64(samples[2].Value.Uint64())
}

func (r *runner) costResult(name string, c cost) Result {
	result := r.result(trial{name: name}, timing{micros: float64(c.elapsed.Nanoseconds()) / 1e3})
	result.PeakBytes = c.peak
	return result
}
