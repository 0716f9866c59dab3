package bench

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
)

// The aim for each heavy input, whether it is served or refused.
const (
	mostTime  = time.Second
	mostBytes = 300e6
)

// heavyInput is small to send, and could cost a careless stage a great deal.
type heavyInput struct {
	name string
	// limit, unless 0, is the stage's limit on a batch and on the bytes in flight.
	limit config.Bytes
	// prepare builds the input, which is not timed, and returns what sends it.
	prepare func(*runner) (func(*pipeline.Stage) error, error)
}

// The names give the sizes at the standard vocabulary.
var heavyInputs = []heavyInput{
	{name: "100,000 bad_words", prepare: oneRound(draftsPerRound, badWords, 100_000)},
	{name: "100,000 stop_tokens under min_tokens", prepare: oneRound(draftsPerRound, forbiddenStops, 100_000)},
	{name: "stopping during 100,000 bad_words", prepare: (*runner).stopDuringRound},
	{name: "logit_bias of 128,000; 1,024 drafts", prepare: oneRound(1024, logitBias, 128_000)},
	{name: "100,000 append_tokens and stop_tokens", prepare: oneRound(draftsPerRound, appendedPastStops, 100_000)},
	{name: "60 million append_tokens, compressed", prepare: (*runner).compressedText},
	{name: "90 requests of 2 million stop_tokens", limit: 16 * config.MiB, prepare: (*runner).manyLongLists},
	{name: "1,000 states of 100,000 allowed_tokens", prepare: (*runner).manyStates},
	{name: "12 MB of lists under a limit of 16 MiB", limit: 16 * config.MiB, prepare: oneRound(0, longPrompt, 3_000_000)},
}

// limitSuite reports the time and the peak memory of each heavy input, and what became of its rounds.
func (r *runner) limitSuite() error {
	for _, input := range heavyInputs {
		if !r.selects(input.name) {
			continue
		}
		if err := r.timeHeavy(input); err != nil {
			return fmt.Errorf("%s: %w", input.name, err)
		}
	}
	return nil
}

func (r *runner) timeHeavy(input heavyInput) error {
	cfg := config.Default()
	if input.limit > 0 {
		cfg.Limits.BatchBytes = input.limit
		cfg.Limits.BytesInFlight = input.limit
	}
	send, err := input.prepare(r)
	if err != nil {
		return err
	}
	c, err := r.costOf(cfg, send)
	if err != nil {
		return err
	}
	result := r.costResult(input.name, c)
	result.Note = fmt.Sprintf("%s; %.2f s of processor time", describeOutcomes(c.stats), c.busy.Seconds())
	if c.elapsed > mostTime || c.peak > mostBytes {
		result.Note += fmt.Sprintf("; OVER the aim of %v and %.0f MB", mostTime, mostBytes/1e6)
	}
	r.report(result)
	return nil
}

func describeOutcomes(stats pipeline.Stats) string {
	served := stats.Rounds
	var failures []string
	for _, code := range slices.Sorted(maps.Keys(stats.Errors)) {
		served -= stats.Errors[code]
		failures = append(failures, fmt.Sprintf(", %d %s", stats.Errors[code], code))
	}
	return fmt.Sprintf("%d served%s", served, strings.Join(failures, ""))
}

func oneRound(drafts int, columns func(vocab, n int) []column, size int) func(*runner) (func(*pipeline.Stage) error, error) {
	return func(r *runner) (func(*pipeline.Stage) error, error) {
		settings := columns(r.options.Vocab, r.scaled(size))
		return r.sending(sureRounds{vocab: r.options.Vocab, drafts: drafts}.with(settings...)), nil
	}
}

// appendedPastStops appends no stop token, so each must be looked for among them all.
func appendedPastStops(vocab, n int) []column {
	return []column{
		listSetting("stop_tokens", numbers(unlikelyTokens(vocab, n)...)),
		listSetting("append_tokens", numbers(slices.Repeat([]int32{likelyToken}, n)...)),
	}
}

func longPrompt(vocab, n int) []column {
	return []column{listSetting("prompt_tokens", numbers(unlikelyTokens(vocab, n)...))}
}

// stopDuringRound closes the stage once it has taken a heavy round, as a server does on SIGTERM.
func (r *runner) stopDuringRound() (func(*pipeline.Stage) error, error) {
	vocab := r.options.Vocab
	round := sureRounds{vocab: vocab, drafts: draftsPerRound}.with(badWords(vocab, r.scaled(100_000))...)
	return func(stage *pipeline.Stage) error {
		session, err := stage.Open(r.ctx, pipeline.SessionOptions{})
		if err != nil {
			return err
		}
		defer session.Close()
		return errors.Join(session.Put(r.ctx, arrowio.AllStreams, round), stage.Close())
	}, nil
}

// compressedText is timed from the compressed bytes.
func (r *runner) compressedText() (func(*pipeline.Stage) error, error) {
	text := listSetting("append_tokens", numbers(make([]int32, r.scaled(60_000_000))...))
	round := sureRounds{vocab: r.options.Vocab}.with(text)
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(round.Schema()), ipc.WithZstd())
	if err := errors.Join(writer.Write(round), writer.Close()); err != nil {
		return nil, err
	}
	return func(stage *pipeline.Stage) error {
		reader, err := arrowio.NewReader(bytes.NewReader(stream.Bytes()), arrowio.Limits{})
		if err != nil {
			return err
		}
		record, err := reader.Next()
		if err != nil {
			return err
		}
		defer record.Release()
		return r.verifyEach(stage, []arrow.Record{record})
	}, nil
}

func (r *runner) manyLongLists() (func(*pipeline.Stage) error, error) {
	stops := listSetting("stop_tokens", numbers(unlikelyTokens(r.options.Vocab, r.scaled(2_000_000))...))
	var records []arrow.Record
	for request := range 90 {
		records = append(records, sureRounds{vocab: r.options.Vocab, request: request}.with(stops))
	}
	return r.sending(records...), nil
}

// manyStates gives a request its list, and then asks for its state in each round of one batch.
func (r *runner) manyStates() (func(*pipeline.Stage) error, error) {
	const rounds = 1000
	vocab := r.options.Vocab
	first := sureRounds{vocab: vocab}.with(allowedTokens(vocab, r.scaled(100_000))...)
	later := sureRounds{vocab: vocab}
	for number := range int32(rounds) {
		later.numbers = append(later.numbers, number+1)
	}
	returnState := column{"return_state", numbers(slices.Repeat([]int32{1}, rounds)...)}
	return r.sending(first, later.with(returnState)), nil
}
