package main

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/pipeline"
)

// sink takes a replay's verdicts. Abort does nothing after commit.
type sink interface {
	write(pipeline.Answer) error
	commit() error
	abort()
}

func (a *app) verdictSink(f runFlags, id arrowio.IDType, streaming bool) (sink, error) {
	if f.out != "" {
		file, err := arrowio.Create(f.out, arrowio.VerdictSchema(id))
		return fileSink{file, id}, err
	}
	s := &textSink{out: a.stdout, streaming: streaming}
	if f.json {
		s.format = func(dst []byte, v *arrowio.Verdict, _ int32) []byte { return append(v.AppendJSON(dst, id), '\n') }
		return s, nil
	}
	words, err := readTokenTexts(f.input.Path)
	s.format = (&verdictTable{words: words}).appendRow
	return s, err
}

type fileSink struct {
	file *arrowio.FileWriter
	id   arrowio.IDType
}

func (s fileSink) write(answer pipeline.Answer) error {
	record := arrowio.EncodeVerdicts(memory.DefaultAllocator, s.id, answer.Verdicts)
	defer record.Release()
	return s.file.Write(record)
}

func (s fileSink) commit() error { return s.file.Commit() }
func (s fileSink) abort()        { s.file.Abort() }

// heldInMemory is how much text waits for the end of a replay before it moves to a temporary file.
const heldInMemory = 8 << 20

// textSink prints nothing until the whole input has been read without a fault, unless it is streaming.
type textSink struct {
	out       io.Writer
	format    func(dst []byte, v *arrowio.Verdict, drafts int32) []byte
	streaming bool
	text      []byte
	spool     *os.File
}

func (s *textSink) write(answer pipeline.Answer) (err error) {
	for i := range answer.Verdicts {
		s.text = s.format(s.text, &answer.Verdicts[i], answer.Drafts[i])
	}
	to := s.out
	if !s.streaming {
		if len(s.text) < heldInMemory {
			return nil
		}
		to, err = s.spoolFile()
		if err != nil {
			return fmt.Errorf("holding back the output, which --out would not need: %w", err)
		}
	}
	_, err = to.Write(s.text)
	s.text = s.text[:0]
	return err
}

// spoolFile returns a file that has no name, so that not even a kill leaves it behind.
func (s *textSink) spoolFile() (*os.File, error) {
	if s.spool != nil {
		return s.spool, nil
	}
	file, err := os.CreateTemp("", "draftgate-")
	if err != nil {
		return nil, err
	}
	s.spool = file
	return file, os.Remove(file.Name())
}

func (s *textSink) commit() error {
	var text io.Reader = bytes.NewReader(s.text)
	if s.spool != nil {
		if _, err := s.spool.Seek(0, io.SeekStart); err != nil {
			return err
		}
		text = io.MultiReader(s.spool, text)
	}
	_, err := io.Copy(s.out, text)
	return err
}

func (s *textSink) abort() {
	if s.spool != nil {
		s.spool.Close()
	}
}
