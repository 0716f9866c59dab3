package arrowio_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/float16"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

func spellRows(rows []kernels.Row) string {
	var out []string
	for _, row := range rows {
		values := []any{}
		for b := row.Bytes(); len(b) > 0; b = b[row.Type().Size():] {
			switch half := binary.LittleEndian.Uint16(b); row.Type() {
			case kernels.Float16:
				values = append(values, float16.FromBits(half).Float32())
			case kernels.BFloat16:
				values = append(values, math.Float32frombits(uint32(half)<<16))
			case kernels.Float32:
				values = append(values, math.Float32frombits(binary.LittleEndian.Uint32(b)))
			default:
				values = append(values, int32(binary.LittleEndian.Uint32(b)))
			}
		}
		switch {
		case row.IsNull():
			out = append(out, "null")
		case row.IsSparse():
			out = append(out, fmt.Sprint(values, "@", row.IDs()))
		default:
			out = append(out, fmt.Sprint(values))
		}
	}
	return strings.Join(out, "")
}

// spell reads every view of an entry, and leaves out what is empty or default.
func spell(e *arrowio.Entry) string {
	out := fmt.Sprintf("%.8s/%d", e.Request, e.Round)
	add := func(name string, present bool, value any) {
		if present {
			out += fmt.Sprintf(" %s=%v", name, value)
		}
	}
	p := &e.Parts
	add("drafts", len(p.Drafts) > 0, p.Drafts)
	add("parents", len(p.Parents) > 0, p.Parents)
	add("logits", len(p.Logits) > 0, spellRows(p.Logits))
	add("probs", len(p.DraftProbs) > 0, spellRows(p.DraftProbs))
	add("q", len(p.DraftLogits) > 0, spellRows(p.DraftLogits))
	add("mask", len(p.Mask) > 0, spellRows(p.Mask))
	add("last", e.Last, true)
	add("state", e.State != nil, e.State)
	if e.Masked != nil {
		add("masked", true, *e.Masked)
	}
	if e.Seed != nil {
		add("seed", true, *e.Seed)
	}
	r := kernels.NewRequest(0)
	r.Settings.TopK = 99
	r.Settings.StopTokens = []int32{99}
	e.Update.Apply(r)
	s := r.Settings
	add("settings",
		e.Update != nil, fmt.Sprint(s.Temperature, s.TopK, s.VocabSize, s.StopTokens, s.BadWords, s.LogitBias, " ", s.Rule))
	add("err", e.Err != nil, e.Err)
	return out
}

type replayed struct {
	entries, warnings []string
	id                arrowio.IDType
}

// replay returns what was decoded before any error.
func replay(r *arrowio.Reader, err error) (out replayed, _ error) {
	if err != nil {
		return out, err
	}
	defer r.Close()
	d, err := arrowio.NewDecoder(r.Schema(), arrowio.AllStreams, arrowio.DecodeOptions{
		Warn: func(message string) { out.warnings = append(out.warnings, message) },
	})
	if err != nil {
		return out, err
	}
	for out.id = d.IDType(); ; {
		record, err := r.Next()
		if errors.Is(err, io.EOF) {
			return out, nil
		} else if err != nil {
			return out, err
		}
		batch, err := d.Decode(record)
		record.Release()
		if err != nil {
			return out, err
		}
		for i := range batch.Entries {
			out.entries = append(out.entries, spell(&batch.Entries[i]))
		}
		batch.Release()
	}
}

func fromPipe(data []byte, limits arrowio.Limits) (replayed, error) {
	return replay(arrowio.NewReader(bytes.NewReader(data), limits))
}

func fromFile(t testing.TB, data []byte) (replayed, error) {
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return replay(arrowio.Open(path, arrowio.Limits{}))
}

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func fixtures(t testing.TB, pattern string) []string {
	names, err := filepath.Glob(filepath.Join("testdata", pattern))
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for i := range names {
		names[i] = filepath.Base(names[i])
	}
	return names
}

// decodeLine decodes one JSON line. The batch lives until the test ends.
func decodeLine(t *testing.T, line string, streams arrowio.Stream, regions arrowio.Regions) (*arrowio.Entry, *arrowio.Batch) {
	r, err := arrowio.NewReader(strings.NewReader(line), arrowio.Limits{})
	require.NoError(t, err)
	record, err := r.Next()
	require.NoError(t, err)
	defer record.Release()
	batch := decodeRecord(t, record, streams, regions)
	return &batch.Entries[0], batch
}

func decodeRecord(t testing.TB, record arrow.Record, streams arrowio.Stream, regions arrowio.Regions) *arrowio.Batch {
	d, err := arrowio.NewDecoder(record.Schema(), streams, arrowio.DecodeOptions{Regions: regions})
	require.NoError(t, err)
	batch, err := d.Decode(record)
	require.NoError(t, err)
	t.Cleanup(batch.Release)
	return batch
}

var (
	i32 = arrow.PrimitiveTypes.Int32
	i64 = arrow.PrimitiveTypes.Int64
	f32 = arrow.PrimitiveTypes.Float32
)

// schemaOf takes names and types in turn.
func schemaOf(pairs ...any) *arrow.Schema {
	var fields []arrow.Field
	for ; len(pairs) > 0; pairs = pairs[2:] {
		fields = append(fields, arrow.Field{Name: pairs[0].(string), Type: pairs[1].(arrow.DataType), Nullable: true})
	}
	return arrow.NewSchema(fields, nil)
}

// sparseRecord has rounds of 4 drafts, with 64 entries in each row.
func sparseRecord(t testing.TB, mem memory.Allocator, rounds int) arrow.Record {
	schema := schemaOf("request_id", arrow.BinaryTypes.String, "round",
		i64, "draft_tokens", arrow.ListOf(i32), "vocab_size", i32, "temperature", f32,
		"logits", arrow.ListOf(arrow.FixedSizeListOf(64, f32)), "logit_ids", arrow.ListOf(arrow.ListOf(i32)))
	row := "[" + strings.Repeat("3,", 63) + "3]"
	rows := "[" + strings.Repeat(row+",", 4) + row + "]"
	lines := make([]string, rounds)
	for i := range lines {
		lines[i] = fmt.Sprintf(
			`{"request_id":"request-%d","round":%d,"draft_tokens":[1,2,3,4],"vocab_size":151936,`+
				`"temperature":1,"logits":%s,"logit_ids":%s}`,
			i, i, rows, rows)
	}
	record, _, err := array.RecordFromJSON(mem, schema, strings.NewReader("["+strings.Join(lines, ",")+"]"))
	require.NoError(t, err)
	return record
}

type payload struct{ header, body []byte }

type payloadList []payload

func (*payloadList) Start() error { return nil }
func (*payloadList) Close() error { return nil }
func (l *payloadList) WritePayload(p ipc.Payload) error {
	var body bytes.Buffer
	meta := p.Meta()
	defer meta.Release()
	err := p.SerializeBody(&body)
	*l = append(*l, payload{bytes.Clone(meta.Bytes()), body.Bytes()})
	return err
}

// messagesOf returns the schema and the batch as Flight would send them.
func messagesOf(t testing.TB, record arrow.Record, options ...ipc.Option) (list payloadList) {
	w := ipc.NewWriterWithPayloadWriter(&list, append(options, ipc.WithSchema(record.Schema()))...)
	require.NoError(t, w.Write(record))
	require.NoError(t, w.Close())
	return list
}

func (l payloadList) stream() (data []byte) {
	for _, p := range l {
		data = binary.LittleEndian.AppendUint32(append(data, 0xff, 0xff, 0xff, 0xff), uint32(len(p.header)))
		data = append(append(data, p.header...), p.body...)
	}
	return data
}
