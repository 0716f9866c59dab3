package pipeline

import (
	"fmt"
	"slices"
	"sync"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// recording is the folder that a stage saves its rounds in. If that fails, the stage goes on without it.
type recording struct {
	folder  string
	writer  *arrowio.Recorder
	err     error
	closing sync.Once
}

// startRecording returns nil if there is nothing to record.
func (s *Stage) startRecording() (record func([]arrowio.Entry), err error) {
	r := &s.recording
	if r.folder == "" {
		return nil, nil
	}
	r.writer, err = arrowio.NewRecorder(r.folder)
	if err != nil {
		return nil, err
	}
	return func(entries []arrowio.Entry) {
		if r.err != nil {
			return
		}
		r.err = r.writer.Write(entries, s.fetch)
		if r.err != nil {
			s.log.Error().Err(r.err).Msg("recording has stopped, and rounds are still verified")
		}
	}, nil
}

func (s *Stage) fetch(row kernels.Row) (kernels.Row, error) {
	i := slices.IndexFunc(s.devices, func(d *device.Device) bool { return d.Info().Name == row.Device() })
	if i < 0 {
		return row, fmt.Errorf("a row lies in the memory of %.40q, which is no device of this stage", row.Device())
	}
	return s.devices[i].Fetch(row)
}

func (r *recording) close() (err error) {
	if r.writer != nil {
		r.closing.Do(func() { err = r.writer.Close() })
	}
	return err
}
