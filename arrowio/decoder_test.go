package arrowio_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

const (
	keyed    = `{"request_id":"a","round":3,"seed":5,"last":true,`
	oneDraft = `"draft_tokens":[1],"logits":[[0,1],[0,1]],`
	goodRef  = `{"region":"r","offset":4,"rows":2,"width":2,"stride":12,"dtype":"Float32"}`
)

func TestAFaultFailsItsRowAndKeepsTheRest(t *testing.T) {
	for columns, expected := range map[string]string{
		`"draft_tokens":[1,null],"logits":[]`:             "bad_value: draft_tokens holds null at position 1",
		`"draft_tokens":[4294967297],"logits":[]`:         "bad_value: draft_tokens holds 4294967297",
		`"draft_tokens":[1.5],"logits":[]`:                "bad_value: draft_tokens holds 1.5",
		`"logits":null`:                                   "bad_shape: logits is null",
		`"draft_tokens":[1],"logits":[[0],null]`:          "bad_shape: logits row 1 is null",
		`"draft_tokens":[1],"logits":[[0],[null]]`:        "bad_value: logits holds null at position 0, expected a number (row 1)",
		`"logits_ref":` + goodRef:                         `bad_value: logits_ref points into region "r", and this stage has no`,
		oneDraft + `"logits_ref":` + goodRef:              "bad_shape: the round has both logits and logits_ref",
		oneDraft + `"top_k":2.5`:                          "bad_value: top_k is 2.5",
		oneDraft + `"draft_probs":[]`:                     "bad_shape: draft_probs has 0 rows",
		oneDraft + `"draft_logits":[]`:                    "bad_shape: draft_logits has 0 rows",
		oneDraft + `"draft_ids":[[1]]`:                    "bad_shape: draft_ids has 1 rows of ids",
		oneDraft + `"logit_ids":[[0,1]]`:                  "bad_shape: logit_ids has 1 rows, expected the 2",
		oneDraft + `"logit_ids":[[0,1],[0,1],[0,1]]`:      "bad_shape: logit_ids has 3 rows, expected the 2",
		oneDraft + `"mask":[]`:                            "bad_shape: mask has 0 rows",
		oneDraft + `"mask":[[1],[4294967296]]`:            "bad_value: mask holds 4294967296",
		oneDraft + `"masked":true`:                        "incomplete: masked is true",
		oneDraft + `"bad_words":[null]`:                   "bad_value: a word of bad_words is null",
		oneDraft + `"logit_bias":{"the":1}`:               `bad_value: a key of logit_bias is "the"`,
		oneDraft + `"logit_bias":{"1":null}`:              "bad_value: a value of logit_bias is null",
		oneDraft + `"mask_ref":` + goodRef:                `bad_value: mask_ref.dtype is "Float32", expected int32`,
		`"logits":[` + strings.Repeat("[],", 5e3) + "[]]": "too_large: logits has 5001 rows",
	} {
		e, _ := decodeLine(t, keyed+columns+"}", arrowio.AllStreams, nil)
		require.NotNil(t, e.Err, expected)
		assert.Contains(t, e.Err.Error(), expected)
		assert.True(t, e.Request == "a" && e.Round == 3 && !e.Unkeyed && e.Last && *e.Seed == 5, expected)
	}
	for _, line := range []string{`{"request_id":null,"round":0}`, `{"request_id":"a","round":0.5}`,
		`{"round":0,"request_id":"` + strings.Repeat("x", 1025) + `"}`} {
		e, _ := decodeLine(t, line, arrowio.Drafts, nil)
		assert.True(t, e.Unkeyed && e.Err.Code == kernels.BadValue, line)
	}
}

func TestSpareRowsAreIgnored(t *testing.T) {
	const rows = `"logits":[[0,1],[0,1],[null],null],"mask":[[1],[1],[0.5],[1]]}`
	e, _ := decodeLine(t, keyed+`"draft_tokens":[1,-1,-1],`+rows, arrowio.AllStreams, nil)
	assert.Nil(t, e.Err)
	assert.Nil(t, e.RowFault)
	e, _ = decodeLine(t, keyed+`"draft_tokens":[1,-1,1],`+rows, arrowio.AllStreams, nil)
	assert.Nil(t, e.Err, "a chain ends at its first padding")
	e, _ = decodeLine(t, keyed+`"draft_tokens":[1,-1,1],"draft_parents":[-1,-1,-1],`+rows, arrowio.AllStreams, nil)
	assert.NotNil(t, e.Err, "a tree goes on")

	targets, _ := decodeLine(t, keyed+rows, arrowio.Targets, nil)
	masks, _ := decodeLine(t, keyed+rows, arrowio.Masks, nil)
	for _, part := range []*arrowio.Entry{targets, masks} {
		require.Nil(t, part.Err)
		assert.Nil(t, part.RowFault.For(&kernels.Round{Drafts: []int32{1, -1, -1}, Logits: targets.Parts.Logits}))
		assert.NotNil(t, part.RowFault.For(&kernels.Round{Drafts: []int32{1, 1, -1}, Logits: targets.Parts.Logits}))
	}
	assert.False(t, masks.Parts.Mask[2].IsNull(), "a faulty mask row must not allow all")

	masks, _ = decodeLine(t, keyed+`"mask":[]}`, arrowio.Masks, nil)
	assert.NoError(t, masks.RowFault.Check(&kernels.Round{}))
	assert.Error(t, masks.RowFault.Check(&targets.Parts))
	assert.Equal(t, kernels.BadShape, masks.RowFault.For(&targets.Parts).Code)
}

type floatRegion struct {
	data []float32
	held int
}

func (r *floatRegion) Resolve(ref arrowio.Ref) (kernels.Matrix, func(), *kernels.Error) {
	r.held++
	return kernels.Matrix{Data: kernels.Float32Row(r.data[ref.Offset/4:]),
			Rows: int(ref.Rows), Width: int(ref.Width), Stride: int(ref.Stride / 4)},
		func() { r.held-- }, nil
}

func TestReferences(t *testing.T) {
	region := &floatRegion{data: []float32{0, 1, 2, 3, 4, 5}}
	for ref, expected := range map[string]string{
		goodRef: "logits=[1 2]@[7 8][4 5]",
		`{"region":1,"offset":0,"rows":2,"width":2,"dtype":"float32"}`: "logits=[0 1]@[7 8][2 3]",
		strings.Replace(goodRef, `"rows":2`, `"rows":3`, 1):            `region "r" does not hold`,
		strings.Replace(goodRef, `:12`, `:4`, 1):                       "logits_ref.stride is 4",
		strings.Replace(goodRef, `:4`, `:-4`, 1):                       "logits_ref.offset is -4",
	} {
		e, batch := decodeLine(t, keyed+`"logit_ids":[[7,8],null],"logits_ref":`+ref+"}", arrowio.Targets, region)
		assert.Contains(t, spell(e), expected)
		batch.Release()
		batch.Release()
		assert.Zero(t, region.held)
	}
}

func TestSchemasAreChecked(t *testing.T) {
	for expected, schema := range map[string]*arrow.Schema{
		"the column logits is missing":   schemaOf("request_id", i64, "round", i64, "logit", f32),
		"the column round comes twice":   schemaOf("request_id", i64, "round", i64, "Round", i64),
		"the column logits has the type": schemaOf("request_id", i64, "round", i64, "logits", arrow.ListOf(arrow.ListOf(i64))),
		"the column logits_ref has the type ": schemaOf("request_id", i64, "round",
			i64, "logits_ref", arrow.StructOf(arrow.Field{Name: "region", Type: i64})),
	} {
		_, err := arrowio.NewDecoder(schema, arrowio.Targets, arrowio.DecodeOptions{})
		assert.ErrorContains(t, err, expected)
	}
	var warnings []string
	schema := schemaOf("request_id", arrow.PrimitiveTypes.Uint64, "round",
		i64, "draft_tokens", arrow.Null, "logits", arrow.Null, "Note", f32, "topp", f32)
	options := arrowio.DecodeOptions{Ignore: []string{"note"}, Warn: func(message string) { warnings = append(warnings, message) }}
	d, err := arrowio.NewDecoder(schema, arrowio.AllStreams, options)
	require.NoError(t, err)
	assert.Equal(t, "drafts+targets", d.Streams().String())
	assert.Equal(t, arrowio.Uint64ID, d.IDType())
	_, err = arrowio.NewDecoder(schema, arrowio.Drafts, options)
	require.NoError(t, err)
	assert.Equal(t, []string{
		`unknown columns are not read: ["topp"]`,
		`unknown columns are not read: ["topp"]; columns of another stream are not read from drafts: ["logits"]`,
	}, warnings)
	_, err = d.Decode(sparseRecord(t, memory.DefaultAllocator, 1))
	assert.ErrorContains(t, err, "schema differs")
}

func TestAnEmbeddersRecordIsChecked(t *testing.T) {
	build := func(element arrow.DataType, length int, offsets ...int32) arrow.Record {
		ints := memory.NewBufferBytes(make([]byte, 16))
		key := array.MakeFromData(array.NewData(i64, 1, []*memory.Buffer{nil, ints}, nil, 0, 0))
		values := array.NewData(element, length, []*memory.Buffer{nil, ints}, nil, 0, 0)
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.Int32Traits.CastToBytes(offsets))}
		list := array.MakeFromData(array.NewData(arrow.ListOf(element), 1, buffers, []arrow.ArrayData{values}, 0, 0))
		return array.NewRecord(schemaOf("request_id", i64, "round",
			i64, "draft_tokens", list.DataType()), []arrow.Array{key, key, list}, 1)
	}
	for _, offsets := range [][]int32{{0, 5}, {-1, 2}, {3, 1}, {0}} {
		record := build(i32, 4, offsets...)
		d, err := arrowio.NewDecoder(record.Schema(), arrowio.Drafts, arrowio.DecodeOptions{})
		require.NoError(t, err)
		_, err = d.Decode(record)
		assert.ErrorContains(t, err, "draft_tokens is damaged")
	}
	// Nulls take no bytes, so their number says nothing about the size of the input.
	assert.Equal(t, kernels.TooLarge,
		decodeRecord(t, build(arrow.Null, 1<<31-1, 0, 1<<31-1), arrowio.Drafts, nil).Entries[0].Err.Code)
}

func TestSlicesDecodeAtOnceAndReleaseTheRecord(t *testing.T) {
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer mem.AssertSize(t, 0)
	record := sparseRecord(t, mem, 16)
	defer record.Release()
	whole := decodeRecord(t, record, arrowio.AllStreams, nil)
	defer whole.Release()
	d, err := arrowio.NewDecoder(record.Schema(), arrowio.AllStreams, arrowio.DecodeOptions{})
	require.NoError(t, err)
	var group sync.WaitGroup
	for i := range int64(16) {
		group.Go(func() {
			slice := record.NewSlice(i, i+1)
			batch, err := d.Decode(slice)
			slice.Release()
			if assert.NoError(t, err) {
				defer batch.Release()
				assert.Equal(t, spell(&whole.Entries[i]), spell(&batch.Entries[0]))
				assert.Less(t, batch.Bytes, whole.Bytes/8, "a slice counts its own rows, not the whole record")
			}
		})
	}
	group.Wait()
}
