package replay

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio"
)

// Stdin is the path that stands for [Input.Stdin].
const Stdin = "-"

// Input names a recording: either Path, or Drafts and Targets and perhaps Masks.
type Input struct {
	// Path is one file with all the columns, or a folder with drafts.arrow, targets.arrow and perhaps masks.arrow.
	Path string
	// Drafts, Targets and Masks are the files of the three streams.
	Drafts, Targets, Masks string
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Salvage reads the whole batches of files that were cut short, which are otherwise an error.
	Salvage bool
}

// Check returns an error unless the paths name one recording. It opens nothing.
func (in Input) Check() error {
	separate := in.Drafts+in.Targets+in.Masks != ""
	fromStdin := 0
	for _, path := range []string{in.Drafts, in.Targets, in.Masks} {
		if path == Stdin {
			fromStdin++
		}
	}
	switch {
	case in.Path != "" && separate:
		return errors.New("give either one input or the files of drafts and targets, not both")
	case in.Path == "" && !separate:
		return errors.New("no input: give a file, a folder, - for standard input, or the files of drafts and targets")
	case separate && (in.Drafts == "" || in.Targets == ""):
		return errors.New("separate streams need both a file of drafts and a file of targets")
	case fromStdin > 1:
		return errors.New("only one stream can come from standard input")
	}
	return nil
}

func (in Input) isFolder() bool {
	if in.Path == "" || in.Path == Stdin {
		return false
	}
	info, err := os.Stat(in.Path)
	return err == nil && info.IsDir()
}

// source is the file of one stream.
type source struct {
	stream arrowio.Stream
	path   string
	reader *arrowio.Reader
	ended  bool
	// file is set for a salvage, which reads from the front.
	file    *os.File
	salvage bool
}

func (in Input) sources() ([]*source, error) {
	if err := in.Check(); err != nil {
		return nil, err
	}
	if in.isFolder() {
		return folderSources(in.Path)
	}
	if in.Path != "" {
		return []*source{{stream: arrowio.Drafts, path: in.Path}}, nil
	}
	sources := []*source{{stream: arrowio.Drafts, path: in.Drafts}, {stream: arrowio.Targets, path: in.Targets}}
	if in.Masks != "" {
		sources = append(sources, &source{stream: arrowio.Masks, path: in.Masks})
	}
	return sources, nil
}

var extensions = []string{"arrow", "arrows", "feather", "ipc", "jsonl", "parquet"}

// folderSources takes any usual extension and letter case, so that a file of masks is never passed over.
func folderSources(folder string) (sources []*source, err error) {
	files, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, stream := range [...]arrowio.Stream{arrowio.Drafts, arrowio.Targets, arrowio.Masks} {
		var found []string
		for _, file := range files {
			stem, extension, _ := strings.Cut(strings.ToLower(file.Name()), ".")
			if stem == stream.String() && slices.Contains(extensions, extension) {
				found = append(found, file.Name())
			}
		}
		switch {
		case len(found) == 1:
			sources = append(sources, &source{stream: stream, path: filepath.Join(folder, found[0])})
		case len(found) > 1:
			return nil, fmt.Errorf("%s holds %s, expected one file of %v", folder, strings.Join(found, " and "), stream)
		case stream != arrowio.Masks:
			return nil, fmt.Errorf(
				"%s holds no %v.arrow, expected a folder with drafts.arrow, targets.arrow and perhaps masks.arrow", folder, stream)
		}
	}
	return sources, nil
}

func (s *source) open(in Input, limits arrowio.Limits) (err error) {
	stdin := in.Stdin
	s.salvage = in.Salvage
	switch {
	case s.path != Stdin && s.salvage:
		s.file, err = os.Open(s.path)
		if err != nil {
			return err
		}
		s.reader, err = arrowio.NewReader(s.file, limits)
	case s.path != Stdin:
		s.reader, err = arrowio.Open(s.path, limits)
	case stdin == nil:
		err = errors.New("there is none to read")
	default:
		s.reader, err = arrowio.NewReader(stdin, limits)
	}
	return s.blame(err)
}

// next returns nil at the end of the file.
func (s *source) next() (arrow.Record, error) {
	record, err := s.reader.Next()
	isWhole := err == io.EOF //nolint:errorlint // A wrapped EOF is a cut file, not a clean end.
	s.ended = isWhole || (s.salvage && errors.Is(err, arrowio.ErrTruncated))
	if s.ended {
		return nil, nil
	}
	return record, s.blame(err)
}

// close can lose nothing, as nothing was written.
func (s *source) close() {
	if s.reader != nil {
		_ = s.reader.Close()
	}
	if s.file != nil {
		_ = s.file.Close()
	}
}

// blame puts the file's name before an error that lacks it.
func (s *source) blame(err error) error {
	switch {
	case err == nil:
		return nil
	case s.path == Stdin:
		return fmt.Errorf("standard input: %w", err)
	case strings.Contains(err.Error(), s.path+":"):
		return err
	}
	return fmt.Errorf("%s: %w", s.path, err)
}
