package arrowio_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
)

const typedLines = "\xef\xbb\xbf" + `{"Request_ID": 12, "ROUND": 0, "draft_tokens": [], ` +
	`"logits": [[NaN, Infinity, -Infinity, "-inf", 1e300, 1e999]], "seed": 18446744073709551615}` + "\r\n\r\n" +
	`{"request_id": 12, "round": 1.0, "logits": [[1]], "mask": [[4294967295, -2]], "seed": -2, ` +
	`"logit_bias": {"3": -Infinity}, "note": "NaN \" NaN"}` + "\n \n" +
	`{"request_id": 9007199254740993, "round": 0, "logits": [], "state": "AP8=", "logit_bias": [[1, 2]], "seed": 1.5}`

func TestJSONLinesAsPeopleTypeThem(t *testing.T) {
	expected := replayed{
		entries: []string{
			"12/0 logits=[NaN +Inf -Inf -Inf 3.4028235e+38 3.4028235e+38] seed=18446744073709551615",
			"12/1 logits=[1] mask=[-1 -2] seed=18446744073709551614 settings=1 99 -1 [99] [] [{3 -Inf}] block",
			`90071992/0 state=[0 255] settings=1 99 -1 [99] [] [{1 2}] block ` +
				`err=bad_value: seed is "1.5", expected a whole number of 64 bits; ` +
				`as a float, which may have been rounded, one below 2^53`,
		},
		warnings: []string{`unknown columns are not read: ["note"]`},
		id:       arrowio.Int64ID,
	}
	got, err := fromFile(t, []byte(typedLines))
	require.NoError(t, err)
	assert.Equal(t, expected, got)
	got, err = fromPipe([]byte(typedLines), arrowio.Limits{})
	require.NoError(t, err)
	assert.Equal(t, expected, got)
}

func TestJSONErrorsNameTheLine(t *testing.T) {
	for line, expected := range map[string]string{
		`{"round": 1,}`:            "line 3: invalid character",
		`{"round": [1,`:            "line 3: the line ends inside its object",
		`{"round": 1} {}`:          "line 3: more follows",
		`[1]`:                      "line 3: the line is not an object",
		`{"round": 1, "Round": 2}`: `line 3: the key "round" comes twice`,
		`{"top_p": "high"}`:        `line 3: top_p holds "high", expected a number`,
		`{"logits": [1, 2]}`:       "line 3: logits holds 1, expected a list",
		`{"state": "%"}`:           "line 3: state holds \"%\", expected a string in base64",
		"{\"rule\": \"\xe9\"}":     "line 3: the text is not UTF-8",
	} {
		data := []byte(`{"request_id":"a","round":0,"draft_tokens":[],"logits":[]}` + "\n\n" + line)
		_, err := fromFile(t, data)
		assert.ErrorContains(t, err, expected)
		_, err = fromPipe(data, arrowio.Limits{})
		assert.ErrorContains(t, err, expected)
	}
}
