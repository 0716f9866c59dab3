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

	"github.com/draftgate/draftgate/device"
)

// action takes a JSON object and gives one.
type action struct {
	name, description string
	run               func(s *Service, ctx context.Context, body []byte) (reply, error)
}

type reply = map[string]any

var actions = []action{
	{"open_session", `{"session": NAME, "masks": true} opens a session for DoPut and DoGet`, taking((*Service).openSessionAction)},
	{"close_session", `{"session": NAME} ends a session, and frees its name in a fleet`, taking((*Service).closeSessionAction)},
	{"cancel", `{"request_id": ID} frees a request`, taking((*Service).cancelAction)},
	{"register_region", `{"fd": N} or {"cuda_handle": BASE64, "device": "cuda:0"} shares memory`, taking((*Service).registerAction)},
	{"release_region", `{"region": NAME} stops sharing it`, taking((*Service).releaseAction)},
	{"describe", `{} lists the devices, and says whether this connection may use regions and direct streams`, taking((*Service).describeAction)},
}

// taking decodes an action's body, and refuses keys that it would otherwise ignore.
func taking[T any](run func(*Service, context.Context, T) (reply, error)) func(*Service, context.Context, []byte) (reply, error) {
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
		if names = append(names, a.name); a.name != request.GetType() {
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
	Device string `json:"device"`
}

func (s *Service) registerAction(ctx context.Context, in regionSource) (reply, error) {
	owner, err := localPeerOf(ctx)
	var name string
	var size int64
	switch {
	case err != nil:
	case (in.FD == nil) == (in.Handle == nil):
		err = errors.New("expected either fd or cuda_handle")
	case in.FD != nil:
		name, size, err = s.regions.AddHost(owner.alive, owner.pid, *in.FD)
	default:
		name, size, err = s.regions.AddDevice(owner.alive, in.Handle, in.Device)
	}
	return reply{"region": name, "bytes": size}, err
}

func (s *Service) releaseAction(ctx context.Context, in struct{ Region string }) (reply, error) {
	if _, err := localPeerOf(ctx); err != nil {
		return nil, err
	}
	return reply{"released": s.regions.Release(in.Region)}, nil
}

func (s *Service) describeAction(ctx context.Context, _ struct{}) (reply, error) {
	var devices []device.Info
	for _, d := range s.stage.Devices() {
		devices = append(devices, d.Info())
	}
	_, remote := localPeerOf(ctx)
	return reply{"instance": s.instance, "devices": devices, "direct": remote == nil, "regions": remote == nil && s.config.Serve.Regions > 0}, nil
}
