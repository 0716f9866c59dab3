// Package analysis answers two questions from a recording: [Audit] whether an
// engine emitted what the target model would have, and [Report] which draft
// length and rule to run. Both stream, and give equal results for equal recordings.
package analysis

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/cpu"
	"github.com/draftgate/draftgate/kernels/rules"
	"github.com/draftgate/draftgate/pipeline/replay"
)

// source yields chunks of joined rounds.
type source func(yield func([]arrowio.Entry) error) error

func recording(ctx context.Context, in replay.Input, cfg config.Config, log zerolog.Logger) source {
	return func(yield func([]arrowio.Entry) error) error { return replay.Read(ctx, in, cfg, log, yield) }
}

// step is one round with its request as it stood. Its results are merged in order, whichever thread finds them.
type step struct {
	entry *arrowio.Entry
	round kernels.Round
	// index counts the recording's rounds, and seeds every draw that the analysis makes.
	index uint64
	// followed is set while the request's text so far is the engine's own.
	followed, resent bool
	err              *kernels.Error

	audit    evidence
	forecast outlook
}

func (s *step) audited() bool { return s.followed && s.entry.Emitted != nil }

// scan runs the analyses over a recording.
type scan struct {
	auditor *auditor
	// forecaster and verifier are nil for an audit. The verifier continues a text whose tokens were not recorded.
	forecaster *forecaster
	verifier   *device.Device

	requests requestTable
	probes   []*probe
	steps    []step
	rounds   uint64
}

// probe is one thread's view of a round. Lenient has filters a hair wider, to tell rounding from a fault.
type probe struct{ exact, lenient *rules.Inspector }

func (s *scan) run(read source, cfg config.Config) (err error) {
	if err := cfg.Validate(); err != nil {
		return err
	}
	set := cpu.InstructionSets()[0]
	for range cmp.Or(cfg.Threads, runtime.GOMAXPROCS(0)) {
		exact, _ := cpu.New(set, nil) // The processor has this set.
		lenient, _ := cpu.New(set, nil)
		s.probes = append(s.probes, &probe{rules.NewInspector(exact), rules.NewInspector(lenient)})
	}
	if s.forecaster != nil {
		if s.verifier, err = device.Open("cpu", device.Options{Threads: cfg.Threads}); err != nil {
			return err
		}
		defer s.verifier.Close()
	}
	return read(s.take)
}

func (s *scan) take(entries []arrowio.Entry) error {
	s.steps = slices.Grow(s.steps[:0], len(entries))[:len(entries)]
	for i := range entries {
		st := &s.steps[i]
		st.entry, st.round, st.index, st.resent = &entries[i], entries[i].Parts, s.rounds, false
		s.rounds++
		if err := s.follow(st); err != nil {
			return err
		}
	}
	var next atomic.Int64
	var threads sync.WaitGroup
	for _, p := range s.probes[:min(len(s.probes), len(s.steps))] {
		threads.Go(func() {
			for i := next.Add(1) - 1; int(i) < len(s.steps); i = next.Add(1) - 1 {
				s.examine(p, &s.steps[i])
			}
		})
	}
	threads.Wait()
	for i := range s.steps {
		if st := &s.steps[i]; !st.resent {
			if s.auditor.add(st); s.forecaster != nil && st.err == nil {
				s.forecaster.add(st)
			}
		}
	}
	return nil
}

func (s *scan) examine(p *probe, st *step) {
	st.audit.reset()
	st.forecast.reset()
	if st.err != nil || st.resent || s.forecaster == nil && !st.audited() {
		return
	}
	if st.err = p.exact.Open(&st.round); st.err == nil && s.forecaster != nil {
		st.err = p.foresee(st)
	}
	if st.err == nil && st.audited() {
		st.err = p.judge(st)
	}
}

// request follows the text that the engine emitted.
type request struct {
	state    *kernels.Request
	next     int64
	followed bool
}

// requestTable forgets the requests that were longest without a round, as an engine may never say that one has ended.
type requestTable struct{ recent, earlier map[string]*request }

const rememberedRequests = 1 << 16

func (t *requestTable) get(id string) *request { return cmp.Or(t.recent[id], t.earlier[id]) }

func (t *requestTable) put(id string, r *request) {
	if t.recent == nil || len(t.recent) >= rememberedRequests {
		t.recent, t.earlier = map[string]*request{}, t.recent
	}
	if t.recent[id] != r {
		t.recent[strings.Clone(id)] = r
	}
}

func (t *requestTable) remove(id string) {
	delete(t.recent, id)
	delete(t.earlier, id)
}

// follow gives a step its request, and moves that request on. Its error is the verifier's.
func (s *scan) follow(st *step) error {
	e := st.entry
	r, err := s.place(st)
	if st.err = cmp.Or(err, e.Err); r == nil || st.resent {
		return nil
	}
	s.requests.put(e.Request, r)
	r.next, st.followed = e.Round+1, r.followed
	if st.err != nil {
		r.followed = r.followed && len(e.Emitted) == 0
		return nil
	}
	before := *r.state
	e.Update.Apply(&before)
	after := before
	st.round.Request, r.state = &before, &after
	switch {
	case e.Emitted != nil && inVocabulary(&st.round, e.Emitted):
		after.Append(e.Emitted)
	case len(st.round.Logits) > 0:
		if r.followed = false; s.verifier != nil {
			verdict := make([]kernels.Verdict, 1)
			if err := s.verifier.Verify([]kernels.Round{st.round}, verdict); err != nil {
				return fmt.Errorf("request %.60q, round %d: %w", e.Request, e.Round, err)
			}
			after.Append(verdict[0].Tokens)
			after.Generator = verdict[0].Generator
		}
	}
	if e.Last {
		s.requests.remove(e.Request)
	}
	return nil
}

func inVocabulary(round *kernels.Round, tokens []int32) bool {
	vocab := round.Request.Settings.VocabSize
	if vocab == kernels.Off && len(round.Logits) > 0 {
		vocab = round.Logits[0].Len()
	}
	return kernels.CheckTokens("emitted", vocab, tokens...) == nil
}

// place returns nil for a round that belongs to no request.
func (s *scan) place(st *step) (*request, *kernels.Error) {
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
		return &request{state: state, followed: true}, nil
	case e.Round == 0:
		return &request{state: kernels.NewRequest(*cmp.Or(e.Seed, &st.index)), followed: true}, nil
	case r == nil || e.Reset:
		return nil, kernels.Errorf(kernels.UnknownRequest, "round is %d, expected the request to start with round 0", e.Round)
	case e.Round != r.next && e.Round != r.next-1:
		return nil, kernels.Errorf(kernels.OutOfOrder, "round is %d, expected %d", e.Round, r.next)
	}
	st.resent = e.Round != r.next
	return r, nil
}
