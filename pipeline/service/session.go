package service

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/pipeline"
)

const maxSessionBytes = 256

// verdicts stands for the DoGet among a session's streams.
const verdicts arrowio.Stream = 0

// namedSession is a session that separate calls feed and read. A call that breaks can be made again.
type namedSession struct {
	*pipeline.Session
	service *Service
	name    string
	masks   bool
	// life ends with the session, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc
	// typed is closed once the type of request_id is known, or never will be.
	typed     chan struct{}
	markTyped func()

	mu sync.Mutex
	// taken holds the streams that have a call, and ended those that are complete.
	taken, ended map[arrowio.Stream]bool
	// absences holds a timer for each stream that the session cannot do without, while that has no call.
	absences map[arrowio.Stream]*time.Timer
}

// openSession is content with a session that is open already, so that each producer may call it.
func (s *Service) openSession(ctx context.Context, name string, masks bool) (string, error) {
	if name == "" && s.fleet == nil {
		name = rand.Text()
	}
	uri, here, err := s.locate(ctx, name)
	if err != nil {
		return "", err
	}
	if !here {
		return "", status.Errorf(codes.FailedPrecondition, "session %q lives on %s, as GetFlightInfo says", name, uri)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if open := s.sessions[name]; open != nil {
		if open.masks != masks {
			return "", status.Errorf(codes.AlreadyExists, "session %q is open with masks set to %t", name, open.masks)
		}
		return name, nil
	}
	options := pipeline.SessionOptions{Separate: arrowio.Targets, Regions: s.regions}
	if masks {
		options.Separate |= arrowio.Masks
	}
	inner, err := s.stage.Open(context.Background(), options)
	if err != nil {
		return "", err
	}
	n := &namedSession{
		Session: inner, service: s, name: name, masks: masks, typed: make(chan struct{}),
		taken: map[arrowio.Stream]bool{}, ended: map[arrowio.Stream]bool{}, absences: map[arrowio.Stream]*time.Timer{},
	}
	n.life, n.end = context.WithCancelCause(context.Background())
	n.markTyped = sync.OnceFunc(func() { close(n.typed) })
	s.sessions[name] = n
	n.detach(verdicts, false) // This starts the wait for a reader.
	return name, nil
}

// locate returns no URI on a single node.
func (s *Service) locate(ctx context.Context, name string) (uri string, here bool, err error) {
	switch {
	case name == "" || len(name) > maxSessionBytes:
		return "", false, status.Errorf(codes.InvalidArgument, "the session's name has %d bytes, expected 1 to %d",
			len(name), maxSessionBytes)
	case s.fleet == nil:
		return "", true, nil
	}
	uri, here, err = s.fleet.Locate(ctx, name)
	if err != nil {
		return "", false, status.Errorf(codes.Unavailable, "session %q cannot be placed: %v", name, err)
	}
	return uri, here, nil
}

// closeSession withdraws the session's rounds that have not run, and frees its name.
func (s *Service) closeSession(ctx context.Context, name string) error {
	s.mu.Lock()
	n := s.sessions[name]
	s.mu.Unlock()
	if n != nil {
		n.close(status.Errorf(codes.Aborted, "session %q was closed", name))
	}
	if s.fleet != nil {
		if err := s.fleet.Forget(ctx, name); err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
	}
	return nil
}

func (s *Service) openSessions() []*namedSession {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

func streamName(stream arrowio.Stream) string {
	if stream == verdicts {
		return "verdicts"
	}
	return stream.String()
}

// attach gives a call one stream of a session, until it detaches.
func (s *Service) attach(name string, stream arrowio.Stream) (*namedSession, error) {
	s.mu.Lock()
	n := s.sessions[name]
	s.mu.Unlock()
	if n == nil {
		return nil, status.Errorf(codes.NotFound, "no session %.60q is open: use the action open_session first", name)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case stream == arrowio.Masks && !n.masks:
		return nil, status.Errorf(codes.FailedPrecondition, "session %q was opened without masks", name)
	case n.ended[stream]:
		return nil, status.Errorf(codes.FailedPrecondition, "the %s of session %q have ended", streamName(stream), name)
	case n.taken[stream]:
		return nil, status.Errorf(codes.AlreadyExists, "another call has the %s of session %q", streamName(stream), name)
	}
	n.taken[stream] = true
	if n.absences[stream] != nil {
		n.absences[stream].Stop()
	}
	return n, nil
}

// detach ends a complete stream. Otherwise rounds wait for targets and masks
// until the join deadline, and the session for its drafts and its reader until serve.stall.
func (n *namedSession) detach(stream arrowio.Stream, complete bool) {
	stall := n.service.config.Serve.Stall
	n.mu.Lock()
	n.taken[stream] = false
	n.ended[stream] = complete
	essential := stream == verdicts || stream == arrowio.Drafts
	if essential && !complete && stall > 0 && n.life.Err() == nil {
		n.absences[stream] = time.AfterFunc(stall, func() {
			n.close(status.Errorf(codes.DeadlineExceeded, "the %s of session %q have had no call for serve.stall, %v",
				streamName(stream), n.name, stall))
		})
	}
	n.mu.Unlock()
	switch {
	case !complete:
	case stream == verdicts:
		n.close(status.Errorf(codes.FailedPrecondition, "session %q has ended", n.name))
	default:
		n.End(stream)
		if stream == arrowio.Drafts {
			n.markTyped()
		}
	}
}

func (n *namedSession) close(cause error) {
	n.service.mu.Lock()
	if n.service.sessions[n.name] == n {
		delete(n.service.sessions, n.name)
	}
	n.service.mu.Unlock()
	n.end(cause)
	n.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, timer := range n.absences {
		timer.Stop()
	}
}

// blame prefers the reason for the session's end to an error that follows from it.
func (n *namedSession) blame(err error) error {
	if err != nil && n.life.Err() != nil {
		return context.Cause(n.life)
	}
	return err
}
