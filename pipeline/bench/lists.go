package bench

import (
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
)

// mostGrowth is how much more time and memory a list may cost at ten times its size. Sorting it takes about 12.
const mostGrowth = 15

var lists = []struct {
	name string
	// size is the larger of the two, at the standard vocabulary.
	size    int
	columns func(vocab, n int) []column
}{
	{"bad_words", 100_000, badWords},
	{"stop_tokens under min_tokens", 100_000, forbiddenStops},
	{"logit_bias", 100_000, logitBias},
	{"allowed_tokens", 100_000, allowedTokens},
	{"prompt_tokens", 1_000_000, penalisedText("prompt_tokens")},
	{"append_tokens", 1_000_000, penalisedText("append_tokens")},
	{"logprob_token_ids", 1000, chosenTokens},
}

// scaled shrinks a size in step with a vocabulary that is smaller than the standard one.
func (r *runner) scaled(size int) int {
	return max(10, size*min(r.options.Vocab, standardVocab)/standardVocab)
}

// listSuite sets a request's first round, with a long list, against the same with a tenth of that list.
func (r *runner) listSuite() error {
	for _, list := range lists {
		size := r.scaled(list.size)
		name := fmt.Sprintf("%s of %d", list.name, size)
		if !r.selects(name) {
			continue
		}
		long, err := r.costOfServing(list.columns(r.options.Vocab, size))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		short, err := r.costOfServing(list.columns(r.options.Vocab, size/10))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		result := r.costResult(name, long)
		result.Baseline = "a tenth of it, in processor time"
		result.Ratio = float64(long.busy) / float64(max(1, short.busy))
		memoryRatio := float64(long.allocated) / float64(max(1, short.allocated))
		result.Note = fmt.Sprintf("allocates %.1f× as much", memoryRatio)
		if max(result.Ratio, memoryRatio) > mostGrowth {
			result.Note += fmt.Sprintf("; OVER the aim of %d×", mostGrowth)
		}
		r.report(result)
	}
	return nil
}

// costOfServing fails if the round does, as a refusal would say nothing about the list.
func (r *runner) costOfServing(settings []column) (cost, error) {
	round := sureRounds{vocab: r.options.Vocab, drafts: draftsPerRound}.with(settings...)
	c, err := r.costOf(config.Default(), r.sending(round))
	if err == nil && len(c.stats.Errors) > 0 {
		err = fmt.Errorf("the round failed: %v", c.stats.Errors)
	}
	return c, err
}

func (r *runner) sending(records ...arrow.Record) func(*pipeline.Stage) error {
	return func(stage *pipeline.Stage) error { return r.verifyEach(stage, records) }
}
