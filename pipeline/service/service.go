// Package service serves a [pipeline.Stage] over Arrow Flight, on a gRPC server
// of the caller's. docs/service.md describes the protocol.
package service

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	flightgen "github.com/apache/arrow/go/v17/arrow/flight/gen/flight"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/service/internal/region"
	"github.com/draftgate/draftgate/pipeline/service/internal/wire"
)

// Service is the Flight service of one stage. It is safe for concurrent use.
type Service struct {
	stage   *pipeline.Stage
	config  config.Config
	log     zerolog.Logger
	bodies  memory.Allocator
	fleet   Fleet
	regions *region.Registry

	// instance tells this service from one that later has its address.
	instance string
	// open lasts until Close, and direct counts the direct streams.
	open   context.Context
	shut   context.CancelFunc
	direct sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*namedSession
}

// Option changes how [New] builds a service.
type Option func(*Service)

// WithLogger sends warnings to a logger. By default nothing is logged.
func WithLogger(log zerolog.Logger) Option { return func(s *Service) { s.log = log } }

// WithAllocator gives the memory that incoming batches are received into, in place of a pool.
func WithAllocator(bodies memory.Allocator) Option { return func(s *Service) { s.bodies = bodies } }

// Fleet says which of many nodes a session lives on. Package cluster has one.
type Fleet interface {
	// Locate returns the Flight URI of the session's node, and whether that is this one.
	Locate(ctx context.Context, session string) (uri string, here bool, err error)
	// Forget frees the name of a session that has ended here.
	Forget(ctx context.Context, session string) error
}

// WithFleet makes the service one node of a fleet. Without it, every session is this node's.
func WithFleet(fleet Fleet) Option { return func(s *Service) { s.fleet = fleet } }

// New returns the service of a stage that was made from the same configuration. The stage stays the caller's.
func New(stage *pipeline.Stage, cfg config.Config, options ...Option) *Service {
	s := &Service{stage: stage, config: cfg, log: zerolog.Nop(), bodies: new(wire.Pool), sessions: map[string]*namedSession{}}
	for _, option := range options {
		option(s)
	}
	s.instance = rand.Text()
	s.open, s.shut = context.WithCancel(context.Background())
	s.regions = region.NewRegistry(cfg.Serve.Regions, stage.Devices(), s.log)
	return s
}

// ServerOptions are for the gRPC server that the service is registered on. They lift gRPC's limit
// of 4 MB, receive batches without further copies, and notice vanished clients. Other services work as before.
func (s *Service) ServerOptions() []grpc.ServerOption {
	// With the slack, a batch a little over the limit is refused by the stage, which can name that limit.
	const slack = 64 << 20
	const window = 16 << 20
	const bufferBytes = 256 << 10
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(wire.NewCodec(s.bodies)), experimental.BufferPool(new(wire.Pool)),
		grpc.MaxRecvMsgSize(int(min(s.config.Limits.BatchBytes+slack, math.MaxUint32))),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window), grpc.ReadBufferSize(bufferBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
}

// handler keeps the methods of Flight out of the service's API.
type handler struct {
	flight.BaseFlightServer
	service *Service
}

// Register adds the service to a gRPC server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	flightgen.RegisterFlightServiceServer(server, &handler{service: s})
}

// Regions returns the number of registered regions.
func (s *Service) Regions() int { return s.regions.Len() }

// Close ends the sessions and releases the regions, waiting until no round reads
// one or ctx ends. Call it after stopping the gRPC server, and before closing the stage.
func (s *Service) Close(ctx context.Context) error {
	s.mu.Lock()
	s.shut()
	s.mu.Unlock()
	err := s.awaitDirectStreams(ctx)
	for _, session := range s.openSessions() {
		session.close(pipeline.ErrClosed)
	}
	return errors.Join(err, s.regions.Close(ctx))
}

// awaitDirectStreams is bounded because a direct stream may be running a round on its own goroutine.
func (s *Service) awaitDirectStreams(ctx context.Context) error {
	ended := make(chan struct{})
	go func() {
		s.direct.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("a direct stream is still in a round: %w", context.Cause(ctx))
	}
}

// asStatus takes any error that it does not know for the client's fault.
func asStatus(err error) error {
	var fault *kernels.Error
	_, isStatus := status.FromError(err)
	switch {
	case isStatus:
		return err
	case errors.Is(err, pipeline.ErrClosed):
		return status.Error(codes.Unavailable, err.Error())
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case errors.As(err, &fault) && fault.Code == kernels.TooLarge:
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	return status.Error(codes.InvalidArgument, err.Error())
}
