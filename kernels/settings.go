package kernels

import (
	"math"
	"strings"
)

// Rule names how sampled drafts are accepted.
type Rule string

// The rules. Greedy requests, and drafts without a draft law, come out the same under Block and Token.
const (
	// Block verifies a chain as a whole and a tree by traversal. It keeps the most drafts.
	Block Rule = "block"
	// Token verifies one draft at a time, and a tree by recursive rejection.
	Token Rule = "token"
	// MagicMTP is vllm-ascend's block verify. It keeps more drafts of a chain and changes the text.
	MagicMTP Rule = "magicmtp"
)

// LogprobsMode says which law log-probabilities are taken from.
type LogprobsMode string

// The laws that log-probabilities are taken from.
const (
	// RawLogprobs come from the logits as they arrived, before mask and settings.
	RawLogprobs LogprobsMode = "raw"
	// ProcessedLogprobs come from the law that the token was drawn from.
	ProcessedLogprobs LogprobsMode = "processed"
)

const (
	// Off switches off a setting that is a count.
	Off = -1
	// MaxLogprobs is the most alternatives reported beside a token.
	MaxLogprobs = 20
	// MaxBadWordTokens is the longest bad word.
	MaxBadWordTokens = 64
)

// TokenBias is a number added to one token's logit. Negative infinity bans the token.
type TokenBias struct {
	Token int32
	Bias  float32
}

// Settings turn logits into the target law and choose the rule. Start from
// [DefaultSettings]: the zero value is not valid. To change a slice, replace
// it; copies of a [Request] share its elements.
type Settings struct {
	// Temperature divides the logits. 0 is greedy.
	Temperature float64
	// TopK keeps every token at least as large as the k-th. 0 and [Off] keep all, and 1 is greedy.
	TopK int
	// TopP keeps a token while the mass strictly above it is less than this.
	TopP float64
	// MinP keeps tokens at least this fraction as likely as the best.
	MinP float64
	// Rule accepts or rejects the drafts.
	Rule Rule
	// VocabSize is the column at which padding begins, or [Off] for the row width.
	VocabSize int

	// RepetitionPenalty divides the positive logits, and multiplies the negative
	// ones, of tokens in the prompt or the output.
	RepetitionPenalty float64
	// FrequencyPenalty is subtracted from a logit for each time its token is in
	// the output, and PresencePenalty once if it is there at all.
	FrequencyPenalty, PresencePenalty float64
	// LogitBias lists each token at most once.
	LogitBias []TokenBias
	// AllowedTokens, unless empty, forbids all other tokens.
	AllowedTokens []int32
	// BadWords are token sequences that the output never completes.
	BadWords [][]int32

	// StopTokens end the output. They are forbidden while it is shorter than MinTokens.
	StopTokens []int32
	// MinTokens and MaxTokens bound the output's length, unless they are [Off].
	MinTokens, MaxTokens int

	// Logprobs asks for each token's log-probability and this many of the best, unless it is [Off].
	Logprobs     int
	LogprobsMode LogprobsMode

	// ThresholdSingle and ThresholdAcc, below 1, are SGLang's lossy relaxation
	// for drafts without a draft law.
	ThresholdSingle, ThresholdAcc float64
}

// DefaultSettings samples from the unaltered logits under the [Block] rule.
func DefaultSettings() Settings {
	return Settings{
		Temperature: 1, TopK: Off, TopP: 1, Rule: Block, VocabSize: Off,
		RepetitionPenalty: 1, MinTokens: Off, MaxTokens: Off,
		Logprobs: Off, LogprobsMode: RawLogprobs, ThresholdSingle: 1, ThresholdAcc: 1,
	}
}

// IsGreedy reports whether the settings always choose the best token.
func (s *Settings) IsGreedy() bool { return s.Temperature == 0 || s.TopK == 1 }

// HasPenalty reports whether the logits depend on how often tokens have occurred.
func (s *Settings) HasPenalty() bool {
	return s.RepetitionPenalty != 1 || s.FrequencyPenalty != 0 || s.PresencePenalty != 0
}

// Check returns a [BadValue] error that names every setting out of range, or
// nil. Token ids are checked with each round, when the vocabulary is known.
func (s *Settings) Check() *Error {
	var c rangeCheck
	number(&c, s.Temperature >= 0 && s.Temperature <= math.MaxFloat64, "temperature", s.Temperature, "a finite number, 0 or more")
	number(&c, s.TopK >= Off, "top_k", s.TopK, "a count, or 0 or -1 for off")
	number(&c, s.TopP > 0 && s.TopP <= 1, "top_p", s.TopP, "above 0 and at most 1")
	number(&c, s.MinP >= 0 && s.MinP <= 1, "min_p", s.MinP, "0 to 1")
	word(&c, s.Rule == Block || s.Rule == Token || s.Rule == MagicMTP, "rule", s.Rule, "block, token or magicmtp")
	number(&c, s.VocabSize > 0 || s.VocabSize == Off, "vocab_size", s.VocabSize, "1 or more, or -1 for the row width")
	number(&c, s.RepetitionPenalty > 0 && s.RepetitionPenalty <= math.MaxFloat64, "repetition_penalty", s.RepetitionPenalty, "a finite number above 0")
	number(&c, math.Abs(s.FrequencyPenalty) <= 2, "frequency_penalty", s.FrequencyPenalty, "-2 to 2")
	number(&c, math.Abs(s.PresencePenalty) <= 2, "presence_penalty", s.PresencePenalty, "-2 to 2")
	number(&c, s.MinTokens >= Off, "min_tokens", s.MinTokens, "a count, or -1 for off")
	number(&c, s.MaxTokens >= Off, "max_tokens", s.MaxTokens, "a count, or -1 for off")
	number(&c, s.MaxTokens < 0 || s.MinTokens <= s.MaxTokens, "min_tokens", s.MinTokens, "no more than max_tokens")
	number(&c, s.Logprobs >= Off && s.Logprobs <= MaxLogprobs, "logprobs", s.Logprobs, "0 to 20, or -1 for off")
	word(&c, s.LogprobsMode == RawLogprobs || s.LogprobsMode == ProcessedLogprobs, "logprobs_mode", s.LogprobsMode, "raw or processed")
	number(&c, s.ThresholdSingle >= 0 && s.ThresholdSingle <= 1, "threshold_single", s.ThresholdSingle, "0 to 1")
	number(&c, s.ThresholdAcc > 0 && s.ThresholdAcc <= 1, "threshold_acc", s.ThresholdAcc, "above 0 and at most 1")
	for _, b := range s.LogitBias {
		if !number(&c, b.Bias <= math.MaxFloat32, "a value of logit_bias", b.Bias, "a finite number, or -Inf to ban the token") {
			break
		}
	}
	for _, w := range s.BadWords {
		if !number(&c, len(w) >= 1 && len(w) <= MaxBadWordTokens, "the length of a word in bad_words", len(w), "1 to 64 tokens") {
			break
		}
	}
	if c == nil {
		return nil
	}
	return &Error{Code: BadValue, Message: strings.Join(c, "; ")}
}

// rangeCheck gathers faults. Its helpers are generic so that a value is boxed only when it is wrong.
type rangeCheck []string

func number[T int | float32 | float64](c *rangeCheck, ok bool, column string, value T, expected string) bool {
	if !ok {
		c.add("%s is %v, expected %s", column, value, expected)
	}
	return ok
}

func word[T ~string](c *rangeCheck, ok bool, column string, value T, expected string) {
	if !ok {
		c.add("%s is %.40q, expected %s", column, value, expected)
	}
}

// add stands apart so that the helpers above are small enough to be inlined.
func (c *rangeCheck) add(format, column string, value any, expected string) {
	*c = append(*c, Errorf(BadValue, format, column, value, expected).Message)
}
