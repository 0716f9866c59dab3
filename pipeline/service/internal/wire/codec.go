// Package wire receives Flight messages into pooled, aligned buffers. gRPC hands a message
// over as 16 KB frames; the stock path copies them four times, and this one once.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// The fields of FlightData, from Flight.proto.
const (
	descriptorField = 1
	headerField     = 2
	bodyField       = 1000
)

// Message is a FlightData to receive into. A server without the [Codec] fills it too, more slowly.
type Message struct {
	flight.FlightData
	// Fault says what is wrong with the bytes. gRPC would report a codec's own error as internal.
	Fault error
	body  *memory.Buffer
}

// TakeBody returns the body, which the caller releases.
func (m *Message) TakeBody() *memory.Buffer {
	body := m.body
	m.body = nil
	if body == nil {
		return memory.NewBufferBytes(m.DataBody)
	}
	return body
}

// Codec is gRPC's protobuf codec but for a [Message], so other services can share its server.
type Codec struct {
	encoding.CodecV2
	bodies memory.Allocator
}

// NewCodec returns a codec whose bodies come from an allocator, such as a [Pool].
func NewCodec(bodies memory.Allocator) Codec {
	return Codec{encoding.GetCodecV2(protocodec.Name), bodies}
}

// Unmarshal implements encoding.CodecV2.
func (c Codec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(*Message)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	r := data.Reader()
	defer r.Close()
	for r.Remaining() > 0 && m.Fault == nil {
		if err := c.readField(r, m); err != nil {
			m.TakeBody().Release()
			m.Fault = fmt.Errorf("a message is no FlightData: %w", err)
		}
	}
	return nil
}

func (c Codec) readField(r *mem.Reader, m *Message) error {
	tag, err := binary.ReadUvarint(r)
	if err != nil {
		return err
	}
	field, kind := protowire.DecodeTag(tag)
	size, err := valueSize(r, kind)
	isRead := kind == protowire.BytesType && (field == descriptorField || field == headerField || field == bodyField)
	switch {
	case err != nil:
		return err
	case size > uint64(r.Remaining()):
		return fmt.Errorf("field %d declares %d bytes, and %d are left", field, size, r.Remaining())
	case !isRead:
		_, err = r.Discard(int(size))
		return err
	case field == bodyField:
		m.TakeBody().Release()
		m.body = memory.NewBufferWithAllocator(c.bodies.Allocate(int(size)), c.bodies)
		_, err = io.ReadFull(r, m.body.Bytes())
		return err
	}
	value := make([]byte, size)
	if _, err := io.ReadFull(r, value); err != nil {
		return err
	}
	if field == headerField {
		m.DataHeader = value
		return nil
	}
	m.FlightDescriptor = new(flight.FlightDescriptor)
	return proto.Unmarshal(value, m.FlightDescriptor)
}

// valueSize returns the bytes of a field that are still to be read.
func valueSize(r *mem.Reader, kind protowire.Type) (uint64, error) {
	switch kind {
	case protowire.BytesType:
		return binary.ReadUvarint(r)
	case protowire.VarintType:
		_, err := binary.ReadUvarint(r)
		return 0, err
	case protowire.Fixed32Type:
		return 4, nil
	case protowire.Fixed64Type:
		return 8, nil
	}
	return 0, errors.New("a field has a wire type that Flight does not use")
}
