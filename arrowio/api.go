package arrowio

import (
	"errors"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/kernels"
)

// Update holds the settings, prompt and appended tokens of one row. It owns its memory.
type Update struct{}

// Apply changes the settings, then the prompt, then appends the tokens.
func (u *Update) Apply(r *kernels.Request) { panic(errors.ErrUnsupported) }

// DecodeOptions are the optional parts of a [Decoder].
type DecodeOptions struct {
	// Regions resolves the *_ref columns. Without it, a reference fails its round.
	Regions Regions
	// Warn receives one message that names the unknown columns, if there are any.
	Warn func(message string)
	// Ignore lists further known columns, which are neither read nor warned about.
	Ignore []string
}

// Decoder turns the records of one schema into entries.
type Decoder struct{}

// NewDecoder finds the columns of the streams in a schema.
func NewDecoder(schema *arrow.Schema, streams Stream, options DecodeOptions) (*Decoder, error) {
	return nil, errors.ErrUnsupported
}

// Streams returns the streams that were asked for, less Masks if that was AllStreams and there is no mask column.
func (d *Decoder) Streams() Stream { return 0 }

// IDType returns how verdicts spell this stream's request ids.
func (d *Decoder) IDType() IDType { return TextID }

// Decode returns an entry for each row, and retains the record. It is safe for concurrent use.
func (d *Decoder) Decode(record arrow.Record) (*Batch, error) { return nil, errors.ErrUnsupported }

// Batch holds the entries of one record.
type Batch struct {
	Entries []Entry
	// Bytes is the memory that the batch keeps alive.
	Bytes int64
}

// Release gives back the record and the regions. Neither the batch nor its entries may be used afterwards.
func (b *Batch) Release() {}

// VerdictSchema returns the schema of the verdict stream.
func VerdictSchema(id IDType) *arrow.Schema { panic(errors.ErrUnsupported) }

// EncodeVerdicts copies verdicts into a record, which the caller releases.
func EncodeVerdicts(mem memory.Allocator, id IDType, verdicts []Verdict) arrow.Record {
	panic(errors.ErrUnsupported)
}

// DecodeVerdicts copies the verdicts out of a record.
func DecodeVerdicts(record arrow.Record) ([]Verdict, error) { return nil, errors.ErrUnsupported }

// AppendJSON appends the verdict as one JSON object, without a line end.
func (v *Verdict) AppendJSON(dst []byte, id IDType) []byte { panic(errors.ErrUnsupported) }

// Limits bound what a reader accepts. A zero field means its default.
type Limits struct {
	// BatchBytes is the largest record batch, before and after decompression.
	BatchBytes int64
}

// Reader reads record batches from an Arrow IPC file or stream, or from JSON Lines.
type Reader struct{}

// Open reads a file, whose form it tells by content.
func Open(path string, limits Limits) (*Reader, error) { return nil, errors.ErrUnsupported }

// NewReader reads the same forms as [Open] from a stream.
func NewReader(r io.Reader, limits Limits) (*Reader, error) { return nil, errors.ErrUnsupported }

// Schema returns the schema of every record.
func (r *Reader) Schema() *arrow.Schema { return nil }

// Next returns the next record, which the caller releases, or io.EOF at a clean end.
func (r *Reader) Next() (arrow.Record, error) { return nil, errors.ErrUnsupported }

// Progress returns the bytes read and the size of the input, which is 0 if unknown.
func (r *Reader) Progress() (done, total int64) { return 0, 0 }

// Mapped reports whether records are views of a mapped file.
func (r *Reader) Mapped() bool { return false }

// Close ends reading. Records stay valid until they are released.
func (r *Reader) Close() error { return nil }

// MessageReader is the checked reader, fed one IPC message at a time.
type MessageReader struct{}

// NewMessageReader returns a reader that expects a schema message first.
func NewMessageReader(limits Limits) *MessageReader { return nil }

// Read returns the record of a message, or nil for a schema, dictionary or empty message.
func (m *MessageReader) Read(header []byte, body *memory.Buffer) (arrow.Record, error) {
	return nil, errors.ErrUnsupported
}

// Schema returns the stream's schema, or nil before its message.
func (m *MessageReader) Schema() *arrow.Schema { return nil }

// FileWriter writes an Arrow IPC file, whole or not at all.
type FileWriter struct{}

// Create starts a file that appears at path on Commit.
func Create(path string, schema *arrow.Schema) (*FileWriter, error) {
	return nil, errors.ErrUnsupported
}

// Write appends a record.
func (w *FileWriter) Write(record arrow.Record) error { return errors.ErrUnsupported }

// Commit finishes the file and gives it its name.
func (w *FileWriter) Commit() error { return errors.ErrUnsupported }

// Abort removes the unfinished file. After Commit it does nothing.
func (w *FileWriter) Abort() {}
