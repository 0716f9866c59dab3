package actors

import (
	"cmp"

	"github.com/draftgate/draftgate/kernels"
)

// begin decides what a joined round is to its request, and prepares it for a device if it needs one.
func (a *requestActor) begin(round *round) {
	entry := round.entry
	if entry.Reset || isForgotten(&a.progress, round.starts) {
		a.forget()
	}
	round.unknown = a.progress.status == absent
	switch {
	case round.batch.session.room.closed.Load():
		// No one will read the verdict, so the round stays free to be sent again.
		round.role = withdrawn
	case entry.Refused:
		round.refusal = entry.Err
	case round.refusal != nil:
	case a.system.aborted.Load():
		round.refusal = errAborted
	default:
		a.place(round)
	}
	if round.before != nil && round.refusal == nil {
		a.prepare(round)
	}
	if round.request != nil && round.failure == nil && round.refusal == nil {
		round.phase = prepared
	} else {
		round.phase = verified
	}
}

// place finds the round's role and, unless it is a stray, the request that it starts from.
func (a *requestActor) place(round *round) {
	entry := round.entry
	latest := &a.progress
	round.role = stray
	switch {
	case entry.State != nil:
		a.resume(round)
	case entry.Round == 0 && latest.status != live:
		a.start(round)
	case latest.status == absent:
		round.failure = kernels.Errorf(kernels.UnknownRequest,
			"round is %d, and no request is live under this request_id: expected round 0, or a state", entry.Round)
	case entry.Round == latest.number:
		a.repeat(round)
	case latest.status == ended:
		round.failure = kernels.Errorf(kernels.Finished,
			"round is %d, and the request ended with round %d: expected 0, to start a new one", entry.Round, latest.number)
	case entry.Round == latest.number+1:
		round.role = following
		round.before = latest.commit()
	default:
		round.failure = kernels.Errorf(kernels.OutOfOrder, "round is %d, expected %d", entry.Round, latest.number+1)
	}
}

func (a *requestActor) start(round *round) {
	entry := round.entry
	// Only settings can finish a request. A round that has none, under an id that has just
	// finished, comes from a sender that missed the finish and has begun to count again.
	justFinished := a.progress.status == ended && !a.progress.last
	if justFinished && entry.Update == nil && entry.Seed == nil && entry.Err == nil {
		round.refusal = kernels.Errorf(kernels.Finished,
			"the request under this id ended with %q, and round 0 has no settings: expected settings or a seed, to start a new one",
			a.progress.finish)
		return
	}
	round.role = starting
	if entry.Seed != nil {
		round.before = kernels.NewRequest(*entry.Seed)
	} else {
		round.before = kernels.NewRequest(chooseSeed(a.system.options.Config.Seed, a.id))
	}
}

// resume starts a request from the round's state, whatever the id held before.
func (a *requestActor) resume(round *round) {
	number := round.entry.Round
	request, next, err := kernels.ParseState(round.entry.State)
	switch {
	case err != nil:
		round.failure = err
	case number != next:
		round.failure = kernels.Errorf(kernels.OutOfOrder, "round is %d, expected the %d that its state holds", number, next)
		return
	case request.Finish != "":
		round.failure = kernels.Errorf(kernels.Finished,
			"state is of a request whose output ended with %q, expected one that goes on", request.Finish)
	default:
		round.role = starting
		round.before = request
		return
	}
	// A bad state is a fault like any other in the next round of a live request, and uses up its number.
	if a.progress.status == live && number == a.progress.number+1 {
		round.role = following
		round.before = a.progress.commit()
	}
}

// repeat lets a round with the latest number start where that round did, unless it is plainly another.
func (a *requestActor) repeat(round *round) {
	latest := &a.progress
	difference := latest.inputDifference(round)
	switch {
	case difference != "":
		round.refusal = a.notAResend(difference)
	case latest.request == nil || latest.isCommitted():
		round.refusal = a.notAResend("comes too late to be compared with it")
	default:
		round.role = repeating
		round.before = latest.startOfLatest()
		if latest.failedByCircumstance() {
			round.failure = latest.failure
		}
	}
}

func (a *requestActor) notAResend(difference string) *kernels.Error {
	number := a.progress.number
	if a.progress.status == ended {
		return kernels.Errorf(kernels.OutOfOrder,
			"round %d has had its verdict and ended the request, and this one %s: expected that round unchanged, or round 0",
			number, difference)
	}
	return kernels.Errorf(kernels.OutOfOrder,
		"round %d has had its verdict, and this one %s: expected that round unchanged, or round %d. To use the id anew, cancel it first",
		number, difference, number+1)
}

// judge decides whether the device's verdict stands. It changes nothing that it reads.
func (a *requestActor) judge(round *round) {
	if round.failure == nil {
		round.failedOnDevice = round.verdict.Err != nil
		round.failure = cmp.Or(round.verdict.Err, checkVerdict(round))
	}
	latest := &a.progress
	switch {
	case round.refusal != nil:
	case round.role == repeating:
		difference := latest.resultDifference(round)
		round.resent = difference == ""
		if !round.resent {
			round.refusal = a.notAResend(difference)
		}
	case round.role == starting && round.entry.State != nil && latest.status != absent && latest.number == round.entry.Round:
		// A round with a state needs no comparison to be right. This one is for the counts alone.
		round.resent = latest.inputDifference(round) == "" && latest.resultDifference(round) == ""
	}
	round.phase = judged
}

// conclude writes the final verdict, moves the request on, and gives the round away.
func (a *requestActor) conclude(round *round) {
	verdict := round.verdict
	verdict.Request = a.id
	verdict.State = nil
	if round.refusal != nil || round.failure != nil {
		a.writeError(round)
	} else if round.role != withdrawn {
		round.depth = longestPath(round)
	}
	if round.stateBytes > 0 && round.refusal == nil {
		verdict.State = stateAfter(round)
	}
	if round.usesNumber() {
		a.progress = a.progress.after(round)
	}
	a.delivery.answer(round)
}

// writeError gives a failed round the seed of its request, if it belongs to one.
func (a *requestActor) writeError(round *round) {
	verdict := round.verdict
	verdict.Reset()
	verdict.Err = cmp.Or(round.refusal, round.failure)
	switch status := a.progress.status; {
	case round.refusal != nil:
		verdict.NoSeed = true
	case round.before != nil:
		verdict.Generator = round.before.Generator
	case status == live || status == ended && round.entry.State == nil:
		verdict.Generator = a.progress.generator
	default:
		verdict.NoSeed = true
	}
}
