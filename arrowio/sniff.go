package arrowio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/draftgate/draftgate/arrowio/internal/ipcread"
	"github.com/draftgate/draftgate/arrowio/internal/jsonl"
)

type form uint8

const (
	fileForm form = iota
	streamForm
	jsonForm
)

const (
	expectedForms = "expected Arrow IPC or JSON Lines"
	fromNumPy     = "put the arrays in the columns of a pyarrow table, and save that with pyarrow.feather.write_feather"
)

// strangers are the forms that people bring by mistake, by their first bytes.
var strangers = []struct{ magic, name, advice string }{
	{"PAR1", "a Parquet file", "convert it with pyarrow.feather.write_feather(pyarrow.parquet.read_table(IN), OUT)"},
	{"\x93NUMPY", "a NumPy array file", fromNumPy},
	{"PK\x03\x04", "a zip archive, such as NumPy's .npz or PyTorch's .pt", fromNumPy},
	{"FEA1", "a Feather version 1 file", "save it again with pyarrow.feather.write_feather, which writes version 2"},
	{"\x1f\x8b", "compressed with gzip", "decompress it first"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd", "decompress it first"},
	{"\xff\xfe", "UTF-16 text", "save it as UTF-8"},
	{"\xfe\xff", "UTF-16 text", "save it as UTF-8"},
	{"version https://git-lfs", "a Git LFS pointer", "fetch the file with git lfs pull"},
}

// startsWith waits for no more bytes than it needs to tell, as a pipe may pause after a short first line.
func startsWith(r *bufio.Reader, magic string) bool {
	for n := 1; n <= len(magic); n++ {
		if head, _ := r.Peek(n); string(head) != magic[:n] {
			return false
		}
	}
	return true
}

// sniff tells the form of the input, and consumes none of it.
func sniff(r *bufio.Reader) (form, error) {
	_, err := r.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		return 0, errors.New("the input is empty, " + expectedForms)
	case err != nil:
		return 0, err
	case startsWith(r, ipcread.Magic):
		return fileForm, nil
	case startsWith(r, ipcread.Continuation):
		return streamForm, nil
	}
	for _, s := range strangers {
		if startsWith(r, s.magic) {
			return 0, fmt.Errorf("the input is %s, %s: %s", s.name, expectedForms, s.advice)
		}
	}
	start := 0
	if startsWith(r, jsonl.ByteOrderMark) {
		start = len(jsonl.ByteOrderMark)
	}
	for n := start + 1; ; n++ {
		head, _ := r.Peek(n)
		if len(head) < n || head[n-1] == '{' {
			return jsonForm, nil
		}
		if len(bytes.TrimSpace(head[n-1:])) > 0 {
			head, _ = r.Peek(r.Buffered())
			return 0, nameUnknown(head[n-1:])
		}
	}
}

func nameUnknown(head []byte) error {
	line, _, _ := bytes.Cut(head, []byte("\n"))
	binary := bytes.ContainsFunc(line, func(c rune) bool { return c < ' ' && c != '\t' && c != '\r' })
	switch {
	case bytes.HasPrefix([]byte(ipcread.Magic), head) || bytes.HasPrefix([]byte(ipcread.Continuation), head):
		return fmt.Errorf("%w: it ends after %d bytes", ErrTruncated, len(head))
	case !binary && head[0] == '[':
		return errors.New("the input is a JSON array, " + expectedForms + ": write one object a line, as jq -c '.[]' does")
	case !binary && bytes.ContainsAny(line, ",;\t"):
		return errors.New("the input looks like CSV, " + expectedForms +
			": CSV cannot hold lists, so load it with pandas, parse the list columns, and save it with DataFrame.to_feather")
	}
	return fmt.Errorf("the input starts with %q, %s", head[:min(len(head), 16)], expectedForms)
}
