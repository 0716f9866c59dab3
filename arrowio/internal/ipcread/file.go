package ipcread

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

const (
	// Magic begins and ends the file form.
	Magic = "ARROW1"
	// StreamingMagic begins a file that can be read from the front. Polars writes
	// none such: its first schema has no length, and its dictionaries come last.
	StreamingMagic = Magic + "\x00\x00" + Continuation

	paddedMagicBytes = 8
	// trailerBytes holds the footer's length and the magic.
	trailerBytes = 4 + len(Magic)
	blockBytes   = 24
)

var errNoFooter = fmt.Errorf("%w: the Arrow file has no footer, so its writer was not closed or it was not copied whole",
	ErrTruncated)

// Memory is a whole input that can be viewed in place.
type Memory interface {
	Bytes() []byte
	// Buffer returns a part of Bytes, which stays valid until it is released.
	Buffer(offset, length int) *memory.Buffer
}

// Heap is [Memory] that the collector looks after.
type Heap []byte

// Bytes returns h.
func (h Heap) Bytes() []byte { return h }

// Buffer returns a part of h.
func (h Heap) Buffer(offset, length int) *memory.Buffer {
	return memory.NewBufferBytes(h[offset : offset+length])
}

// File reads the file form by its footer.
type File struct {
	*Messages
	memory  Memory
	batches vector
	next    int
	// unread is what the blocks may still add up to. It ends a footer that lists the same bytes over and over.
	unread, end int
}

// NewFile reads the footer and the dictionaries. The memory must outlive the File.
func NewFile(m Memory, limits Limits) (*File, error) {
	data := m.Bytes()
	if len(data) < paddedMagicBytes+trailerBytes || !bytes.HasSuffix(data, []byte(Magic)) {
		return nil, errNoFooter
	}
	data = data[:len(data)-len(Magic)]
	size := int(binary.LittleEndian.Uint32(data[len(data)-4:]))
	start := len(data) - 4 - size
	if start < paddedMagicBytes {
		return nil, fmt.Errorf("the Arrow file declares a footer of %d bytes, more than it holds", size)
	}
	footer := (&flat{data: data[start : start+size]}).tableAt(0)
	f := &File{Messages: NewMessages(limits), memory: m, batches: footer.vector(3, blockBytes), unread: start, end: start}
	dictionaries := footer.vector(2, blockBytes)
	if err := f.readSchema(footer.table(1)); err != nil {
		return nil, err
	}
	for i := range dictionaries.length {
		if _, err := f.readBlock(dictionaries, i, kindDictionary); err != nil {
			return nil, fmt.Errorf("dictionary batch %d: %w", i, err)
		}
	}
	return f, nil
}

// Position returns the bytes read so far, the footer's included.
func (f *File) Position() int { return len(f.memory.Bytes()) - f.unread }

// Next returns the next record, or io.EOF.
func (f *File) Next() (arrow.Record, error) {
	if f.next == f.batches.length {
		return nil, io.EOF
	}
	record, err := f.readBlock(f.batches, f.next, kindRecord)
	if err != nil {
		return nil, fmt.Errorf("batch %d: %w", f.next, err)
	}
	f.next++
	return record, nil
}

func (f *File) readBlock(blocks vector, i, kind int) (arrow.Record, error) {
	offset := blocks.int(i, 0, 8)
	headerBytes := blocks.int(i, 8, 4)
	bodyBytes := blocks.int(i, 16, 8)
	startsInside := offset >= 0 && offset <= f.end
	room := min(f.unread, f.end-offset)
	if !startsInside || headerBytes < prefixBytes || bodyBytes < 0 || bodyBytes > room-headerBytes {
		return nil, fmt.Errorf("the footer declares %d + %d bytes at offset %d, which do not fit in the file",
			headerBytes, bodyBytes, offset)
	}
	f.unread -= headerBytes + bodyBytes
	block := f.memory.Buffer(offset, headerBytes+bodyBytes)
	defer block.Release()
	if string(block.Bytes()[:4]) != Continuation {
		return nil, fmt.Errorf("the footer points at offset %d, where no message starts", offset)
	}
	m, err := f.limits.parse(block.Bytes()[prefixBytes:headerBytes])
	if err != nil {
		return nil, err
	}
	if m.kind != kind {
		return nil, fmt.Errorf("the footer points at a message of kind %d, expected kind %d", m.kind, kind)
	}
	body := memory.SliceBuffer(block, headerBytes, bodyBytes)
	defer body.Release()
	return f.read(m, body)
}

// skipFooter reads the rest of a file, of which seen is the start, and returns io.EOF if that is a footer.
func skipFooter(r io.Reader, seen []byte) error {
	rest := tailWriter{tail: bytes.Clone(seen), total: len(seen)}
	if _, err := io.Copy(&rest, r); err != nil {
		return err
	}
	if len(rest.tail) < trailerBytes || !bytes.HasSuffix(rest.tail, []byte(Magic)) {
		return errNoFooter
	}
	// Before the footer there may only be the end-of-stream mark, and padding.
	const slack = 64
	size := int(binary.LittleEndian.Uint32(rest.tail[len(rest.tail)-trailerBytes:]))
	if spare := rest.total - trailerBytes - size; spare < 0 || spare > slack {
		return errors.New("the Arrow file is damaged: its messages end, and its footer does not follow")
	}
	return io.EOF
}

// tailWriter counts what it is given and keeps the trailer.
type tailWriter struct {
	tail  []byte
	total int
}

func (w *tailWriter) Write(p []byte) (int, error) {
	end := func(data []byte) []byte { return data[max(0, len(data)-trailerBytes):] }
	w.tail = append(end(w.tail), end(p)...)
	w.total += len(p)
	return len(p), nil
}
