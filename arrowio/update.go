package arrowio

import (
	"iter"
	"math"
	"math/bits"

	"github.com/draftgate/draftgate/kernels"
)

// Update holds the settings, prompt and appended tokens of one row. It owns its
// memory and never changes, so it may outlive its batch and be shared by rows.
type Update struct {
	// given holds the columns that are not null.
	given            colSet
	settings         kernels.Settings
	prompt, appended []int32
	// listBytes is the memory of all the lists.
	listBytes int
}

// colSet has a bit for each column.
type colSet uint64

// This fails to compile once there are more columns than bits.
const _ colSet = 1 << (numColumns - 1)

func (s colSet) has(c col) bool { return s&(1<<c) != 0 }

func (s colSet) all() iter.Seq[col] {
	return func(yield func(col) bool) {
		for left := uint64(s); left != 0; left &= left - 1 {
			if !yield(col(bits.TrailingZeros64(left))) {
				return
			}
		}
	}
}

// settingOf returns a pointer to the setting that a column holds, or nil for any other column.
// Decoding, applying and recording all go by the pointer's type, so a new setting needs only its case here.
func settingOf(s *kernels.Settings, c col) any {
	switch c {
	case colTemperature:
		return &s.Temperature
	case colTopK:
		return &s.TopK
	case colTopP:
		return &s.TopP
	case colMinP:
		return &s.MinP
	case colRule:
		return &s.Rule
	case colVocabSize:
		return &s.VocabSize
	case colRepetition:
		return &s.RepetitionPenalty
	case colFrequency:
		return &s.FrequencyPenalty
	case colPresence:
		return &s.PresencePenalty
	case colLogitBias:
		return &s.LogitBias
	case colAllowed:
		return &s.AllowedTokens
	case colBadWords:
		return &s.BadWords
	case colStop:
		return &s.StopTokens
	case colMinTokens:
		return &s.MinTokens
	case colMaxTokens:
		return &s.MaxTokens
	case colLogprobs:
		return &s.Logprobs
	case colLogprobsMode:
		return &s.LogprobsMode
	case colThresholdSingle:
		return &s.ThresholdSingle
	case colThresholdAcc:
		return &s.ThresholdAcc
	case colFilterOrder:
		return &s.FilterOrder
	case colFilterDrafts:
		return &s.FilterDrafts
	case colLogprobIDs:
		return &s.LogprobTokenIDs
	case colDraftIDMap:
		return &s.DraftIDMap
	}
	return nil
}

// field is settingOf, for the prompt and the appended tokens too.
func (u *Update) field(c col) any {
	switch c {
	case colPrompt:
		return &u.prompt
	case colAppend:
		return &u.appended
	}
	return settingOf(&u.settings, c)
}

// Apply changes the settings that the row gives, then the prompt, then appends
// the tokens. It checks no range: [kernels.Settings.Validate] does. A nil Update changes nothing.
func (u *Update) Apply(r *kernels.Request) {
	if u == nil {
		return
	}
	for c := range u.given.all() {
		copySetting(settingOf(&r.Settings, c), settingOf(&u.settings, c))
	}
	if u.given.has(colPrompt) {
		r.History.SetPrompt(u.prompt)
	}
	r.Append(u.appended)
}

func copySetting(to, from any) {
	switch to := to.(type) {
	case *float64:
		*to = *from.(*float64)
	case *int:
		*to = *from.(*int)
	case *bool:
		*to = *from.(*bool)
	case *kernels.Rule:
		*to = *from.(*kernels.Rule)
	case *kernels.LogprobsMode:
		*to = *from.(*kernels.LogprobsMode)
	case *kernels.FilterOrder:
		*to = *from.(*kernels.FilterOrder)
	case *[]int32:
		*to = *from.(*[]int32)
	case *[][]int32:
		*to = *from.(*[][]int32)
	case *[]kernels.TokenBias:
		*to = *from.(*[]kernels.TokenBias)
	}
}

// repeats reports whether both give the same values, and no lists.
func (u *Update) repeats(other *Update) bool {
	if other == nil || u.given != other.given {
		return false
	}
	for c := range u.given.all() {
		if !isSameScalar(u.field(c), other.field(c)) {
			return false
		}
	}
	return true
}

func isSameScalar(a, b any) bool {
	switch a := a.(type) {
	case *float64:
		return math.Float64bits(*a) == math.Float64bits(*b.(*float64))
	case *int:
		return *a == *b.(*int)
	case *bool:
		return *a == *b.(*bool)
	case *kernels.Rule:
		return *a == *b.(*kernels.Rule)
	case *kernels.LogprobsMode:
		return *a == *b.(*kernels.LogprobsMode)
	case *kernels.FilterOrder:
		return *a == *b.(*kernels.FilterOrder)
	}
	return false
}
