// Package actors carries rounds from the door of a stage to their verdicts.
// Embedders use it through package pipeline.
//
// One actor for each request joins the three streams, keeps order and owns the
// request's state. It runs on the goroutine of whoever sends to it, and never
// blocks. One actor for each device has a goroutine of its own, and launches
// whatever is waiting; an idle CPU may borrow that of a caller who would only
// wait. Messages go out in waves: the sender waits until all of a wave's
// messages are handled, then passes on what they made ready.
package actors

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// ErrClosed is the error of a call on a stage, session or stream that takes no more input.
var ErrClosed = errors.New("closed")

// Device is what the actors need of a [device.Device].
type Device interface {
	Info() device.Info
	Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error
	Close() error
}

// Options are the parts of a [System].
type Options struct {
	// Config must be valid.
	Config config.Config
	Log    zerolog.Logger
	// Devices must not be empty. The system closes them.
	Devices []Device
	// OpenFallback opens the CPU, the first time that a round has nowhere else to run.
	OpenFallback func() (Device, error)
	Observer     Observer
	// Record, if set, is given each joined round before its verdict is handed
	// over, from one goroutine, and each request's rounds in their order.
	Record func([]arrowio.Entry)

	// sabotage is called between the steps of both kinds of actor, for tests to panic in.
	sabotage func()
}

// System is the actors of one stage. It is safe for concurrent use.
type System struct {
	options    Options
	log        zerolog.Logger
	protoActor *actor.ActorSystem
	supervised actor.PropsOption
	born       time.Time

	requests directory
	devices  pool
	scribe   *scribe
	tally    tally
	queued   [lanes]atomic.Int64
	// batches counts those that were admitted and are not done with.
	batches sync.WaitGroup
	closing sync.Once

	mu       sync.Mutex
	sessions map[*Session]struct{}
	streams  int
	draining bool
}

// New starts an actor for each device.
func New(options Options) *System {
	s := &System{options: options, log: options.Log, born: time.Now(), sessions: map[*Session]struct{}{}}
	s.protoActor = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(zerolog.NewSlogHandler(s.log.Level(max(s.log.GetLevel(), zerolog.WarnLevel))))
	}))
	s.supervised = actor.WithGuardian(supervisor{s})
	s.requests.init(s)
	s.devices.init(s)
	if options.Record != nil {
		s.scribe = startScribe(s)
	}
	return s
}

// now is a monotonic clock that never reads 0.
func (s *System) now() time.Duration { return time.Since(s.born) + 1 }

// Cancel frees a request, and reports whether there was one. A round that is
// on a device gets its verdict; those behind it fail as unknown_request.
func (s *System) Cancel(id string) bool {
	w := s.newWave()
	found := s.requests.cancel(id, w)
	w.finish()
	return found
}

// Drain refuses new sessions and drafts, and waits until each round taken so
// far has its verdict. Those rounds may still be sent their targets and masks.
func (s *System) Drain(ctx context.Context) error {
	sessions := s.stopAdmitting()
	for _, session := range sessions {
		session.end(draftsLane)
	}
	for _, session := range sessions {
		if err := session.awaitAnswers(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *System) stopAdmitting() []*Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	return slices.Collect(maps.Keys(s.sessions))
}

// Close ends every stream, waits for the verdicts, and frees requests and
// devices. Sessions can still hand those verdicts over. A hung device is not
// waited for: it is closed if its launch ever returns.
func (s *System) Close() (err error) {
	s.closing.Do(func() {
		for _, session := range s.stopAdmitting() {
			for lane := range lanes {
				session.end(lane)
			}
		}
		s.batches.Wait()
		s.scribe.stop()
		s.requests.close()
		err = s.devices.close()
		s.protoActor.Shutdown()
	})
	return err
}

// guard runs a callback of the embedder's, whose panic must not cost a round.
func (s *System) guard(callback func()) {
	defer func() {
		if reason := recover(); reason != nil {
			s.logPanic(reason, "a callback panicked")
		}
	}()
	callback()
}

func (s *System) logPanic(reason any, message string) {
	s.log.Error().Str("panic", fmt.Sprint(reason)).Bytes("stack", debug.Stack()).Msg(message)
}
