package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// member is one key of a line, in lower case, and its value.
type member struct {
	key   string
	value any
}

// parseLine returns the members of the one object on a line. Numbers stay text, as json.Number.
func parseLine(line []byte) ([]member, error) {
	if !utf8.Valid(line) {
		return nil, errors.New("the text is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(quoteNonFinite(line)))
	decoder.UseNumber()
	members, err := parseObject(decoder)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the line ends inside its object, expected one whole object a line")
	} else if err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the object, expected one object a line")
	}
	return members, nil
}

// parseObject goes key by key, as decoding into a map would drop a repeated one without a word.
func parseObject(decoder *json.Decoder) ([]member, error) {
	open, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	if open != json.Delim('{') {
		return nil, errors.New("the line is not an object, expected one object a line")
	}
	var members []member
	seen := map[string]bool{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		key, _ := token.(string)
		m := member{key: strings.ToLower(key)}
		if seen[m.key] {
			return nil, fmt.Errorf("the key %.60q comes twice, expected each once, whatever its letter case", m.key)
		}
		if err := decoder.Decode(&m.value); err != nil {
			return nil, err
		}
		seen[m.key] = true
		members = append(members, m)
		if len(members) > maxKeys {
			return nil, errTooManyKeys
		}
	}
	_, err = decoder.Token()
	return members, err
}

var nonFinite = [...]string{"NaN", "Infinity", "-Infinity"}

// quoteNonFinite turns the bare words that Python's json writes for non-finite numbers into strings.
func quoteNonFinite(line []byte) []byte {
	var out []byte
	copied, quoted := 0, false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == 'N' || c == 'I' || c == '-'):
			for _, word := range nonFinite {
				if end := i + len(word); end <= len(line) && string(line[i:end]) == word {
					out = append(out, line[copied:i]...)
					out = strconv.AppendQuote(out, word)
					copied, i = end, end-1
					break
				}
			}
		}
	}
	if out == nil {
		return line
	}
	return append(out, line[copied:]...)
}
