package analysis

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// request follows the text that the engine emitted.
type request struct {
	state     *kernels.Request
	nextRound int64
	followed  bool
	text      *text
}

// text is what the statistics keep of a request.
type text struct {
	// repeatsSeed is set if an earlier request had the same seed. Their tokens may then share their randomness.
	repeatsSeed bool
	latest      ranks
}

// recentTable forgets the keys that were longest without a put, as an engine may never say that a request has ended.
type recentTable[Key, Value comparable] struct{ recent, earlier map[Key]Value }

const rememberedKeys = 1 << 16

func (t *recentTable[Key, Value]) get(key Key) Value { return cmp.Or(t.recent[key], t.earlier[key]) }

func (t *recentTable[Key, Value]) put(key Key, value Value) {
	if t.recent == nil || len(t.recent) >= rememberedKeys {
		t.earlier = t.recent
		t.recent = map[Key]Value{}
	}
	t.recent[key] = value
}

func (t *recentTable[Key, Value]) remove(key Key) {
	delete(t.recent, key)
	delete(t.earlier, key)
}

// follow gives a step its request, and moves that request on. Its error is the verifier's.
func (s *scan) follow(st *step) error {
	e := st.entry
	r, err := s.requestOf(st)
	st.err = err
	if err == nil && e.Err != arrowio.ErrReduced {
		st.err = e.Err
	}
	if r == nil || st.resent {
		return nil
	}
	s.requests.put(strings.Clone(e.Request), r)
	r.nextRound = e.Round + 1
	st.followed = r.followed
	st.text = r.text
	if st.err != nil {
		r.followed = r.followed && len(e.Emitted) == 0
		return nil
	}
	before := *r.state
	e.Update.Apply(&before)
	st.round.Request = &before
	if e.Round == 0 && e.State == nil && e.Seed != nil && !before.Settings.IsGreedy() {
		r.text.repeatsSeed = s.repeatsSeed(*e.Seed, e.Request, before.History.Len() > 0)
	}
	if e.Last {
		s.requests.remove(e.Request)
	}
	return s.advance(r, st)
}

// repeatsSeed notes a request's seed. One that comes back with its output, as after a preemption, goes on with new draws.
func (s *scan) repeatsSeed(seed uint64, id string, isResumed bool) bool {
	if first := s.seeds.get(seed); first != nil {
		return *first != id || !isResumed
	}
	id = strings.Clone(id)
	s.seeds.put(seed, &id)
	return false
}

// advance adds a round's tokens to its request: the engine's if they are usable, and otherwise those of a verifier.
func (s *scan) advance(r *request, st *step) error {
	e := st.entry
	after := *st.round.Request
	r.state = &after
	if e.Emitted != nil && inVocabulary(&st.round, e.Emitted) {
		after.Append(e.Emitted)
		return nil
	}
	if len(st.round.Logits) == 0 {
		return nil
	}
	r.followed = false
	if s.verifier == nil || st.isReduced() {
		return nil
	}
	verdict := make([]kernels.Verdict, 1)
	if err := s.verifier.Verify([]kernels.Round{st.round}, verdict); err != nil {
		return fmt.Errorf("request %.60q, round %d: %w", e.Request, e.Round, err)
	}
	after.Append(verdict[0].Tokens)
	after.Generator = verdict[0].Generator
	return nil
}

func inVocabulary(round *kernels.Round, tokens []int32) bool {
	return kernels.CheckTokens("emitted", vocabOf(round), tokens...) == nil
}

func vocabOf(round *kernels.Round) int {
	vocab := round.Request.Settings.VocabSize
	if vocab == kernels.Off && len(round.Logits) > 0 {
		return round.Logits[0].Len()
	}
	return vocab
}

// requestOf returns nil for a round that belongs to no request.
func (s *scan) requestOf(st *step) (*request, *kernels.Error) {
	e := st.entry
	r := s.requests.get(e.Request)
	switch {
	case e.Unkeyed || e.Refused:
		return nil, nil
	case e.State != nil:
		state, _, err := kernels.ParseState(e.State)
		if err != nil {
			return nil, err
		}
		return &request{state: state, followed: true, text: new(text)}, nil
	case e.Round == 0:
		return &request{state: kernels.NewRequest(*cmp.Or(e.Seed, &st.index)), followed: true, text: new(text)}, nil
	case r == nil || e.Reset:
		return nil, kernels.Errorf(kernels.UnknownRequest, "round is %d, expected the request to start with round 0", e.Round)
	case e.Round != r.nextRound && e.Round != r.nextRound-1:
		return nil, kernels.Errorf(kernels.OutOfOrder, "round is %d, expected %d", e.Round, r.nextRound)
	}
	st.resent = e.Round != r.nextRound
	return r, nil
}
