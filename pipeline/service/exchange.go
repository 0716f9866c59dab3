package service

import (
	"fmt"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/pipeline"
)

const verifyCommand = "verify"

var errDraining = status.Error(codes.Unavailable, "the stage is draining: every round that it took has its verdict")

func (h *handler) DoExchange(call flight.FlightService_DoExchangeServer) error {
	return asStatus(h.service.exchange(call))
}

func (s *Service) exchange(call flight.FlightService_DoExchangeServer) error {
	in, err := s.accept(call)
	if err != nil {
		return err
	}
	session, err := s.openExchange(in)
	if err != nil {
		in.close()
		return err
	}
	defer session.Close()

	// The verdicts' schema follows the type of request_id, so answers wait for the client's schema.
	hasSchema := make(chan struct{})
	fed := make(chan error, 1)
	go func() {
		fed <- in.feed(session, arrowio.AllStreams, func() { close(hasSchema) })
		session.End(arrowio.Drafts)
	}()
	select {
	case <-hasSchema:
	case err := <-fed:
		if !isClosed(hasSchema) {
			return err
		}
		fed <- err // The batches before a bad message get their verdicts first.
	}
	if err := s.answer(call.Context(), session, call); err != nil {
		return err
	}
	select {
	case err := <-fed:
		return err
	default: // The verdicts have ended and the client's stream has not, which only a drain causes.
		return errDraining
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *Service) openExchange(in *inbound) (*pipeline.Session, error) {
	if command := string(in.message.GetFlightDescriptor().GetCmd()); command != verifyCommand {
		return nil, fmt.Errorf("the descriptor's command is %.60q, expected %q", command, verifyCommand)
	}
	return s.stage.Open(in.call.Context(), pipeline.SessionOptions{Regions: s.regions})
}
