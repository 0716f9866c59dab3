package arrowio_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"unsafe"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
)

var fixtureRounds = []string{
	"a/0 drafts=[1] logits=[0 1 5][2 -0.5 -Inf] probs=[0.25 0.5 0.25] mask=[-1]null masked=true seed=7 " +
		"settings=0.5 2 -1 [2] [[0 1] [2]] [{1 -1.5}] token",
	"a reques/0 logits=[0 1 5]@[8 0 3] mask=[] state=[0 255] settings=1 99 9 [99] [] [] block",
	"a/1 drafts=[-1] logits=[0 1 5][2 -0.5 -Inf] last=true settings=1 -1 -1 [] [] [] block",
	"a reques/1",
}

func TestEveryWriterGivesTheSameEntries(t *testing.T) {
	for _, name := range fixtures(t, "rounds.*") {
		t.Run(name, func(t *testing.T) {
			got, err := replay(arrowio.Open(filepath.Join("testdata", name), arrowio.Limits{}))
			require.NoError(t, err)
			assert.Equal(t, replayed{entries: fixtureRounds}, got)
			got, err = replay(arrowio.NewReader(iotest.OneByteReader(bytes.NewReader(fixture(t, name))), arrowio.Limits{}))
			require.NoError(t, err)
			assert.Equal(t, replayed{entries: fixtureRounds}, got)
		})
	}
}

func TestTensorsAndUnknownColumns(t *testing.T) {
	got, err := replay(arrowio.Open("testdata/tensor.arrow", arrowio.Limits{}))
	require.NoError(t, err)
	assert.Equal(t, replayed{
		entries: []string{
			"7/0 drafts=[1] logits=[0 1 5][2 -0.5 -Inf] q=[0 1 5][2 -0.5 -Inf]",
			"8/0 drafts=[2] logits=[2 -0.5 -Inf][0 1 5] q=[2 -0.5 -Inf][0 1 5]",
		},
		warnings: []string{`unknown columns are not read: ["sent" "cost"]`},
		id:       arrowio.Int64ID,
	}, got)
}

func TestOtherFormsAreNamed(t *testing.T) {
	for expected, data := range map[string]string{
		"Parquet file.*write_feather": string(fixture(t, "refused.parquet")),
		"NumPy.*write_feather":        string(fixture(t, "refused.npy")),
		"CSV.*to_feather":             "\xef\xbb\xbfrequest_id,round\r\na,0\r\n",
		"JSON array.*a line":          `[{"round": 0}]`,
		"UTF-16":                      "\xff\xfe{\x00",
		"empty":                       "",
		"no rounds":                   "\n\r\n",
		`starts with "\\x01`:          "\x01\x02,\x03",
	} {
		_, err := fromFile(t, []byte(data))
		assert.Regexp(t, expected, err)
		_, err = fromPipe([]byte(data), arrowio.Limits{})
		assert.Regexp(t, expected, err)
	}
}

func TestAStreamCutInsideAMessageSaysSo(t *testing.T) {
	messages := messagesOf(t, sparseRecord(t, memory.DefaultAllocator, 1))
	data := messages.stream()
	schemaBytes := len(messages[:1].stream())
	for n := 1; n <= len(data); n++ {
		_, err := fromPipe(data[:n], arrowio.Limits{})
		if n == schemaBytes || n == len(data) {
			require.NoError(t, err, n)
		} else {
			require.ErrorIs(t, err, arrowio.ErrTruncated, n)
		}
	}
	_, err := fromFile(t, data[:len(data)-len(messages[1].body)])
	assert.ErrorIs(t, err, arrowio.ErrTruncated)
	assert.Regexp(t, `0 of the \d+ bytes of its body`, err)
}

func TestAFileCutAnywhereSaysSo(t *testing.T) {
	for _, name := range []string{"rounds.plain.arrow", "rounds.polars.arrow"} {
		data := fixture(t, name)
		for n := 1; n < len(data); n += 7 {
			_, err := fromPipe(data[:n], arrowio.Limits{})
			require.ErrorIs(t, err, arrowio.ErrTruncated, n)
		}
		_, err := fromFile(t, data[:len(data)-1])
		assert.ErrorContains(t, err, "no footer")
	}
	data := fixture(t, "rounds.plain.arrow")
	salvaged, _ := fromPipe(data[:len(data)-100], arrowio.Limits{})
	assert.Equal(t, fixtureRounds, salvaged.entries)
}

func TestJoinedStreamsAreNotDropped(t *testing.T) {
	_, err := fromPipe(bytes.Repeat(fixture(t, "rounds.sliced.arrows"), 2), arrowio.Limits{})
	assert.ErrorContains(t, err, "more data follows")
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// Every word of the metadata in turn, and of the body's offsets and sizes, declares something huge.
func TestDeclaredSizesAreNotTrusted(t *testing.T) {
	seen := ""
	for _, options := range [][]ipc.Option{nil, {ipc.WithZstd()}} {
		messages := messagesOf(t, sparseRecord(t, memory.DefaultAllocator, 1), options...)
		data := messages.stream()
		for at := 0; at < min(len(data), len(data)-len(messages[1].body)+256); at += 4 {
			for _, word := range []uint32{1<<31 - 1, 1 << 8} { // The second, as the high half of a length, is 2⁴⁰.
				bad := bytes.Clone(data)
				binary.LittleEndian.PutUint32(bad[at:], word)
				var err error
				require.Less(t, allocated(func() { _, err = fromPipe(bad, arrowio.Limits{}) }), uint64(16<<20), "byte %d", at)
				seen += fmt.Sprintln(err)
			}
		}
	}
	for _, expected := range []string{"a body of 1099511", "metadata is damaged",
		"has offsets", "do not fit in the body", "cannot hold", "limit on batch rows"} {
		assert.True(t, strings.Contains(seen, expected), expected)
	}
}

func TestLimits(t *testing.T) {
	record := sparseRecord(t, memory.DefaultAllocator, 8)
	plain := messagesOf(t, record).stream()
	packed := messagesOf(t, record, ipc.WithLZ4()).stream()
	_, err := fromPipe(plain, arrowio.Limits{BatchBytes: 10000})
	assert.ErrorContains(t, err, "limit on batch bytes is 10000")
	_, err = fromPipe(packed, arrowio.Limits{BatchBytes: 10000})
	assert.ErrorContains(t, err, "after decompression")
	_, err = fromPipe(plain, arrowio.Limits{BatchRows: 7})
	assert.ErrorContains(t, err, "limit on batch rows is 7")
}

func TestAPipeHandsOverEachBatchAtOnce(t *testing.T) {
	for _, data := range [][]byte{messagesOf(t, sparseRecord(t, memory.DefaultAllocator, 1)).stream(), []byte("{\"round\":0}\n")} {
		r, err := arrowio.NewReader(io.MultiReader(bytes.NewReader(data), iotest.ErrReader(assert.AnError)), arrowio.Limits{})
		require.NoError(t, err)
		record, err := r.Next()
		require.NoError(t, err)
		assert.EqualValues(t, 1, record.NumRows())
		_, err = r.Next()
		assert.ErrorIs(t, err, assert.AnError)
	}
}

func TestMessagesAreViewedInPlaceAndReleased(t *testing.T) {
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer mem.AssertSize(t, 0)
	source := sparseRecord(t, memory.DefaultAllocator, 2)
	messages := messagesOf(t, source)
	r := arrowio.NewMessageReader(arrowio.Limits{})
	_, err := r.Read(messages[1].header, memory.NewBufferBytes(messages[1].body))
	require.ErrorContains(t, err, "before the schema")
	for _, header := range [][]byte{nil, messages[0].header} {
		record, err := r.Read(header, nil)
		require.NoError(t, err)
		require.Nil(t, record)
	}
	whole := memory.NewBufferWithAllocator(mem.Allocate(1+len(messages[1].body)), mem)
	defer whole.Release()
	body := memory.SliceBuffer(whole, 1, copy(whole.Bytes()[1:], messages[1].body))
	defer body.Release()
	record, err := r.Read(messages[1].header, body)
	require.NoError(t, err)
	defer record.Release()
	batch := decodeRecord(t, record, arrowio.AllStreams, nil)
	defer batch.Release()
	assert.Equal(t, spell(&decodeRecord(t, source, arrowio.AllStreams, nil).Entries[1]), spell(&batch.Entries[1]))
	row := batch.Entries[1].Parts.Logits[4]
	for _, view := range []unsafe.Pointer{unsafe.Pointer(&row.Bytes()[0]), unsafe.Pointer(&row.IDs()[0])} {
		assert.Less(t, uintptr(view)-uintptr(unsafe.Pointer(&body.Bytes()[0])), uintptr(body.Len()))
	}
	// A failure part of the way through a batch must release the columns before it.
	copy(body.Bytes()[body.Len()/2:], bytes.Repeat([]byte{0x7f}, body.Len()))
	_, err = r.Read(messages[1].header, body)
	assert.ErrorContains(t, err, `column "logit_ids"`)
}

func writeFile(t *testing.T, path string, record arrow.Record, times int) {
	w, err := arrowio.Create(path, record.Schema())
	require.NoError(t, err)
	for range times {
		require.NoError(t, w.Write(record))
	}
	require.NoError(t, w.Commit())
}

// residentKB returns how much of a mapped file is in this process's memory, or -1 if it is not mapped.
func residentKB(t *testing.T, path string) (kb int) {
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Skip("needs /proc/self/smaps")
	}
	_, after, found := strings.Cut(string(maps), path)
	if !found {
		return -1
	}
	_, after, _ = strings.Cut(after, "Rss:")
	_, err = fmt.Sscan(after, &kb)
	require.NoError(t, err)
	return kb
}

func TestAMappedFileIsNeitherCopiedNorKeptResident(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large.arrow")
	writeFile(t, path, sparseRecord(t, memory.DefaultAllocator, 64), 400) // 66 MB
	r, err := arrowio.Open(path, arrowio.Limits{})
	require.NoError(t, err)
	require.True(t, r.Mapped())
	var record arrow.Record
	assert.Less(t, allocated(func() {
		for i := range 400 {
			if i > 0 {
				record.Release()
			}
			record, err = r.Next()
			require.NoError(t, err)
			require.Positive(t, bytes.Count(record.Column(6).Data().Children()[0].Children()[0].Buffers()[1].Bytes(), []byte{3}))
		}
	}), uint64(6<<20))
	_, err = r.Next()
	require.ErrorIs(t, err, io.EOF)
	done, total := r.Progress()
	assert.Equal(t, total, done)
	require.NoError(t, r.Close())
	assert.Equal(t, "request-63", record.Column(0).ValueStr(63))
	assert.InDelta(t, 10<<10, residentKB(t, path), 10<<10)
	record.Release()
	assert.Equal(t, -1, residentKB(t, path))
}
