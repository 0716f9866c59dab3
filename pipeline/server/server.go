// Package server is `pipeline serve`: a stage and its Flight service, with the
// listeners, authentication, health checks and metrics of a process of its own.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/cluster"
	"github.com/draftgate/draftgate/pipeline/service"
)

// Addresses are where a server listens, with the ports that the system chose.
type Addresses struct {
	// Flight has a URI for each of serve.listen.
	Flight []string `json:"flight"`
	// Metrics and Pprof are HOST:PORT, or empty.
	Metrics string `json:"metrics,omitempty"`
	Pprof   string `json:"pprof,omitempty"`
}

// Server is a running server.
type Server struct {
	config    config.Config
	log       zerolog.Logger
	token     string
	tls       *tls.Config
	addresses Addresses

	listeners []net.Listener
	stage     *pipeline.Stage
	node      *cluster.Node
	service   *service.Service
	health    *health.Server
	grpc      *grpc.Server
	web       []*http.Server
}

// Start returns once the devices are ready and every address is served. The caller calls Shutdown.
func Start(cfg config.Config, log zerolog.Logger) (_ *Server, err error) {
	s := &Server{config: cfg, log: log, health: health.NewServer()}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.stop(cfg.Timeouts.Launch))
		}
	}()
	if err := errors.Join(cfg.Validate(), s.loadSecrets()); err != nil {
		return nil, err
	}
	// Everything is bound first, so that a port in use costs neither a device's start nor a recording's folder.
	for _, address := range cfg.Serve.Listen {
		listener, uri, err := s.listenFlight(address)
		if err != nil {
			return nil, err
		}
		s.listeners = append(s.listeners, listener)
		s.addresses.Flight = append(s.addresses.Flight, uri)
	}
	flights := slices.Clone(s.listeners)
	metrics, metricsErr := s.listenHTTP("serve.metrics", cfg.Serve.Metrics, &s.addresses.Metrics)
	profiles, profilesErr := s.listenHTTP("serve.pprof", cfg.Serve.Pprof, &s.addresses.Pprof)
	if err := errors.Join(metricsErr, profilesErr); err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	if err := s.build(registry); err != nil {
		return nil, err
	}
	for _, listener := range flights {
		if unix, isUnix := listener.(*net.UnixListener); isUnix {
			listener = s.service.LocalListener(unix)
		}
		go func() { s.noteEnd(s.grpc.Serve(listener)) }()
	}
	s.serveHTTP(metrics, s.metricsHandler(registry))
	s.serveHTTP(profiles, pprofHandler())
	return s, nil
}

func (s *Server) build(registry *prometheus.Registry) (err error) {
	options := []pipeline.Option{pipeline.WithLogger(s.log), pipeline.WithRecording(s.config.Serve.Record)}
	if s.config.Serve.Metrics != "" {
		options = append(options, pipeline.WithObserver(observer(registry)))
	}
	s.stage, err = pipeline.New(s.config, options...)
	if err != nil {
		return err
	}
	if err := s.join(); err != nil {
		return err
	}
	serving := []service.Option{service.WithLogger(s.log)}
	if s.node != nil {
		serving = append(serving, service.WithFleet(s.node))
	}
	s.service = service.New(s.stage, s.config, serving...)
	s.grpc = grpc.NewServer(append(s.service.ServerOptions(), s.guards()...)...)
	s.service.Register(s.grpc)
	s.health.SetServingStatus("arrow.flight.protocol.FlightService", grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	return nil
}

// listenHTTP returns nil for no address.
func (s *Server) listenHTTP(key, address string, bound *string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := s.listenTCP(key, address)
	if err == nil {
		s.listeners = append(s.listeners, listener)
		*bound = listener.Addr().String()
	}
	return listener, err
}

func (s *Server) serveHTTP(listener net.Listener, handler http.Handler) {
	if listener == nil {
		return
	}
	web := &http.Server{Handler: s.guardHTTP(handler), ReadHeaderTimeout: 10 * time.Second}
	s.web = append(s.web, web)
	if s.tls != nil { // The token must not travel in the clear here either.
		listener = tls.NewListener(listener, &tls.Config{Certificates: s.tls.Certificates, MinVersion: s.tls.MinVersion})
	}
	go func() { s.noteEnd(web.Serve(listener)) }()
}

func (s *Server) noteEnd(err error) {
	if err != nil && !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, grpc.ErrServerStopped) {
		s.log.Error().Err(err).Msg("a listener has failed")
	}
}

// Addresses returns where the server listens.
func (s *Server) Addresses() Addresses { return s.addresses }

// Stats returns the counts of the server's stage.
func (s *Server) Stats() pipeline.Stats { return s.stage.Stats() }

// Shutdown takes no more rounds, gives those it has taken their verdicts within serve.drain, and frees everything.
// If a round is still running two seconds after serve.drain, Shutdown returns an error and leaves that round behind.
func (s *Server) Shutdown() error {
	ctx, cancel := withLimit(s.config.Serve.Drain)
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- s.drainAndStop(ctx) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	// The last verdicts and the recording are worth a short wait, but a full socket or a dead disk may never end it.
	select {
	case err := <-stopped:
		return err
	case <-time.After(overtime):
		return s.errLate()
	}
}

const (
	// callGrace is how long calls have to end by themselves once every round has its verdict.
	callGrace = time.Second
	// overtime is how long Shutdown may take beyond serve.drain.
	overtime = 2 * time.Second
)

func (s *Server) errLate() error {
	return fmt.Errorf("some rounds had no verdict after serve.drain, %v", s.config.Serve.Drain)
}

func (s *Server) drainAndStop(ctx context.Context) error {
	s.health.Shutdown()
	s.node.Leave()
	var late error
	regionWait := s.config.Timeouts.Launch
	if s.stage.Drain(ctx) != nil {
		// Giving up the launches sends their clients an error, and makes a recording whole.
		// Such a launch may never let go of its regions.
		late = errors.Join(s.errLate(), s.stage.Shutdown(ctx))
		regionWait = callGrace / 2
	}
	// Calls that carry verdicts end by themselves. Idle ones, such as a producer of masks, would never.
	force := time.AfterFunc(callGrace, func() {
		for s.stage.Stats().QueuedBytes.Drafts > 0 && ctx.Err() == nil {
			time.Sleep(callGrace / 10)
		}
		s.grpc.Stop()
	})
	defer force.Stop()
	s.grpc.GracefulStop()
	return errors.Join(late, s.stop(regionWait))
}

func withLimit(limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), limit)
}

// stop also undoes a Start that failed half way. It waits so long for the rounds that read a region.
func (s *Server) stop(regionWait time.Duration) (err error) {
	s.node.Leave()
	for _, web := range s.web {
		err = errors.Join(err, web.Close())
	}
	for _, listener := range s.listeners {
		_ = listener.Close() // Most were closed by their servers.
	}
	if s.service != nil {
		ctx, cancel := withLimit(regionWait)
		defer cancel()
		err = errors.Join(err, s.service.Close(ctx))
	}
	if s.stage != nil {
		err = errors.Join(err, s.stage.Close())
	}
	return err
}
