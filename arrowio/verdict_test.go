package arrowio_test

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

var verdicts = []arrowio.Verdict{
	{Request: "7", Round: 2,
		Verdict: kernels.Verdict{Tokens: []int32{4, 5}, Path: []int32{0}, Generator: kernels.Generator{Seed: math.MaxUint64}}},
	{Request: "8", State: []byte{0, 255}, Verdict: kernels.Verdict{
		Tokens: []int32{1, 2}, Finish: kernels.FinishStop, Lossy: true, Logprobs: []float32{-0.25, -1},
		TopLogprobs: [][]kernels.TokenLogprob{{{Token: 1, Logprob: -0.25}, {Token: 0, Logprob: float32(math.Inf(-1))}}, nil},
	}},
	{Unkeyed: true, NoSeed: true, Verdict: kernels.Verdict{Err: kernels.Errorf(kernels.BadValue, "round is \"x\"\n")}},
}

func TestVerdictsSurviveEncoding(t *testing.T) {
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer mem.AssertSize(t, 0)
	for _, id := range []arrowio.IDType{arrowio.TextID, arrowio.Int64ID, arrowio.Uint64ID} {
		for _, expected := range [][]arrowio.Verdict{verdicts, verdicts[:0], verdicts[:1],
			verdicts[1:2], verdicts[2:], verdicts[:1], slices.Repeat(verdicts, 11)} {
			record := arrowio.EncodeVerdicts(mem, id, expected)
			got, err := arrowio.DecodeVerdicts(record)
			require.NoError(t, err)
			assert.Equal(t, expected, got)
			slice := record.NewSlice(record.NumRows()/2, record.NumRows())
			record.Release()
			got, err = arrowio.DecodeVerdicts(slice)
			require.NoError(t, err)
			assert.Equal(t, expected[len(expected)/2:], got)
			slice.Release()
		}
	}
}

func TestArrowReadsVerdictMessages(t *testing.T) {
	for _, id := range []arrowio.IDType{arrowio.TextID, arrowio.Int64ID, arrowio.Uint64ID} {
		var schema bytes.Buffer
		require.NoError(t, ipc.NewWriter(&schema, ipc.WithSchema(arrowio.VerdictSchema(id))).Close())
		stream := schema.Bytes()[:schema.Len()-8]
		batches := [][]arrowio.Verdict{verdicts, verdicts[:0], verdicts[:1], verdicts[2:],
			slices.Repeat(verdicts, 11), slices.Concat(verdicts[2:], slices.Repeat(verdicts[:1], 20))}
		for _, batch := range batches {
			stream = arrowio.AppendVerdictMessage(stream, id, batch)
		}
		reader, err := ipc.NewReader(bytes.NewReader(stream))
		require.NoError(t, err)
		for _, expected := range batches {
			require.True(t, reader.Next(), reader.Err())
			got, err := arrowio.DecodeVerdicts(reader.Record())
			require.NoError(t, err)
			assert.Equal(t, expected, got)
		}
		assert.False(t, reader.Next())
		reader.Release()
	}
}

func TestVerdictJSON(t *testing.T) {
	for i, expected := range []string{
		`{"request_id":7,"round":2,"tokens":[4,5],"accepted":1,"path":[0],"finish":null,"lossy":false,` +
			`"seed":18446744073709551615,"error_code":null,"error":null}`,
		`{"request_id":8,"round":0,"tokens":[1,2],"accepted":0,"path":[],"finish":"stop","lossy":true,` +
			`"seed":0,"error_code":null,"error":null,` +
			`"token_logprobs":[-0.25,-1],"top_logprobs":[[{"token":1,"logprob":-0.25},{"token":0,"logprob":"-Infinity"}],[]],` +
			`"state":"AP8="}`,
		`{"request_id":null,"round":null,"tokens":[],"accepted":0,"path":[],"finish":null,"lossy":false,` +
			`"seed":null,"error_code":"bad_value","error":"round is \"x\"\n"}`,
	} {
		assert.Equal(t, expected, string(verdicts[i].AppendJSON(nil, arrowio.Int64ID)))
	}
	assert.Contains(t, string(verdicts[0].AppendJSON(nil, arrowio.TextID)), `"request_id":"7"`)
}

func TestAFileIsWholeOrAbsent(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "out.arrow")
	record := arrowio.EncodeVerdicts(nil, arrowio.TextID, verdicts)
	writeFile(t, path, record, 2)
	first, err := os.ReadFile(path)
	require.NoError(t, err)
	writeFile(t, path, arrowio.EncodeVerdicts(nil, arrowio.TextID, verdicts), 2)

	aborted, err := arrowio.Create(path, record.Schema())
	require.NoError(t, err)
	require.NoError(t, aborted.Write(record))
	aborted.Abort()
	require.Error(t, aborted.Commit())
	failed, err := arrowio.Create(path, arrowio.VerdictSchema(arrowio.Int64ID))
	require.NoError(t, err)
	require.Error(t, failed.Write(record))
	require.Error(t, failed.Commit())

	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, files, 1)
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	theirs, err := ipc.NewFileReader(file)
	require.NoError(t, err)
	read, err := theirs.Record(1)
	require.NoError(t, err)
	assert.True(t, array.RecordEqual(record, read))
	second, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, first, second)

	_, err = arrowio.Create(folder, record.Schema())
	assert.ErrorContains(t, err, "not a regular file")
}

// The file was written by `pipeline run --out` in format 1, and must open for ever.
func TestAVerdictFileOfVersionOneOpensWhole(t *testing.T) {
	expected, err := os.ReadFile("../pipeline/replay/testdata/recording-v1/verdicts.jsonl")
	require.NoError(t, err)
	reader, err := arrowio.Open("testdata/verdicts-v1.arrow", arrowio.Limits{})
	require.NoError(t, err)
	defer reader.Close()
	var got []byte
	for record, err := reader.Next(); err == nil; record, err = reader.Next() {
		verdicts, err := arrowio.DecodeVerdicts(record)
		require.NoError(t, err)
		for i := range verdicts {
			got = append(verdicts[i].AppendJSON(got, arrowio.TextID), '\n')
		}
		record.Release()
	}
	assert.Equal(t, string(expected), string(got))
}

func TestRanksAndChosenLogprobsAreAddedColumnsOfVersionOne(t *testing.T) {
	ranked := []arrowio.Verdict{verdicts[0], {Request: "9", Verdict: kernels.Verdict{
		Tokens:         []int32{1},
		Ranks:          []int32{2},
		ChosenLogprobs: [][]kernels.TokenLogprob{{{Token: 3, Logprob: -0.5}, {Token: 0, Logprob: float32(math.Inf(-1))}}},
	}}}
	record := arrowio.EncodeVerdicts(nil, arrowio.TextID, ranked)
	version, _ := record.Schema().Metadata().GetValue("draftgate.verdicts.version")
	assert.Equal(t, "1", version)
	assert.Equal(t, []int{12}, record.Schema().FieldIndices("state"), "the older columns keep their places")
	for i, name := range []string{"token_ranks", "chosen_logprobs"} {
		assert.Equal(t, name, record.ColumnName(13+i))
		assert.True(t, record.Column(13+i).IsNull(0))
	}
	got, err := arrowio.DecodeVerdicts(record)
	require.NoError(t, err)
	assert.Equal(t, ranked, got)
	assert.Contains(t, string(ranked[1].AppendJSON(nil, arrowio.TextID)),
		`"token_ranks":[2],"chosen_logprobs":[[{"token":3,"logprob":-0.5},{"token":0,"logprob":"-Infinity"}]]}`)
}
