package actors

import (
	"errors"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// errAborted is the error of a round that Shutdown did not wait for.
var errAborted = kernels.Errorf(kernels.DeviceFailed, "the stage was shut down before the round had its verdict")

// pool is the devices of a stage.
type pool struct {
	system *System
	// configured are those that the stage began with. The list never changes.
	configured []*deviceQueue
	// spares are the CPUs that were opened later, of which all but the last have hung. The system's lock guards them.
	spares []*deviceQueue
}

func (p *pool) init(system *System) {
	p.system = system
	for _, d := range system.options.Devices {
		p.configured = append(p.configured, startDevice(system, d, false))
	}
}

// leastLoaded returns the working device with the fewest requests, or else the spare CPU.
func (p *pool) leastLoaded() (*deviceQueue, *kernels.Error) {
	var best *deviceQueue
	for _, q := range p.configured {
		if !q.failed.Load() && (best == nil || q.requests.Load() < best.requests.Load()) {
			best = q
		}
	}
	if best == nil {
		return p.spare()
	}
	return best, nil
}

// assign moves an actor's request to a device, or to none. Only that actor calls it.
func (p *pool) assign(a *requestActor, device *deviceQueue) {
	if a.device != nil {
		a.device.requests.Add(-1)
	}
	if device != nil {
		device.requests.Add(1)
	}
	a.device = device
}

func (p *pool) named(name string) (*deviceQueue, *kernels.Error) {
	i := slices.IndexFunc(p.configured, func(q *deviceQueue) bool { return q.info.Name == name })
	switch {
	case i < 0:
		return nil, kernels.Errorf(kernels.BadValue,
			"the round has rows in the memory of %.40q, expected host memory or a device of this stage", name)
	case p.configured[i].failed.Load():
		return nil, kernels.Errorf(kernels.DeviceFailed, "the round has rows in the memory of %s, which has failed", name)
	}
	return p.configured[i], nil
}

// spare returns the CPU that takes heavy rounds, and those that no other device can run. It is opened when first needed.
func (p *pool) spare() (*deviceQueue, *kernels.Error) {
	if q := p.workingSpare(nil); q != nil {
		return q, nil
	}
	d, err := p.system.options.OpenFallback()
	if err != nil {
		return nil, kernels.Errorf(kernels.DeviceFailed, "every device has failed, and the CPU cannot be opened: %v", err)
	}
	opened := startDevice(p.system, d, true)
	q := p.workingSpare(opened)
	if q != opened {
		_ = opened.stop() // Another round was quicker, and this device has run nothing.
		return q, nil
	}
	if p.system.aborted.Load() {
		// Shutdown may have listed the devices before this one was added.
		q.failed.Store(true)
	}
	p.system.log.Warn().Str("device", q.info.Name).Msg("opened a spare CPU, for heavy rounds and those that no other device can run")
	return q, nil
}

// workingSpare returns the spare that works. If there is none, the offered one becomes that, unless it is nil.
func (p *pool) workingSpare(offered *deviceQueue) *deviceQueue {
	p.system.mu.Lock()
	defer p.system.mu.Unlock()
	if n := len(p.spares); n > 0 && !p.spares[n-1].failed.Load() {
		return p.spares[n-1]
	}
	if offered != nil {
		p.spares = append(p.spares, offered)
	}
	return offered
}

func (p *pool) all() []*deviceQueue {
	p.system.mu.Lock()
	defer p.system.mu.Unlock()
	return slices.Concat(p.configured, p.spares)
}

// close is called when no round is left.
func (p *pool) close() (err error) {
	for _, q := range p.all() {
		err = errors.Join(err, q.stop())
	}
	return err
}
