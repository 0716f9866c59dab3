package arrowio_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
)

// A hotPath prepares one step of work on a batch of small sparse rounds.
type hotPath func(t testing.TB, rounds int) (step func())

func decoding(t testing.TB, rounds int) func() {
	record := sparseRecord(t, memory.DefaultAllocator, rounds)
	d, err := arrowio.NewDecoder(record.Schema(), arrowio.AllStreams, arrowio.DecodeOptions{})
	require.NoError(t, err)
	return func() {
		batch, _ := d.Decode(record)
		batch.Release()
	}
}

func encoding(_ testing.TB, rounds int) func() {
	batch := slices.Repeat(verdicts[:1], rounds)
	return func() { arrowio.EncodeVerdicts(memory.DefaultAllocator, arrowio.TextID, batch).Release() }
}

func reading(t testing.TB, rounds int) func() {
	messages := messagesOf(t, sparseRecord(t, memory.DefaultAllocator, rounds))
	r := arrowio.NewMessageReader(arrowio.Limits{})
	_, err := r.Read(messages[0].header, nil)
	require.NoError(t, err)
	body := memory.NewBufferBytes(messages[1].body)
	return func() {
		record, _ := r.Read(messages[1].header, body)
		record.Release()
	}
}

func benchmark(b *testing.B, path hotPath) {
	for _, rounds := range []int{1, 64} {
		b.Run(fmt.Sprint(rounds), func(b *testing.B) {
			step := path(b, rounds)
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
}

func BenchmarkDecode(b *testing.B)         { benchmark(b, decoding) }
func BenchmarkEncodeVerdicts(b *testing.B) { benchmark(b, encoding) }
func BenchmarkReadMessage(b *testing.B)    { benchmark(b, reading) }

// fewestAllocations is the cost of a step that finds its pooled scratch. A mean would be left to chance: under the race
// detector a sync.Pool drops a quarter of what it is given, and the next step then builds its scratch anew.
func fewestAllocations(step func()) float64 {
	fewest := math.Inf(1)
	for range 50 {
		fewest = min(fewest, testing.AllocsPerRun(1, step))
	}
	return fewest
}

func TestAllocationsAreForEachBatchAndNotEachRow(t *testing.T) {
	const rounds = 256
	for name, path := range map[string]hotPath{"decoding": decoding, "encoding": encoding, "reading": reading} {
		assert.Less(t, fewestAllocations(path(t, rounds)), rounds/4.0, name)
	}
}
