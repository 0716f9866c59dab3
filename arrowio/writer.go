package arrowio

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"
)

// FileWriter writes an Arrow IPC file, whole or not at all. Until Commit the
// data lies, without a footer, in a hidden file beside its path. It is not safe for concurrent use.
type FileWriter struct {
	path   string
	file   *os.File
	output *countingWriter
	ipc    *ipc.FileWriter
	// err is final: a file that missed a record is never committed.
	err error
}

// Create starts a file that replaces whatever regular file is at path on Commit.
func Create(path string, schema *arrow.Schema) (*FileWriter, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := os.Lstat(path)
	if err == nil && !old.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot write %s: it is not a regular file", path)
	}
	// os.CreateTemp would make the result private, whatever the umask.
	hidden := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%.50s.%.8s.partial", filepath.Base(path), rand.Text()))
	w := &FileWriter{path: path}
	w.file, err = os.OpenFile(hidden, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, w.fail(err)
	}
	w.output = &countingWriter{buffer: bufio.NewWriterSize(w.file, 64<<10)}
	w.ipc, err = ipc.NewFileWriter(w.output, ipc.WithSchema(schema))
	if err == nil && old != nil {
		err = w.file.Chmod(old.Mode().Perm())
	}
	if err != nil {
		w.Abort()
		return nil, w.fail(err)
	}
	return w, nil
}

// fail names the file that was asked for, and not the hidden one.
func (w *FileWriter) fail(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	w.err = fmt.Errorf("cannot write %s: %w", w.path, err)
	return w.err
}

// Write appends a record. After an error, Commit fails too.
func (w *FileWriter) Write(record arrow.Record) error {
	if w.err != nil {
		return w.err
	}
	if err := w.ipc.Write(record); err != nil {
		return w.fail(err)
	}
	return nil
}

// Commit writes the footer, syncs the file and gives it its name. If that fails, nothing is left behind.
func (w *FileWriter) Commit() error {
	defer w.Abort()
	if w.err != nil {
		return w.err
	}
	rename := func() error { return os.Rename(w.file.Name(), w.path) }
	for _, step := range []func() error{w.ipc.Close, w.output.buffer.Flush, w.file.Sync, w.file.Close, rename} {
		if err := step(); err != nil {
			return w.fail(err)
		}
	}
	w.file = nil
	// Syncing the folder makes the name last through a power cut. Not every file system can, and the file is whole either way.
	if folder, err := os.Open(filepath.Dir(w.path)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	return nil
}

// Abort removes the unfinished file. After Commit it does nothing.
func (w *FileWriter) Abort() {
	if w.file != nil {
		_ = w.file.Close()
		_ = os.Remove(w.file.Name())
		w.file = nil
	}
	if w.err == nil {
		_ = w.fail(os.ErrClosed)
	}
}

// countingWriter answers the only seek that Arrow's writer makes, which asks for the position, without a flush.
type countingWriter struct {
	buffer  *bufio.Writer
	written int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.buffer.Write(p)
	c.written += int64(n)
	return n, err
}

func (c *countingWriter) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekCurrent {
		return 0, errors.ErrUnsupported
	}
	return c.written, nil
}
