package actors

import (
	"bytes"
	"cmp"
	"hash/maphash"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// receipt is a request's latest verdict, kept for a resend. Once the request has ended it never changes.
type receipt struct {
	verdict arrowio.Verdict
	// resumedFrom is a hash of the state that the round came with.
	resumedFrom uint64
	ended       bool
	starts      uint64
}

func (c *receipt) forgottenAt(starts uint64) bool {
	return c.ended && starts > c.starts+rememberedStarts
}

var stateHashSeed = maphash.MakeSeed()

func stateHash(state []byte) uint64 {
	if state == nil {
		return 0
	}
	return maphash.Bytes(stateHashSeed, state)
}

// begin decides what a joined round means for its request, and answers it or sends it on.
func (r *request) begin(round *round) {
	if r.latest != nil && r.latest.forgottenAt(round.starts) {
		r.latest = nil
	}
	if round.entry.Reset {
		r.forget()
	}
	if round.unknown = r.state == nil && r.latest == nil; round.entry.Refused {
		round.refusal = round.entry.Err
	}
	switch {
	case round.batch.session.closed.Load():
		// No one will read the verdict, so the round stays free to be sent again.
		round.withdrawn = true
		r.dismiss(round)
	case round.refusal != nil:
		r.refuse(round, round.refusal)
	case r.isResend(round):
		round.resent = true
		copyAnswer(round.verdict, &r.latest.verdict)
		r.dismiss(round)
	default:
		if err := r.place(round); err != nil {
			r.reject(round, err)
		} else if err := r.prepare(round); err != nil {
			r.reject(round, err)
		} else {
			r.dispatch(round)
		}
	}
}

func (r *request) isResend(round *round) bool {
	latest, state := r.latest, round.entry.State
	if latest == nil || latest.verdict.Round != round.number || latest.ended && round.number == 0 {
		return false
	}
	return state == nil || stateHash(state) == latest.resumedFrom
}

// place starts a request if the round does, and returns an error unless the round is then the next.
func (r *request) place(round *round) *kernels.Error {
	switch entry := round.entry; {
	case entry.State != nil:
		return r.resume(round)
	case r.state != nil && round.number != r.next:
		return kernels.Errorf(kernels.OutOfOrder, "round is %d, expected %d", round.number, r.next)
	case r.state != nil:
	case round.number == 0 && entry.Seed != nil:
		r.start(kernels.NewRequest(*entry.Seed), 0)
	case round.number == 0:
		r.start(kernels.NewRequest(chooseSeed(r.system.options.Config.Seed, r.id)), 0)
	case r.latest != nil:
		return kernels.Errorf(kernels.Finished, "round is %d, and the request ended with round %d: expected 0, to start a new one", round.number, r.latest.verdict.Round)
	default:
		return kernels.Errorf(kernels.UnknownRequest, "round is %d, and no request is live under this request_id: expected round 0, or a state", round.number)
	}
	return nil
}

func (r *request) resume(round *round) *kernels.Error {
	state, next, err := kernels.ParseState(round.entry.State)
	switch {
	case err != nil:
		return err
	case round.number != next:
		return kernels.Errorf(kernels.OutOfOrder, "round is %d, expected the %d that its state holds", round.number, next)
	case state.Finish != "":
		return kernels.Errorf(kernels.Finished, "state is of a request whose output ended with %q, expected one that goes on", state.Finish)
	}
	r.start(state, next)
	return nil
}

func (r *request) start(state *kernels.Request, next int64) {
	r.state, r.next, r.latest = state, next, nil
}

// prepare makes the round's job. It leaves the request as it is, so that a round that fails changes nothing.
func (r *request) prepare(round *round) *kernels.Error {
	entry, targets := round.entry, round.targetsPart().entry
	job := round.joinedParts()
	job.Request = r.state
	err := cmp.Or(entry.Err, targets.Err, round.incomplete)
	fault := targets.RowFault.Earlier(entry.RowFault)
	if round.mask != nil {
		err, fault = cmp.Or(err, round.mask.entry.Err), fault.Earlier(round.mask.entry.RowFault)
	}
	if err = cmp.Or(err, fault.For(&job)); err != nil {
		return err
	}
	if seed := r.state.Generator.Seed; entry.Seed != nil && *entry.Seed != seed {
		return kernels.Errorf(kernels.BadValue, "seed is %d, expected null or the %d that the request started with", *entry.Seed, seed)
	}
	if entry.Update != nil {
		updated := *r.state
		entry.Update.Apply(&updated)
		job.Request = &updated
	}
	round.job = job
	return checkLimits(&round.job, &r.system.options.Config.Limits)
}

// conclude commits the verdict that a round's job got.
func (r *request) conclude(round *round) {
	if round.verdict.Err != nil {
		r.reject(round, round.verdict.Err)
		return
	}
	round.depth = depth(round.job.Parents, round.drafts)
	r.state = round.job.Request
	r.state.Commit(&round.verdict.Verdict)
	r.useNumber(round)
	if round.entry.Last || round.verdict.Finish != "" {
		r.latest.ended = true
		r.free()
	}
	r.dismiss(round)
}

// reject fails a round, which uses up its number unless that number was the fault.
func (r *request) reject(round *round, err *kernels.Error) {
	r.writeError(round, err)
	if r.state != nil && round.number == r.next && err.Code != kernels.OutOfOrder {
		r.useNumber(round)
	}
	r.dismiss(round)
}

// refuse fails a round that belongs to no request.
func (r *request) refuse(round *round, err *kernels.Error) {
	round.verdict.Err, round.verdict.NoSeed = err, true
	r.dismiss(round)
}

func (r *request) writeError(round *round, err *kernels.Error) {
	v := round.verdict
	v.Reset()
	switch v.Err = err; {
	case r.state != nil:
		v.Generator = r.state.Generator
	case r.latest != nil && round.entry.State == nil:
		v.Generator = r.latest.verdict.Generator
	default:
		v.NoSeed = true
	}
}

func (r *request) useNumber(round *round) {
	r.next++
	if round.verdict.Request = r.id; round.entry.ReturnState {
		round.verdict.State = r.state.AppendState(nil, r.next)
	}
	if r.latest == nil {
		r.latest = new(receipt)
	}
	copyAnswer(&r.latest.verdict, round.verdict)
	r.latest.resumedFrom, r.latest.starts = stateHash(round.entry.State), round.starts
}

func copyAnswer(dst, src *arrowio.Verdict) {
	copyVerdict(&dst.Verdict, &src.Verdict)
	dst.Request, dst.Round, dst.State = src.Request, src.Round, bytes.Clone(src.State)
}
