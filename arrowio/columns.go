package arrowio

import (
	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio/internal/column"
	"github.com/draftgate/draftgate/arrowio/internal/ipcread"
	"github.com/draftgate/draftgate/arrowio/internal/jsonl"
	"github.com/draftgate/draftgate/kernels"
)

// col is an input column.
type col uint8

// The columns from colTemperature on make up an Update.
const (
	colRequest col = iota
	colRound
	colDrafts
	colParents
	colDraftProbs
	colDraftProbsRef
	colDraftLogits
	colDraftLogitsRef
	colDraftIDs
	colDraftRest
	colDraftTemperature
	colMasked
	colLast
	colReturnState
	colState
	colSeed
	colEmitted
	colReset
	colRefusal
	colErrorCode
	colError
	colLogits
	colLogitsRef
	colLogitIDs
	colLogitsRest
	colMask
	colMaskRef
	colTemperature
	colTopK
	colTopP
	colMinP
	colRule
	colVocabSize
	colRepetition
	colFrequency
	colPresence
	colLogitBias
	colAllowed
	colBadWords
	colStop
	colMinTokens
	colMaxTokens
	colLogprobs
	colLogprobsMode
	colThresholdSingle
	colThresholdAcc
	colFilterOrder
	colFilterDrafts
	colLogprobIDs
	colDraftIDMap
	colPrompt
	colAppend
	numColumns
)

var columns = [numColumns]struct {
	name    string
	streams Stream
	shape   *shape
}{
	colRequest:          {"request_id", AllStreams, &idShape},
	colRound:            {"round", AllStreams, &integerShape},
	colDrafts:           {"draft_tokens", Drafts, &tokensShape},
	colParents:          {"draft_parents", Drafts, &tokensShape},
	colDraftProbs:       {"draft_probs", Drafts, &rowsShape},
	colDraftProbsRef:    {"draft_probs_ref", Drafts, &refShape},
	colDraftLogits:      {"draft_logits", Drafts, &rowsShape},
	colDraftLogitsRef:   {"draft_logits_ref", Drafts, &refShape},
	colDraftIDs:         {"draft_ids", Drafts, &tokenListsShape},
	colDraftRest:        {"draft_rest", Drafts, &restShape},
	colDraftTemperature: {"draft_temperature", Drafts, &numberShape},
	colMasked:           {"masked", Drafts, &flagShape},
	colLast:             {"last", Drafts, &flagShape},
	colReturnState:      {"return_state", Drafts, &flagShape},
	colState:            {"state", Drafts, &binaryShape},
	colSeed:             {"seed", Drafts, &seedShape},
	colEmitted:          {"emitted", Drafts, &tokensShape},
	colReset:            {"recorded_reset", Drafts, &flagShape},
	colRefusal:          {"recorded_refusal", Drafts, &flagShape},
	colErrorCode:        {"recorded_error_code", Drafts, &textShape},
	colError:            {"recorded_error", Drafts, &textShape},
	colLogits:           {"logits", Targets, &rowsShape},
	colLogitsRef:        {"logits_ref", Targets, &refShape},
	colLogitIDs:         {"logit_ids", Targets, &tokenListsShape},
	colLogitsRest:       {"logits_rest", Targets, &restShape},
	colMask:             {"mask", Masks, &tokenListsShape},
	colMaskRef:          {"mask_ref", Masks, &refShape},
	colTemperature:      {"temperature", Drafts, &numberShape},
	colTopK:             {"top_k", Drafts, &integerShape},
	colTopP:             {"top_p", Drafts, &numberShape},
	colMinP:             {"min_p", Drafts, &numberShape},
	colRule:             {"rule", Drafts, &textShape},
	colVocabSize:        {"vocab_size", Drafts, &integerShape},
	colRepetition:       {"repetition_penalty", Drafts, &numberShape},
	colFrequency:        {"frequency_penalty", Drafts, &numberShape},
	colPresence:         {"presence_penalty", Drafts, &numberShape},
	colLogitBias:        {"logit_bias", Drafts, &biasShape},
	colAllowed:          {"allowed_tokens", Drafts, &tokensShape},
	colBadWords:         {"bad_words", Drafts, &tokenListsShape},
	colStop:             {"stop_tokens", Drafts, &tokensShape},
	colMinTokens:        {"min_tokens", Drafts, &integerShape},
	colMaxTokens:        {"max_tokens", Drafts, &integerShape},
	colLogprobs:         {"logprobs", Drafts, &integerShape},
	colLogprobsMode:     {"logprobs_mode", Drafts, &textShape},
	colThresholdSingle:  {"threshold_single", Drafts, &numberShape},
	colThresholdAcc:     {"threshold_acc", Drafts, &numberShape},
	colFilterOrder:      {"filter_order", Drafts, &textShape},
	colFilterDrafts:     {"filter_drafts", Drafts, &flagShape},
	colLogprobIDs:       {"logprob_token_ids", Drafts, &tokensShape},
	colDraftIDMap:       {"draft_id_map", Drafts, &tokensShape},
	colPrompt:           {"prompt_tokens", Drafts, &tokensShape},
	colAppend:           {"append_tokens", Drafts, &tokensShape},
}

func (c col) String() string { return columns[c].name }

// listLimits holds the most entries in one row's list and, for a list of lists, in all its inner lists together.
// The rows of logits, draft laws and masks are bounded by their count, and by the limit on batch bytes.
var listLimits = [numColumns][]int{
	colDrafts:     {kernels.MaxListTokens},
	colParents:    {kernels.MaxListTokens},
	colEmitted:    {kernels.MaxListTokens},
	colLogitBias:  {kernels.MaxListTokens},
	colAllowed:    {kernels.MaxListTokens},
	colBadWords:   {kernels.MaxListTokens, kernels.MaxTextTokens},
	colStop:       {kernels.MaxListTokens},
	colLogprobIDs: {kernels.MaxLogprobTokenIDs},
	colDraftIDMap: {kernels.MaxListTokens},
	colPrompt:     {kernels.MaxTextTokens},
	colAppend:     {kernels.MaxTextTokens},
}

var listLimitsByName = func() map[string][]int {
	byName := map[string][]int{}
	for c := range numColumns {
		byName[c.String()] = listLimits[c]
	}
	return byName
}()

// checkLength does not say how long the list is, as the reader may have cut it.
func checkLength(c col, list column.Span) *kernels.Error {
	if limits := listLimits[c]; limits != nil && list.Len() > limits[0] {
		return kernels.Errorf(kernels.TooLarge, "%s has more than %d entries, which is the limit", c, limits[0])
	}
	return nil
}

// shape is the family of Arrow types that a column may have.
type shape struct {
	expected string
	accepts  func(*column.View) bool
	// json is the type that JSON Lines are read into. Its numbers are float64, so
	// that a fraction or a huge id fails its round as it would in any other form.
	json arrow.DataType
}

var (
	float64Type = arrow.PrimitiveTypes.Float64
	textType    = arrow.BinaryTypes.String

	idShape      = shape{"text or an integer", isNumberOrText, jsonl.ID}
	integerShape = shape{"an integer", isNumber, float64Type}
	numberShape  = shape{"a number", isNumber, float64Type}
	seedShape    = shape{"an integer", isNumberOrText, jsonl.Digits}
	textShape    = shape{"text", oneOf(column.Text), textType}
	binaryShape  = shape{"binary", oneOf(column.Binary), arrow.BinaryTypes.Binary}
	flagShape    = shape{"a boolean", oneOf(column.Bool, column.Int, column.Uint, column.Float), arrow.FixedWidthTypes.Boolean}

	tokensShape     = shape{"a list of integers", listOf(isNumber), arrow.ListOf(float64Type)}
	tokenListsShape = shape{"a list of lists of integers", listOf(listOf(isNumber)), arrow.ListOf(arrow.ListOf(float64Type))}

	rowsShape = shape{
		expected: "a list of rows of float32, float16, float64, or uint16 holding bfloat16 bits",
		accepts:  listOf(listOf(isRowValue)),
		json:     tokenListsShape.json,
	}
	restShape = shape{"a list of lists of floats", rowsShape.accepts, rowsShape.json}
	biasShape = shape{
		expected: "a map from token id to number, or a list of key and value structs",
		accepts:  listOf(isBias),
		json:     arrow.MapOf(jsonl.Digits, float64Type),
	}
	refShape = shape{"a struct of region, offset, rows, width, stride and dtype", isRef, arrow.StructOf(
		arrow.Field{Name: "region", Type: jsonl.Digits}, arrow.Field{Name: "offset", Type: float64Type},
		arrow.Field{Name: "rows", Type: float64Type}, arrow.Field{Name: "width", Type: float64Type},
		arrow.Field{Name: "stride", Type: float64Type}, arrow.Field{Name: "dtype", Type: textType},
	)}

	isNumber       = oneOf(column.Int, column.Uint, column.Float)
	isNumberOrText = oneOf(column.Int, column.Uint, column.Float, column.Text)
)

// oneOf, like every test of a type here, also accepts the null type, which writers infer where they see no value.
func oneOf(kinds ...column.Kind) func(*column.View) bool {
	set := 1 << column.Null
	for _, kind := range kinds {
		set |= 1 << kind
	}
	return func(v *column.View) bool { return set>>v.Kind()&1 != 0 }
}

func listOf(element func(*column.View) bool) func(*column.View) bool {
	return func(v *column.View) bool {
		return v.Kind() == column.Null || v.Kind() == column.List && element(v.Child(0))
	}
}

func isRowValue(v *column.View) bool {
	return v.Kind() == column.Null || v.Kind() == column.Float || rowType(v.Kind(), v.Width()) != 0
}

// rowType returns the type of a row that views such values in place, or 0.
func rowType(kind column.Kind, width int) kernels.DType {
	switch {
	case kind == column.Float && width == 4:
		return kernels.Float32
	case kind == column.Float && width == 2:
		return kernels.Float16
	case kind == column.Uint && width == 2:
		return kernels.BFloat16
	}
	return 0
}

func isBias(v *column.View) bool {
	if v.Kind() != column.Struct || len(v.Names()) != 2 {
		return v.Kind() == column.Null
	}
	key := biasKeyField(v)
	return isNumberOrText(v.Child(key)) && isNumber(v.Child(1-key))
}

// biasKeyField goes by position, as a map's fields may have any names, unless the names say otherwise.
func biasKeyField(v *column.View) int {
	if names := v.Names(); len(names) == 2 && (normalName(names[1]) == "key" || normalName(names[0]) == "value") {
		return 1
	}
	return 0
}

func jsonOptions(limits ipcread.Limits) jsonl.Options {
	options := jsonl.Options{Types: map[string]arrow.DataType{}, BatchBytes: limits.Bytes, BatchRows: limits.Rows}
	for _, c := range columns {
		options.Types[c.name] = c.shape.json
	}
	for name := range foreignSettings {
		options.Types[name] = jsonl.Gist
	}
	return options
}
