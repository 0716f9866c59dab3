// Package jsonl turns JSON Lines into Arrow records, so that typed cases take the same path as recordings.
package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// ByteOrderMark may begin the input.
const ByteOrderMark = "\xef\xbb\xbf"

const (
	// maxLineBytes is low beside the limit on batches, as a parsed line takes some twenty times its size.
	maxLineBytes = 64 << 20
	// A file's lines are gathered into records up to these sizes.
	batchLines = 64
	batchBytes = 4 << 20
)

// Options say how lines become records.
type Options struct {
	// Types gives the type of each known key, by its name in lower case.
	Types                 map[string]arrow.DataType
	BatchBytes, BatchRows int
}

// Reader reads JSON Lines.
type Reader struct {
	options        Options
	input          *bufio.Reader
	line, position int
	columns        columns
	// first is the schema that was announced, and schema the latest.
	first, schema *arrow.Schema
	// pipe makes each line a record, and ahead is a line that was read to find the schema.
	pipe  bool
	ahead []member
}

// NewFile reads all the lines once to find their keys, and so reports a syntax error before any record.
func NewFile(data []byte, options Options) (*Reader, error) {
	r := &Reader{options: options, input: bufio.NewReader(bytes.NewReader(data)), columns: columns{types: options.Types}}
	for {
		members, err := r.readLine()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if _, err := r.columns.learn(members, true); err != nil {
			return nil, r.blame(err)
		}
	}
	r.input.Reset(bytes.NewReader(data))
	r.line, r.position = 0, 0
	return r.start()
}

// NewPipe waits for the first line only. A key that first appears later adds a column to the records from there on.
func NewPipe(input *bufio.Reader, options Options) (*Reader, error) {
	r := &Reader{options: options, input: input, columns: columns{types: options.Types}, pipe: true}
	var err error
	r.ahead, err = r.readLine()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if _, err := r.columns.learn(r.ahead, true); err != nil {
		return nil, r.blame(err)
	}
	return r.start()
}

func (r *Reader) start() (*Reader, error) {
	if len(r.columns.fields) == 0 {
		return nil, errors.New("the input holds no rounds, expected one JSON object a line, with a key for each column")
	}
	r.first = r.columns.schema(r.pipe)
	r.schema = r.first
	return r, nil
}

// Schema returns the schema of the first record.
func (r *Reader) Schema() *arrow.Schema { return r.first }

// Position returns the bytes read so far.
func (r *Reader) Position() int { return r.position }

func (r *Reader) blame(err error) error { return fmt.Errorf("line %d: %w", r.line, err) }

// readLine parses the next line that is not blank.
func (r *Reader) readLine() ([]member, error) {
	if members := r.ahead; members != nil {
		r.ahead = nil
		return members, nil
	}
	for {
		r.line++
		line, err := r.readText()
		if err != nil {
			return nil, err
		}
		// Any line may have the mark, as files that each began with one may have been joined.
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(ByteOrderMark)))
		if len(line) == 0 {
			continue
		}
		members, err := parseLine(line)
		if err != nil {
			return nil, r.blame(err)
		}
		return members, nil
	}
}

func (r *Reader) readText() (line []byte, err error) {
	limit := min(maxLineBytes, r.options.BatchBytes)
	for {
		part, err := r.input.ReadSlice('\n')
		r.position += len(part)
		line = append(line, part...)
		switch {
		case len(line) > limit:
			return nil, r.blame(fmt.Errorf("it is over the limit of %d bytes: write large rounds as Arrow", limit))
		case errors.Is(err, io.EOF) && len(line) > 0:
			return line, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

// Next returns the next record, or io.EOF.
func (r *Reader) Next() (arrow.Record, error) {
	start := r.position
	members, err := r.readLine()
	if err != nil {
		return nil, err
	}
	grew, err := r.columns.learn(members, false)
	if err != nil {
		return nil, r.blame(err)
	}
	if grew {
		r.schema = r.columns.schema(r.pipe)
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, r.schema)
	defer builder.Release()
	for rows := 1; ; rows++ {
		if err := r.appendLine(builder, members, rows); err != nil {
			return nil, err
		}
		isFull := rows == min(batchLines, r.options.BatchRows) || r.position-start >= min(batchBytes, r.options.BatchBytes)
		if r.pipe || isFull {
			return builder.NewRecord(), nil
		}
		members, err = r.readLine()
		if errors.Is(err, io.EOF) {
			return builder.NewRecord(), nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (r *Reader) appendLine(builder *array.RecordBuilder, members []member, rows int) error {
	for _, m := range members {
		if err := appendValue(builder.Field(r.columns.index[m.key]), m.value); err != nil {
			return r.blame(fmt.Errorf("%s %w", m.key, err))
		}
	}
	for _, field := range builder.Fields() {
		if field.Len() < rows {
			field.AppendNull()
		}
	}
	return nil
}
