package plan

import (
	"reflect"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// Features is a set of the things that a round can need beyond a plain chain: dense
// rows, perhaps a mask and a q, and a temperature, under greedy, token or block.
type Features uint32

// The features that settings need.
const (
	// Filters are min-p, top-k and top-p in vLLM's order.
	Filters Features = 1 << iota
	// FilterOrders are the other orders, where they differ from that.
	FilterOrders
	// Penalties are the repetition, frequency and presence penalties.
	Penalties
	// Bias is [Lists.Bias] and [Lists.EarlyBias].
	Bias
	// AllowedTokens is [Lists.Allowed].
	AllowedTokens
	// BadWords are those of more than one token. The others are part of Bias.
	BadWords
	// Stops are stop_tokens and max_tokens.
	Stops
	// Logprobs are log-probabilities in any mode, with the best tokens and ranks.
	Logprobs
	// ChosenLogprobs is logprob_token_ids.
	ChosenLogprobs
	// Invariant is the rule of that name.
	Invariant
	// Lossy is magicmtp, and the thresholds.
	Lossy
	// FilterDrafts is the setting of that name.
	FilterDrafts
	// DraftIDMap is the setting of that name.
	DraftIDMap
)

// The features that a round's own shape needs.
const (
	// Trees are drafts that are not one line.
	Trees Features = 1 << (iota + 24)
	// SparseRows are target or draft rows with ids.
	SparseRows
	// PaddingRows is the check of [Round.PaddingRows].
	PaddingRows

	shapeFeatures = Trees | SparseRows | PaddingRows
)

// Covers reports whether a device with the features f can run what needs those given.
func (f Features) Covers(needs Features) bool { return needs&^f == 0 }

// compiledFields are the fields of kernels.Settings that [Settings.Compile] honours. Add a
// field here only with its numbers and, unless every device must have it, a feature of its own.
var compiledFields = []string{
	"Temperature", "TopK", "TopP", "MinP", "FilterOrder", "Rule", "VocabSize",
	"RepetitionPenalty", "FrequencyPenalty", "PresencePenalty", "LogitBias", "AllowedTokens", "BadWords",
	"StopTokens", "MinTokens", "MaxTokens", "Logprobs", "LogprobsMode", "LogprobTokenIDs",
	"ThresholdSingle", "ThresholdAcc", "FilterDrafts", "DraftIDMap",
}

// unknownFields is empty in a finished build, where it costs nothing.
var unknownFields = slices.DeleteFunc(
	reflect.VisibleFields(reflect.TypeFor[kernels.Settings]()),
	func(field reflect.StructField) bool { return slices.Contains(compiledFields, field.Name) },
)

// refuseUnknown fails a request that uses a setting which would otherwise be ignored.
func refuseUnknown(s *kernels.Settings) *kernels.Error {
	for _, field := range unknownFields {
		value := reflect.ValueOf(*s).FieldByIndex(field.Index)
		usual := reflect.ValueOf(kernels.DefaultSettings()).FieldByIndex(field.Index)
		if !reflect.DeepEqual(value.Interface(), usual.Interface()) {
			return kernels.Errorf(kernels.BadValue, "the setting %s is on, and no device or rule of this build can honour it", field.Name)
		}
	}
	return nil
}
