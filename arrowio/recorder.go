package arrowio

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/draftgate/draftgate/kernels"
)

// recordedBatchBytes is about the most that one batch of a recording holds.
const recordedBatchBytes = 32 << 20

// Recorder writes joined rounds to a folder as drafts.arrow, targets.arrow and
// masks.arrow. Until Close the files lack their footers, and so read as cut
// short; every whole batch of drafts has its targets and masks. It is not safe for concurrent use.
type Recorder struct {
	folder string
	// files are in the order in which they are written: the drafts last.
	files   []*recordedFile
	written bool
	// err is final: a recording that missed a round is never made whole.
	err error
}

type recordedFile struct {
	*encoder
	file   *os.File
	output *countingWriter
	ipc    *ipc.FileWriter
}

// NewRecorder starts a recording in a folder, which it makes if need be. It overwrites nothing.
func NewRecorder(folder string) (*Recorder, error) {
	r := &Recorder{folder: folder}
	err := os.MkdirAll(folder, 0o777)
	for _, stream := range [...]Stream{Targets, Masks, Drafts} {
		if err == nil {
			err = r.create(stream)
		}
	}
	if err == nil {
		return r, nil
	}
	r.remove()
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s holds a recording already, expected a new or empty folder", folder)
	}
	return nil, r.fail(err)
}

func (r *Recorder) remove() {
	for _, f := range r.files {
		_ = f.file.Close()
		_ = os.Remove(f.file.Name())
	}
	r.files = nil
}

func (r *Recorder) create(stream Stream) error {
	file, err := os.OpenFile(filepath.Join(r.folder, stream.String()+".arrow"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	f := &recordedFile{encoder: newEncoder(stream), file: file, output: &countingWriter{buffer: bufio.NewWriterSize(file, 64<<10)}}
	r.files = append(r.files, f)
	f.ipc, err = ipc.NewFileWriter(f.output, ipc.WithSchema(f.builder.Schema()))
	if err != nil {
		return err
	}
	return f.flush() // An empty batch gets the schema written.
}

func (f *recordedFile) flush() error {
	record := f.builder.NewRecord()
	defer record.Release()
	return cmp.Or(f.ipc.Write(record), f.output.buffer.Flush())
}

func (r *Recorder) fail(err error) error {
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("cannot record to %s: %w", r.folder, err)
	}
	return r.err
}

// Write saves entries that each hold all the parts of a round. Fetch copies a
// row in device memory to the host, and may be nil if there are none.
func (r *Recorder) Write(entries []Entry, fetch func(kernels.Row) (kernels.Row, error)) error {
	for len(entries) > 0 && r.err == nil {
		for bytes := 0; len(entries) > 0 && bytes < recordedBatchBytes; entries = entries[1:] {
			added, err := r.add(entries[0], fetch)
			if err != nil {
				return r.fail(err)
			}
			bytes += added
		}
		for _, f := range r.files {
			if err := f.flush(); err != nil {
				return r.fail(err)
			}
		}
	}
	return r.err
}

// add puts a round into each file's next batch, and returns about how many bytes it takes there.
func (r *Recorder) add(e Entry, fetch func(kernels.Row) (kernels.Row, error)) (bytes int, err error) {
	r.written = true
	for _, rows := range [...]*[]kernels.Row{&e.Parts.Logits, &e.Parts.Mask, &e.Parts.DraftProbs, &e.Parts.DraftLogits} {
		size, err := bringToHost(rows, fetch)
		if err != nil {
			return 0, err
		}
		bytes += size
	}
	for _, f := range r.files {
		f.add(&e)
	}
	if e.Update != nil {
		bytes += e.Update.listBytes
	}
	return bytes + len(e.State), nil
}

// bringToHost leaves the original slice as it is, and returns the bytes that the rows take in a recording.
func bringToHost(rows *[]kernels.Row, fetch func(kernels.Row) (kernels.Row, error)) (bytes int, err error) {
	*rows = append([]kernels.Row(nil), *rows...)
	for i, row := range *rows {
		bytes += 4 * row.Len()
		if row.Device() != "" {
			(*rows)[i], err = fetch(row)
			if err != nil {
				return 0, err
			}
		}
	}
	return bytes, nil
}

// Close makes the recording whole, unless a Write failed, whose error it then returns.
// A recording without a round is removed, so that its folder can be used again.
func (r *Recorder) Close() error {
	if !r.written {
		r.remove()
	}
	for _, f := range r.files {
		if r.err == nil {
			_ = r.fail(cmp.Or(f.ipc.Close(), f.output.buffer.Flush(), f.file.Sync()))
		}
		_ = r.fail(f.file.Close())
		f.builder.Release()
	}
	r.files = nil
	return r.err
}
