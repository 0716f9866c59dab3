package kernels

import (
	"fmt"
	"math"
	"strings"
)

// Validate is [Settings.Check] with a result that is safe to assign to an error.
func (s *Settings) Validate() error { return s.Check().AsError() }

// Check returns a [TooLarge] error for a list past its limit, a [BadValue] error
// that names every setting out of range, or nil. Token ids are checked with each
// round, when the vocabulary is known. Prefer [Settings.Validate]: a nil *Error
// that is assigned to an error does not equal nil.
func (s *Settings) Check() *Error {
	if err := s.checkLengths(); err != nil {
		return err
	}
	var f faults
	s.checkSampling(&f)
	s.checkOutput(&f)
	s.checkEntries(&f)
	if f == nil {
		return nil
	}
	return &Error{Code: BadValue, Message: strings.Join(f, "; ")}
}

func (s *Settings) checkLengths() *Error {
	wordTokens := 0
	for _, word := range s.BadWords {
		wordTokens += len(word)
	}
	switch {
	case len(s.LogitBias) > MaxListTokens:
		return tooLong("logit_bias", len(s.LogitBias), MaxListTokens)
	case len(s.AllowedTokens) > MaxListTokens:
		return tooLong("allowed_tokens", len(s.AllowedTokens), MaxListTokens)
	case len(s.StopTokens) > MaxListTokens:
		return tooLong("stop_tokens", len(s.StopTokens), MaxListTokens)
	case len(s.DraftIDMap) > MaxListTokens:
		return tooLong("draft_id_map", len(s.DraftIDMap), MaxListTokens)
	case len(s.BadWords) > MaxListTokens:
		return tooLong("bad_words", len(s.BadWords), MaxListTokens)
	case wordTokens > MaxTextTokens:
		return Errorf(TooLarge, "bad_words has %d tokens in all, and the limit is %d", wordTokens, MaxTextTokens)
	case len(s.LogprobTokenIDs) > MaxLogprobTokenIDs:
		return tooLong("logprob_token_ids", len(s.LogprobTokenIDs), MaxLogprobTokenIDs)
	}
	return nil
}

func tooLong(column string, length, limit int) *Error {
	return Errorf(TooLarge, "%s has %d entries, and the limit is %d", column, length, limit)
}

// The tests below are written so that NaN fails them.

func (s *Settings) checkSampling(f *faults) {
	if !within(s.Temperature, 0, math.MaxFloat64) {
		f.number("temperature", s.Temperature, "a finite number, 0 or more")
	}
	if s.TopK < Off {
		f.number("top_k", s.TopK, "a count, or 0 or -1 for off")
	}
	if !within(s.TopP, 0, 1) {
		f.number("top_p", s.TopP, "0 to 1")
	}
	if !within(s.MinP, 0, 1) {
		f.number("min_p", s.MinP, "0 to 1")
	}
	switch s.Rule {
	case Block, Token, Invariant, MagicMTP:
	default:
		f.word("rule", string(s.Rule), "block, token, invariant or magicmtp")
	}
	switch s.FilterOrder {
	case "", VLLMOrder, SGLangOrder, TransformersOrder, LlamaCppOrder:
	default:
		f.word("filter_order", string(s.FilterOrder), "vllm, sglang, transformers or llama.cpp")
	}
	if s.VocabSize <= 0 && s.VocabSize != Off {
		f.number("vocab_size", s.VocabSize, "1 or more, or -1 for the row width")
	}
	if !within(s.RepetitionPenalty, math.SmallestNonzeroFloat64, math.MaxFloat64) {
		f.number("repetition_penalty", s.RepetitionPenalty, "a finite number above 0")
	}
	if !within(s.FrequencyPenalty, -2, 2) {
		f.number("frequency_penalty", s.FrequencyPenalty, "-2 to 2")
	}
	if !within(s.PresencePenalty, -2, 2) {
		f.number("presence_penalty", s.PresencePenalty, "-2 to 2")
	}
}

func (s *Settings) checkOutput(f *faults) {
	if s.MinTokens < Off {
		f.number("min_tokens", s.MinTokens, "a count, or -1 for off")
	}
	if s.MaxTokens < Off {
		f.number("max_tokens", s.MaxTokens, "a count, or -1 for off")
	}
	if s.MaxTokens >= 0 && s.MinTokens > s.MaxTokens {
		f.number("min_tokens", s.MinTokens, "no more than max_tokens")
	}
	if s.Logprobs < Off || s.Logprobs > MaxLogprobs {
		f.number("logprobs", s.Logprobs, "0 to 20, or -1 for off")
	}
	switch s.LogprobsMode {
	case RawLogprobs, TemperedLogprobs, ProcessedLogprobs:
	default:
		f.word("logprobs_mode", string(s.LogprobsMode), "raw, tempered or processed")
	}
	if !within(s.ThresholdSingle, 0, 1) {
		f.number("threshold_single", s.ThresholdSingle, "0 to 1")
	}
	if !within(s.ThresholdAcc, math.SmallestNonzeroFloat64, 1) {
		f.number("threshold_acc", s.ThresholdAcc, "above 0 and at most 1")
	}
}

// checkEntries names only the first bad entry of each list, which may be long.
func (s *Settings) checkEntries(f *faults) {
	for _, entry := range s.LogitBias {
		if !within(float64(entry.Bias), math.Inf(-1), math.MaxFloat32) {
			f.number("a value of logit_bias", entry.Bias, "a finite number, or -Inf to ban the token")
			break
		}
	}
	for _, word := range s.BadWords {
		if len(word) == 0 || len(word) > MaxBadWordTokens {
			f.number("the length of a word in bad_words", len(word), "1 to 64 tokens")
			break
		}
	}
}

func within(x, least, most float64) bool { return x >= least && x <= most }

// faults gathers a sentence for each setting that is out of range.
type faults []string

func (f *faults) number(column string, value any, expected string) {
	*f = append(*f, fmt.Sprintf("%s is %v, expected %s", column, value, expected))
}

func (f *faults) word(column, value, expected string) {
	*f = append(*f, fmt.Sprintf("%s is %.40q, expected %s", column, value, expected))
}
