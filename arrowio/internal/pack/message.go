package pack

import (
	"encoding/binary"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"
)

// These are from Arrow's Message.fbs.
const (
	metadataV5  = 4
	recordBatch = 3
)

// continuation begins each message.
const continuation = 0xffffffff

// message is the scratch of [Packer.AppendMessage].
type message struct {
	header flatbuffers.Builder
	// nodes holds each array's length and nulls, and buffers each buffer's offset and length.
	nodes, buffers []int64
	body           []byte
}

// AppendMessage appends what [Packer.Record] would return as one IPC message, with its prefix, and empties the columns.
func (p *Packer) AppendMessage(out []byte) []byte {
	m := &p.message
	rows := p.Columns[0].length
	m.nodes = m.nodes[:0]
	m.buffers = m.buffers[:0]
	m.body = m.body[:0]
	for i := range p.Columns {
		m.addArray(&p.Columns[i])
		p.Columns[i].reset()
	}
	header := m.finishHeader(rows)
	out = binary.LittleEndian.AppendUint32(out, continuation)
	out = binary.LittleEndian.AppendUint32(out, uint32(padded(len(header))))
	out = appendPadded(out, header)
	return append(out, m.body...)
}

func (m *message) addArray(c *Column) {
	if c.nulls > 0 {
		c.growValid(c.length)
	}
	m.nodes = append(m.nodes, int64(c.length), int64(c.nulls))
	m.addBuffer(c.valid)
	if len(c.Children) == 0 || c.listed {
		m.addBuffer(c.values)
	}
	if c.spelled {
		m.addBuffer(c.text)
	}
	for i := range c.Children {
		m.addArray(&c.Children[i])
	}
}

func (m *message) addBuffer(data []byte) {
	m.buffers = append(m.buffers, int64(len(m.body)), int64(len(data)))
	m.body = appendPadded(m.body, data)
}

func appendPadded(out, data []byte) []byte {
	out = append(out, data...)
	return append(out, make([]byte, padded(len(data))-len(data))...)
}

func (m *message) finishHeader(rows int) []byte {
	b := &m.header
	b.Reset()
	nodes := m.pairs(m.nodes)
	buffers := m.pairs(m.buffers)
	b.StartObject(3)
	b.PrependInt64Slot(0, int64(rows), 0)
	b.PrependUOffsetTSlot(1, nodes, 0)
	b.PrependUOffsetTSlot(2, buffers, 0)
	batch := b.EndObject()
	b.StartObject(4)
	b.PrependInt64Slot(3, int64(len(m.body)), 0)
	b.PrependUOffsetTSlot(2, batch, 0)
	b.PrependInt16Slot(0, metadataV5, 0)
	b.PrependByteSlot(1, recordBatch, 0)
	b.Finish(b.EndObject())
	return b.FinishedBytes()
}

// pairs adds a vector of structs that have two integers each.
func (m *message) pairs(numbers []int64) flatbuffers.UOffsetT {
	m.header.StartVector(16, len(numbers)/2, 8)
	for _, n := range slices.Backward(numbers) {
		m.header.PlaceInt64(n)
	}
	return m.header.EndVector(len(numbers) / 2)
}
