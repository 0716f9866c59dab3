package bench

import (
	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/kernels"
)

var roundsSchema = func() *arrow.Schema {
	types := arrow.PrimitiveTypes
	rows := arrow.ListOf(arrow.ListOf(types.Uint16))
	lists := arrow.ListOf(arrow.ListOf(types.Int32))
	return arrow.NewSchema([]arrow.Field{
		{Name: "request_id", Type: types.Int64}, {Name: "round", Type: types.Int64},
		{Name: "last", Type: arrow.FixedWidthTypes.Boolean},
		{Name: "seed", Type: types.Uint64}, {Name: "temperature", Type: types.Float64}, {Name: "vocab_size", Type: types.Int64},
		{Name: "rule", Type: arrow.BinaryTypes.String}, {Name: "draft_tokens", Type: arrow.ListOf(types.Int32)},
		{Name: "logits", Type: rows}, {Name: "logit_ids", Type: lists, Nullable: true},
		{Name: "draft_logits", Type: rows, Nullable: true}, {Name: "draft_ids", Type: lists, Nullable: true},
	}, nil)
}()

// record holds rounds of bfloat16 rows without masks or filters, as one round each of the requests from first on.
func record(rounds []kernels.Round, first, number int, last bool) arrow.Record {
	b := array.NewRecordBuilder(memory.DefaultAllocator, roundsSchema)
	defer b.Release()
	for i, round := range rounds {
		settings := &round.Request.Settings
		b.Field(0).(*array.Int64Builder).Append(int64(first + i))
		b.Field(1).(*array.Int64Builder).Append(int64(number))
		b.Field(2).(*array.BooleanBuilder).Append(last)
		b.Field(3).(*array.Uint64Builder).Append(uint64(first + i))
		b.Field(4).(*array.Float64Builder).Append(settings.Temperature)
		b.Field(5).(*array.Int64Builder).Append(int64(settings.VocabSize))
		b.Field(6).(*array.StringBuilder).Append(string(settings.Rule))
		openList(b.Field(7)).(*array.Int32Builder).AppendValues(round.Drafts, nil)
		appendRows(b.Field(8), b.Field(9), round.Logits)
		appendRows(b.Field(10), b.Field(11), round.DraftLogits)
	}
	return b.NewRecord()
}

func openList(b array.Builder) array.Builder {
	b.(*array.ListBuilder).Append(true)
	return b.(*array.ListBuilder).ValueBuilder()
}

func appendRows(values, ids array.Builder, rows []kernels.Row) {
	if len(rows) == 0 {
		values.AppendNull()
		ids.AppendNull()
		return
	}
	values = openList(values)
	ids = openList(ids)
	for _, row := range rows {
		openList(values).(*array.Uint16Builder).AppendValues(arrow.Uint16Traits.CastFromBytes(row.Bytes()), nil)
		if row.IsSparse() {
			openList(ids).(*array.Int32Builder).AppendValues(row.IDs(), nil)
		} else {
			ids.AppendNull()
		}
	}
}
