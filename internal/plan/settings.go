package plan

import (
	"math"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// Settings are a request's settings as the numbers that a device runs. They do not depend on the vocabulary.
type Settings struct {
	// Needs is what a device must have to run them whole.
	Needs Features
	// Rule is the request's, which a greedy one does not use.
	Rule kernels.Rule
	// Target makes p of the target's logits, after the edits.
	Target Sampling
	// Draft makes q of the drafter's logits. If it is greedy, the drafter is deterministic, and its logits give no q.
	Draft Sampling
	// FilterDrafts gives rows of draft logits the same edits as the target row beside them.
	FilterDrafts bool
	// Penalties count only if Needs has the feature of that name.
	Penalties rowop.Penalties
	// Lists is never nil, and must not be changed.
	*Lists
	// VocabSize and MaxTokens may be kernels.Off. MinTokens is 0 for off.
	VocabSize, MinTokens, MaxTokens int
	// Report counts only if Needs has Logprobs.
	Report Report
	// ThresholdSingle and ThresholdAcc are 1 unless Needs has Lossy.
	ThresholdSingle, ThresholdAcc float64
}

// Sampling turns edited logits into a law. Each field but Greedy is the one of that name in [rowop.Law].
type Sampling struct {
	// Greedy takes the best token. The filters are then off.
	Greedy bool
	Order  rowop.Order
	// TopK is off in a row that is no wider.
	TopK               int32
	Scale, FilterScale float32
	Floor              float32
	TopP               uint64
}

// Report says which log-probabilities a verdict has.
type Report struct {
	Mode kernels.LogprobsMode
	// Certain is set if the reported law is greedy. Each token then has log-probability 0 and rank 1,
	// and is its own only alternative. Every other token has -∞.
	Certain bool
	// Scale is that of the reported law.
	Scale float32
	// Alternatives is how many of the best tokens are listed, from 0.
	Alternatives int
}

// Compile checks a request's settings and overwrites s with them. The draft temperature may be nil, for the
// request's own. Lists are sorted only the first time, so calling it for every round is cheap.
func (s *Settings) Compile(request *kernels.Request, draftTemperature *float64) *kernels.Error {
	given := &request.Settings
	if err := checkSettings(request, draftTemperature); err != nil {
		return err
	}
	*s = Settings{
		Rule:            given.Rule,
		FilterDrafts:    given.FilterDrafts,
		Lists:           listsOf(request),
		VocabSize:       given.VocabSize,
		MinTokens:       max(given.MinTokens, 0),
		MaxTokens:       given.MaxTokens,
		ThresholdSingle: given.ThresholdSingle,
		ThresholdAcc:    given.ThresholdAcc,
	}
	s.compileSampling(given, draftTemperature)
	if given.HasPenalty() {
		s.Penalties = rowop.Penalties{
			Repetition:        rowop.Saturate(given.RepetitionPenalty),
			InverseRepetition: rowop.Saturate(1 / given.RepetitionPenalty),
			Frequency:         rowop.Flush(float32(given.FrequencyPenalty)),
			Presence:          rowop.Flush(float32(given.PresencePenalty)),
		}
	}
	if given.HasLogprobs() {
		s.Report = reportOf(given)
	}
	s.Needs = s.needs | s.Target.needs() | s.Draft.needs() |
		when(given.HasPenalty(), Penalties) |
		when(given.HasLogprobs(), Logprobs) |
		when(given.MaxTokens != kernels.Off, Stops) |
		when(given.Rule == kernels.Invariant, Invariant) |
		when(given.Rule == kernels.MagicMTP || s.Relaxed(), Lossy) |
		when(given.FilterDrafts, FilterDrafts)
	return nil
}

func when(condition bool, feature Features) Features {
	if condition {
		return feature
	}
	return 0
}

func checkSettings(request *kernels.Request, draftTemperature *float64) *kernels.Error {
	given := &request.Settings
	if err := given.Check(); err != nil {
		return err
	}
	if t := draftTemperature; t != nil && !(*t >= 0 && *t <= math.MaxFloat64) {
		return kernels.Errorf(kernels.BadValue, "draft_temperature is %v, expected a finite number, 0 or more", *t)
	}
	if _, known := request.History.Counts(); !known && given.HasPenalty() {
		return kernels.Errorf(kernels.BadValue,
			"a penalty is on, but the request was resumed from a state saved without one, which holds no token counts")
	}
	if given.VocabSize > kernels.MaxVocab {
		return kernels.Errorf(kernels.TooLarge, "vocab_size is %d, and the limit is %d", given.VocabSize, kernels.MaxVocab)
	}
	return refuseUnknown(given)
}

// Relaxed reports whether a threshold makes the rule for drafts without a q lossy.
func (s *Settings) Relaxed() bool { return s.ThresholdSingle < 1 || s.ThresholdAcc < 1 }

var greedy = Sampling{Greedy: true, Floor: rowop.Absent}

func (s *Settings) compileSampling(given *kernels.Settings, draftTemperature *float64) {
	s.Target = greedy
	if !given.IsGreedy() {
		s.Target = filtered(given, given.Temperature)
	}
	temperature := given.Temperature
	if draftTemperature != nil {
		temperature = *draftTemperature
	}
	switch {
	case temperature == 0:
		s.Draft = greedy
	case !given.FilterDrafts || given.IsGreedy():
		s.Draft = Unfiltered(scaleOf(temperature))
	case temperature == given.Temperature:
		s.Draft = s.Target
	default:
		s.Draft = filtered(given, temperature)
	}
}

// Unfiltered returns the sampling that has a temperature's scale, and nothing else.
func Unfiltered(scale float32) Sampling { return Sampling{Scale: scale, Floor: rowop.Absent} }

func scaleOf(temperature float64) float32 { return rowop.Saturate(math.Log2E / temperature) }

// filtered keeps to vLLM's order wherever another gives the same law, since every device has that one.
func filtered(given *kernels.Settings, temperature float64) Sampling {
	s := Unfiltered(scaleOf(temperature))
	filterTemperature := temperature
	if given.FilterOrder == kernels.LlamaCppOrder {
		filterTemperature = 1
	}
	hasMinP := given.MinP > 0
	if hasMinP {
		s.Floor = rowop.Flush(float32(max(-math.MaxFloat32, filterTemperature*rowop.Log(given.MinP))))
	}
	if given.TopK > 0 && given.TopK < kernels.MaxVocab {
		s.TopK = int32(given.TopK)
	}
	if given.TopP == 1 {
		return s
	}
	s.TopP = max(1, uint64(given.TopP*0x1p64))
	if filterScale := scaleOf(filterTemperature); filterScale != s.Scale {
		s.FilterScale = filterScale
	}
	switch given.FilterOrder {
	case kernels.SGLangOrder:
		if hasMinP || s.TopK != 0 {
			s.Order = rowop.TopPFirst
		}
	case kernels.TransformersOrder, kernels.LlamaCppOrder:
		if hasMinP {
			s.Order = rowop.TopPAfterTopK
		}
	}
	return s
}

// HasFilter reports whether min-p, top-k or top-p is on.
func (s *Sampling) HasFilter() bool { return s.Floor != rowop.Absent || s.TopK != 0 || s.TopP != 0 }

func (s *Sampling) needs() Features {
	return when(s.HasFilter(), Filters) | when(s.Order != rowop.TopPLast || s.FilterScale != 0, FilterOrders)
}

// SetLaw overwrites a law with that of a row of this width, without its values, masks and edits.
func (s *Sampling) SetLaw(law *rowop.Law, width int) {
	*law = rowop.Law{}
	law.Scale = s.Scale
	law.Floor = s.Floor
	law.TopP = s.TopP
	law.Order = s.Order
	law.FilterScale = s.FilterScale
	if s.Greedy {
		law.Kind = rowop.Greedy
	}
	if int(s.TopK) < width {
		law.TopK = s.TopK
	}
}

func reportOf(given *kernels.Settings) Report {
	report := Report{Mode: given.LogprobsMode, Alternatives: max(given.Logprobs, 0)}
	temperature := given.Temperature
	switch report.Mode {
	case kernels.RawLogprobs:
		temperature = 1
	case kernels.TemperedLogprobs:
		report.Certain = temperature == 0
	case kernels.ProcessedLogprobs:
		report.Certain = given.IsGreedy()
	}
	report.Scale = scaleOf(temperature)
	return report
}

// The salts keep a request's draws apart from those of a drafter that uses the same generator and seed.
const (
	// PhiloxSalt is XORed with the seed to key every draw but the race.
	PhiloxSalt = 0x6472616674676174 // "draftgat"
	// RaceSalt is XORed with the seed to key the race.
	RaceSalt = 0x696e76617269616e // "invarian"
)

// The purposes of a draw: the last word of Philox's counter.
const (
	// ForAcceptance decides whether a draft stands.
	ForAcceptance = iota
	// ForToken picks the last token of a round that has drafts.
	ForToken
	// ForPlainToken picks the token of a round that has none.
	ForPlainToken
	// ForDraft picks a draft. Its row is the one after that draft, and it counts rounds that have drafts.
	ForDraft
)
