package service

import (
	"context"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/arrowio"
)

func (h *handler) DoPut(call flight.FlightService_DoPutServer) error {
	return asStatus(h.service.put(call))
}

func (s *Service) put(call flight.FlightService_DoPutServer) error {
	in, err := s.accept(call)
	if err != nil {
		return err
	}
	defer in.close()
	name, stream, err := parsePutPath(in.message.GetFlightDescriptor().GetPath())
	if err != nil {
		return err
	}
	session, err := s.attach(name, stream)
	if err != nil {
		return err
	}
	err = in.feed(session.Session, stream, func() {
		if stream == arrowio.Drafts {
			session.markTyped()
		}
	})
	// A producer whose call has broken cannot know which of its rows came, and may never be back.
	// One that is told of a bad message knows, so its rows stay.
	if err != nil && call.Context().Err() != nil {
		session.DropUnclaimed(stream)
	}
	session.detach(stream, err == nil)
	return session.blame(err)
}

func parsePutPath(path []string) (session string, stream arrowio.Stream, err error) {
	for _, stream := range []arrowio.Stream{arrowio.Drafts, arrowio.Targets, arrowio.Masks} {
		if len(path) == 2 && path[1] == stream.String() {
			return path[0], stream, nil
		}
	}
	shown := path[:min(len(path), 3)]
	return "", 0, fmt.Errorf("the descriptor's path is %.60q, expected a session and one of drafts, targets and masks", shown)
}

func (h *handler) DoGet(ticket *flight.Ticket, call flight.FlightService_DoGetServer) error {
	return asStatus(h.service.get(string(ticket.GetTicket()), call))
}

func (s *Service) get(name string, call flight.FlightService_DoGetServer) error {
	session, err := s.attach(name, verdicts)
	if err != nil {
		return err
	}
	// A client may open its reader before its producers, and wait for the headers. A failure shows below.
	_ = call.SendHeader(nil)
	select {
	case <-session.typed:
		err = session.blame(s.answer(call.Context(), session.Session, call))
	case <-session.life.Done():
		err = context.Cause(session.life)
	case <-call.Context().Done():
		err = call.Context().Err()
	}
	// Drafts that their producer has not ended were ended by a drain.
	drained := err == nil && !session.hasEnded(arrowio.Drafts)
	session.detach(verdicts, err == nil)
	if drained {
		return errDraining
	}
	return err
}

func (n *namedSession) hasEnded(stream arrowio.Stream) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ended[stream]
}

// GetFlightInfo says where a session lives. An endpoint without a location is this server.
func (h *handler) GetFlightInfo(ctx context.Context, descriptor *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	path := descriptor.GetPath()
	if len(path) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the descriptor has no path, expected one that starts with a session")
	}
	endpoint := &flight.FlightEndpoint{Ticket: &flight.Ticket{Ticket: []byte(path[0])}}
	uri, _, err := h.service.locate(ctx, path[0])
	if err != nil {
		return nil, err
	}
	if uri != "" {
		endpoint.Location = []*flight.Location{{Uri: uri}}
	}
	return &flight.FlightInfo{
		FlightDescriptor: descriptor,
		Endpoint:         []*flight.FlightEndpoint{endpoint},
		TotalRecords:     -1,
		TotalBytes:       -1,
	}, nil
}
