package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/replay"
)

// Costs are the times of one step of each model, in any one unit. The zero value asks for no speed-up.
type Costs struct {
	Draft  float64 `json:"draft"`
	Target float64 `json:"target"`
}

// Check returns an error unless the costs are both given, or neither.
func (c Costs) Check() error {
	if c != (Costs{}) && !(c.Draft >= 0 && c.Target > 0 && c.Draft+c.Target < math.Inf(1)) {
		return fmt.Errorf("a draft step costs %v and a target step %v, expected finite costs, the target's above 0",
			c.Draft, c.Target)
	}
	return nil
}

// Length is what a recording predicts if rounds have at most K drafts.
type Length struct {
	K int `json:"k"`
	// Rounds counts those that had a K-th draft, and Forbidden those in which it was the first that the mask forbade.
	Rounds    int `json:"rounds"`
	Forbidden int `json:"forbidden"`
	// Acceptance is the chance that the K-th draft is kept, in the rounds that have one, under each lossless rule.
	Acceptance map[kernels.Rule]Estimate `json:"acceptance"`
	// Tokens is the tokens per round under each rule, and Speedup the gain over plain decoding, given costs.
	Tokens  map[kernels.Rule]Estimate `json:"tokens_per_round"`
	Speedup map[kernels.Rule]Estimate `json:"speedup,omitempty"`
}

// GrammarLoss counts the drafts that a mask forbade, and those behind them, out of all.
type GrammarLoss struct {
	Drafts    int `json:"drafts"`
	Forbidden int `json:"forbidden"`
	Behind    int `json:"behind"`
}

// Choice is the lossless setting with the largest speed-up. K is 0 if drafting does not pay.
type Choice struct {
	K       int          `json:"k"`
	Rule    kernels.Rule `json:"rule"`
	Speedup Estimate     `json:"speedup"`
}

// Forecast is the result of a report. Its means are over the rounds that had drafts.
type Forecast struct {
	Rounds  int         `json:"rounds"`
	Lengths []Length    `json:"lengths"`
	Grammar GrammarLoss `json:"grammar"`
	// Drafting compares the ways of drafting. It is empty if no round has the drafter's rows.
	Drafting []DraftingWay `json:"drafting"`
	// Recorded is the tokens per round that the engine emitted, and Audit their audit. Both are nil without emitted.
	Recorded *Estimate `json:"recorded_tokens_per_round"`
	Audit    *Findings `json:"audit"`
	// Best is nil without costs.
	Costs Costs   `json:"costs"`
	Best  *Choice `json:"best"`
	// Unreadable counts the rounds that were left out because they would fail in a stage.
	Unreadable int `json:"unreadable_rounds"`
	// Caveats say what the recording cannot tell.
	Caveats []string `json:"caveats"`
}

// Report predicts, from the recorded p and q, what each rule gives with each number of drafts. It runs on the CPU.
func Report(ctx context.Context, in replay.Input, costs Costs, cfg config.Config, log zerolog.Logger) (*Forecast, error) {
	return report(recording(ctx, in, cfg, log), costs, cfg)
}

func report(read source, costs Costs, cfg config.Config) (*Forecast, error) {
	if err := costs.Check(); err != nil {
		return nil, err
	}
	f := new(forecaster)
	s := scan{auditor: newAuditor(), forecaster: f}
	if err := s.run(read, cfg); err != nil {
		return nil, err
	}
	result := &Forecast{Rounds: f.count, Grammar: f.grammar, Costs: costs, Unreadable: s.auditor.FaultCounts[Unreadable]}
	var firstUnreadable string
	for _, fault := range s.auditor.Faults {
		if fault.Kind == Unreadable && firstUnreadable == "" {
			firstUnreadable = fmt.Sprintf("request %.60q, round %d: %s", fault.Request, fault.Round, fault.Detail)
		}
	}
	if f.count == 0 && firstUnreadable != "" {
		return nil, errors.New("no round with drafts can be read: " + firstUnreadable)
	}
	if f.count == 0 {
		return nil, errors.New("the recording has no round with drafts, expected some to predict from")
	}
	if s.auditor.sawEmitted {
		recorded := f.recorded.tokens.over(&f.recorded.rounds)
		result.Recorded = &recorded
		result.Audit = s.auditor.conclude()
	}
	f.tabulate(result)
	result.Drafting = f.drafting.tabulate(len(result.Lengths))
	f.addCaveats(result, firstUnreadable)
	return result, nil
}

func (f *forecaster) tabulate(result *Forecast) {
	tokens := [...]grouped{f.rounds, f.rounds, f.rounds}
	// cost is in target steps, each of which gives plain decoding one token.
	cost := f.rounds
	priced := result.Costs != Costs{}
	if priced {
		result.Best = &Choice{Rule: kernels.Block, Speedup: Estimate{Mean: 1}}
	}
	for i := range f.lengths {
		sums := &f.lengths[i]
		length := Length{K: i + 1, Forbidden: sums.forbidden}
		length.Acceptance = map[kernels.Rule]Estimate{}
		length.Tokens = map[kernels.Rule]Estimate{}
		for _, rounds := range sums.offered[0] {
			length.Rounds += int(rounds)
		}
		if priced {
			cost.addScaled(&sums.offered, result.Costs.Draft/result.Costs.Target)
			length.Speedup = map[kernels.Rule]Estimate{}
		}
		for r, rule := range forecastRules {
			tokens[r].addScaled(&sums.gained[r], 1)
			length.Tokens[rule] = tokens[r].over(&f.rounds)
			if r != magicRule {
				length.Acceptance[rule] = sums.kept[r].over(&sums.offered)
			}
			if priced {
				length.Speedup[rule] = tokens[r].over(&cost)
			}
		}
		// Block never keeps fewer than token, so it is the rule to run.
		speedup := length.Speedup[kernels.Block]
		if priced && speedup.Mean > result.Best.Speedup.Mean {
			result.Best.K = length.K
			result.Best.Speedup = speedup
		}
		result.Lengths = append(result.Lengths, length)
	}
}

func (f *forecaster) addCaveats(result *Forecast, firstUnreadable string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			result.Caveats = append(result.Caveats, fmt.Sprintf(format, args...))
		}
	}
	longest := len(result.Lengths)
	add(true, "It cannot tell what more than %d drafts, or another drafter, prompt or setting, would give.", longest)
	add(result.Best != nil && result.Best.K == longest, "The best K is the longest recorded, so a longer one may be better still.")
	add(true, "Rounds start where the recorded ones did. With another K or rule they would start elsewhere in the text.")
	add(result.Best != nil,
		"The speed-up takes a target step to cost the same for any K, which ends when a large batch makes it compute-bound.")
	add(result.Best == nil, "Give the cost of a draft step and of a target step for the speed-up and the best K.")
	add(f.count < 200, "With only %d rounds, the intervals are rough.", f.count)
	add(f.trees > 0, "%d rounds are trees, of which only the first branch is counted. The whole tree keeps more.", f.trees)
	add(f.greedy > 0, "%d rounds are greedy, and so the same under every rule.", f.greedy)
	add(f.drafting.count == 0, "The ways of drafting cannot be compared without the drafter's rows.")
	add(f.drafting.count > 0, "The ways of drafting are tried on each round's first draft, from q as it was recorded. "+
		"Their tokens per round take later drafts to be kept as often, one at a time.")
	add(f.reduced > 0, "%d rounds have reduced rows. A cut-off past what they list is estimated, "+
		"and the ways of drafting see only the listed tokens, which flatters them.", f.reduced)
	add(true, "magicmtp is lossy: its extra tokens change the text.")
	add(result.Unreadable > 0, "%d rounds cannot be read, and are left out. The first is %s", result.Unreadable, firstUnreadable)
}
