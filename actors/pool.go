package actors

import (
	"errors"
	"slices"
	"sync"

	"github.com/draftgate/draftgate/kernels"
)

// pool is the device actors.
type pool struct {
	system  *System
	workers []*worker

	mu sync.Mutex
	// fallback is nil until it is needed.
	fallback *worker
}

func (p *pool) init(system *System) {
	p.system = system
	for _, d := range system.options.Devices {
		p.workers = append(p.workers, startWorker(system, d, false))
	}
}

// leastLoaded returns the working device with the fewest requests, or else the last resort.
func (p *pool) leastLoaded() (*worker, *kernels.Error) {
	var best *worker
	for _, w := range p.workers {
		if !w.failed.Load() && (best == nil || w.requests.Load() < best.requests.Load()) {
			best = w
		}
	}
	if best == nil {
		return p.lastResort()
	}
	return best, nil
}

func (p *pool) named(name string) (*worker, *kernels.Error) {
	switch i := slices.IndexFunc(p.workers, func(w *worker) bool { return w.info.Name == name }); {
	case i < 0:
		return nil, kernels.Errorf(kernels.BadValue, "the round has rows in the memory of %.40q, expected host memory or a device of this stage", name)
	case p.workers[i].failed.Load():
		return nil, kernels.Errorf(kernels.DeviceFailed, "the round has rows in the memory of %s, which has failed", name)
	default:
		return p.workers[i], nil
	}
}

func (p *pool) lastResort() (*worker, *kernels.Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fallback == nil {
		d, err := p.system.options.OpenFallback()
		if err != nil {
			return nil, kernels.Errorf(kernels.DeviceFailed, "every device has failed, and the CPU cannot be opened: %v", err)
		}
		p.fallback = startWorker(p.system, d, true)
		p.system.log.Warn().Str("device", p.fallback.info.Name).Msg("opened the CPU for rounds that no other device can run")
	}
	return p.fallback, nil
}

func (p *pool) all() []*worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fallback == nil {
		return p.workers
	}
	return append(slices.Clone(p.workers), p.fallback)
}

// close is called when no round is left.
func (p *pool) close() (err error) {
	for _, w := range p.all() {
		err = errors.Join(err, w.stop())
	}
	return err
}

// submit gives each worker all of its rounds at once, so that they share a launch. It reorders them.
// The caller may lend its goroutine to the last worker.
func submit(rounds []*round, lend bool) {
	for len(rounds) > 0 {
		worker, n := rounds[0].worker, 0
		for i, r := range rounds {
			if r.worker == worker {
				rounds[n], rounds[i] = r, rounds[n]
				n++
			}
		}
		worker.enqueue(rounds[:n], lend && n == len(rounds))
		rounds = rounds[n:]
	}
}
