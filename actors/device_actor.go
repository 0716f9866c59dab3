package actors

import (
	"errors"
	"fmt"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/draftgate/draftgate/kernels"
)

// deviceActor runs the launches of one device. Verifying changes no request, so any launch can be run again.
type deviceActor struct {
	queue *deviceQueue
	// awake is set from a wakeUp until the queue is empty. Only the actor's own goroutine touches it.
	awake bool
	// crashes counts the panics over the rounds in hand.
	crashes int
	// jobs and verdicts are the arguments of a launch. A launch that hangs keeps them, as its device is never used again.
	jobs     []kernels.Round
	verdicts []kernels.Verdict
}

// wakeUp has a device actor launch until nothing waits. Whoever sends it has made the queue busy.
type wakeUp struct{}

// Receive goes on with the rounds in hand after a restart.
func (a *deviceActor) Receive(ctx actor.Context) {
	switch ctx.Message().(type) {
	case wakeUp:
		a.awake = true
	case *actor.Started:
		if !a.awake {
			return
		}
		a.crashes++
	default:
		return
	}
	for a.awake {
		a.launchNext()
		a.awake = !a.queue.idleIfDone()
	}
}

// launchNext gives each round of one launch an outcome and returns it, or else gives the device up.
func (a *deviceActor) launchNext() {
	rounds := a.queue.take()
	if len(rounds) == 0 {
		return
	}
	var err error
	if a.crashes >= maxCrashes {
		a.markSuspect(rounds, fmt.Errorf("its actor panicked %d times", maxCrashes))
	} else {
		err = a.verify(rounds)
	}
	a.crashes = 0
	switch {
	case err == nil:
		a.queue.returnInHand()
	case !errors.Is(err, errGivenUp):
		a.queue.failInHand(err)
	}
}

// verify tells a bad round from a bad device. Its error is the device's.
func (a *deviceActor) verify(rounds []*round) error {
	err := a.launch(rounds)
	if err == nil || isFinal(err) {
		return err
	}
	a.queue.system.log.Warn().Err(err).Str("device", a.queue.info.Name).Int("rounds", len(rounds)).
		Msg("a launch failed, and is retried round by round")
	for i := range rounds {
		alone := rounds[i : i+1]
		err := a.launch(alone)
		if err == nil {
			continue
		}
		if isFinal(err) {
			return err
		}
		if err := a.probe(); err != nil {
			return err
		}
		a.markSuspect(alone, err)
	}
	return nil
}

// isFinal reports whether the device was given up from outside.
func isFinal(err error) bool { return errors.Is(err, errGivenUp) || errors.Is(err, errShutDown) }

// probe runs a round that any working device can.
func (a *deviceActor) probe() error {
	if a.queue.isSpare {
		return nil
	}
	job := kernels.Round{Request: kernels.NewRequest(0), Logits: []kernels.Row{kernels.Float32Row([]float32{0, 1})}}
	return a.queue.call([]kernels.Round{job}, make([]kernels.Verdict, 1))
}

func (a *deviceActor) markSuspect(rounds []*round, cause error) {
	for _, r := range rounds {
		r.verdict.Reset()
		r.verdict.Err = kernels.Errorf(kernels.DeviceFailed, "%s could not run the round: %v", a.queue.info.Name, cause)
		r.outcome = suspect
	}
}

// launch lends the device each verdict's own slices, so the tokens are written once and never copied.
func (a *deviceActor) launch(rounds []*round) error {
	a.jobs = slices.Grow(a.jobs[:0], len(rounds))[:len(rounds)]
	a.verdicts = slices.Grow(a.verdicts[:0], len(rounds))[:len(rounds)]
	defer clear(a.jobs)
	defer clear(a.verdicts)
	for i, r := range rounds {
		a.jobs[i] = r.job()
		a.verdicts[i] = r.verdict.Verdict
	}
	start := a.queue.system.now()
	if err := a.queue.call(a.jobs, a.verdicts); err != nil {
		return err
	}
	for i, r := range rounds {
		r.verdict.Verdict = a.verdicts[i]
		r.outcome = completed
	}
	a.queue.countLaunch(len(rounds), a.queue.system.now()-start)
	return nil
}
