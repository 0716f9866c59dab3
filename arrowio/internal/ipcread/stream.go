package ipcread

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// Continuation begins each message, and so a stream.
const Continuation = "\xff\xff\xff\xff"

// prefixBytes holds the continuation and the length of the metadata.
const prefixBytes = 8

// source hands out the bytes of a stream in order.
type source interface {
	// take returns the next n bytes, or fewer at the end of the input. The caller releases them.
	take(n int) (*memory.Buffer, error)
}

// Stream reads messages in the order in which they lie.
type Stream struct {
	*Messages
	source source
	// footer is set in the file form, where it reads past the footer.
	footer   func(seen []byte) error
	position int
}

// NewStream reads the stream form from memory.
func NewStream(m Memory, limits Limits) (*Stream, error) {
	return startStream(&Stream{source: &memorySource{memory: m}}, limits)
}

// NewPipe reads the stream form, or the file form if that starts with [StreamingMagic].
func NewPipe(r *bufio.Reader, limits Limits) (*Stream, error) {
	s := &Stream{source: &pipeSource{reader: r}}
	if head, _ := r.Peek(len(Magic)); string(head) == Magic {
		s.position, _ = r.Discard(paddedMagicBytes)
		s.footer = func(seen []byte) error { return skipFooter(r, seen) }
	}
	return startStream(s, limits)
}

func startStream(s *Stream, limits Limits) (*Stream, error) {
	s.Messages = NewMessages(limits)
	for s.schema == nil {
		if _, err := s.step(); errors.Is(err, io.EOF) {
			return nil, errors.New("the stream ends before its schema")
		} else if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Position returns the bytes read so far.
func (s *Stream) Position() int { return s.position }

// Next returns the next record, or io.EOF.
func (s *Stream) Next() (arrow.Record, error) {
	for {
		if record, err := s.step(); record != nil || err != nil {
			return record, err
		}
	}
}

func (s *Stream) step() (arrow.Record, error) {
	start := s.position
	record, err := s.readMessage()
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("at byte %d: %w", start, err)
	}
	return record, err
}

func (s *Stream) readMessage() (arrow.Record, error) {
	size, err := s.readPrefix()
	if err != nil {
		return nil, err
	}
	header, err := s.takeAll(size, "metadata")
	if err != nil {
		return nil, err
	}
	defer header.Release()
	m, err := s.limits.parse(header.Bytes())
	if err != nil {
		return nil, err
	}
	body, err := s.takeAll(m.bodyBytes, "body")
	if err != nil {
		return nil, err
	}
	defer body.Release()
	return s.read(m, body)
}

// readPrefix returns the size of the next message's metadata, or io.EOF at a clean end.
func (s *Stream) readPrefix() (int, error) {
	buffer, err := s.source.take(prefixBytes)
	if err != nil {
		return 0, err
	}
	defer buffer.Release()
	prefix := buffer.Bytes()
	s.position += len(prefix)
	marked := len(prefix) == prefixBytes && string(prefix[:4]) == Continuation
	if marked {
		size := int(binary.LittleEndian.Uint32(prefix[4:]))
		if size > maxHeaderBytes {
			return 0, headerTooLarge(size)
		}
		if size > 0 { // A size of 0 marks the end of the stream.
			return size, nil
		}
	}
	switch {
	case s.footer != nil:
		return 0, s.footer(prefix)
	case marked:
		return 0, s.expectEnd()
	case len(prefix) == 0:
		return 0, io.EOF
	case len(prefix) < prefixBytes:
		return 0, fmt.Errorf("%w: it ends %d bytes into a message", ErrTruncated, len(prefix))
	}
	return 0, fmt.Errorf("found the bytes % x, expected the start of a message", prefix)
}

// expectEnd keeps a second stream behind the first from being dropped without a word.
func (s *Stream) expectEnd() error {
	rest, err := s.source.take(1)
	if err != nil {
		return err
	}
	defer rest.Release()
	if rest.Len() > 0 {
		return errors.New("more data follows the end of the stream, expected one stream")
	}
	return io.EOF
}

func (s *Stream) takeAll(n int, part string) (*memory.Buffer, error) {
	buffer, err := s.source.take(n)
	if err != nil {
		return nil, err
	}
	s.position += buffer.Len()
	if buffer.Len() < n {
		defer buffer.Release()
		return nil, fmt.Errorf("%w: a message has %d of the %d bytes of its %s", ErrTruncated, buffer.Len(), n, part)
	}
	return buffer, nil
}

type memorySource struct {
	memory   Memory
	position int
}

func (s *memorySource) take(n int) (*memory.Buffer, error) {
	n = min(n, len(s.memory.Bytes())-s.position)
	s.position += n
	return s.memory.Buffer(s.position-n, n), nil
}

type pipeSource struct {
	reader io.Reader
	// largest is the most bytes that really came in one piece.
	largest int
}

// take grows its buffer as the bytes come, so a declared size alone allocates little.
func (s *pipeSource) take(n int) (*memory.Buffer, error) {
	const firstBytes = 1 << 20
	var data []byte
	for len(data) < n {
		grown := make([]byte, min(n, max(firstBytes, 2*s.largest, 2*len(data))))
		copy(grown, data)
		got, err := io.ReadFull(s.reader, grown[len(data):])
		data = grown[:len(data)+got]
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	s.largest = max(s.largest, len(data))
	return memory.NewBufferBytes(data), nil
}
