package analysis

import (
	"context"
	"errors"
	"strings"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline/replay"
)

// ErrNothingEmitted is the error of an audit of a recording that does not say what the engine output.
var ErrNothingEmitted = errors.New("the recording has no emitted tokens: add a column emitted, a list of the tokens that the engine " +
	"output that round, to its drafts. In Python, pass emitted= to draftgate.Recorder.record")

// FaultKind is a way in which one token is certainly wrong.
type FaultKind string

// The hard faults. Each says what its [Fault.Margin] is.
const (
	// Forbidden is a token that the mask or a ban leaves out. The margin is its logit less the best allowed one.
	Forbidden FaultKind = "forbidden"
	// Filtered is a token that min-p, top-k or top-p drop. The margin is its logit's distance below the cut-off.
	Filtered FaultKind = "filtered"
	// NotArgmax is a greedy token that is not the best. The margin is its logit's distance below the best.
	NotArgmax FaultKind = "not_argmax"
	// OffDraft is a token that is no draft, and yet not the round's last. The margin counts the tokens after it.
	OffDraft FaultKind = "off_draft"
	// PastEnd is a token after a stop or past the budget. The margin counts the tokens too many.
	PastEnd FaultKind = "past_end"
	// Unreadable is a round that cannot be judged, as it would fail in a stage too. It has no token or margin.
	Unreadable FaultKind = "unreadable"
)

// Fault is the first wrong token of a round.
type Fault struct {
	Kind    FaultKind `json:"kind"`
	Request string    `json:"request_id"`
	Round   int64     `json:"round"`
	// Position is the token's index among those that the round emitted.
	Position int     `json:"position"`
	Token    int32   `json:"token"`
	Margin   float64 `json:"margin"`
	Detail   string  `json:"detail"`

	// fitsMask says whether the masks of the rows before and after allow a masked token, and inner that there are both.
	fitsMask [2]bool
	inner    bool
	isDraft  bool
}

// Test sets a mean over the engine's tokens against that of an honest engine.
type Test struct {
	Name string `json:"name"`
	// Measure says in words what Observed and Expected are means of.
	Measure  string  `json:"measure"`
	Samples  int     `json:"samples"`
	Observed float64 `json:"observed"`
	Expected float64 `json:"expected"`
	// Chance bounds how often an honest engine strays this far.
	Chance float64 `json:"chance"`
	Failed bool    `json:"failed"`
}

// Findings are the result of an audit.
type Findings struct {
	// Passed is set if there is no fault and no failed test.
	Passed bool `json:"passed"`
	// Rounds were judged, and held Tokens. Skipped ones lack emitted, or follow a round that does.
	Rounds  int `json:"rounds"`
	Tokens  int `json:"tokens"`
	Skipped int `json:"skipped_rounds"`
	// FaultCounts counts all the faults, and Faults lists the first 20 of each kind.
	FaultCounts map[FaultKind]int `json:"fault_counts"`
	Faults      []Fault           `json:"faults"`
	Tests       []Test            `json:"tests"`
	// TooFew is set if there are sampled tokens, and too few to tell a moderate bias from chance.
	TooFew bool `json:"too_few_rounds"`
	// Causes says in words what is likely wrong, and Notes what the audit could not see.
	Causes []string `json:"causes"`
	Notes  []string `json:"notes"`
}

// Audit judges the emitted column of a recording, with no knowledge of the engine's generator. It runs on the CPU.
func Audit(ctx context.Context, in replay.Input, cfg config.Config, log zerolog.Logger) (*Findings, error) {
	return audit(recording(ctx, in, cfg, log), cfg)
}

func audit(read source, cfg config.Config) (*Findings, error) {
	s := scan{auditor: newAuditor()}
	if err := s.run(read, cfg); err != nil {
		return nil, err
	}
	if !s.auditor.sawEmitted {
		return nil, ErrNothingEmitted
	}
	return s.auditor.conclude(), nil
}

// drawTests are those of one path by which an engine draws tokens.
type drawTests struct {
	best, logOdds excess
	tilt          tilt
}

type auditor struct {
	Findings
	sawEmitted bool

	drafted, plain        drawTests
	favoured, acceptance  excess
	replaced, misplaced   int
	innerMasked           int
	fitsEarlier, fitsLate int
	filteredDrafts        int
	sampledTrees          bool
	filterNames           string
}

func newAuditor() *auditor {
	return &auditor{Findings: Findings{FaultCounts: map[FaultKind]int{}, Faults: []Fault{}, Tests: []Test{}, Causes: []string{}, Notes: []string{}}}
}

func (a *auditor) add(st *step) {
	e := &st.audit
	switch a.sawEmitted = a.sawEmitted || st.entry.Emitted != nil; {
	case st.err != nil:
		a.addFault(Fault{Kind: Unreadable, Request: st.entry.Request, Round: st.entry.Round, Detail: st.err.Error()})
		return
	case !st.audited():
		a.Skipped += min(1, len(st.round.Logits))
		return
	}
	a.Rounds, a.Tokens = a.Rounds+1, a.Tokens+len(st.entry.Emitted)
	for _, fault := range e.faults {
		if a.addFault(fault); fault.Kind == Filtered && a.filterNames == "" {
			a.filterNames = filters(&st.round.Request.Settings)
		}
	}
	for i := range e.samples {
		a.addSample(&e.samples[i])
	}
	if e.isChain {
		a.acceptance.addAgainst(e.accepted, e.reach)
	}
	a.replaced, a.misplaced = a.replaced+one(e.replaced), a.misplaced+one(e.misplaced)
	a.sampledTrees = a.sampledTrees || len(e.samples) > 0 && len(e.faults) == 0 && !e.isChain && !e.samples[0].plain
}

func one(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

func (a *auditor) addFault(f Fault) {
	const listed = 20
	if a.FaultCounts[f.Kind]++; a.FaultCounts[f.Kind] <= listed {
		f.Request = strings.Clone(f.Request)
		a.Faults = append(a.Faults, f)
	}
	if a.filteredDrafts += one(f.Kind == Filtered && f.isDraft); f.inner {
		a.innerMasked, a.fitsEarlier, a.fitsLate = a.innerMasked+1, a.fitsEarlier+one(f.fitsMask[0]), a.fitsLate+one(f.fitsMask[1])
	}
}

func (a *auditor) addSample(s *sample) {
	tests := &a.plain
	if !s.plain {
		tests = &a.drafted
		a.favoured.addFirst(&s.favoured)
	}
	var best, logOdds [1 + references]float64
	for i, value := range s.logOdds {
		best[i], logOdds[i] = float64(one(value == 0)), max(value, leastLogOdds)
	}
	tests.best.addFirst(&best)
	tests.logOdds.addFirst(&logOdds)
	tests.tilt.add(s)
}
