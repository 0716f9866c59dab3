package kernels

// Rule names how sampled drafts are accepted.
type Rule string

// The rules. Greedy requests come out the same under all of them.
const (
	// Block verifies a chain as a whole and a tree by traversal. It keeps the most drafts.
	Block Rule = "block"
	// Token verifies one draft at a time, and a tree by recursive rejection.
	Token Rule = "token"
	// MagicMTP is vllm-ascend's block verify. It keeps more drafts of a chain and changes the text.
	MagicMTP Rule = "magicmtp"
	// Invariant gives one seed the same text whatever is drafted, or if nothing is.
	Invariant Rule = "invariant"
)

// FilterOrder says in which order temperature, min-p, top-k and top-p apply. Engines differ in it.
type FilterOrder string

// The filter orders. The empty one is [VLLMOrder].
const (
	// VLLMOrder is temperature, min-p, top-k, and then top-p over what is left.
	VLLMOrder FilterOrder = "vllm"
	// SGLangOrder is temperature, and then all three filters on that same law.
	SGLangOrder FilterOrder = "sglang"
	// TransformersOrder is temperature, top-k, top-p over what is left, and min-p.
	TransformersOrder FilterOrder = "transformers"
	// LlamaCppOrder is top-k, top-p over what is left and min-p, all at temperature 1, and then temperature.
	LlamaCppOrder FilterOrder = "llama.cpp"
)

// LogprobsMode says which law log-probabilities are taken from.
type LogprobsMode string

// The laws that log-probabilities are taken from.
const (
	// RawLogprobs come from the logits as they arrived, before mask and settings.
	RawLogprobs LogprobsMode = "raw"
	// TemperedLogprobs come after the mask, bans, bias, penalties and temperature, and before the filters.
	TemperedLogprobs LogprobsMode = "tempered"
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

// The limits of lists. A round past one fails as [TooLarge].
const (
	// MaxListTokens is the most entries in a list of [Settings]: four times the largest vocabularies in use.
	MaxListTokens = 1 << 20
	// MaxTextTokens is the most tokens in a prompt, in what one round appends, and in all bad words together.
	MaxTextTokens = 1 << 22
	// MaxLogprobTokenIDs is the most entries in [Settings.LogprobTokenIDs].
	MaxLogprobTokenIDs = 1024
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
	// TopP keeps a token while the mass strictly above it is less than this. The best token always stays.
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

	// StopTokens end the output. They are forbidden while it is shorter than
	// MinTokens, except in a row whose mask leaves nothing else.
	StopTokens []int32
	// MinTokens and MaxTokens bound the output's length, unless they are [Off].
	MinTokens, MaxTokens int

	// Logprobs asks for each token's log-probability and rank, and for this many of the best, unless it is [Off].
	Logprobs     int
	LogprobsMode LogprobsMode

	// ThresholdSingle and ThresholdAcc, below 1, are SGLang's lossy relaxation
	// for drafts without a draft law.
	ThresholdSingle, ThresholdAcc float64

	// FilterOrder orders Temperature, MinP, TopK and TopP.
	FilterOrder FilterOrder
	// FilterDrafts puts draft logits through the request's own bans, bias,
	// penalties, temperature and filters, both in drafting and in verifying.
	FilterDrafts bool
	// LogprobTokenIDs asks for these tokens' log-probabilities at each emitted
	// token. It makes a Logprobs that is [Off] count as 0.
	LogprobTokenIDs []int32
	// DraftIDMap, unless empty, is the target's id for each column of a dense
	// draft row. It serves a drafter with a smaller vocabulary, and lists no id twice.
	DraftIDMap []int32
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

// HasLogprobs reports whether verdicts carry log-probabilities and ranks.
func (s *Settings) HasLogprobs() bool { return s.Logprobs != Off || len(s.LogprobTokenIDs) > 0 }
