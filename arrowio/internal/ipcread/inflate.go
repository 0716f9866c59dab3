package ipcread

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	codecLZ4 = iota
	codecZstd
)

// bestRatio is more than each codec can compress by, so a larger declared size is refused before it is allocated.
var bestRatio = [...]int{codecLZ4: 256, codecZstd: 1 << 15}

// A compressed buffer starts with its plain size, or with storedPlain.
const (
	sizePrefix  = 8
	storedPlain = -1
)

// maxZstdWindow is the window of zstd's highest level. A frame that is read piece by piece takes this much memory.
const maxZstdWindow = 128 << 20

var errWrongSize = errors.New("it does not have its declared size")

// packed is one buffer of a compressed body.
type packed struct {
	codec int
	data  []byte
	// plainBytes is the size that the buffer declares.
	plainBytes int
	// isStored is set if the writer left the data as it was.
	isStored bool
}

func parsePacked(codec int, buffer []byte) (packed, error) {
	if len(buffer) == 0 {
		return packed{isStored: true}, nil
	}
	if len(buffer) < sizePrefix {
		return packed{}, errors.New("is too short to hold its size")
	}
	size := int(binary.LittleEndian.Uint64(buffer))
	data := buffer[sizePrefix:]
	switch {
	case size == 0:
		return packed{isStored: true}, nil
	case size == storedPlain:
		return packed{data: data, plainBytes: len(data), isStored: true}, nil
	case size < 0 || size > len(data)*bestRatio[codec]:
		return packed{}, fmt.Errorf("declares %d bytes, which its %d cannot hold", size, len(data))
	}
	return packed{codec: codec, data: data, plainBytes: size}, nil
}

// damaged does not wrap the cause, as an io.EOF in it would read as the end of the stream.
func damaged(cause error) error {
	return fmt.Errorf("a compressed buffer is damaged: %s", cause.Error())
}

// inflater decompresses buffers, and keeps each codec's memory between them.
type inflater struct {
	lz4  *lz4.Reader
	zstd *zstd.Decoder
}

// inflate returns a buffer's plain bytes, in memory of their own.
func (f *inflater) inflate(p packed) ([]byte, error) {
	plain := make([]byte, p.plainBytes)
	var err error
	switch {
	case p.isStored:
		copy(plain, p.data)
	case p.codec == codecLZ4:
		err = f.inflateLZ4(plain, p.data)
	default:
		err = f.inflateZstd(plain, p.data)
	}
	if err != nil {
		return nil, damaged(err)
	}
	return plain, nil
}

func (f *inflater) inflateLZ4(plain, data []byte) error {
	if f.lz4 == nil {
		f.lz4 = lz4.NewReader(nil)
	}
	f.lz4.Reset(bytes.NewReader(data))
	defer f.lz4.Reset(nil)
	if _, err := io.ReadFull(f.lz4, plain); err != nil {
		return err
	}
	return expectEOF(f.lz4)
}

// expectEOF reads on to the end of a frame, which also tests its checksum.
func expectEOF(frame io.Reader) error {
	n, err := frame.Read(make([]byte, 1))
	switch {
	case n > 0 || err == nil:
		return errWrongSize
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}

func (f *inflater) inflateZstd(plain, data []byte) error {
	if f.zstd == nil {
		// With a concurrency of 1 it starts no goroutine, and so needs no closing.
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return err
		}
		f.zstd = decoder
	}
	out, err := f.zstd.DecodeAll(data, plain[:0])
	if err != nil {
		return err
	}
	if len(out) != len(plain) {
		return errWrongSize
	}
	if &out[0] != &plain[0] {
		copy(plain, out)
	}
	return nil
}

// cursor goes forward through a buffer's plain bytes, and does not keep those that it has passed.
// After an error it gives zeros, so a caller looks once, at finish.
type cursor struct {
	plain    *bufio.Reader
	position int
	size     int
	err      error
}

func newCursor(p packed) *cursor {
	c := &cursor{size: p.plainBytes}
	var source io.Reader = bytes.NewReader(p.data)
	switch {
	case p.isStored:
	case p.codec == codecLZ4:
		source = lz4.NewReader(source)
	default:
		source, c.err = zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	}
	c.plain = bufio.NewReaderSize(source, 64<<10)
	return c
}

func (c *cursor) skipTo(position int) (ok bool) {
	if c.err == nil {
		_, c.err = c.plain.Discard(position - c.position)
		c.position = position
	}
	return c.err == nil
}

// read fills out with the bytes from a position on.
func (c *cursor) read(out []byte, position int) {
	if c.skipTo(position) {
		_, c.err = io.ReadFull(c.plain, out)
		c.position += len(out)
	}
}

// offset returns entry i of a buffer of list offsets, and stays before it: it ends one list and starts the next.
func (c *cursor) offset(i, width int) int {
	if !c.skipTo(i * width) {
		return 0
	}
	var entry []byte
	entry, c.err = c.plain.Peek(width)
	return (&flat{data: entry}).int(0, width)
}

// finish checks the rest of the buffer.
func (c *cursor) finish() error {
	if c.skipTo(c.size) {
		c.err = expectEOF(c.plain)
	}
	if c.err != nil {
		return damaged(c.err)
	}
	return nil
}
