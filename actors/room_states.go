package actors

import (
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

// stateBudget bounds the states in a session's unread verdicts. They need a budget of their
// own because a round of a few bytes can ask for a state of megabytes, and its size is
// not known at admission. The oldest batch may use the whole limit. The batches behind it
// share the same amount, and then wait for the reader, so a slow reader fails no round.
type stateBudget struct {
	used int64
	// held lists the rounds that wait for the reader.
	held []*round
	// stopping is set once the stage can no longer wait for the reader.
	stopping bool
}

// statesFull reports whether a batch has to leave the memory for states to the batches before it.
func (r *room) statesFull(b *batch) bool {
	limit := int64(r.system.limits.StateBytes)
	return limit > 0 && r.states.used >= limit && b != r.oldest
}

// holdForReader reports whether a round that asks for its state must wait. It is then woken after the next answer is read.
func (r *room) holdForReader(round *round) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed.Load() || r.states.stopping || !r.statesFull(round.batch) {
		return false
	}
	r.states.held = append(r.states.held, round)
	return true
}

// reserveState sets memory aside for a round's state, once. A batch always has room for one state.
func (r *room) reserveState(round *round, bytes int64) *kernels.Error {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := round.batch
	limit := r.system.limits.StateBytes
	switch {
	case round.stateBytes > 0:
		return nil
	case limit > 0 && b.stateBytes > 0 && b.stateBytes+bytes > int64(limit):
		return tooManyStates("the batch's verdicts", b.stateBytes+bytes, limit)
	case r.states.stopping && r.statesFull(b):
		return tooManyStates("the session's unread verdicts", r.states.used+bytes, limit)
	}
	b.stateBytes += bytes
	r.states.used += bytes
	round.stateBytes = bytes
	return nil
}

func tooManyStates(where string, bytes int64, limit config.Bytes) *kernels.Error {
	return kernels.Errorf(kernels.TooLarge,
		"return_state takes the states in %s to about %d bytes, and limits.state_bytes is %v", where, bytes, limit)
}

// stopHolding makes rounds fail where they would have waited for the reader. It returns those that were held.
func (r *room) stopHolding() (held []*round) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.states.stopping = true
	return r.takeHeld()
}

// takeHeld returns the held rounds as active ones, for the caller to pass to System.resume.
func (r *room) takeHeld() []*round {
	held := r.states.held
	r.states.held = nil
	r.active.Add(int32(len(held)))
	return held
}
