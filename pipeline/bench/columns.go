package bench

import (
	"math/rand/v2"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// column is a named array with a value for each round.
type column struct {
	name   string
	values arrow.ArrayData
}

func numbers[T int32 | float32](values ...T) arrow.ArrayData {
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(values))}
	return array.NewData(arrow.GetDataType[T](), len(values), buffers, nil, 0, 0)
}

// listsOf cuts an array into lists of one length.
func listsOf(length int, values arrow.ArrayData) arrow.ArrayData {
	offsets := make([]int32, values.Len()/length+1)
	for i := range offsets {
		offsets[i] = int32(i * length)
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(offsets))}
	return array.NewData(arrow.ListOf(values.DataType()), len(offsets)-1, buffers, []arrow.ArrayData{values}, 0, 0)
}

// repeated returns lists that each view the whole of one array, so that many rows take the memory of one.
func repeated(times int, values arrow.ArrayData) arrow.ArrayData {
	offsets := make([]int32, times)
	sizes := slices.Repeat([]int32{int32(values.Len())}, times)
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(offsets)), memory.NewBufferBytes(arrow.GetBytes(sizes))}
	return array.NewData(arrow.ListViewOf(values.DataType()), times, buffers, []arrow.ArrayData{values}, 0, 0)
}

// setting and listSetting are columns of a batch that has one round.
func setting(name string, value float32) column { return column{name, numbers(value)} }

func listSetting(name string, entries arrow.ArrayData) column {
	return column{name, listsOf(entries.Len(), entries)}
}

// likelyToken has nearly all the mass of each row of a [sureRounds] batch.
const likelyToken = 0

// sureRounds describes rounds of one request whose drafts all stand, so that every row is read.
type sureRounds struct {
	vocab, request, drafts int
	// numbers are the rounds' own. Empty means round 0 alone.
	numbers []int32
}

func (s sureRounds) with(settings ...column) arrow.Record {
	if len(s.numbers) == 0 {
		s.numbers = []int32{0}
	}
	rounds := len(s.numbers)
	row := make([]float32, s.vocab)
	row[likelyToken] = 40
	columns := append([]column{
		{"request_id", numbers(slices.Repeat([]int32{int32(s.request)}, rounds)...)},
		{"round", numbers(s.numbers...)},
		{"seed", numbers(make([]int32, rounds)...)},
		{"draft_tokens", repeated(rounds, numbers(slices.Repeat([]int32{likelyToken}, s.drafts)...))},
		{"logits", repeated(rounds, repeated(s.drafts+1, numbers(row...)))},
	}, settings...)

	var fields []arrow.Field
	var arrays []arrow.Array
	for _, c := range columns {
		fields = append(fields, arrow.Field{Name: c.name, Type: c.values.DataType()})
		arrays = append(arrays, array.MakeFromData(c.values))
	}
	return array.NewRecord(arrow.NewSchema(fields, nil), arrays, int64(rounds))
}

// unlikelyTokens returns n ids in no order, none of them likelyToken. They repeat only if the vocabulary has too few.
func unlikelyTokens(vocab, n int) []int32 {
	order := rand.New(rand.NewPCG(uint64(n), 4)).Perm(vocab - 1)
	ids := make([]int32, n)
	for i := range ids {
		ids[i] = int32(order[i%len(order)] + 1)
	}
	return ids
}

func badWords(vocab, n int) []column {
	return []column{listSetting("bad_words", listsOf(1, numbers(unlikelyTokens(vocab, n)...)))}
}

// forbiddenStops are stop tokens under min_tokens, which bans them in every row.
func forbiddenStops(vocab, n int) []column {
	return []column{listSetting("stop_tokens", numbers(unlikelyTokens(vocab, n)...)), setting("min_tokens", 1000)}
}

func logitBias(vocab, n int) []column {
	keys := numbers(unlikelyTokens(vocab, n)...)
	values := numbers(slices.Repeat([]float32{-1}, n)...)
	pair := arrow.StructOf(arrow.Field{Name: "key", Type: keys.DataType()}, arrow.Field{Name: "value", Type: values.DataType()})
	return []column{listSetting("logit_bias", array.NewData(pair, n, []*memory.Buffer{nil}, []arrow.ArrayData{keys, values}, 0, 0))}
}

func allowedTokens(vocab, n int) []column {
	return []column{listSetting("allowed_tokens", numbers(append(unlikelyTokens(vocab, n-1), likelyToken)...))}
}

// penalisedText is a prompt or appended tokens, under the penalty that reads them.
func penalisedText(name string) func(vocab, n int) []column {
	return func(vocab, n int) []column {
		return []column{listSetting(name, numbers(unlikelyTokens(vocab, n)...)), setting("repetition_penalty", 1.1)}
	}
}

func chosenTokens(vocab, n int) []column {
	return []column{listSetting("logprob_token_ids", numbers(unlikelyTokens(vocab, n)...))}
}
