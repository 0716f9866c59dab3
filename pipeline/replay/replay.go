// Package replay runs a recording through a stage of its own. The verdicts come
// in the order of the drafts, and depend on the recording and the seeds alone:
// not on devices, threads, timing, or the order of one file relative to another.
package replay

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
)

// readAhead keeps the devices busy. More would only grow the heap.
const readAhead = 16 * config.MiB

// Replay is an opened recording and the stage that will verify it.
type Replay struct {
	// sources has the drafts first.
	sources []*source
	stage   *pipeline.Stage
	session *pipeline.Session
	// predatesRanks is set for a folder that was recorded before verdicts had ranks.
	predatesRanks bool
	// ran is set once Run has taken over the sources.
	ran         bool
	read, total atomic.Int64
}

// Summary sums up a replay.
type Summary struct {
	pipeline.Stats
	// Bytes is how much input was read, and Elapsed how long the replay took.
	Bytes   int64
	Elapsed time.Duration
}

// Failed returns the number of rounds that failed.
func (s *Summary) Failed() (rounds uint64) {
	for _, count := range s.Errors {
		rounds += count
	}
	return rounds
}

// Open checks the recording's columns and opens the devices. The configuration's
// join and idle timeouts do not apply. The caller closes the replay.
func Open(in Input, cfg config.Config, options ...pipeline.Option) (_ *Replay, err error) {
	r := new(Replay)
	r.sources, err = in.sources()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = r.Close() // The first error says more.
		}
	}()
	cfg.Timeouts.Join = 0
	cfg.Timeouts.Idle = 0
	cfg.Limits.BytesInFlight = min(cfg.Limits.BytesInFlight, readAhead)
	r.stage, err = pipeline.New(cfg, options...)
	if err != nil {
		return nil, err
	}
	var streams arrowio.Stream
	for _, s := range r.sources {
		if err := s.open(in, arrowio.Limits{BatchBytes: int64(cfg.Limits.BatchBytes)}); err != nil {
			return nil, err
		}
		streams |= s.stream
	}
	r.session, err = r.stage.Open(context.Background(), pipeline.SessionOptions{Separate: streams &^ arrowio.Drafts, Elastic: true})
	if err != nil {
		return nil, err
	}
	for _, s := range r.sources {
		if err := r.session.Expect(s.stream, s.reader.Schema()); err != nil {
			return nil, s.blame(err)
		}
	}
	version, _ := arrowio.RecordingVersion(r.sources[0].reader.Schema()) // Expect has checked it.
	r.predatesRanks = in.isFolder() && version < 2
	return r, nil
}

// IDType returns how the verdicts spell request_id.
func (r *Replay) IDType() arrowio.IDType { return r.session.IDType() }

// Files returns the paths that the replay reads.
func (r *Replay) Files() (paths []string) {
	for _, s := range r.sources {
		paths = append(paths, s.path)
	}
	return paths
}

// Progress returns the bytes read so far and the size of the input, which is 0 if unknown. It may be called during Run.
func (r *Replay) Progress() (read, total int64) { return r.read.Load(), r.total.Load() }

// Run yields the verdicts of each drafts batch as soon as they are known, and
// can be called once. A damaged file may be found after some were yielded.
func (r *Replay) Run(ctx context.Context, yield func(pipeline.Answer) error) (Summary, error) {
	if r.ran {
		return Summary{}, errors.New("the replay has run already")
	}
	r.ran = true
	start := time.Now()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	fed := make(chan error, 1)
	go func() {
		err := r.feed(ctx)
		r.closeSources()
		if err != nil && len(r.sources) > 1 {
			stop(err) // The rounds that wait would fail for a fault that is not theirs.
		}
		r.session.End(arrowio.Drafts)
		fed <- err
	}()
	err := r.yieldAll(ctx, yield)
	if err == nil {
		select {
		case err = <-fed:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		return Summary{}, err
	}
	return Summary{Stats: r.stage.Stats(), Bytes: r.read.Load(), Elapsed: time.Since(start)}, nil
}

func (r *Replay) yieldAll(ctx context.Context, yield func(pipeline.Answer) error) error {
	for ctx.Err() == nil {
		answer, err := r.session.NextAnswer(ctx)
		if errors.Is(err, io.EOF) && ctx.Err() == nil {
			return nil
		}
		if err == nil {
			r.dropLaterColumns(answer.Verdicts)
			err = yield(answer)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// dropLaterColumns lets an older recording give the very verdicts that were saved beside it, byte for byte.
// Only a request with logprob_token_ids, which no such recording had, keeps its ranks.
func (r *Replay) dropLaterColumns(verdicts []arrowio.Verdict) {
	if !r.predatesRanks {
		return
	}
	for i := range verdicts {
		if len(verdicts[i].ChosenLogprobs) == 0 {
			verdicts[i].Ranks = nil
		}
	}
}

// feed reads every file to its end, so that damage is found wherever it lies.
func (r *Replay) feed(ctx context.Context) error {
	for s := r.nextSource(); s != nil; s = r.nextSource() {
		record, err := s.next()
		r.noteProgress()
		if err != nil {
			return err
		}
		if s.ended {
			r.session.End(s.stream)
			continue
		}
		err = r.session.Put(ctx, s.stream, record)
		record.Release()
		if err != nil {
			return s.blame(err)
		}
	}
	return nil
}

// nextSource prefers what a round lacks, and masks to targets: a round that lacks its mask has all else.
func (r *Replay) nextSource() (next *source) {
	lacking := r.session.Lacking()
	for _, s := range r.sources {
		if !s.ended && (next == nil || lacking&s.stream != 0) {
			next = s
		}
	}
	return next
}

func (r *Replay) noteProgress() {
	var read, total int64
	sized := true
	for _, s := range r.sources {
		done, size := s.reader.Progress()
		read += done
		total += size
		sized = sized && size > 0
	}
	r.read.Store(read)
	if sized {
		r.total.Store(total)
	}
}

func (r *Replay) closeSources() {
	for _, s := range r.sources {
		s.close()
	}
}

// Close frees the stage and the files. After a Run that was cut short, a read
// of standard input may go on until that has data or ends.
func (r *Replay) Close() (err error) {
	if r.session != nil {
		r.session.Close()
	}
	if r.stage != nil {
		err = r.stage.Close()
	}
	if !r.ran {
		r.ran = true
		r.closeSources()
	}
	return err
}
