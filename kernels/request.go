package kernels

import "slices"

// Generator is the whole random state of a request. Draws are a pure function of it.
type Generator struct {
	Seed uint64
	// DraftRounds counts the sampled rounds that had drafts.
	DraftRounds uint64
	// PlainRounds counts the sampled rounds that had none. They draw from a stream of their own.
	PlainRounds uint64
}

// Request is what one generation carries from round to round. Verifying a round
// only reads it, so a round can run again, on any device, with the same result.
//
// A copy made by assignment can be given other settings, another prompt and
// appended tokens without touching the original. Once either is committed to,
// the other must not be used.
type Request struct {
	Settings  Settings
	Generator Generator
	History   History
	// Finish is set once the output has ended. Further rounds emit nothing.
	Finish Finish
}

// NewRequest returns a request with the default settings and an empty history.
func NewRequest(seed uint64) *Request {
	return &Request{Settings: DefaultSettings(), Generator: Generator{Seed: seed}}
}

// Commit advances the request past a verdict. A failed round changes nothing.
func (r *Request) Commit(v *Verdict) {
	if v.Err != nil {
		return
	}
	r.Generator, r.Finish = v.Generator, v.Finish
	r.History.add(v.Tokens)
	r.History.newPrompt, r.History.newOutput = idSpan{}, idSpan{}
}

// Append adds tokens that joined the output without being verified, as in
// jump-forward decoding. A stop token among them ends the output.
func (r *Request) Append(tokens []int32) {
	if len(tokens) == 0 {
		return
	}
	for i, token := range tokens {
		if r.History.length+i >= r.Settings.MinTokens && slices.Contains(r.Settings.StopTokens, token) {
			r.Finish = FinishStop
		}
	}
	r.History.unshare()
	r.History.add(tokens)
	r.History.newOutput = r.History.newOutput.with(tokens)
}
