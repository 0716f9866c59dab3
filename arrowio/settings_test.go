package arrowio_test

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

const everySetting = keyed + `"temperature":0.5,"top_k":3,"top_p":0.9,"min_p":0.1,"rule":"Invariant","vocab_size":9,` +
	`"repetition_penalty":1.1,"frequency_penalty":0.2,"presence_penalty":0.3,"logit_bias":{"4":-1e99},` +
	`"allowed_tokens":[1,2],"bad_words":[[3]],"stop_tokens":[2],"min_tokens":1,"max_tokens":8,` +
	`"logprobs":2,"logprobs_mode":"Tempered","threshold_single":0.6,"threshold_acc":0.7,` +
	`"filter_order":"LLaMA.cpp","filter_drafts":true,"logprob_token_ids":[6,0],"draft_id_map":[8,4],` +
	`"prompt_tokens":[5],"append_tokens":[1,2]}`

func applied(update *arrowio.Update) *kernels.Request {
	r := kernels.NewRequest(0)
	update.Apply(r)
	return r
}

func TestEverySettingReachesTheRequest(t *testing.T) {
	e, batch := decodeLine(t, everySetting, arrowio.Drafts, nil)
	update := e.Update
	batch.Release()
	r := applied(update)
	assert.Equal(t, kernels.Settings{
		Temperature: 0.5, TopK: 3, TopP: 0.9, MinP: 0.1, Rule: kernels.Invariant, VocabSize: 9,
		RepetitionPenalty: 1.1, FrequencyPenalty: 0.2, PresencePenalty: 0.3,
		LogitBias: []kernels.TokenBias{{Token: 4, Bias: -3.4028235e38}}, AllowedTokens: []int32{1, 2}, BadWords: [][]int32{{3}},
		StopTokens: []int32{2}, MinTokens: 1, MaxTokens: 8,
		Logprobs: 2, LogprobsMode: kernels.TemperedLogprobs, ThresholdSingle: 0.6, ThresholdAcc: 0.7,
		FilterOrder: kernels.LlamaCppOrder, FilterDrafts: true, LogprobTokenIDs: []int32{6, 0}, DraftIDMap: []int32{8, 4},
	}, r.Settings)
	counts, _ := r.History.Counts()
	assert.Equal(t, []kernels.TokenCount{{Token: 1, Count: 1}, {Token: 2, Count: 1}, {Token: 5}}, counts)
	assert.Equal(t, kernels.FinishStop, r.Finish, "the stop tokens apply before the appended ones")

	given := reflect.ValueOf(r.Settings)
	defaults := reflect.ValueOf(kernels.DefaultSettings())
	for i := range given.NumField() {
		if field := given.Type().Field(i); field.IsExported() {
			assert.NotEqual(t, defaults.Field(i).Interface(), given.Field(i).Interface(), "%s has no column", field.Name)
		}
	}
}

func TestEverySettingTravelsInARecordingOfVersionTwo(t *testing.T) {
	e, _ := decodeLine(t, everySetting, arrowio.Drafts, nil)
	folder := t.TempDir()
	recorder, err := arrowio.NewRecorder(folder)
	require.NoError(t, err)
	require.NoError(t, recorder.Write([]arrowio.Entry{*e}, nil))
	require.NoError(t, recorder.Close())

	reader, err := arrowio.Open(filepath.Join(folder, "drafts.arrow"), arrowio.Limits{})
	require.NoError(t, err)
	defer reader.Close()
	version, _ := reader.Schema().Metadata().GetValue("draftgate.recording.version")
	assert.Equal(t, "2", version)
	var recorded []arrowio.Entry
	for record, err := reader.Next(); err == nil; record, err = reader.Next() {
		recorded = append(recorded, decodeRecord(t, record, arrowio.Drafts, nil).Entries...)
		record.Release()
	}
	require.Len(t, recorded, 1)
	assert.Equal(t, applied(e.Update).Settings, applied(recorded[0].Update).Settings)
}

// recordOf builds rounds from a JSON array, with these columns beside the required ones.
func recordOf(t *testing.T, version, rows string, columns ...any) arrow.Record {
	schema := schemaOf(append([]any{"request_id", i64, "round", i64, "draft_tokens", arrow.ListOf(i32)}, columns...)...)
	if version != "" {
		metadata := arrow.NewMetadata([]string{"draftgate.recording.version"}, []string{version})
		schema = arrow.NewSchema(schema.Fields(), &metadata)
	}
	rows = strings.ReplaceAll(rows, "{", `{"request_id":0,"round":0,`)
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
	require.NoError(t, err)
	return record
}

func TestRowsShareAnUpdateOnlyIfTheyAgree(t *testing.T) {
	const rows = `[{"filter_order":"sglang","filter_drafts":true}, {"filter_order":"sglang","filter_drafts":true},
		{"filter_order":"sglang","filter_drafts":false}, {"filter_order":"vllm","filter_drafts":false},
		{"draft_id_map":[1]}, {"draft_id_map":[2]}]`
	record := recordOf(t, "", rows,
		"filter_order", arrow.BinaryTypes.String, "filter_drafts", arrow.FixedWidthTypes.Boolean, "draft_id_map", arrow.ListOf(i64))
	entries := decodeRecord(t, record, arrowio.Drafts, nil).Entries
	assert.Same(t, entries[0].Update, entries[1].Update)
	for i := 2; i < len(entries); i++ {
		assert.NotEqual(t, applied(entries[i-1].Update).Settings, applied(entries[i].Update).Settings, "row %d", i)
	}
}

func TestTheLargestIntegerIsNoLimit(t *testing.T) {
	for _, largest := range []string{"9223372036854775807", "18446744073709551615", "1e30"} {
		e, _ := decodeLine(t, keyed+`"max_tokens":`+largest+`,"top_k":`+largest+`}`, arrowio.Drafts, nil)
		require.Nil(t, e.Err)
		assert.Equal(t, kernels.DefaultSettings(), applied(e.Update).Settings)
	}
	e, _ := decodeLine(t, keyed+`"max_tokens":-1e30}`, arrowio.Drafts, nil)
	assert.ErrorContains(t, e.Err, "expected a whole number")
}

func TestAnotherEnginesSettingFailsItsRoundIfItIsOn(t *testing.T) {
	for columns, cause := range map[string]string{
		`"stop_token_ids":[2]`:                          "stop_token_ids is another engine's setting, expected stop_tokens in its place",
		`"EOS_Token_ID":0`:                              "expected stop_tokens",
		`"stop":"\n"`:                                   "expected stop_tokens",
		`"max_new_tokens":16`:                           "expected max_tokens",
		`"repeat_penalty":1.1`:                          "expected repetition_penalty",
		`"bad_words_ids":[[1]]`:                         "expected bad_words",
		`"do_sample":false`:                             "expected temperature 0",
		`"typical_p":0.9`:                               "typical_p is switched on, expected it off or null",
		`"top_n_sigma":1`:                               "top_n_sigma is switched on",
		`"dry_multiplier":0.8`:                          "dry_multiplier is switched on",
		`"xtc_probability":"0.5"`:                       "xtc_probability is switched on",
		`"repeat_last_n":64`:                            "repeat_last_n is switched on",
		`"repeat_last_n":0,"repetition_penalty":1.1`:    "repeat_last_n is switched on",
		`"prompt_token_ids":[1],"repetition_penalty":2`: "expected prompt_tokens",
		`"watermark":true`:                              "watermark is switched on",
		`"watermarking_config":{"bias":2}`:              "watermarking_config is switched on",
	} {
		e, _ := decodeLine(t, keyed+columns+"}", arrowio.Drafts, nil)
		require.NotNil(t, e.Err, columns)
		assert.Equal(t, kernels.BadValue, e.Err.Code)
		assert.ErrorContains(t, e.Err, cause)
	}
}

func TestEachEnginesDefaultsAreOff(t *testing.T) {
	for engine, columns := range map[string]string{
		"vLLM":                        `"n":1,"stop":[],"stop_token_ids":[],"ignore_eos":false,"allowed_token_ids":null,"thinking_token_budget":-1`,
		"a prompt that nothing reads": `"prompt_token_ids":[1],"frequency_penalty":1`,
		"a prompt under both names":   `"prompt_token_ids":[1],"prompt_tokens":[1],"repetition_penalty":2`,
		"llama.cpp": `"n_predict":-1,"n_probs":0,"min_keep":0,"typical_p":1.0,"top_n_sigma":-1,"xtc_probability":0,` +
			`"xtc_threshold":0.1,"dynatemp_range":0,"dry_multiplier":0,"dry_base":1.75,"dry_sequence_breakers":["\n"],` +
			`"mirostat":0,"mirostat_tau":5,"adaptive_target":-1,"repeat_penalty":1,"repeat_last_n":0`,
		"Ollama":       `"num_predict":-1,"repeat_last_n":-1,"repetition_penalty":1.1,"tfs_z":1`,
		"transformers": `"do_sample":false,"temperature":0,"num_beams":1,"min_length":0,"epsilon_cutoff":0.0,"guidance_scale":NaN`,
		"TGI":          `"do_sample":true,"watermark":false,"stop_sequences":[],"top_n_tokens":0,"grammar":"x"`,
		"SGLang":       `"min_new_tokens":0,"stop_regex":"","custom_params":{"a":1},"return_logprob":false,"watermarking_config":{}`,
	} {
		e, _ := decodeLine(t, keyed+columns+"}", arrowio.Drafts, nil)
		assert.Nil(t, e.Err, engine)
	}
}

func TestARecordingOfVersionOneOnlyWarnsOfAnotherEnginesSetting(t *testing.T) {
	const rows = `[{"typical_p":1,"stop_token_ids":[]}, {"typical_p":0.5}, {"stop_token_ids":[2]}, {"watermark":true}]`
	columns := []any{"typical_p", f32, "stop_token_ids", arrow.ListOf(i64), "watermark", arrow.FixedWidthTypes.Boolean}
	for version, expected := range map[string][]bool{
		"":  {false, true, true, true},
		"2": {false, true, true, true},
		"1": {false, false, false, false},
	} {
		record := recordOf(t, version, rows, columns...)
		var warning string
		d, err := arrowio.NewDecoder(record.Schema(), arrowio.Drafts, arrowio.DecodeOptions{Warn: func(m string) { warning = m }})
		require.NoError(t, err)
		batch, err := d.Decode(record)
		require.NoError(t, err)
		var failed []bool
		for _, e := range batch.Entries {
			failed = append(failed, e.Err != nil)
		}
		assert.Equal(t, expected, failed, "version %q", version)
		assert.Contains(t, warning, "typical_p")
	}
	_, err := arrowio.NewDecoder(recordOf(t, "3", rows, columns...).Schema(), arrowio.Drafts, arrowio.DecodeOptions{})
	assert.ErrorContains(t, err, `format version "3", expected 1 to 2`)
}
