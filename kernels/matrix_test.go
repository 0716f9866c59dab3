package kernels

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMatrixRowsFollowTheStride(t *testing.T) {
	m := Matrix{Data: BFloat16Row([]uint16{1, 2, 0, 3, 4}), Rows: 2, Width: 2, Stride: 3}
	require.NoError(t, m.Check())
	rows := m.AppendRows(nil)
	assert.Equal(t, [][]byte{{1, 0, 2, 0}, {3, 0, 4, 0}}, [][]byte{rows[0].Bytes(), rows[1].Bytes()})

	m.Data = DeviceRow("cuda:0", 4096, Float32, 5)
	assert.Equal(t, DeviceRow("cuda:0", 4096+12, Float32, 2), m.Row(1))
	assert.Panics(t, func() { m.Row(2) })
}

func TestMatrixCheckRefusesRowsOutsideTheData(t *testing.T) {
	data := Float32Row(make([]float32, 6))
	for name, m := range map[string]Matrix{
		"no data":      {Rows: 1, Width: 1},
		"too wide":     {Data: data, Rows: 1, Width: 7},
		"too long":     {Data: data, Rows: 3, Width: 2, Stride: 3},
		"overlapping":  {Data: data, Rows: 2, Width: 3, Stride: 2},
		"negative":     {Data: data, Rows: -1, Width: 1},
		"wraps around": {Data: data, Rows: 5, Width: 1, Stride: math.MaxInt/2 + 1},
	} {
		assert.Error(t, m.Check(), name)
	}
}
