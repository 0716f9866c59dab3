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

// Device is what the actors need of a [device.Device]. One that also has
// that type's IsHost method, and returns true from it, is treated as a CPU.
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
	// OpenFallback opens a spare CPU, when a round is heavy or has nowhere else to run.
	OpenFallback func() (Device, error)
	Observer     Observer
	// Record, if set, is given each joined round before its verdict is handed
	// over, from one goroutine, and each request's rounds in their order.
	Record func([]arrowio.Entry)
}

// System is the actors of one stage. It is safe for concurrent use.
type System struct {
	options    Options
	limits     *config.Limits
	log        zerolog.Logger
	protoActor *actor.ActorSystem
	supervised actor.PropsOption
	born       time.Time

	requests directory
	devices  pool
	// recorder is nil unless Options.Record is set.
	recorder *recorder
	// queued sums up the budgets that the sessions have used.
	queued [streamCount]atomic.Int64
	// batches counts those that were admitted and still have rows in use.
	batches sync.WaitGroup
	closing sync.Once
	// aborted is set once Shutdown has stopped waiting.
	aborted atomic.Bool

	mu       sync.Mutex
	sessions map[*Session]struct{}
	// streams is what the sessions count against limits.streams.
	streams  int
	draining bool
	stats    Stats
}

// New starts an actor for each device.
func New(options Options) *System {
	s := &System{options: options, log: options.Log, born: time.Now(), sessions: map[*Session]struct{}{}}
	s.limits = &s.options.Config.Limits
	warnings := s.log.Level(max(s.log.GetLevel(), zerolog.WarnLevel))
	s.protoActor = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(zerolog.NewSlogHandler(warnings))
	}))
	s.supervised = actor.WithGuardian(supervisor{s})
	s.requests.init(s)
	s.devices.init(s)
	if options.Record != nil {
		s.recorder = startRecorder(s)
	}
	return s
}

// now is a monotonic clock that never reads 0.
func (s *System) now() time.Duration { return time.Since(s.born) + 1 }

func (s *System) addSession(session *Session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return fmt.Errorf("the stage is %w", ErrClosed)
	}
	streams := s.streams + session.countedStreams()
	if streams > s.limits.Streams {
		return kernels.Errorf(kernels.TooLarge, "the session makes %d open streams, and limits.streams is %d", streams, s.limits.Streams)
	}
	s.streams = streams
	s.sessions[session] = struct{}{}
	return nil
}

func (s *System) removeSession(session *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.sessions[session]; open {
		s.streams -= session.countedStreams()
		delete(s.sessions, session)
	}
}

func (s *System) openSessions() []*Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.sessions))
}

// Cancel frees a request, and reports whether there was one. A round that is on a device gets its verdict,
// and those behind it fail as unknown_request. No later request claims the targets and masks that were sent ahead.
func (s *System) Cancel(id string) bool {
	wasLive := s.requests.cancel(id)
	for _, session := range s.openSessions() {
		if session.options.Separate != 0 {
			session.joiner.markStale(id)
		}
	}
	return wasLive
}

// Drain refuses new sessions and drafts, and waits until each round taken so
// far has its verdict. Those rounds may still be sent their targets and masks.
func (s *System) Drain(ctx context.Context) error {
	sessions := s.stopOpening()
	for _, session := range sessions {
		session.End(arrowio.Drafts)
	}
	for _, session := range sessions {
		if err := session.room.awaitVerdicts(ctx); err != nil {
			return err
		}
	}
	return nil
}

// stopOpening returns the last sessions that there will be.
func (s *System) stopOpening() []*Session {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	return s.openSessions()
}

// Close ends every stream, waits for the verdicts, and frees requests and
// devices. Sessions can still hand those verdicts over. A device is waited for until
// timeouts.launch has passed, and is then closed if its launch ever returns.
func (s *System) Close() error { return s.Shutdown(context.Background()) }

// Shutdown is Close with a deadline. Once ctx ends, it gives up the launches in progress,
// and the rounds that have no verdict fail as device_failed.
func (s *System) Shutdown(ctx context.Context) (err error) {
	stopWatching := context.AfterFunc(ctx, s.abort)
	defer stopWatching()
	s.closing.Do(func() {
		for _, session := range s.stopOpening() {
			session.End(arrowio.AllStreams)
			s.resume(session.room.stopHolding())
		}
		s.batches.Wait()
		if s.recorder != nil {
			s.recorder.stop()
		}
		s.requests.close()
		err = s.devices.close()
		s.protoActor.Shutdown()
	})
	return err
}

func (s *System) abort() {
	s.aborted.Store(true)
	for _, q := range s.devices.all() {
		q.abort()
	}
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
	if event := s.log.Error(); event.Enabled() {
		event.Str("panic", fmt.Sprint(reason)).Bytes("stack", debug.Stack()).Msg(message)
	}
}
