package service

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/pipeline/service/internal/region"
)

// protocolVersion tells a client which keys the actions take. Version 1 did not report itself.
const protocolVersion = 2

// action takes a JSON object and gives one.
type action struct {
	name, description string
	run               actionFunc
}

type actionFunc func(s *Service, ctx context.Context, body []byte) (reply, error)

type reply = map[string]any

var actions = []action{
	{
		name:        "open_session",
		description: `{"session": NAME, "masks": true} opens a session for DoPut and DoGet`,
		run:         withArguments((*Service).openSessionAction),
	},
	{
		name:        "close_session",
		description: `{"session": NAME} ends a session, and frees its name in a fleet`,
		run:         withArguments((*Service).closeSessionAction),
	},
	{
		name:        "cancel",
		description: `{"request_id": ID} frees a request`,
		run:         withArguments((*Service).cancelAction),
	},
	{
		name:        "register_region",
		description: `{"fd": N} or {"cuda_handle": BASE64, "uuid": "GPU-..."} shares memory`,
		run:         withArguments((*Service).registerAction),
	},
	{
		name:        "release_region",
		description: `{"region": NAME, "wait": false} stops sharing it, and with wait answers once it is unmapped`,
		run:         withArguments((*Service).releaseAction),
	},
	{
		name:        "describe",
		description: `{} lists the devices and columns, and says whether this connection may use regions and direct streams`,
		run:         withArguments((*Service).describeAction),
	},
}

// withArguments decodes an action's body, and refuses keys that it would otherwise ignore.
func withArguments[T any](run func(*Service, context.Context, T) (reply, error)) actionFunc {
	return func(s *Service, ctx context.Context, body []byte) (reply, error) {
		const mostBytes = 64 << 10
		var arguments T
		if len(body) > mostBytes {
			return nil, fmt.Errorf("the body has %d bytes, and the limit is %d", len(body), mostBytes)
		}
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		decoder.UseNumber()
		if err := decoder.Decode(&arguments); err != nil && len(body) > 0 {
			return nil, fmt.Errorf("the body is not the JSON object that ListActions describes: %w", err)
		}
		return run(s, ctx, arguments)
	}
}

func (h *handler) ListActions(_ *flight.Empty, call flight.FlightService_ListActionsServer) error {
	for _, a := range actions {
		if err := call.Send(&flight.ActionType{Type: a.name, Description: a.description}); err != nil {
			return err
		}
	}
	return nil
}

func (h *handler) DoAction(request *flight.Action, call flight.FlightService_DoActionServer) error {
	var names []string
	for _, a := range actions {
		names = append(names, a.name)
		if a.name != request.GetType() {
			continue
		}
		result, err := a.run(h.service, call.Context(), request.GetBody())
		if err != nil {
			return asStatus(err)
		}
		body, err := json.Marshal(result)
		if err != nil {
			return err
		}
		return call.Send(&flight.Result{Body: body})
	}
	return status.Errorf(codes.Unimplemented, "the action is %.60q, expected one of %s", request.GetType(), strings.Join(names, ", "))
}

type sessionChoice struct {
	Session string
	Masks   *bool
}

func (s *Service) openSessionAction(ctx context.Context, in sessionChoice) (reply, error) {
	name, err := s.openSession(ctx, in.Session, in.Masks == nil || *in.Masks)
	return reply{"session": name}, err
}

func (s *Service) closeSessionAction(ctx context.Context, in struct{ Session string }) (reply, error) {
	return reply{}, s.closeSession(ctx, in.Session)
}

type requestChoice struct {
	ID any `json:"request_id"`
}

func (s *Service) cancelAction(_ context.Context, in requestChoice) (reply, error) {
	switch id := in.ID.(type) {
	case string, json.Number:
		return reply{"cancelled": s.stage.Cancel(fmt.Sprint(id))}, nil
	}
	return nil, errors.New("request_id is missing or of another type, expected text or an integer")
}

type regionSource struct {
	FD     *int   `json:"fd"`
	Handle []byte `json:"cuda_handle"`
	// UUID names the card that holds the handle's memory. Device is its name in the client's
	// process, which is only a hint here, as each process numbers the cards that it can see.
	UUID   string `json:"uuid"`
	Device string `json:"device"`
}

type regionRelease struct {
	Region string
	// Wait delays the reply until the memory is unmapped, after which its owner may free it.
	Wait bool
}

type deviceDescription struct {
	device.Info
	UUID string `json:"uuid,omitempty"`
}

func (s *Service) registerAction(ctx context.Context, in regionSource) (reply, error) {
	owner, err := localPeerOf(ctx)
	if err != nil {
		return nil, err
	}
	if (in.FD == nil) == (in.Handle == nil) {
		return nil, errors.New("expected either fd or cuda_handle")
	}
	if in.FD != nil {
		added, err := s.regions.AddHost(owner.alive, owner.pid, *in.FD)
		return reply{"region": added.Name, "bytes": added.Bytes}, err
	}
	added, err := s.regions.AddDevice(owner.alive, in.Handle, region.Card{UUID: in.UUID, Name: in.Device})
	return reply{"region": added.Name, "bytes": added.Bytes, "device": added.Device}, err
}

func (s *Service) releaseAction(ctx context.Context, in regionRelease) (reply, error) {
	if _, err := localPeerOf(ctx); err != nil {
		return nil, err
	}
	unmapped, found := s.regions.Release(in.Region)
	if found && in.Wait {
		select {
		case <-unmapped:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return reply{"released": found}, nil
}

func (s *Service) describeAction(ctx context.Context, _ struct{}) (reply, error) {
	var devices []deviceDescription
	for _, d := range s.stage.Devices() {
		devices = append(devices, deviceDescription{Info: d.Info(), UUID: d.UUID()})
	}
	_, err := localPeerOf(ctx)
	isLocal := err == nil
	return reply{
		"instance":       s.instance,
		"protocol":       protocolVersion,
		"devices":        devices,
		"columns":        arrowio.ColumnNames(),
		"checks_resends": true,
		"direct":         isLocal,
		"regions":        isLocal && s.config.Serve.Regions > 0,
	}, nil
}
