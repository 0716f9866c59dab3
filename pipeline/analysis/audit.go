package analysis

import (
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/replay"
)

// ErrNothingEmitted is the error of an audit of a recording that does not say what the engine output.
var ErrNothingEmitted = errors.New("the recording has no emitted tokens: " +
	"add a column emitted, a list of the tokens that the engine output that round, to its drafts. " +
	"In Python, pass emitted= to draftgate.Recorder.record")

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

// concernsRow reports whether the kind is that of a token which its row could not give.
func (k FaultKind) concernsRow() bool { return k == Forbidden || k == Filtered || k == NotArgmax }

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
	// Text is the token's, once [Findings.NameTokens] has been given it.
	Text string `json:"text,omitempty"`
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
	// Detectable estimates the smallest gap between Observed and Expected that fails the test nine times in ten.
	Detectable float64 `json:"detectable"`
}

// Sensitivity estimates the smallest distortions that a recording reveals nine times in ten. Each is at most 1.
type Sensitivity struct {
	// Temperature is a relative error in the temperature.
	Temperature float64 `json:"temperature"`
	// Greedy is a share of the sampled tokens that the likeliest one replaces.
	Greedy float64 `json:"greedy"`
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
	// CauseNames has a word for each of Causes, which is "unknown" where the evidence points to none. docs/audit.md lists them.
	CauseNames []string `json:"cause_names"`
	// FilterOrders lists the values of filter_order under which a recording that failed would pass.
	FilterOrders []kernels.FilterOrder `json:"filter_orders"`
	// Sensitivity is nil if no token was sampled.
	Sensitivity *Sensitivity `json:"sensitivity"`
}

// NameTokens gives the listed faults the texts of their tokens.
func (f *Findings) NameTokens(texts map[int32]string) {
	for i := range f.Faults {
		if fault := &f.Faults[i]; fault.Kind != Unreadable {
			fault.Text = texts[fault.Token]
		}
	}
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
