package arrowio

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// The schema's metadata holds the version of a recording. Version 2 may have settings that a reader of version 1
// would not read. Its schema is written before any round is known, so every new recording has that version.
const (
	recordingVersionKey = "draftgate.recording.version"
	recordingVersion    = 2
)

// recordedTypes hold every value of a column exactly. References have none, as their rows are recorded instead.
// Nor has the rest of a reduced row, as its round fails in a stage, and that error is recorded.
var recordedTypes = map[*shape]arrow.DataType{
	&idShape:         textType,
	&textShape:       textType,
	&binaryShape:     arrow.BinaryTypes.Binary,
	&flagShape:       arrow.FixedWidthTypes.Boolean,
	&integerShape:    arrow.PrimitiveTypes.Int64,
	&numberShape:     float64Type,
	&seedShape:       arrow.PrimitiveTypes.Uint64,
	&tokensShape:     arrow.ListOf(arrow.PrimitiveTypes.Int32),
	&tokenListsShape: arrow.ListOf(arrow.LargeListOf(arrow.PrimitiveTypes.Int32)),
	&rowsShape:       arrow.ListOf(arrow.LargeListOf(arrow.PrimitiveTypes.Float32)),
	&biasShape:       arrow.MapOf(arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Float32),
}

// encoder builds the batches of one stream of a recording. It is the decoder's inverse.
type encoder struct {
	stream  Stream
	columns []col
	builder *array.RecordBuilder
	floats  []float32
}

func newEncoder(stream Stream) *encoder {
	e := &encoder{stream: stream}
	var fields []arrow.Field
	for c := range numColumns {
		if t := recordedTypes[columns[c].shape]; t != nil && columns[c].streams&stream != 0 {
			e.columns = append(e.columns, c)
			fields = append(fields, arrow.Field{Name: c.String(), Type: t, Nullable: true})
		}
	}
	metadata := arrow.NewMetadata([]string{recordingVersionKey}, []string{strconv.Itoa(recordingVersion)})
	e.builder = array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, &metadata))
	return e
}

// waitsForMask is false for a round that would leave its row of masks unclaimed.
func waitsForMask(parts *kernels.Round) bool {
	return len(parts.Mask) > 0 && len(parts.Logits)+countDrafts(parts) > 0
}

func (e *encoder) add(entry *Entry) {
	if (e.stream != Drafts && entry.Unkeyed) || (e.stream == Masks && !waitsForMask(&entry.Parts)) {
		return
	}
	for i, c := range e.columns {
		e.append(e.builder.Field(i), valueOf(c, entry))
	}
}

// valueOf returns nil for null.
func valueOf(c col, e *Entry) any {
	switch p := &e.Parts; c {
	case colRequest:
		return given(!e.Unkeyed, e.Request)
	case colRound:
		return given(!e.Unkeyed, e.Round)
	case colDrafts:
		return p.Drafts
	case colParents:
		return given(len(p.Parents) > 0, p.Parents)
	case colDraftProbs:
		return given(len(p.DraftProbs) > 0, p.DraftProbs)
	case colDraftLogits:
		return given(len(p.DraftLogits) > 0, p.DraftLogits)
	case colDraftIDs:
		if len(p.DraftProbs) > 0 {
			return idsOf(p.DraftProbs)
		}
		return idsOf(p.DraftLogits)
	case colDraftTemperature:
		return pointee(p.DraftTemperature)
	case colMasked:
		return waitsForMask(p)
	case colLast:
		return e.Last
	case colReturnState:
		return e.ReturnState
	case colState:
		return given(e.State != nil, e.State)
	case colSeed:
		return pointee(e.Seed)
	case colEmitted:
		return given(e.Emitted != nil, e.Emitted)
	case colReset:
		return e.Reset
	case colRefusal:
		return e.Refused
	case colErrorCode, colError:
		return errorPart(c, e.Err)
	case colLogits:
		return p.Logits
	case colLogitIDs:
		return idsOf(p.Logits)
	case colMask:
		return p.Mask
	}
	return e.Update.value(c)
}

func given(ok bool, value any) any {
	if !ok {
		return nil
	}
	return value
}

func pointee[T any](p *T) any {
	if p == nil {
		return nil
	}
	return *p
}

func errorPart(c col, err *kernels.Error) any {
	switch {
	case err == nil:
		return nil
	case c == colErrorCode:
		return string(err.Code)
	}
	return err.Message
}

// rowIDs stands for the ids of these rows.
type rowIDs []kernels.Row

func idsOf(rows []kernels.Row) any {
	return given(slices.ContainsFunc(rows, kernels.Row.IsSparse), rowIDs(rows))
}

// value returns nil for a column that the row does not give.
func (u *Update) value(c col) any {
	if u == nil || !u.given.has(c) {
		return nil
	}
	switch field := reflect.ValueOf(u.field(c)).Elem(); field.Kind() {
	case reflect.Int:
		return field.Int()
	case reflect.String:
		return field.String()
	default:
		return field.Interface()
	}
}

func (e *encoder) append(b array.Builder, value any) {
	switch v := value.(type) {
	case nil:
		b.AppendNull()
	case string:
		b.(*array.StringBuilder).Append(strings.ToValidUTF8(v, "\uFFFD"))
	case []byte:
		b.(*array.BinaryBuilder).Append(v)
	case bool:
		b.(*array.BooleanBuilder).Append(v)
	case int64:
		b.(*array.Int64Builder).Append(v)
	case uint64:
		b.(*array.Uint64Builder).Append(v)
	case float64:
		b.(*array.Float64Builder).Append(v)
	case []int32:
		openList(b).(*array.Int32Builder).AppendValues(v, nil)
	case [][]int32:
		appendEach(e, b, v, func(word []int32) any { return word })
	case rowIDs:
		appendEach(e, b, v, func(row kernels.Row) any { return given(row.IsSparse(), row.IDs()) })
	case []kernels.Row:
		appendEach(e, b, v, func(row kernels.Row) any { return given(!row.IsNull(), row) })
	case kernels.Row:
		e.appendRow(openList(b), v)
	case []kernels.TokenBias:
		m := b.(*array.MapBuilder)
		m.Append(true)
		for _, bias := range v {
			m.KeyBuilder().(*array.Int32Builder).Append(bias.Token)
			m.ItemBuilder().(*array.Float32Builder).Append(bias.Bias)
		}
	}
}

// openList starts a list, and returns the builder of its elements.
func openList(b array.Builder) array.Builder {
	list := b.(array.ListLikeBuilder)
	list.Append(true)
	return list.ValueBuilder()
}

func appendEach[T any](e *encoder, b array.Builder, list []T, value func(T) any) {
	elements := openList(b)
	for _, element := range list {
		e.append(elements, value(element))
	}
}

// appendRow widens floats, which changes no value.
func (e *encoder) appendRow(b array.Builder, row kernels.Row) {
	words, isMask := b.(*array.Int32Builder)
	switch {
	case row.Len() == 0:
	case isMask:
		aligned := slices.Clone(row.Bytes())
		words.AppendValues(arrow.Int32Traits.CastFromBytes(aligned)[:row.Len()], nil)
	default:
		e.floats = slices.Grow(e.floats[:0], row.Len())[:row.Len()]
		for i := range e.floats {
			e.floats[i] = rowop.Decode(row.Type(), rowop.Element(row, i))
		}
		b.(*array.Float32Builder).AppendValues(e.floats, nil)
	}
}
