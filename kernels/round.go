package kernels

// The sizes that the kernels can address. A round past one fails as [TooLarge].
const (
	// MaxVocab is the widest row. It keeps every sum of weights below 2⁵⁴.
	MaxVocab = 1 << 24
	// MaxDrafts is the most drafts in one chain or tree.
	MaxDrafts = 4096
)

// Padding stands where no draft was made. Neither it nor any draft that follows from it is verified.
const Padding = -1

// Round is one verification step of one request. Verifying only reads it.
// With K drafts, row 0 of Logits, Mask and the draft rows follows the accepted
// text, and row i+1 follows draft i.
type Round struct {
	// Request supplies the settings, the generator and the history.
	Request *Request
	// Drafts are the proposed tokens, and perhaps [Padding].
	Drafts []int32
	// Parents makes the drafts a tree: each one's parent, an earlier index or -1
	// for the root. Empty means a chain.
	Parents []int32
	// Logits are the target model's K+1 rows. A round without drafts may have none, and then emits nothing.
	Logits []Row
	// Mask has one bit row for each row of Logits. Empty, or a null row, allows every token.
	Mask []Row
	// DraftProbs or DraftLogits hold the law that the drafter sampled from, for
	// each row that has a draft after it. Neither means a deterministic drafter.
	DraftProbs, DraftLogits []Row
	// DraftTemperature divides DraftLogits. Nil means the request's temperature,
	// and 0 a deterministic drafter.
	DraftTemperature *float64
}

// Finish says why a request's output ended. It is empty while the output goes on.
type Finish string

// The ways in which an output ends.
const (
	FinishStop   Finish = "stop"
	FinishLength Finish = "length"
)

// TokenLogprob is a token and the natural logarithm of its probability.
type TokenLogprob struct {
	Token   int32
	Logprob float32
}

// Verdict is the outcome of a round. Verifying overwrites it and reuses its
// slices, so a Verdict that is used again costs no allocation.
type Verdict struct {
	// Tokens are the accepted drafts, then one more unless the output ended.
	Tokens []int32
	// Path holds the index in Round.Drafts of each accepted draft.
	Path []int32
	// Finish is set if the output ends with these tokens.
	Finish Finish
	// Lossy reports that a rule ran which does not keep the target model's law.
	Lossy bool
	// Logprobs and TopLogprobs have an entry for each token, if the settings ask for them.
	Logprobs    []float32
	TopLogprobs [][]TokenLogprob
	// Ranks come with Logprobs: how many tokens of that law are at least as likely as each token.
	Ranks []int32
	// ChosenLogprobs has, for each token, the entries of [Settings.LogprobTokenIDs] in
	// their order. It is empty if there are none.
	ChosenLogprobs [][]TokenLogprob
	// Generator is the request's generator after this round.
	Generator Generator
	// Err is set if the round failed. Such a round has no tokens.
	Err *Error
}

// Accepted returns how many of the tokens are drafts.
func (v *Verdict) Accepted() int { return len(v.Path) }

// Reset empties the verdict and keeps its memory.
func (v *Verdict) Reset() {
	*v = Verdict{
		Tokens:         v.Tokens[:0],
		Path:           v.Path[:0],
		Logprobs:       v.Logprobs[:0],
		TopLogprobs:    v.TopLogprobs[:0],
		Ranks:          v.Ranks[:0],
		ChosenLogprobs: v.ChosenLogprobs[:0],
	}
}
