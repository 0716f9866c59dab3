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
	free := func() error {
		*freed = true
		return nil
	}
	added, err := r.add(context.Background(), &region{bytes: int64(len(data)), view: view}, []func() error{free})
	require.NoError(t, err)
	return r, added.Name
}

func TestMemoryOutlastsItsReleaseWhileARoundReadsIt(t *testing.T) {
	var freed bool
	r, name := heapRegion(t, make([]byte, 8), &freed)
	_, done, err := r.Resolve(arrowio.Ref{Region: name, Rows: 1, Width: 2, Stride: 8, Type: kernels.Float32})
	require.Nil(t, err)
	unmapped, found := r.Release(name)
	require.True(t, found)
	assert.False(t, freed)
	done()
	<-unmapped
	assert.True(t, freed)
}

func FuzzReferencesStayInsideTheirRegion(f *testing.F) {
	for _, seed := range [][4]int64{{0, 2, 8, 32}, {4, 2, 8, 32}, {64, 1, 0, 0},
		{0, 4097, 1, 1 << 48}, {1 << 48, 1, 1, 4}, {-4, 1, 1, 4}, {2, 1, 1, 0}} {
		f.Add(seed[0], seed[1], seed[2], seed[3], uint8(0))
	}
	data := make([]byte, 64)
	r, name := heapRegion(f, data, new(bool))
	f.Fuzz(func(t *testing.T, offset, rows, width, stride int64, dtype uint8) {
		reader, err := arrowio.NewReader(strings.NewReader(fmt.Sprintf(
			`{"request_id": 1, "round": 0, "logits_ref": `+
				`{"region": %q, "offset": %d, "rows": %d, "width": %d, "stride": %d, "dtype": "%v"}}`,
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

func TestACardIsMatchedByItsUUIDWhateverItsOrdinal(t *testing.T) {
	stage := []Card{{UUID: "GPU-aaaa-01", Name: "cuda:0"}, {UUID: "GPU-bbbb-02", Name: "cuda:1"}}
	for card, expected := range map[Card][]int{
		{UUID: "GPU-bbbb-02", Name: "cuda:0"}: {1},
		{UUID: "AAAA01"}:                      {0},
		{UUID: "MIG-bbbb-02"}:                 {1},
		{Name: "cuda:1"}:                      {1, 0},
		{Name: "cuda:7"}:                      {0, 1},
		{}:                                    {0, 1},
	} {
		got, err := card.candidates(stage)
		require.NoError(t, err)
		assert.Equal(t, expected, got, card)
	}
	_, err := Card{UUID: "GPU-cccc-03", Name: "cuda:0"}.candidates(stage)
	assert.ErrorContains(t, err, "cuda:1 is GPU-bbbb-02")
	_, err = Card{UUID: "GPU-"}.candidates([]Card{{Name: "ascend:0"}})
	assert.Error(t, err, "a device without a UUID matches none")
}
