package bench

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline"
)

// smallEntries is the length of a row in a small sparse round.
const smallEntries = 16

// stageSuite times what Arrow and the actors add, on rounds so small that little else takes time.
func (r *runner) stageSuite() error {
	dense, err := r.standard.chains(r.device, tempMode)
	if err != nil {
		return err
	}
	rounds := edited(r.standard.sparse(dense), func(_ int, round *kernels.Round) {
		round.Mask = nil
		for _, rows := range [...][]kernels.Row{round.Logits, round.DraftLogits} {
			for i := range rows {
				rows[i] = rows[i].Slice(0, smallEntries)
			}
		}
	})
	if err := sampleDrafts(r.device, rounds); err != nil {
		return err
	}
	stage, err := pipeline.New(config.Default(), pipeline.WithDevices(r.device))
	if err != nil {
		return err
	}
	for _, c := range []struct {
		name string
		run  func(string, *pipeline.Stage, []kernels.Round) error
	}{
		{"a lone sparse round", r.loneRound},
		{"sparse rounds of 16, streamed", r.streamedRounds},
		{"starting 10,000 requests", r.liveRequests},
	} {
		if err == nil && r.selects(c.name) {
			err = c.run(c.name, stage, rounds)
		}
	}
	return errors.Join(err, stage.Close())
}

// withoutFailures runs a pass, and fails if any of its rounds did.
func withoutFailures(stage *pipeline.Stage, calls int, run func() error) func() (workDone, error) {
	return func() (workDone, error) {
		before := stage.Stats()
		err := run()
		after := stage.Stats()
		if err == nil && len(after.Errors) > 0 {
			err = fmt.Errorf("rounds failed: %v", after.Errors)
		}
		return workDone{calls: calls, rounds: int(after.Rounds - before.Rounds), tokens: int(after.Emitted - before.Emitted)}, err
	}
}

func (r *runner) verifyEach(stage *pipeline.Stage, records []arrow.Record) error {
	for _, rounds := range records {
		verdicts, err := stage.Verify(r.ctx, rounds)
		if err != nil {
			return err
		}
		verdicts.Release()
	}
	return nil
}

func (r *runner) loneRound(name string, stage *pipeline.Stage, rounds []kernels.Round) error {
	records := make([]arrow.Record, len(rounds))
	for i := range records {
		records[i] = record(rounds[i:i+1], 0, i, i == len(records)-1)
	}
	subject := trial{name, withoutFailures(stage, len(records), func() error { return r.verifyEach(stage, records) })}
	return r.compareNoting(subject, verifying("the synchronous call", r.device, rounds, 1), func(own, other timing) string {
		return fmt.Sprintf("%.1f µs more", own.micros-other.micros)
	})
}

func (r *runner) streamedRounds(name string, stage *pipeline.Stage, rounds []kernels.Round) error {
	records := make([]arrow.Record, 32)
	for i := range records {
		records[i] = record(rounds, 0, i, i == len(records)-1)
	}
	subject := trial{name, withoutFailures(stage, len(records)*len(rounds), func() error {
		session, err := stage.Open(r.ctx, pipeline.SessionOptions{})
		if err != nil {
			return err
		}
		defer session.Close()
		const ahead = 4
		for i := 0; i < len(records)+ahead && err == nil; i++ {
			if i < len(records) {
				err = session.Put(r.ctx, arrowio.AllStreams, records[i])
			}
			if i >= ahead && err == nil {
				_, err = session.Next(r.ctx)
			}
		}
		return err
	})}
	baseline := verifying("the synchronous call", r.device, rounds, 1)
	return r.compareNoting(subject, baseline, func(own, _ timing) string {
		return fmt.Sprintf("%.0f rounds/s", 1e6/own.micros)
	})
}

// liveRequests leaves its requests in the stage.
func (r *runner) liveRequests(name string, stage *pipeline.Stage, rounds []kernels.Round) error {
	const requests = 10_000
	const idle = 500 * time.Millisecond
	inUse := func() int64 {
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // Pools take two collections to empty.
		runtime.ReadMemStats(&memory)
		return int64(memory.HeapAlloc + memory.StackInuse)
	}
	before := inUse()
	took := time.Duration(0)
	for first := 0; first < requests; first += len(rounds) {
		starts := record(rounds[:min(len(rounds), requests-first)], first, 0, false)
		began := time.Now()
		if err := r.verifyEach(stage, []arrow.Record{starts}); err != nil {
			return err
		}
		took += time.Since(began)
	}
	held := inUse() - before
	runtime.KeepAlive(rounds)

	debug.FreeOSMemory() // Otherwise the runtime is still tidying up after the collections above.
	time.Sleep(idle)
	busyBefore := processorTime()
	time.Sleep(idle)
	spent := processorTime() - busyBefore
	result := r.result(trial{name: name}, timing{micros: float64(took.Microseconds()) / requests})
	result.Note = fmt.Sprintf("%d live in %.1f MB, and %.2f%% of a core when idle",
		stage.Stats().LiveRequests, float64(held)/1e6, 100*float64(spent)/float64(idle))
	r.report(result)
	return nil
}
