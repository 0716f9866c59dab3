package plan

import (
	"cmp"
	"math"
	"sort"
)

// A bad word bans its last token where the text ends with its other tokens, the
// prefix. Words are sorted by their prefixes read backwards. Those that agree with
// the last n tokens of a text then lie together, and a row finds its bans by a
// binary search for each n, however many words there are.

// noToken sorts before every id, so that a prefix comes before the longer ones that end with it.
const noToken = math.MinInt64

// prefixToken returns the token that stands back+1 places before a word's last.
func prefixToken(word []int32, back int) int64 {
	at := len(word) - 2 - back
	if at < 0 {
		return noToken
	}
	return int64(word[at])
}

func compareWords(a, b []int32) int {
	for back := range max(len(a), len(b)) {
		if order := cmp.Compare(prefixToken(a, back), prefixToken(b, back)); order != 0 {
			return order
		}
	}
	return cmp.Compare(a[len(a)-1], b[len(b)-1])
}

// AppendWordBans appends the last token of each bad word whose prefix ends the text. Tokens may repeat.
func (l *Lists) AppendWordBans(bans, text []int32) []int32 {
	words := l.BadWords
	for back := 0; back < len(text) && len(words) > 0; back++ {
		token := int64(text[len(text)-1-back])
		first := sort.Search(len(words), func(i int) bool { return prefixToken(words[i], back) >= token })
		end := sort.Search(len(words), func(i int) bool { return prefixToken(words[i], back) > token })
		words = words[first:end]
		for len(words) > 0 && len(words[0]) == back+2 {
			bans = append(bans, words[0][back+1])
			words = words[1:]
		}
	}
	return bans
}
