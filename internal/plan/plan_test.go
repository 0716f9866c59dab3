package plan

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/kernels"
)

func compiled(t *testing.T, request *kernels.Request) Settings {
	var s Settings
	require.Nil(t, s.Compile(request, nil))
	return s
}

// switchedOn has a value for each setting, and the features that it then needs.
var switchedOn = map[string]struct {
	value any
	needs Features
}{
	"Temperature":       {0.5, 0},
	"TopK":              {5, Filters},
	"TopP":              {0.5, Filters},
	"MinP":              {0.5, Filters},
	"FilterOrder":       {kernels.SGLangOrder, FilterOrders},
	"Rule":              {kernels.Invariant, Invariant},
	"VocabSize":         {9, 0},
	"RepetitionPenalty": {1.5, Penalties},
	"FrequencyPenalty":  {0.5, Penalties},
	"PresencePenalty":   {0.5, Penalties},
	"LogitBias":         {[]kernels.TokenBias{{Token: 1, Bias: 2}}, Bias},
	"AllowedTokens":     {[]int32{1}, AllowedTokens},
	"BadWords":          {[][]int32{{1, 2}}, BadWords},
	"StopTokens":        {[]int32{1}, Stops},
	"MinTokens":         {2, 0},
	"MaxTokens":         {2, Stops},
	"Logprobs":          {2, Logprobs},
	"LogprobsMode":      {kernels.TemperedLogprobs, 0},
	"LogprobTokenIDs":   {[]int32{1}, ChosenLogprobs},
	"ThresholdSingle":   {0.5, Lossy},
	"ThresholdAcc":      {0.5, Lossy},
	"FilterDrafts":      {true, FilterDrafts},
	"DraftIDMap":        {[]int32{1}, DraftIDMap},
}

func TestEverySettingChangesThePlanAndTravelsInAState(t *testing.T) {
	assert.Empty(t, unknownFields)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[kernels.Settings]()) {
		on, known := switchedOn[field.Name]
		require.True(t, known, field.Name)
		request := kernels.NewRequest(1)
		// An order and a mode have an effect only beside these.
		request.Settings.TopP, request.Settings.TopK, request.Settings.Logprobs = 0.9, 9, 1
		before := compiled(t, request)

		reflect.ValueOf(&request.Settings).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(on.value))
		after := compiled(t, request)
		assert.NotEqual(t, before, after, field.Name)
		assert.Equal(t, before.Needs|on.needs, after.Needs, field.Name)

		resumed, _, err := kernels.DecodeState(request.AppendState(nil, 1))
		require.NoError(t, err)
		assert.Equal(t, request.Settings, resumed.Settings, field.Name)
	}
}

func TestListsAreCompiledOnceForARequest(t *testing.T) {
	request := kernels.NewRequest(1)
	request.Settings.StopTokens = []int32{3, 1}
	first := compiled(t, request).Lists
	trial := *request
	trial.Settings.Temperature = 0.5
	assert.Same(t, first, compiled(t, &trial).Lists)

	request.Settings.MinTokens = 4
	assert.Len(t, compiled(t, request).EarlyBias, 2)
	assert.Empty(t, compiled(t, &trial).EarlyBias)
	assert.Equal(t, []int32{1, 3}, compiled(t, &kernels.Request{Settings: trial.Settings}).StopTokens)
}

func TestWordBansAreThoseOfAPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	tokens := func(count int) (some []int32) {
		for range count {
			some = append(some, random.Int32N(3))
		}
		return some
	}
	for range 300 {
		request := kernels.NewRequest(1)
		text := tokens(random.IntN(6))
		var want []int32
		for range 30 {
			word := tokens(2 + random.IntN(4))
			request.Settings.BadWords = append(request.Settings.BadWords, word)
			prefix := word[:len(word)-1]
			if len(prefix) <= len(text) && slices.Equal(prefix, text[len(text)-len(prefix):]) {
				want = append(want, word[len(prefix)])
			}
		}
		require.ElementsMatch(t, want, compiled(t, request).AppendWordBans(nil, text))
	}
}

// The test builds testdata/newsetting against a kernels.Settings that has one more field, as a half-finished change would.
func TestASettingThatNothingKnowsIsRefusedOnEveryDevice(t *testing.T) {
	settingsPath, err := filepath.Abs("../../kernels/settings.go")
	require.NoError(t, err)
	source, err := os.ReadFile(settingsPath)
	require.NoError(t, err)
	const opening = "type Settings struct {\n"
	changed := strings.Replace(string(source), opening, opening+"TypicalP float64\n", 1)

	changedPath := filepath.Join(t.TempDir(), "settings.go")
	require.NoError(t, os.WriteFile(changedPath, []byte(changed), 0o600))
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{settingsPath: changedPath}})
	require.NoError(t, err)
	overlayPath := filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))

	output, err := exec.Command("go", "run", "-overlay", overlayPath, "./testdata/newsetting").CombinedOutput()
	require.NoError(t, err, "%s", output)
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	for _, line := range lines {
		assert.Regexp(t, `^\S+ off: \[1\], on: bad_value: the setting TypicalP is on, .*, drafting: bad_value: the setting TypicalP`, line)
	}
}
