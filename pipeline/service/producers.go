package service

import (
	"context"
	"fmt"
	"slices"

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
	path := in.message.GetFlightDescriptor().GetPath()
	streams := []arrowio.Stream{arrowio.Drafts, arrowio.Targets, arrowio.Masks}
	i := slices.IndexFunc(streams, func(s arrowio.Stream) bool { return len(path) == 2 && path[1] == s.String() })
	if i < 0 {
		return fmt.Errorf("the descriptor's path is %.60q, expected a session and one of drafts, targets and masks", path[:min(len(path), 3)])
	}
	session, err := s.attach(path[0], streams[i])
	if err != nil {
		return err
	}
	err = in.feed(session.Session, streams[i], func() {
		if streams[i] == arrowio.Drafts {
			session.markTyped()
		}
	})
	session.detach(streams[i], err == nil)
	return session.blame(err)
}

func (h *handler) DoGet(ticket *flight.Ticket, call flight.FlightService_DoGetServer) error {
	return asStatus(h.service.get(string(ticket.GetTicket()), call))
}

func (s *Service) get(name string, call flight.FlightService_DoGetServer) error {
	session, err := s.attach(name, verdicts)
	if err != nil {
		return err
	}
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
	if session.detach(verdicts, err == nil); drained {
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
	if uri, _, err := h.service.locate(ctx, path[0]); err != nil {
		return nil, err
	} else if uri != "" {
		endpoint.Location = []*flight.Location{{Uri: uri}}
	}
	return &flight.FlightInfo{FlightDescriptor: descriptor, Endpoint: []*flight.FlightEndpoint{endpoint}, TotalRecords: -1, TotalBytes: -1}, nil
}
