package region

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

func heapRegion(t testing.TB, data []byte, freed *bool) (*Registry, string) {
	r := NewRegistry(1, nil, zerolog.Nop())
	view := func(dtype kernels.DType, offset int) kernels.Row { return kernels.BytesRow(dtype, data[offset:]) }
	name, _, err := r.add(context.Background(), &region{bytes: int64(len(data)), view: view}, []func() error{func() error { *freed = true; return nil }})
	require.NoError(t, err)
	return r, name
}

func TestMemoryOutlastsItsReleaseWhileARoundReadsIt(t *testing.T) {
	var freed bool
	r, name := heapRegion(t, make([]byte, 8), &freed)
	_, done, err := r.Resolve(arrowio.Ref{Region: name, Rows: 1, Width: 2, Stride: 8, Type: kernels.Float32})
	require.Nil(t, err)
	assert.True(t, r.Release(name))
	assert.False(t, freed)
	done()
	assert.True(t, freed)
}

func FuzzReferencesStayInsideTheirRegion(f *testing.F) {
	for _, seed := range [][4]int64{{0, 2, 8, 32}, {4, 2, 8, 32}, {64, 1, 0, 0}, {0, 4097, 1, 1 << 48}, {1 << 48, 1, 1, 4}, {-4, 1, 1, 4}, {2, 1, 1, 0}} {
		f.Add(seed[0], seed[1], seed[2], seed[3], uint8(0))
	}
	data := make([]byte, 64)
	r, name := heapRegion(f, data, new(bool))
	f.Fuzz(func(t *testing.T, offset, rows, width, stride int64, dtype uint8) {
		reader, err := arrowio.NewReader(strings.NewReader(fmt.Sprintf(
			`{"request_id": 1, "round": 0, "logits_ref": {"region": %q, "offset": %d, "rows": %d, "width": %d, "stride": %d, "dtype": "%v"}}`,
			name, offset, rows, width, stride, kernels.DType(dtype%4+1))), arrowio.Limits{})
		require.NoError(t, err)
		record, err := reader.Next()
		require.NoError(t, err)
		decoder, err := arrowio.NewDecoder(record.Schema(), arrowio.Targets, arrowio.DecodeOptions{Regions: r})
		require.NoError(t, err)
		batch, err := decoder.Decode(record)
		require.NoError(t, err)
		for _, row := range batch.Entries[0].Parts.Logits {
			start := uintptr(unsafe.Pointer(unsafe.SliceData(row.Bytes()))) - uintptr(unsafe.Pointer(&data[0]))
			require.True(t, row.Len() == 0 || start < 64 && int(start)+len(row.Bytes()) <= 64)
		}
		batch.Release()
		require.EqualValues(t, 1, r.regions[name].holders.Load())
	})
}
