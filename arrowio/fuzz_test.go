package arrowio_test

import (
	"bytes"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
)

var fuzzLimits = arrowio.Limits{BatchBytes: 1 << 20, BatchRows: 1 << 10}

func FuzzArrow(f *testing.F) {
	for _, name := range append(fixtures(f, "*.arrow*"), "rounds.pandas.feather") {
		f.Add(fixture(f, name))
	}
	f.Add(messagesOf(f, nullsAndLongLists(f), ipc.WithLZ4(), ipc.WithMinSpaceSavings(0.99)).stream())
	f.Add(messagesOf(f, arrowio.EncodeVerdicts(nil, arrowio.TextID, verdicts)).stream())
	f.Fuzz(func(t *testing.T, data []byte) {
		require.Less(t, allocated(func() { _, _ = fromPipe(data, fuzzLimits) }), uint64(1<<30))
		if r, err := arrowio.NewReader(bytes.NewReader(data), fuzzLimits); err == nil {
			if record, err := r.Next(); err == nil {
				_, _ = arrowio.DecodeVerdicts(record)
			}
		}
	})
}

func FuzzMessages(f *testing.F) {
	messages := messagesOf(f, sparseRecord(f, memory.DefaultAllocator, 1))
	f.Add(messages[0].header, messages[1].header, messages[1].body)
	f.Fuzz(func(t *testing.T, schema, header, data []byte) {
		mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
		defer mem.AssertSize(t, 0)
		body := memory.NewBufferWithAllocator(mem.Allocate(len(data)), mem)
		defer body.Release()
		copy(body.Bytes(), data)
		r := arrowio.NewMessageReader(fuzzLimits)
		_, _ = r.Read(schema, nil)
		if record, _ := r.Read(header, body); record != nil {
			record.Release()
		}
	})
}

func FuzzJSONLines(f *testing.F) {
	f.Add(fixture(f, "rounds.jsonl"))
	f.Add([]byte(typedLines))
	f.Add([]byte(keyed + oneDraft + `"draft_probs_ref":` + goodRef + `,"draft_ids":[[1]],"draft_parents":[-1],"append_tokens":[1]}`))
	f.Fuzz(func(_ *testing.T, data []byte) { _, _ = fromPipe(data, fuzzLimits) })
}
