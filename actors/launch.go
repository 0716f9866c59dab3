package actors

import (
	"errors"
	"fmt"
	"time"

	"github.com/draftgate/draftgate/kernels"
)

// errGivenUp is the error of a launch that returned after its deadline. Its rounds are no longer the worker's.
var errGivenUp = errors.New("the launch was given up")

// verifyInHand gives each round in hand an outcome, unless it reports that the device has failed.
func (w *worker) verifyInHand() (working bool) {
	rounds := w.inHand
	w.system.checkpoint()
	err := w.launch(rounds)
	if err != nil && !errors.Is(err, errGivenUp) {
		w.system.log.Warn().Err(err).Str("device", w.info.Name).Int("rounds", len(rounds)).Msg("a launch failed, and is retried round by round")
		err = w.launchOneByOne(rounds)
	}
	if err == nil {
		w.system.checkpoint()
	} else if !errors.Is(err, errGivenUp) {
		w.mu.Lock()
		w.retire(err, bounced)
	}
	return err == nil
}

// launchOneByOne tells a bad round from a bad device. Its error is the device's.
func (w *worker) launchOneByOne(rounds []*round) error {
	for i := range rounds {
		err := w.launch(rounds[i : i+1])
		if errors.Is(err, errGivenUp) {
			return err
		}
		if err == nil {
			continue
		}
		if !w.lastResort {
			if err := w.probe(); err != nil {
				return err
			}
		}
		markSuspect(rounds[i:i+1], w.info.Name, err)
	}
	return nil
}

func markSuspect(rounds []*round, deviceName string, cause error) {
	for _, r := range rounds {
		r.outcome, r.verdict.Err = suspect, kernels.Errorf(kernels.DeviceFailed, "%s could not run the round: %v", deviceName, cause)
	}
}

// probe runs a round that any working device can.
func (w *worker) probe() error {
	logits := []kernels.Row{kernels.Float32Row([]float32{0, 1})}
	return w.call([]kernels.Round{{Request: kernels.NewRequest(0), Logits: logits}}, make([]kernels.Verdict, 1))
}

// launch gives the device memory of the worker's own to write to, which a hung launch can keep.
func (w *worker) launch(rounds []*round) error {
	w.jobs = w.jobs[:0]
	for _, r := range rounds {
		w.jobs = append(w.jobs, r.job)
	}
	defer clear(w.jobs)
	if lack := len(rounds) - len(w.verdicts); lack > 0 {
		w.verdicts = append(w.verdicts, make([]kernels.Verdict, lack)...)
	}
	start := w.system.now()
	if err := w.call(w.jobs, w.verdicts[:len(rounds)]); err != nil {
		return err
	}
	for i, r := range rounds {
		r.outcome = verified
		copyVerdict(&r.verdict.Verdict, &w.verdicts[i])
	}
	w.launches.Add(1)
	w.rounds.Add(uint64(len(rounds)))
	if observe := w.system.options.Observer.Launch; observe != nil {
		w.system.guard(func() { observe(w.info.Name, len(rounds), w.system.now()-start) })
	}
	return nil
}

// call runs the device under the watchdog, and turns its panic into an error.
func (w *worker) call(jobs []kernels.Round, verdicts []kernels.Verdict) (err error) {
	w.mu.Lock()
	w.launchedAt = w.system.now()
	w.mu.Unlock()
	w.watchdog.set()
	defer func() {
		if reason := recover(); reason != nil {
			w.system.logPanic(reason, "a device panicked")
			err = fmt.Errorf("panic: %v", reason)
		}
		w.mu.Lock()
		hung, pinned := w.hung, w.pinned
		w.launchedAt, w.hung, w.pinned = 0, false, nil
		w.mu.Unlock()
		for _, b := range pinned {
			b.doneReading()
		}
		if hung {
			err = errGivenUp
		}
	}()
	return w.device.Verify(jobs, verdicts)
}

func (w *worker) checkDeadline() time.Duration {
	w.mu.Lock()
	if w.launchedAt == 0 || w.hung {
		w.mu.Unlock()
		return 0
	}
	if left := w.launchedAt + w.watchdog.period - w.system.now(); left > 0 {
		w.mu.Unlock()
		return left
	}
	w.hung = true
	for _, r := range w.inHand {
		r.eachBatch(func(b *batch) {
			b.readers.Add(1)
			w.pinned = append(w.pinned, b)
		})
	}
	w.retire(fmt.Errorf("a launch has taken longer than timeouts.launch, %v", w.watchdog.period), abandoned)
	return 0
}

// retire gives the device up, and sends its rounds back to find another. It is called with mu held, and unlocks it.
func (w *worker) retire(cause error, inHand outcome) {
	w.failed.Store(true)
	launched, queued := w.inHand, w.queue
	w.inHand, w.queue = nil, nil
	w.mu.Unlock()
	w.system.tally.add(func(stats *Stats) { stats.Failovers++ })
	w.system.log.Error().Err(cause).Str("device", w.info.Name).Int64("requests", w.requests.Load()).Msg("a device has failed, and its requests move to another")
	w.bounce(launched, inHand)
	w.bounce(queued, bounced)
}
