package analysis

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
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
	// text is nil for a round that belongs to no request.
	text *text
	// followed is set while the request's text so far is the engine's own.
	followed bool
	resent   bool
	err      *kernels.Error

	audit    evidence
	forecast outlook
}

func (s *step) audited() bool { return s.followed && s.entry.Emitted != nil }

func (s *step) isReduced() bool { return s.entry.LogitsRest != nil || s.entry.DraftRest != nil }

// scan runs the analyses over a recording.
type scan struct {
	auditor *auditor
	// forecaster and verifier are nil for an audit. The verifier continues a text whose tokens were not recorded.
	forecaster *forecaster
	verifier   *rules.Verifier

	requests recentTable[string, *request]
	// seeds has the id of the first request that gave each seed.
	seeds  recentTable[uint64, *string]
	probes []*probe
	steps  []step
	rounds uint64
}

func (s *scan) run(read source, cfg config.Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	for range cmp.Or(cfg.Threads, runtime.GOMAXPROCS(0)) {
		s.probes = append(s.probes, newProbe())
	}
	if s.forecaster != nil {
		s.verifier = rules.NewVerifier("", newCPU())
	}
	return read(s.take)
}

func (s *scan) take(entries []arrowio.Entry) error {
	s.steps = slices.Grow(s.steps[:0], len(entries))[:len(entries)]
	for i := range entries {
		s.steps[i] = step{entry: &entries[i], round: withoutPadding(entries[i].Parts), index: s.rounds}
		s.rounds++
		if err := s.follow(&s.steps[i]); err != nil {
			return err
		}
	}
	s.examineAll()
	for i := range s.steps {
		st := &s.steps[i]
		if st.resent {
			continue
		}
		s.auditor.add(st)
		if s.forecaster != nil && st.err == nil {
			s.forecaster.add(st)
		}
	}
	return nil
}

func (s *scan) examineAll() {
	var taken atomic.Int64
	var threads sync.WaitGroup
	for _, p := range s.probes[:min(len(s.probes), len(s.steps))] {
		threads.Go(func() {
			for {
				next := int(taken.Add(1)) - 1
				if next >= len(s.steps) {
					return
				}
				s.examine(p, &s.steps[next])
			}
		})
	}
	threads.Wait()
}

func (s *scan) examine(p *probe, st *step) {
	forecasts := s.forecaster != nil
	if st.err != nil || st.resent || (!forecasts && !st.audited()) {
		return
	}
	st.err = p.open(st)
	if st.err == nil && forecasts {
		st.err = p.foresee()
	}
	if st.err == nil && st.audited() {
		st.err = p.judge()
	}
}

// withoutPadding drops the rows of q beside drafts of -1. A stage refuses a real row there, since the draft may have
// been sampled and then hidden. An audit need not guess: if that bent the law, the emitted tokens show it.
func withoutPadding(round kernels.Round) kernels.Round {
	first := slices.Index(round.Drafts, kernels.Padding)
	if first < 0 {
		return round
	}
	for _, rows := range []*[]kernels.Row{&round.DraftProbs, &round.DraftLogits} {
		*rows = slices.Clone(*rows)
		for row := range *rows {
			// In a chain the row before a draft gave it. In a tree that row gave its siblings too.
			unused := row >= first
			if len(round.Parents) > 0 {
				unused = row > 0 && row <= len(round.Drafts) && round.Drafts[row-1] == kernels.Padding
			}
			if unused {
				(*rows)[row] = kernels.Row{}
			}
		}
	}
	return round
}
