package actors

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

type status uint8

const (
	// absent means that nothing is known under the id.
	absent status = iota
	live
	// ended means that the request's latest round had last set, or a finish.
	ended
)

// progress is where a request stands after its latest round. It is replaced as a whole, in one assignment.
//
// The latest verdict is committed only when the next round comes. Until then a round with the
// same number can be verified again from the same start, which is the only way to tell a resend
// from a different round: rows are too large to keep or to hash, and may lie on a device.
type progress struct {
	status status
	// number is that of the latest round, and starts is the directory's count when it came.
	number int64
	starts uint64
	// before is the request that the round started from, or nil for a new one, which need not be kept.
	// Request is the one that it was verified under or, if it failed, the one that it started from.
	// Both are nil once an ended request has given up its memory.
	before, request *kernels.Request
	// length is the output's length without the round's tokens.
	length int
	// settingsBytes is the footprint of the request's settings.
	settingsBytes int64
	// bytes is the larger footprint of the round's two requests, which share most of their memory.
	// It counts the lists of a failed round too, whose sorted form stays cached until the next.
	bytes int64

	// These say what the round was.
	draftsHash   uint64
	seeded, last bool
	// These say what it led to.
	tokens    []int32
	finish    kernels.Finish
	generator kernels.Generator
	failure   *kernels.Error
}

// after returns the progress that a round leads to. It reuses the memory of the tokens.
func (p *progress) after(round *round) progress {
	verdict := &round.verdict.Verdict
	request := round.request
	size := round.size
	status := live
	if round.failure != nil {
		request = round.before
		size = round.sizeBefore
	} else if round.entry.Last || verdict.Finish != "" {
		status = ended
	}
	before := round.before
	if round.role == starting && round.entry.State == nil {
		before = nil
	}
	return progress{
		status:        status,
		number:        round.entry.Round,
		starts:        round.starts,
		before:        before,
		request:       request,
		length:        request.History.Len(),
		settingsBytes: size.settings,
		bytes:         max(round.sizeBefore.total(), round.size.total()),
		draftsHash:    hashDrafts(round),
		seeded:        round.entry.Seed != nil,
		last:          round.entry.Last,
		tokens:        append(p.tokens[:0], verdict.Tokens...),
		finish:        verdict.Finish,
		generator:     verdict.Generator,
		failure:       round.failure,
	}
}

// startOfLatest returns the request as it was before the latest round.
func (p *progress) startOfLatest() *kernels.Request {
	if p.before == nil {
		return kernels.NewRequest(p.generator.Seed)
	}
	return p.before
}

// isCommitted tells from the request itself whether the latest tokens are in it, so no panic can
// come between committing them and noting that. A verdict without tokens may be committed twice.
func (p *progress) isCommitted() bool { return p.request.History.Len() != p.length }

// commit returns the request for the next round. The latest round cannot be verified again afterwards.
func (p *progress) commit() *kernels.Request {
	if p.failure == nil && !p.isCommitted() {
		p.request.Commit(&kernels.Verdict{Tokens: p.tokens, Finish: p.finish, Generator: p.generator})
	}
	return p.request
}

// failedByCircumstance reports whether the latest round failed for a reason that a resend need not meet again.
func (p *progress) failedByCircumstance() bool {
	if p.failure == nil {
		return false
	}
	code := p.failure.Code
	return code == kernels.Incomplete || code == kernels.DeviceFailed || code == kernels.TooLarge
}

// inputDifference says how a round with the latest number was sent differently from that round, or is empty.
func (p *progress) inputDifference(round *round) string {
	entry := round.entry
	otherSeed := entry.Seed != nil && *entry.Seed != p.generator.Seed
	lacksSeed := entry.Seed == nil && entry.Round == 0 && p.seeded
	switch {
	case otherSeed || lacksSeed:
		return "has another seed"
	case hashDrafts(round) != p.draftsHash:
		return "has other drafts"
	case entry.Last != p.last:
		return "differs in last"
	}
	return ""
}

// resultDifference says how the result of a round differs from that of the latest one, or is empty.
func (p *progress) resultDifference(round *round) string {
	verdict := round.verdict
	switch {
	case round.failure != nil && (p.failure == nil || p.failure.Code != round.failure.Code):
		return "fails (" + round.failure.Error() + ")"
	case round.failure != nil:
		return ""
	case p.failure != nil:
		return "succeeds where that one failed"
	case !slices.Equal(verdict.Tokens, p.tokens) || verdict.Finish != p.finish || verdict.Generator != p.generator:
		return "has other rows, which give other tokens"
	}
	return ""
}

// hasSettingsOf reports whether a repeat is to be verified under the same request as the latest round was.
// It compares saved states, which hold every setting. Only a repeat pays for that.
func (p *progress) hasSettingsOf(round *round) bool {
	switch {
	case p.failure != nil:
		// A failed round's settings are gone, and its repeat can get no tokens. It must only take no more memory.
		return round.size.settings <= p.bytes
	case round.request == p.request:
		return true
	}
	counts, _ := p.request.History.Counts()
	repeatedCounts, _ := round.request.History.Counts()
	return slices.Equal(counts, repeatedCounts) && bytes.Equal(p.request.AppendState(nil, 0), round.request.AppendState(nil, 0))
}

// hashDrafts is FNV-1a over the drafts and their parents. A collision does no harm:
// the round would still get the verdict of its own drafts, and only if the tokens agree.
func hashDrafts(round *round) uint64 {
	const offset, prime = 14695981039346656037, 1099511628211
	parts := &round.entry.Parts
	hash := uint64(offset)
	for i, token := range parts.Drafts {
		if token == kernels.Padding {
			continue
		}
		parent := int32(i) - 1
		if i < len(parts.Parents) {
			parent = parts.Parents[i]
		}
		hash = (hash ^ uint64(uint32(token))) * prime
		hash = (hash ^ uint64(uint32(parent))) * prime
	}
	return hash
}

// stateAfter returns the state that follows a round, and leaves the round's requests as they are.
func stateAfter(round *round) []byte {
	request := round.before
	if round.failure == nil {
		request = round.request.Clone()
		request.Commit(&round.verdict.Verdict)
	}
	return request.AppendState(make([]byte, 0, round.stateBytes), round.entry.Round+1)
}

// checkVerdict refuses ids that no row has. A device can come to one if a row changes between two passes over it.
func checkVerdict(round *round) *kernels.Error {
	verdict := round.verdict
	if len(verdict.Tokens) == 0 {
		return nil
	}
	job := round.job()
	vocab := vocabulary(&job)
	err := kernels.CheckTokens("the verdict", vocab, verdict.Tokens...)
	for _, alternatives := range verdict.TopLogprobs {
		for _, alternative := range alternatives {
			err = cmp.Or(err, kernels.CheckTokens("top_logprobs", vocab, alternative.Token))
		}
	}
	if err == nil {
		return nil
	}
	return kernels.Errorf(kernels.BadValue, "%s: the round's rows must stay unchanged until its verdict", err.Message)
}
