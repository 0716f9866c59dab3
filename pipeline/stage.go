// Package pipeline is draftgate as a value to embed: Arrow batches of rounds go
// into a [Stage], and batches of verdicts come out. docs/requests.md gives the
// rules on order, errors and back-pressure.
//
// A program that has its logits in Go slices, and wants no queue, calls package device instead.
package pipeline

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/rs/zerolog"

	"github.com/draftgate/draftgate/actors"
	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/device"
)

// ErrClosed is wrapped by the error of a call on a stage, session or stream that takes no more input.
var ErrClosed = actors.ErrClosed

type (
	// Stats are a stage's counts of rounds, tokens, errors and launches.
	Stats = actors.Stats
	// Observer hears of each batch's latency and each launch's size.
	Observer = actors.Observer
	// Answer is the verdicts of one drafts batch as Go values.
	Answer = actors.Answer
)

// Stage verifies the rounds of many requests on its devices. It is safe for concurrent use.
type Stage struct {
	system    *actors.System
	log       zerolog.Logger
	allocator memory.Allocator
	regions   arrowio.Regions
	observer  Observer
	devices   []*device.Device
	recording recording
	// decoders serves Verify, whose callers have no session to keep one in.
	decoders decoderCache
}

// Option changes how [New] builds a stage.
type Option func(*Stage)

// WithLogger sends warnings and failures to a logger. By default nothing is logged.
func WithLogger(log zerolog.Logger) Option { return func(s *Stage) { s.log = log } }

// WithDevices uses these devices in place of those that the configuration names.
// They stay the caller's, to close after the stage.
func WithDevices(devices ...*device.Device) Option {
	return func(s *Stage) { s.devices = slices.Clone(devices) }
}

// WithAllocator gives the memory for batches of verdicts.
func WithAllocator(allocator memory.Allocator) Option {
	return func(s *Stage) { s.allocator = allocator }
}

// WithRegions resolves the *_ref columns. Without it, a reference fails its round.
func WithRegions(regions arrowio.Regions) Option { return func(s *Stage) { s.regions = regions } }

// WithObserver reports latencies and launch sizes, as for a histogram.
func WithObserver(observer Observer) Option { return func(s *Stage) { s.observer = observer } }

// WithRecording saves every round in a folder, with its seed and its referenced rows, so that a
// replay gives the same verdicts. The recording is whole once [Stage.Close] has returned nil.
func WithRecording(folder string) Option { return func(s *Stage) { s.recording.folder = folder } }

// borrowed is a device that the stage must not close.
type borrowed struct{ *device.Device }

func (borrowed) Close() error { return nil }

// New opens the devices and starts a stage, which the caller must close.
func New(cfg config.Config, options ...Option) (*Stage, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	s := &Stage{log: zerolog.Nop(), allocator: memory.DefaultAllocator}
	for _, option := range options {
		option(s)
	}
	opening := device.Options{Threads: cfg.Threads, Skipped: func(name string, reason error) {
		s.log.Warn().Str("device", name).Err(reason).Msg("skipped a device that cannot be opened")
	}}
	devices, err := s.openDevices(cfg.Devices, opening)
	if err != nil {
		return nil, err
	}
	record, err := s.startRecording()
	if err != nil {
		for _, d := range devices {
			err = errors.Join(err, d.Close())
		}
		return nil, err
	}
	s.system = actors.New(actors.Options{
		Config:       cfg,
		Log:          s.log,
		Devices:      devices,
		Observer:     s.observer,
		Record:       record,
		OpenFallback: func() (actors.Device, error) { return device.Open(s.spareName(), opening) },
	})
	return s, nil
}

// spareName names the device to open as the spare CPU. Whoever chose an instruction set may have
// done so to avoid the others, so the spare has that of the stage's first CPU.
func (s *Stage) spareName() string {
	for _, d := range s.devices {
		if d.IsHost() {
			return d.Info().Name
		}
	}
	return "cpu"
}

// openDevices opens the named devices, unless the caller has lent its own.
func (s *Stage) openDevices(names []string, options device.Options) (devices []actors.Device, err error) {
	if len(s.devices) > 0 {
		for _, d := range s.devices {
			devices = append(devices, borrowed{d})
		}
		return devices, nil
	}
	s.devices, err = device.OpenAll(names, options)
	for _, d := range s.devices {
		devices = append(devices, d)
	}
	return devices, err
}

// Verify answers a batch that has all the columns with a batch of verdicts,
// which the caller releases. A bad round has its error in its verdict; an error
// from Verify means that the batch as a whole was refused, or that ctx ended.
// A few rounds for an idle CPU run on the caller's goroutine, where ctx cannot interrupt them.
//
// The record stays the caller's, and is retained for as long as a device may read it.
func (s *Stage) Verify(ctx context.Context, record arrow.Record) (arrow.Record, error) {
	in, id, err := s.decode(&s.decoders, record, arrowio.Drafts|arrowio.Targets)
	if err != nil {
		return nil, err
	}
	session, err := s.system.Open(actors.SessionOptions{Uncounted: true, Lockstep: true})
	if err != nil {
		in.Owner.Release()
		return nil, err
	}
	defer session.Close()
	if err := session.Put(ctx, in); err != nil {
		return nil, err
	}
	answer, err := session.Next(ctx)
	if err != nil {
		return nil, err
	}
	return arrowio.EncodeVerdicts(s.allocator, id, answer.Verdicts), nil
}

// Cancel frees a request, and reports whether it was live. An integer id is
// spelled in decimal. A round that is on a device gets its verdict, and those
// behind it fail as unknown_request. An ended request is forgotten too, so
// round 0 under the id always starts anew afterwards.
func (s *Stage) Cancel(id string) bool { return s.system.Cancel(id) }

// Devices returns the devices that the stage began with, as for pinning or attaching memory.
func (s *Stage) Devices() []*device.Device { return slices.Clone(s.devices) }

// Stats returns the counts so far. They include every verdict that has been handed over.
func (s *Stage) Stats() Stats { return s.system.Stats() }

// Drain refuses new sessions and new drafts, and waits until each round taken so far has its
// verdict. Those rounds may still be sent their targets and masks. Call Close afterwards.
func (s *Stage) Drain(ctx context.Context) error { return s.system.Drain(ctx) }

// Close ends every stream, so that rounds which lack a part fail as incomplete.
// It waits for the verdicts, which sessions can still hand over, and frees
// requests and devices. A launch that is stuck is waited for until timeouts.launch
// has passed. Closing twice does nothing.
func (s *Stage) Close() error { return s.Shutdown(context.Background()) }

// Shutdown is Close with a deadline. Once ctx ends, the rounds that have no verdict fail as
// device_failed, and a launch in progress is left to end by itself. That launch keeps its
// records retained, and memory that they refer to must stay valid until they are released.
func (s *Stage) Shutdown(ctx context.Context) error {
	return errors.Join(s.system.Shutdown(ctx), s.recording.close())
}
