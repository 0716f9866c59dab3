package wire

import (
	"bytes"
	"slices"
	"testing"
	"unsafe"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

func frames(data []byte, size int) (slice mem.BufferSlice) {
	for frame := range slices.Chunk(data, size) {
		slice = append(slice, mem.SliceBuffer(frame))
	}
	return slice
}

func FuzzCodecAgreesWithProtobuf(f *testing.F) {
	whole, err := proto.Marshal(&flight.FlightData{
		FlightDescriptor: &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{"s", "drafts"}},
		DataHeader:       []byte("header"), AppMetadata: []byte("note"), DataBody: bytes.Repeat([]byte("body"), 99),
	})
	require.NoError(f, err)
	f.Add(whole, uint8(0))
	f.Add(whole[:len(whole)-1], uint8(6))
	f.Add(slices.Concat(whole, whole, []byte{0x28, 1, 0x35, 1, 2, 3, 4}), uint8(200))
	f.Add([]byte{0xc2, 0x3e, 0xff, 0xff, 0xff, 0xff, 0xff, 0x1f}, uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, frameBytes uint8) {
		allocator := memory.NewCheckedAllocator(new(Pool))
		var got Message
		require.NoError(t, NewCodec(allocator).Unmarshal(frames(data, int(frameBytes)+1), &got))
		require.LessOrEqual(t, allocator.CurrentAlloc(), len(data))
		body := got.TakeBody()
		var expected flight.FlightData
		if proto.Unmarshal(data, &expected) == nil && len(expected.ProtoReflect().GetUnknown()) == 0 {
			require.NoError(t, got.Fault)
			assert.True(t, bytes.Equal(expected.DataHeader, got.DataHeader) && bytes.Equal(expected.DataBody, body.Bytes()))
		}
		body.Release()
		allocator.AssertSize(t, 0)
	})
}

func TestADeclaredSizeIsNotBelieved(t *testing.T) {
	var m Message
	require.NoError(t, NewCodec(new(Pool)).Unmarshal(frames([]byte{0xc2, 0x3e, 0x80, 0x80, 0x80, 0x80, 0x80, 0x20}, 3), &m))
	assert.ErrorContains(t, m.Fault, "field 1000 declares 1099511627776 bytes, and 0 are left")
}

func TestPoolBuffersAreAlignedAndKeepTheirClass(t *testing.T) {
	var pool Pool
	for size := 1; size < 1<<24; size += size/7 + 1 {
		buffer := pool.Allocate(size)
		require.Len(t, buffer, size)
		assert.Zero(t, uintptr(unsafe.Pointer(&buffer[0]))%64, size)
		assert.LessOrEqual(t, cap(buffer), max(leastBytes, size+size/4+1))
		asked, _ := class(size)
		freed, _ := class(cap(buffer))
		assert.Equal(t, asked, freed)
		pool.Free(buffer)
	}
}
