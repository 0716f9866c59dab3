package arrowio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio/internal/ipcread"
	"github.com/draftgate/draftgate/arrowio/internal/jsonl"
	"github.com/draftgate/draftgate/arrowio/internal/mapped"
)

// ErrTruncated is wrapped by the error for input that is cut short. [Open]
// refuses a file without its footer; [NewReader] gives its whole batches first.
var ErrTruncated = ipcread.ErrTruncated

// Limits bound what a reader accepts. A zero field means its default.
type Limits struct {
	// BatchBytes is the largest record batch, before and after decompression, and
	// the most that a stream's dictionaries hold together. The default is 4 GiB.
	BatchBytes int64
	// BatchRows is the most rounds in one record batch. The default is 1,048,576.
	BatchRows int
}

func (l Limits) withDefaults() ipcread.Limits {
	limits := ipcread.Limits{Bytes: 4 << 30, Rows: 1 << 20, Lists: listLimitsByName}
	if l.BatchBytes > 0 {
		limits.Bytes = int(min(l.BatchBytes, 1<<40))
	}
	if l.BatchRows > 0 {
		limits.Rows = l.BatchRows
	}
	return limits
}

// records is one form of input.
type records interface {
	Schema() *arrow.Schema
	Next() (arrow.Record, error)
	Position() int
}

// Reader reads record batches from an Arrow IPC file or stream, or from JSON
// Lines. Next is for one goroutine at a time; the other methods are for any.
//
// In a compressed batch, a list that is past its limit, such as [kernels.MaxTextTokens],
// is not decompressed whole. The record holds enough of it for a [Decoder] to refuse that row.
type Reader struct {
	records records
	mapped  bool
	// prefix names the file in errors.
	prefix      string
	done, total atomic.Int64
	// interrupt ends a read that is waiting on a pipe, and release frees a mapping.
	interrupt, release func() error

	mu     sync.Mutex
	err    error
	closed atomic.Bool
}

// Open reads a file, whose form it tells by content. A regular file is mapped,
// and must not change until Close and the release of its last record. A pipe is read as by [NewReader].
func Open(path string, limits Limits) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{prefix: path + ": "}
	err = r.open(file, limits.withDefaults())
	if err != nil || r.interrupt == nil {
		_ = file.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("%s%w", r.prefix, err)
	}
	return r, nil
}

func (r *Reader) open(file *os.File, limits ipcread.Limits) error {
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("it is a folder, expected a file")
	case !info.Mode().IsRegular() || info.Size() == 0:
		r.interrupt = file.Close
		r.records, err = openPipe(bufio.NewReader(file), limits)
		return err
	}
	mapping, err := mapped.Map(file, info.Size())
	if err != nil {
		return err
	}
	r.records, err = openMemory(mapping, limits)
	if err != nil {
		return errors.Join(err, mapping.Close())
	}
	_, isJSON := r.records.(*jsonl.Reader)
	r.mapped = !isJSON
	r.release = mapping.Close
	r.total.Store(info.Size())
	return nil
}

func openMemory(m ipcread.Memory, limits ipcread.Limits) (records, error) {
	form, err := sniff(bufio.NewReader(bytes.NewReader(m.Bytes())))
	switch {
	case err != nil:
		return nil, err
	case form == jsonForm:
		return jsonl.NewFile(m.Bytes(), jsonOptions(limits))
	case form == streamForm:
		return ipcread.NewStream(m, limits)
	}
	return ipcread.NewFile(m, limits)
}

// NewReader reads the same forms as [Open], and hands over each batch, or each
// JSON line, as soon as it is whole. It waits for the schema or the first line.
// Closing the Reader does not close r.
func NewReader(r io.Reader, limits Limits) (*Reader, error) {
	records, err := openPipe(bufio.NewReader(r), limits.withDefaults())
	if err != nil {
		return nil, err
	}
	return &Reader{records: records}, nil
}

func openPipe(r *bufio.Reader, limits ipcread.Limits) (records, error) {
	form, err := sniff(r)
	switch {
	case err != nil:
		return nil, err
	case form == jsonForm:
		return jsonl.NewPipe(r, jsonOptions(limits))
	case form == streamForm || startsWith(r, ipcread.StreamingMagic):
		return ipcread.NewPipe(r, limits)
	}
	whole, err := io.ReadAll(io.LimitReader(r, int64(limits.Bytes)+1))
	if err != nil {
		return nil, err
	}
	if len(whole) > limits.Bytes {
		return nil, fmt.Errorf("this Arrow file can only be read from its end, and is over the limit on batch bytes, %d: "+
			"give its path, or write the stream form", limits.Bytes)
	}
	return ipcread.NewFile(ipcread.Heap(whole), limits)
}

// Schema returns the schema of the records. JSON Lines from a pipe are the one
// case in which later records may have more columns, which a [Decoder] follows.
func (r *Reader) Schema() *arrow.Schema { return r.records.Schema() }

// Next returns the next record, which the caller releases, or io.EOF at a clean end. Every error is final.
func (r *Reader) Next() (arrow.Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed.Load() {
		return nil, os.ErrClosed
	}
	if r.err != nil {
		return nil, r.err
	}
	record, err := r.records.Next()
	r.done.Store(int64(r.records.Position()))
	if errors.Is(err, io.EOF) {
		r.err = io.EOF
		r.done.Store(max(r.done.Load(), r.total.Load()))
	} else if err != nil {
		r.err = fmt.Errorf("%s%w", r.prefix, err)
	}
	return record, r.err
}

// Progress returns the bytes read, and the size of the input or 0 if that is unknown.
func (r *Reader) Progress() (done, total int64) { return r.done.Load(), r.total.Load() }

// Mapped reports whether the input is an Arrow file mapped into memory. Its uncompressed batches are views of it.
func (r *Reader) Mapped() bool { return r.mapped }

// Close ends reading. Records stay valid until they are released.
func (r *Reader) Close() error {
	switch {
	case r.closed.Swap(true):
	case r.interrupt != nil:
		return r.interrupt()
	case r.release != nil:
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.release()
	}
	return nil
}

// MessageReader is the reader of [Open], fed one IPC message at a time, as a
// Flight server gets them. It holds nothing that needs closing, and is not safe for concurrent use.
type MessageReader struct{ messages *ipcread.Messages }

// NewMessageReader returns a reader that expects a schema message first.
func NewMessageReader(limits Limits) *MessageReader {
	return &MessageReader{ipcread.NewMessages(limits.withDefaults())}
}

// Read returns the record of a message, or nil for a schema, dictionary or
// empty message. The header is the flatbuffer alone, and is not kept. The body
// may be nil or unaligned; a record retains it, and the caller keeps its own reference.
func (m *MessageReader) Read(header []byte, body *memory.Buffer) (arrow.Record, error) {
	return m.messages.Read(header, body)
}

// Schema returns the stream's schema, or nil before its message.
func (m *MessageReader) Schema() *arrow.Schema { return m.messages.Schema() }
