package actors

import (
	"sync"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rules"
)

// outcome is what became of a round at its worker.
type outcome uint8

const (
	// verified means that the verdict is written, perhaps with an error.
	verified outcome = iota
	// suspect means that the round made a launch fail by itself, on a device that works. Its verdict says so.
	suspect
	// bounced means that the device has failed.
	bounced
	// abandoned means that it has hung, and may still be reading the round and its request.
	abandoned
)

// dispatch finds a prepared round its device.
func (r *request) dispatch(round *round) {
	job := &round.job
	if round.drafts == 0 && len(job.Logits)+len(job.DraftProbs)+len(job.DraftLogits) == 0 {
		verifyWithoutRows(job, &round.verdict.Verdict)
		r.conclude(round)
		return
	}
	worker, err := r.chooseWorker(job)
	if err != nil {
		r.reject(round, err)
		return
	}
	r.runOn(worker, round)
}

func (r *request) chooseWorker(job *kernels.Round) (*worker, *kernels.Error) {
	if place := placeOf(job); place != "" {
		return r.system.devices.named(place)
	}
	if r.worker == nil || r.worker.failed.Load() {
		worker, err := r.system.devices.leastLoaded()
		if err != nil {
			return nil, err
		}
		r.assign(worker)
	}
	return r.worker, nil
}

func (r *request) assign(worker *worker) {
	if r.worker != nil {
		r.worker.requests.Add(-1)
	}
	if r.worker = worker; worker != nil {
		worker.requests.Add(1)
	}
}

func (r *request) runOn(worker *worker, round *round) {
	round.phase, round.worker = running, worker
	round.batch.session.running.Add(1)
	gather(r.wave, &r.wave.ready, round)
}

// takeBack deals with a round that its worker has returned.
func (r *request) takeBack(round *round) {
	switch round.outcome {
	case abandoned:
		r.state, round.job.Request = r.state.Clone(), round.job.Request.Clone()
		r.dispatch(round)
	case bounced:
		r.dispatch(round)
	case suspect:
		// The CPU gets the second try. It may have the memory that an accelerator lacked, and a bad round cannot break it.
		if !round.worker.lastResort && placeOf(&round.job) == "" {
			if cpu, err := r.system.devices.lastResort(); err == nil {
				r.runOn(cpu, round)
				return
			}
		}
		r.conclude(round)
	case verified:
		r.conclude(round)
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
	round    [1]kernels.Round
	verdict  [1]kernels.Verdict
}

var devicelessPool = sync.Pool{New: func() any { return &deviceless{verifier: rules.NewVerifier("", nil)} }}

// verifyWithoutRows checks the settings of a round that has nothing for a device to read.
func verifyWithoutRows(job *kernels.Round, verdict *kernels.Verdict) {
	d := devicelessPool.Get().(*deviceless)
	d.round[0] = *job
	_ = d.verifier.Verify(d.round[:], d.verdict[:]) // Only a device can make it fail.
	copyVerdict(verdict, &d.verdict[0])
	d.round[0] = kernels.Round{}
	devicelessPool.Put(d)
}
