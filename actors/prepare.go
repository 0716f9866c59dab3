package actors

import (
	"bytes"
	"cmp"
	"unsafe"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// prepare applies the round's settings to a copy of its request, and checks every limit, before any row is read.
func (a *requestActor) prepare(round *round) {
	if round.role == following {
		round.sizeBefore = footprint{settings: a.progress.settingsBytes, history: measureHistory(round.before)}
	} else {
		round.sizeBefore = measure(round.before)
	}
	round.size = round.sizeBefore
	if round.failure == nil {
		round.failure = a.applySettings(round)
	}
	if round.role == repeating && round.failure == nil && !a.progress.hasSettingsOf(round) {
		round.refusal = a.notAResend("has other settings, or another prompt or append_tokens")
		return
	}
	if err := a.reserveMemory(round); err != nil {
		round.size = round.sizeBefore
		if round.role == starting {
			round.refusal = err
			return
		}
		round.failure = err
	}
	if round.entry.ReturnState {
		// The state is that of the request before the round, if the round fails.
		bytes := round.sizeBefore.inUse(round.before)
		if round.failure == nil {
			bytes = max(bytes, round.size.inUse(round.request))
		}
		round.failure = cmp.Or(round.failure, round.batch.session.room.reserveState(round, bytes))
	}
}

func (a *requestActor) applySettings(round *round) *kernels.Error {
	entry := round.entry
	job := round.job()
	if err := round.inputFault(&job); err != nil {
		return err
	}
	if seed := round.before.Generator.Seed; entry.Seed != nil && *entry.Seed != seed {
		return kernels.Errorf(kernels.BadValue, "seed is %d, expected null or the %d that the request started with", *entry.Seed, seed)
	}
	job.Request = round.before
	if entry.Update != nil {
		job.Request = updated(round.before, entry.Update)
	} else if round.role == repeating && round.batch.Recorded {
		job.Request = a.progress.request
	}
	if err := checkLimits(&job, a.system.limits); err != nil {
		return err
	}
	if job.Request != round.before {
		round.size = measure(job.Request)
	}
	round.place = placeOf(&job)
	round.work = workOf(&job, round.size)
	round.request = job.Request
	return nil
}

// updated returns a copy of the request with the update applied, or the request itself if that changes nothing.
// Engines send the same few settings with every round, and a copy for each would be most of what a round allocates.
func updated(request *kernels.Request, update *arrowio.Update) *kernels.Request {
	changed := *request
	update.Apply(&changed)
	// Comparing memory cannot overlook a field. A list that was sent anew differs by its address.
	if bytes.Equal(memoryOf(&changed), memoryOf(request)) {
		return request
	}
	return new(changed)
}

func memoryOf(request *kernels.Request) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(request)), unsafe.Sizeof(*request))
}

// reserveMemory counts what a round brings against limits.live_bytes. A round that brings nothing is never refused.
func (a *requestActor) reserveMemory(round *round) *kernels.Error {
	before := round.sizeBefore.total()
	after := round.size.total()
	if round.role == starting || round.role == following && after > before {
		return a.system.requests.reserveBytes(a, max(before, after))
	}
	return nil
}
