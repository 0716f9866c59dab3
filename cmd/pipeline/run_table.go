package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/replay"
)

// verdictTable lays verdicts out for a person, one at a time, so its columns have fixed widths.
type verdictTable struct {
	// words is the text of each token, or nil.
	words  map[int32]string
	headed bool
}

const rowStart = "%-20s %5s  %-8s  "

func (t *verdictTable) appendRow(dst []byte, v *arrowio.Verdict, drafts int32) []byte {
	if !t.headed {
		t.headed = true
		dst = fmt.Appendf(dst, rowStart+"[accepted drafts] next token\n", "request", "round", "accepted")
	}
	id := quoteID(v.Request)
	round := strconv.FormatInt(v.Round, 10)
	if v.Unkeyed {
		id, round = "?", "?"
	}
	if v.Err != nil {
		return fmt.Appendf(dst, rowStart+"%s\n", id, round, "failed", printable(v.Err.Error()))
	}
	tokens := bracket(v, func(tokens []int32) string { return strings.Trim(fmt.Sprint(tokens), "[]") })
	if t.words != nil && len(v.Tokens) > 0 {
		tokens = fmt.Sprintf("%-32s %s", tokens, bracket(v, t.text))
	}
	dst = fmt.Appendf(dst, rowStart+"%s", id, round, fmt.Sprintf("%d of %d", v.Accepted(), drafts), tokens)
	if v.Finish != "" {
		dst = fmt.Appendf(dst, "  (finish: %s)", v.Finish)
	}
	if v.Lossy {
		dst = append(dst, "  (lossy)"...)
	}
	return appendExtras(append(dst, '\n'), v)
}

// bracket spells the accepted drafts in brackets, then the token that follows.
func bracket(v *arrowio.Verdict, spell func([]int32) string) string {
	accepted := v.Tokens[:v.Accepted()]
	next := v.Tokens[v.Accepted():]
	switch {
	case len(v.Tokens) == 0:
		return "-"
	case len(accepted) == 0:
		return spell(next)
	case len(next) == 0:
		return "[" + spell(accepted) + "]"
	default:
		return "[" + spell(accepted) + "] " + spell(next)
	}
}

func (t *verdictTable) text(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		word, known := t.words[token]
		if !known {
			word = fmt.Sprintf("<%d>", token)
		}
		text.WriteString(word)
	}
	return strconv.Quote(text.String())
}

// appendExtras adds a line for each thing that the round asked for.
func appendExtras(dst []byte, v *arrowio.Verdict) []byte {
	for i, logprob := range v.Logprobs {
		dst = fmt.Appendf(dst, rowStart+"logprob of %d: %.4f", "", "", "", v.Tokens[i], logprob)
		if i < len(v.Ranks) {
			dst = fmt.Appendf(dst, ", rank %d", v.Ranks[i])
		}
		if i < len(v.TopLogprobs) {
			dst = appendLogprobs(dst, "top", v.TopLogprobs[i])
		}
		if i < len(v.ChosenLogprobs) {
			dst = appendLogprobs(dst, "chosen", v.ChosenLogprobs[i])
		}
		dst = append(dst, '\n')
	}
	if v.State != nil {
		dst = fmt.Appendf(dst, rowStart+"state %s\n", "", "", "", base64.StdEncoding.EncodeToString(v.State))
	}
	return dst
}

func appendLogprobs(dst []byte, label string, entries []kernels.TokenLogprob) []byte {
	if len(entries) > 0 {
		dst = append(dst, ", "+label...)
	}
	for _, entry := range entries {
		dst = fmt.Appendf(dst, " %d:%.4f", entry.Token, entry.Logprob)
	}
	return dst
}

// quoteID quotes an id unless it is one plain word.
func quoteID(id string) string {
	plain := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_./:", r)
	}
	if id == "" || strings.ContainsFunc(id, func(r rune) bool { return !plain(r) }) {
		return strconv.Quote(id)
	}
	return id
}

// printable escapes whatever a terminal would act on.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// readTokenTexts reads the tokens.json of a folder, if the input is a folder that has one.
func readTokenTexts(folder string) (words map[int32]string, err error) {
	if folder == "" || folder == replay.Stdin {
		return nil, nil
	}
	path := filepath.Join(folder, "tokens.json")
	if _, err := os.Stat(path); err != nil {
		return nil, nil
	}
	return readTokenFile(path)
}

func readTokenFile(path string) (words map[int32]string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &words); err != nil {
		return nil, fmt.Errorf(`%s: expected an object from token id to text, such as {"13": "."}: %w`, path, err)
	}
	return words, nil
}
