package request

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/draftgate/draftgate/kernels"
)

// decoded is all that a JSON object of settings can give.
type decoded struct {
	kernels.Settings
	seed             *uint64
	draftTemperature *float64
	prompt, appended []int32
}

// decode overwrites the settings that the text gives. A null gives nothing.
func (d *decoded) decode(text string) error {
	if text == "" {
		return nil
	}
	var values map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &values); err != nil {
		return kernels.Errorf(kernels.BadValue, "settings is no JSON object: %v", err)
	}
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := d.decodeOne(name, values[name]); err != nil {
			faults = append(faults, err.Message)
		}
	}
	if len(faults) > 0 {
		return &kernels.Error{Code: kernels.BadValue, Message: strings.Join(faults, "; ")}
	}
	return nil
}

// field returns a pointer to where a setting goes, or nil for an unknown name.
func (d *decoded) field(name string) any {
	switch name {
	case "seed":
		return &d.seed
	case "draft_temperature":
		return &d.draftTemperature
	case "prompt_tokens":
		return &d.prompt
	case "append_tokens":
		return &d.appended
	}
	if field, known := settingFields[name]; known {
		return field(&d.Settings)
	}
	return nil
}

var settingFields = map[string]func(*kernels.Settings) any{
	"temperature":        func(s *kernels.Settings) any { return &s.Temperature },
	"top_k":              func(s *kernels.Settings) any { return &s.TopK },
	"top_p":              func(s *kernels.Settings) any { return &s.TopP },
	"min_p":              func(s *kernels.Settings) any { return &s.MinP },
	"filter_order":       func(s *kernels.Settings) any { return (*string)(&s.FilterOrder) },
	"rule":               func(s *kernels.Settings) any { return (*string)(&s.Rule) },
	"vocab_size":         func(s *kernels.Settings) any { return &s.VocabSize },
	"filter_drafts":      func(s *kernels.Settings) any { return &s.FilterDrafts },
	"draft_id_map":       func(s *kernels.Settings) any { return &s.DraftIDMap },
	"repetition_penalty": func(s *kernels.Settings) any { return &s.RepetitionPenalty },
	"frequency_penalty":  func(s *kernels.Settings) any { return &s.FrequencyPenalty },
	"presence_penalty":   func(s *kernels.Settings) any { return &s.PresencePenalty },
	"logit_bias":         func(s *kernels.Settings) any { return &s.LogitBias },
	"allowed_tokens":     func(s *kernels.Settings) any { return &s.AllowedTokens },
	"bad_words":          func(s *kernels.Settings) any { return &s.BadWords },
	"stop_tokens":        func(s *kernels.Settings) any { return &s.StopTokens },
	"min_tokens":         func(s *kernels.Settings) any { return &s.MinTokens },
	"max_tokens":         func(s *kernels.Settings) any { return &s.MaxTokens },
	"logprobs":           func(s *kernels.Settings) any { return &s.Logprobs },
	"logprobs_mode":      func(s *kernels.Settings) any { return (*string)(&s.LogprobsMode) },
	"logprob_token_ids":  func(s *kernels.Settings) any { return &s.LogprobTokenIDs },
	"threshold_single":   func(s *kernels.Settings) any { return &s.ThresholdSingle },
	"threshold_acc":      func(s *kernels.Settings) any { return &s.ThresholdAcc },
}

func (d *decoded) decodeOne(name string, value json.RawMessage) *kernels.Error {
	field := d.field(name)
	if field == nil {
		return kernels.Errorf(kernels.BadValue, "%.40q is no setting, expected one of those in docs/formats.md", name)
	}
	if string(value) == "null" {
		return nil
	}
	if name == "prompt_tokens" && len(d.prompt) > 0 || name == "append_tokens" && len(d.appended) > 0 {
		return kernels.Errorf(kernels.BadValue, "%s is given twice, expected it in the settings or beside them", name)
	}
	if expected, err := decodeInto(field, value); err != nil {
		return kernels.Errorf(kernels.BadValue, "%s is %.40s, expected %s", name, value, expected)
	}
	return nil
}

// decodeInto also says what kind of value the field takes.
func decodeInto(field any, value json.RawMessage) (expected string, err error) {
	switch field := field.(type) {
	case *float64:
		*field, err = decodeNumber(value)
		return "a number", err
	case **float64:
		*field = new(float64)
		return decodeInto(*field, value)
	case **uint64:
		*field, err = decodeSeed(value)
		return "a whole number of 64 bits", err
	case *int:
		return "a whole number of 64 bits", json.Unmarshal(value, field)
	case *bool:
		return "true or false", json.Unmarshal(value, field)
	case *string:
		err = json.Unmarshal(value, field)
		*field = strings.ToLower(*field)
		return "text", err
	case *[]kernels.TokenBias:
		*field, err = decodeBias(value)
		return "an object of token ids and numbers", err
	}
	// The JSON package would read a null among integers as 0.
	if bytes.Contains(value, []byte("null")) {
		return "token ids without a null", errors.ErrUnsupported
	}
	if _, isWords := field.(*[][]int32); isWords {
		return "lists of token ids", json.Unmarshal(value, field)
	}
	return "a list of token ids", json.Unmarshal(value, field)
}

// decodeNumber also takes text, since JSON has no other way to write "-Infinity".
func decodeNumber(value json.RawMessage) (float64, error) {
	return strconv.ParseFloat(strings.Trim(string(value), `"`), 64)
}

// decodeSeed takes any 64 bits, signed or not, as a number or as its digits in text.
func decodeSeed(value json.RawMessage) (*uint64, error) {
	digits := strings.Trim(string(value), `"`)
	if strings.HasPrefix(digits, "-") {
		signed, err := strconv.ParseInt(digits, 10, 64)
		return new(uint64(signed)), err
	}
	seed, err := strconv.ParseUint(digits, 10, 64)
	return &seed, err
}

func decodeBias(value json.RawMessage) ([]kernels.TokenBias, error) {
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(value, &entries); err != nil {
		return nil, err
	}
	biases := make([]kernels.TokenBias, 0, len(entries))
	for key, number := range entries {
		token, tokenErr := strconv.ParseInt(key, 10, 32)
		bias, biasErr := decodeNumber(number)
		if err := errors.Join(tokenErr, biasErr); err != nil {
			return nil, err
		}
		biases = append(biases, kernels.TokenBias{Token: int32(token), Bias: narrow(bias)})
	}
	return biases, nil
}

// narrow rounds to float32 as a stage does: a finite number stays finite.
func narrow(x float64) float32 {
	if math.IsInf(x, 0) {
		return float32(x)
	}
	return float32(min(max(x, -math.MaxFloat32), math.MaxFloat32))
}
