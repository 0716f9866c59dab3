package ipcread

import (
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

// inflater decompresses bodies, and keeps each codec's memory between them.
type inflater struct {
	lz4  *lz4.Reader
	zstd *zstd.Decoder
}

// inflate returns the plain body, and points the buffers into it.
func (f *inflater) inflate(codec int, body []byte, buffers []extent, limit int) ([]byte, error) {
	const alignment = 8
	places, total := make([]extent, len(buffers)), 0
	for i, b := range buffers {
		size, err := plainSize(codec, body[b.offset:][:b.length])
		if err != nil {
			return nil, fmt.Errorf("compressed buffer %d %w", i, err)
		}
		if size > limit-total {
			return nil, fmt.Errorf("a batch declares at least %d bytes after decompression, and the limit on batch bytes is %d", total+size, limit)
		}
		places[i] = extent{total, size}
		total += (size + alignment - 1) &^ (alignment - 1)
	}
	plain := make([]byte, total)
	for i, place := range places {
		end := place.offset + place.length
		if err := f.buffer(codec, plain[place.offset:end:end], body[buffers[i].offset:][:buffers[i].length]); err != nil {
			// The cause is not wrapped, as an io.EOF in it would read as the end of the stream.
			return nil, fmt.Errorf("compressed buffer %d is damaged: %s", i, err.Error())
		}
	}
	copy(buffers, places)
	return plain, nil
}

func plainSize(codec int, buffer []byte) (int, error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	if len(buffer) < sizePrefix {
		return 0, errors.New("is too short to hold its size")
	}
	size, packed := int(binary.LittleEndian.Uint64(buffer)), len(buffer)-sizePrefix
	switch {
	case size == storedPlain:
		return packed, nil
	case size < 0 || size > packed*bestRatio[codec]:
		return 0, fmt.Errorf("declares %d bytes, which its %d cannot hold", size, packed)
	}
	return size, nil
}

var errWrongSize = errors.New("it does not have its declared size")

func (f *inflater) buffer(codec int, plain, buffer []byte) error {
	switch {
	case len(plain) == 0:
		return nil
	case int(binary.LittleEndian.Uint64(buffer)) == storedPlain:
		copy(plain, buffer[sizePrefix:])
		return nil
	case codec == codecLZ4:
		return f.readLZ4(plain, buffer[sizePrefix:])
	}
	return f.readZstd(plain, buffer[sizePrefix:])
}

func (f *inflater) readLZ4(plain, packed []byte) error {
	if f.lz4 == nil {
		f.lz4 = lz4.NewReader(nil)
	}
	f.lz4.Reset(bytes.NewReader(packed))
	defer f.lz4.Reset(nil)
	if _, err := io.ReadFull(f.lz4, plain); err != nil {
		return err
	}
	// Reading on to the end of the frame also tests its checksum.
	if n, err := f.lz4.Read(make([]byte, 1)); n > 0 || err == nil {
		return errWrongSize
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (f *inflater) readZstd(plain, packed []byte) (err error) {
	if f.zstd == nil {
		// With a concurrency of 1 it starts no goroutine, and so needs no closing.
		if f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)); err != nil {
			return err
		}
	}
	out, err := f.zstd.DecodeAll(packed, plain[:0])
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
