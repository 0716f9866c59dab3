package actors

import (
	"sync"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rules"
)

// outcome is how a round came back from a device.
type outcome uint8

const (
	// completed means that the verdict is written, perhaps with an error.
	completed outcome = iota
	// suspect means that the round made a launch fail by itself, on a device that works. Its verdict says so.
	suspect
	// bounced means that the device has failed.
	bounced
	// abandoned means that the device has hung, and may still read the round's request and write its verdict.
	abandoned
)

// dispatch finds a prepared round its device.
func (a *requestActor) dispatch(round *round) {
	if !round.hasRows() {
		verifyWithoutRows(round)
		round.phase = verified
		return
	}
	device, err := a.chooseDevice(round)
	if err != nil {
		round.failure = err
		round.phase = verified
		return
	}
	a.delivery.runOn(device, round)
}

func (a *requestActor) chooseDevice(round *round) (*deviceQueue, *kernels.Error) {
	devices := &a.system.devices
	switch {
	case a.system.aborted.Load():
		return nil, errAborted
	case round.place != "":
		return devices.named(round.place)
	case round.work > maxLaunchWork && !round.batch.session.options.Elastic:
		// A launch cannot be interrupted, so a heavy round would keep every other client waiting.
		// A replay has no other client. If the spare CPU cannot be opened, the usual device will do.
		if spare, err := devices.spare(); err == nil {
			return spare, nil
		}
	}
	if a.device == nil || a.device.failed.Load() {
		device, err := devices.leastLoaded()
		if err != nil {
			return nil, err
		}
		devices.assign(a, device)
	}
	return a.device, nil
}

// takeBack deals with a round that a device has returned.
func (a *requestActor) takeBack(round *round) {
	switch round.outcome {
	case completed:
		round.phase = verified
	case suspect:
		a.retryOnSpare(round)
	case bounced:
		round.phase = prepared
	case abandoned:
		a.leaveToHungLaunch(round)
		if round.device.isSpare && !a.system.aborted.Load() {
			round.failure = kernels.Errorf(kernels.DeviceFailed,
				"the round's launch on the spare CPU took longer than timeouts.launch, %v", a.system.options.Config.Timeouts.Launch)
			round.phase = verified
			return
		}
		round.phase = prepared
	}
}

// retryOnSpare gives the CPU the second try. It may have the memory that an accelerator lacked, and a bad round cannot break it.
func (a *requestActor) retryOnSpare(round *round) {
	if round.device.isSpare || round.place != "" {
		round.phase = verified
		return
	}
	spare, err := a.system.devices.spare()
	if err != nil {
		round.phase = verified
		return
	}
	a.delivery.runOn(spare, round)
}

// leaveToHungLaunch replaces all that the launch may still touch, and that a later commit or launch would write to.
func (a *requestActor) leaveToHungLaunch(round *round) {
	round.verdict.Verdict = kernels.Verdict{}
	round.request = round.request.Clone()
	round.before = round.before.Clone()
	if a.progress.request != nil {
		a.progress.request = a.progress.request.Clone()
	}
}

// placeOf names the device whose memory holds rows of the round, or is empty.
func placeOf(job *kernels.Round) string {
	for _, rows := range [...][]kernels.Row{job.Logits, job.Mask, job.DraftProbs, job.DraftLogits} {
		for i := range rows {
			if place := rows[i].Device(); place != "" {
				return place
			}
		}
	}
	return ""
}

// deviceless runs the rules with no device under them.
type deviceless struct {
	verifier *rules.Verifier
	job      [1]kernels.Round
	verdict  [1]kernels.Verdict
}

var devicelessPool = sync.Pool{New: func() any { return &deviceless{verifier: rules.NewVerifier("", nil)} }}

// verifyWithoutRows checks the settings of a round that has nothing for a device to read.
func verifyWithoutRows(round *round) {
	d := devicelessPool.Get().(*deviceless)
	d.job[0] = round.job()
	_ = d.verifier.Verify(d.job[:], d.verdict[:]) // Only a device can make it fail.
	round.verdict.Verdict = d.verdict[0]
	clear(d.job[:])
	clear(d.verdict[:])
	devicelessPool.Put(d)
}
