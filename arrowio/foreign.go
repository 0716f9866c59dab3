package arrowio

import (
	"math"
	"strconv"
	"strings"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/kernels"
)

// foreignSetting is a parameter of another engine's sampler. Ignoring one that is
// switched on would give other tokens than its sender expects, so it fails its round.
type foreignSetting struct {
	// isOn judges a number, or a boolean as 0 or 1, beside the settings that the same row gives. Any other
	// value is on unless it is null or empty.
	isOn func(x float64, row *Update) bool
	// instead is how to say the same thing here, if there is a way.
	instead string
	// mattersIn, if set, picks the rows whose tokens it would change. In the others it is only a note.
	mattersIn func(row *Update) bool
}

func always(float64, *Update) bool { return true }

func unless(off float64) func(float64, *Update) bool {
	return func(x float64, _ *Update) bool { return x != off }
}

func above(off float64) func(float64, *Update) bool {
	return func(x float64, _ *Update) bool { return x > off }
}

func notNegative(x float64, _ *Update) bool { return x >= 0 }

// isFraction is for a share of the mass, of which 1 keeps all. Ollama sends 0 for one that is not set.
func isFraction(x float64, _ *Update) bool { return x > 0 && x < 1 }

// isWindow judges how many of the latest tokens are penalised. -1 is all of them, as here. 0 switches the penalties off.
func isWindow(x float64, row *Update) bool {
	return x > 0 || (x == 0 && row.givesPenalty())
}

// isGreedy judges do_sample, of which false needs a greedy request.
func isGreedy(x float64, row *Update) bool {
	return x == 0 && !row.givesGreedy()
}

func (u *Update) givesRepetitionPenalty() bool {
	return u != nil && u.given.has(colRepetition) && u.settings.RepetitionPenalty != 1
}

func (u *Update) givesPenalty() bool {
	if u == nil {
		return false
	}
	return u.givesRepetitionPenalty() || u.settings.FrequencyPenalty != 0 || u.settings.PresencePenalty != 0
}

// lacksPrompt reports whether the row gives the one setting that reads a prompt, and no prompt.
func (u *Update) lacksPrompt() bool { return u.givesRepetitionPenalty() && !u.given.has(colPrompt) }

func (u *Update) givesGreedy() bool {
	if u == nil {
		return false
	}
	return (u.given.has(colTemperature) && u.settings.Temperature == 0) || u.settings.TopK == 1
}

// foreignSettings has the names of vLLM, SGLang, llama.cpp, Ollama, transformers and TGI. A parameter that only tunes
// another, such as dry_base or mirostat_tau, is left out: it does nothing while that one is off. So are grammars,
// which reach a stage as masks.
var foreignSettings = map[string]*foreignSetting{
	// Other names for the settings here.
	"temp":                  {isOn: unless(1), instead: "temperature"},
	"do_sample":             {isOn: isGreedy, instead: "temperature 0"},
	"sampling_seed":         {isOn: always, instead: "seed"},
	"samplers":              {isOn: always, instead: "filter_order"},
	"stop":                  {isOn: unless(0), instead: "stop_tokens"},
	"stop_sequences":        {isOn: unless(0), instead: "stop_tokens"},
	"stop_strings":          {isOn: unless(0), instead: "stop_tokens"},
	"stop_token_ids":        {isOn: always, instead: "stop_tokens"},
	"eos_token_id":          {isOn: notNegative, instead: "stop_tokens"},
	"max_new_tokens":        {isOn: notNegative, instead: "max_tokens"},
	"max_completion_tokens": {isOn: notNegative, instead: "max_tokens"},
	"max_length":            {isOn: notNegative, instead: "max_tokens"},
	"n_predict":             {isOn: notNegative, instead: "max_tokens"},
	"num_predict":           {isOn: above(0), instead: "max_tokens"},
	"min_new_tokens":        {isOn: above(0), instead: "min_tokens"},
	"min_length":            {isOn: above(0), instead: "min_tokens"},
	"prompt_token_ids":      {isOn: always, instead: "prompt_tokens", mattersIn: (*Update).lacksPrompt},
	"allowed_token_ids":     {isOn: always, instead: "allowed_tokens"},
	"bad_words_ids":         {isOn: always, instead: "bad_words"},
	"bad_words_token_ids":   {isOn: always, instead: "bad_words"},
	"suppress_tokens":       {isOn: always, instead: "bad_words"},
	"sequence_bias":         {isOn: always, instead: "logit_bias"},
	"repeat_penalty":        {isOn: unless(1), instead: "repetition_penalty"},
	"penalty_repeat":        {isOn: unless(1), instead: "repetition_penalty"},
	"penalty_freq":          {isOn: unless(0), instead: "frequency_penalty"},
	"penalty_present":       {isOn: unless(0), instead: "presence_penalty"},
	"n_probs":               {isOn: above(0), instead: "logprobs"},
	"top_n_tokens":          {isOn: above(0), instead: "logprobs"},
	"top_logprobs_num":      {isOn: above(0), instead: "logprobs"},
	"return_logprob":        {isOn: unless(0), instead: "logprobs"},
	"token_ids_logprob":     {isOn: always, instead: "logprob_token_ids"},

	// Filters and temperatures.
	"typical_p":       {isOn: isFraction},
	"typ_p":           {isOn: isFraction},
	"tfs_z":           {isOn: isFraction},
	"top_h":           {isOn: above(0)},
	"top_n_sigma":     {isOn: above(0)},
	"epsilon_cutoff":  {isOn: above(0)},
	"eta_cutoff":      {isOn: above(0)},
	"min_keep":        {isOn: above(1)},
	"xtc_probability": {isOn: above(0)},
	"dynatemp_range":  {isOn: above(0)},
	"mirostat":        {isOn: unless(0)},
	"adaptive_target": {isOn: notNegative},

	// Penalties and bans.
	"repeat_last_n":                    {isOn: isWindow},
	"penalty_last_n":                   {isOn: isWindow},
	"dry_multiplier":                   {isOn: unless(0)},
	"no_repeat_ngram_size":             {isOn: above(0)},
	"encoder_no_repeat_ngram_size":     {isOn: above(0)},
	"encoder_repetition_penalty":       {isOn: unless(1)},
	"exponential_decay_length_penalty": {isOn: always},
	"begin_suppress_tokens":            {isOn: always},

	// Forced tokens and other ends.
	"forced_bos_token_id":    {isOn: notNegative},
	"forced_eos_token_id":    {isOn: notNegative},
	"force_words_ids":        {isOn: always},
	"trace_decode_token_ids": {isOn: always},
	"thinking_token_budget":  {isOn: notNegative},
	"repetition_detection":   {isOn: unless(0)},
	"stop_regex":             {isOn: unless(0)},

	// Other ways of decoding.
	"num_beams":              {isOn: above(1)},
	"use_beam_search":        {isOn: unless(0)},
	"penalty_alpha":          {isOn: above(0)},
	"guidance_scale":         {isOn: unless(1)},
	"logits_processors":      {isOn: unless(0)},
	"custom_logit_processor": {isOn: unless(0)},
	"watermark":              {isOn: unless(0)},
	"watermarking":           {isOn: unless(0)},
	"watermarking_config":    {isOn: unless(0)},
}

// foreignColumn is a foreign setting in one schema.
type foreignColumn struct {
	*foreignSetting
	name  string
	index int
}

// checkForeign fails the round if it switches on a foreign setting.
func (w *workspace) checkForeign() {
	for i, f := range w.plan.foreign {
		if w.entry.Err != nil || !f.isSwitchedOn(w.foreignViews[i].At(w.row), w.entry.Update) {
			continue
		}
		if f.instead == "" {
			w.fail(kernels.Errorf(kernels.BadValue, "%s is switched on, expected it off or null: draftgate has no such setting",
				f.name))
		} else {
			w.fail(kernels.Errorf(kernels.BadValue, "%s is another engine's setting, expected %s in its place", f.name, f.instead))
		}
	}
}

func (f *foreignSetting) isSwitchedOn(cell column.Cell, row *Update) bool {
	if cell.IsNull() || (f.mattersIn != nil && !f.mattersIn(row)) {
		return false
	}
	var x float64
	switch cell.Kind() {
	case column.Bool:
		if cell.Bool() {
			x = 1
		}
	case column.Int, column.Uint, column.Float:
		x = cell.Float()
	case column.Text, column.Binary:
		var isNumber bool
		x, isNumber = parseScalar(cell.Bytes())
		if !isNumber {
			return len(cell.Bytes()) > 0
		}
	case column.List:
		return cell.List().Len() > 0
	default:
		return true
	}
	return !math.IsNaN(x) && f.isOn(x, row) // pandas writes NaN for a missing number.
}

// parseScalar reads a number or a boolean that is spelled as text, which is how JSON Lines pass one on.
func parseScalar(text []byte) (float64, bool) {
	const mostBytes = 64
	if len(text) > mostBytes {
		return 0, false
	}
	switch word := string(text); {
	case strings.EqualFold(word, "true"):
		return 1, true
	case strings.EqualFold(word, "false"):
		return 0, true
	default:
		x, err := strconv.ParseFloat(word, 64)
		return x, err == nil
	}
}
