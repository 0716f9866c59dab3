package arrowio_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// framed returns n int32 values: 1 2, then zeros, then 3 4.
func framed(n int) arrow.ArrayData {
	values := make([]int32, n)
	copy(values, []int32{1, 2})
	copy(values[n-2:], []int32{3, 4})
	return array.NewData(i32, n, []*memory.Buffer{nil, memory.NewBufferBytes(arrow.Int32Traits.CastToBytes(values))}, nil, 0, 0)
}

// listsOver cuts an array into lists of these lengths.
func listsOver(t arrow.DataType, child arrow.ArrayData, lengths ...int) arrow.ArrayData {
	offsets := []int32{0}
	for i, n := range lengths {
		offsets = append(offsets, offsets[i]+int32(n))
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.Int32Traits.CastToBytes(offsets))}
	return array.NewData(t, len(lengths), buffers, []arrow.ArrayData{child}, 0, 0)
}

// withColumn returns rounds that have nothing but their keys and one column.
func withColumn(name string, data arrow.ArrayData) arrow.Record {
	keys := array.MakeFromData(array.NewData(i64, data.Len(),
		[]*memory.Buffer{nil, memory.NewBufferBytes(make([]byte, 8*data.Len()))}, nil, 0, 0))
	schema := schemaOf("request_id", i64, "round", i64, "draft_tokens", arrow.Null, name, data.DataType())
	return array.NewRecord(schema, []arrow.Array{keys, keys, array.NewNull(data.Len()), array.MakeFromData(data)}, int64(data.Len()))
}

// threeRounds has a list of so many entries, between two lists of two.
func threeRounds(name string, entries int) arrow.Record {
	values := framed(entries + 4)
	switch name {
	case "logit_bias":
		biases := arrow.MapOf(i32, i32)
		pairs := array.NewData(biases.Elem(), values.Len(), []*memory.Buffer{nil}, []arrow.ArrayData{values, values}, 0, 0)
		return withColumn(name, listsOver(biases, pairs, 2, entries, 2))
	case "bad_words":
		values = listsOver(arrow.ListOf(i32), values, slices.Repeat([]int{1}, values.Len())...)
	}
	return withColumn(name, listsOver(arrow.ListOf(values.DataType()), values, 2, entries, 2))
}

func readBack(t *testing.T, stream []byte) arrow.Record {
	r, err := arrowio.NewReader(bytes.NewReader(stream), arrowio.Limits{})
	require.NoError(t, err)
	record, err := r.Next()
	require.NoError(t, err)
	return record
}

// assertOnlyTheMiddleIsRefused also compares the other two rounds with those of the uncompressed record.
func assertOnlyTheMiddleIsRefused(t *testing.T, record, read arrow.Record, cause string) {
	for _, row := range []int64{0, 2} {
		assert.True(t, array.RecordEqual(record.NewSlice(row, row+1), read.NewSlice(row, row+1)), "row %d", row)
	}
	entries := decodeRecord(t, read, arrowio.Drafts, nil).Entries
	assert.Nil(t, entries[0].Err)
	assert.ErrorContains(t, entries[1].Err, cause)
	assert.Nil(t, entries[2].Err)
}

func TestEveryListHasALimit(t *testing.T) {
	for name, limit := range map[string]int{
		"stop_tokens":       kernels.MaxListTokens,
		"allowed_tokens":    kernels.MaxListTokens,
		"logit_bias":        kernels.MaxListTokens,
		"bad_words":         kernels.MaxListTokens,
		"draft_id_map":      kernels.MaxListTokens,
		"draft_parents":     kernels.MaxListTokens,
		"logprob_token_ids": kernels.MaxLogprobTokenIDs,
		"prompt_tokens":     kernels.MaxTextTokens,
		"append_tokens":     kernels.MaxTextTokens,
	} {
		t.Run(name, func(t *testing.T) {
			full := threeRounds(name, limit)
			read := readBack(t, messagesOf(t, full, ipc.WithLZ4()).stream())
			assert.EqualValues(t, limit+4, read.Column(3).Data().Children()[0].Len())
			assert.Nil(t, decodeRecord(t, read, arrowio.Drafts, nil).Entries[1].Err)

			over := threeRounds(name, limit+9)
			cause := fmt.Sprintf("too_large: %s has more than %d entries", name, limit)
			assertOnlyTheMiddleIsRefused(t, over, over, cause)
			assertOnlyTheMiddleIsRefused(t, over, readBack(t, messagesOf(t, over, ipc.WithLZ4()).stream()), cause)
		})
	}
}

func TestBadWordsHaveALimitInAll(t *testing.T) {
	const words = kernels.MaxTextTokens/64 + 9
	lengths := slices.Concat([]int{2}, slices.Repeat([]int{64}, words), []int{1, 1})
	all := listsOver(arrow.ListOf(i32), framed(64*words+4), lengths...)
	record := withColumn("bad_words", listsOver(arrow.ListOf(all.DataType()), all, 1, words, 2))
	read := readBack(t, messagesOf(t, record, ipc.WithZstd()).stream())
	assertOnlyTheMiddleIsRefused(t, record, read, "too_large: bad_words has more than 4194304 tokens in all")
}

func TestAHugeCompressedListIsRefusedWithoutBeingHeld(t *testing.T) {
	record := threeRounds("append_tokens", 60_000_000)
	stream := messagesOf(t, record, ipc.WithZstd()).stream()
	require.Less(t, len(stream), 64<<10)
	spent := allocated(func() {
		assertOnlyTheMiddleIsRefused(t, record, readBack(t, stream), "too_large: append_tokens has more than")
	})
	assert.Less(t, spent, uint64(60<<20), "the list has 240 MB")
}

// nullsAndLongLists is past the limit of logprob_token_ids in its second row, and has nulls at both levels.
func nullsAndLongLists(t testing.TB) arrow.Record {
	text := `[null, [` + strings.Repeat("5, null, ", 600) + `5], [], [7, null, 8], null, [9]]`
	lists, _, err := array.FromJSON(memory.DefaultAllocator, arrow.LargeListOf(i64), strings.NewReader(text))
	require.NoError(t, err)
	return withColumn("Logprob_Token_IDs", lists.Data())
}

func TestACutListLeavesTheNullsOfOtherRowsInPlace(t *testing.T) {
	record := nullsAndLongLists(t)
	read := readBack(t, messagesOf(t, record, ipc.WithZstd()).stream())
	assert.True(t, array.RecordEqual(record.NewSlice(0, 1), read.NewSlice(0, 1)))
	assert.True(t, array.RecordEqual(record.NewSlice(2, 6), read.NewSlice(2, 6)))
	assert.Equal(t, kernels.MaxLogprobTokenIDs+1+4, read.Column(3).Data().Children()[0].Len())
}

// Buffers that do not shrink are stored plain, so the changed words reach the offsets too.
func TestDamageToAListThatIsCutIsAnError(t *testing.T) {
	data := messagesOf(t, nullsAndLongLists(t), ipc.WithLZ4(), ipc.WithMinSpaceSavings(0.99)).stream()
	seen := ""
	for at := 0; at < min(len(data)-4, 1600); at += 4 {
		for _, word := range []uint32{0, 1<<31 - 1, 1<<32 - 1} {
			bad := bytes.Clone(data)
			binary.LittleEndian.PutUint32(bad[at:], word)
			r, err := arrowio.NewReader(bytes.NewReader(bad), arrowio.Limits{})
			if err == nil {
				_, err = r.Next()
			}
			seen += fmt.Sprintln(err)
		}
	}
	for _, cause := range []string{"expected rising ones", "are referred to", "too short for"} {
		assert.True(t, strings.Contains(seen, cause), cause)
	}
}

func TestCopiesDoNotCountAsTheSizeOfABatch(t *testing.T) {
	batch := decodeRecord(t, threeRounds("stop_tokens", 1e6), arrowio.Drafts, nil)
	assert.InDelta(t, 4e6, batch.ColumnBytes, 1e3)
	assert.InDelta(t, 8e6, batch.Bytes, 1e4)
}
