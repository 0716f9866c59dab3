package service

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/service/internal/wire"
)

// inbound is the batches that a client sends on one call.
type inbound struct {
	call   grpc.ServerStream
	reader *arrowio.MessageReader
	// message is the latest one. The first also has the descriptor.
	message *wire.Message
}

// accept waits for a call's first message. The caller closes what it returns.
func (s *Service) accept(call grpc.ServerStream) (*inbound, error) {
	// gRPC holds the headers back until the first answer, and some clients, such as arrow-rs, send nothing without them.
	if err := call.SendHeader(nil); err != nil {
		return nil, err
	}
	in := &inbound{call: call, reader: arrowio.NewMessageReader(s.readLimits())}
	err := in.receive()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the stream is empty, expected a descriptor")
	}
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (s *Service) readLimits() arrowio.Limits {
	return arrowio.Limits{BatchBytes: int64(s.config.Limits.BatchBytes)}
}

func (in *inbound) receive() error {
	in.message = new(wire.Message)
	if err := in.call.RecvMsg(in.message); err != nil {
		return err
	}
	return in.message.Fault
}

func (in *inbound) close() { in.message.TakeBody().Release() }

// feed puts each batch into the session, and returns nil at a clean end. It calls onSchema once the schema has been accepted.
func (in *inbound) feed(session *pipeline.Session, stream arrowio.Stream, onSchema func()) error {
	ctx := in.call.Context()
	for {
		hadSchema := in.reader.Schema() != nil
		body := in.message.TakeBody()
		record, err := in.reader.Read(in.message.DataHeader, body)
		body.Release()
		if record != nil {
			err = session.Put(ctx, stream, record)
			record.Release()
		} else if schema := in.reader.Schema(); schema != nil && !hadSchema {
			err = expect(ctx, session, stream, schema)
			if err == nil {
				onSchema()
			}
		}
		if err != nil {
			return err
		}
		if err := in.receive(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func expect(ctx context.Context, session *pipeline.Session, stream arrowio.Stream, schema *arrow.Schema) error {
	if _, err := localPeerOf(ctx); err != nil && arrowio.HasReferences(schema) {
		return err
	}
	return session.Expect(stream, schema)
}

// answer sends the session's verdicts until there are no more, and gives up on a client that stops reading them.
func (s *Service) answer(ctx context.Context, session *pipeline.Session, call flight.DataStreamWriter) error {
	// Only the end of its handler unblocks a send, so another goroutine does the sending.
	result := make(chan error, 2)
	report := func(err error) {
		select {
		case result <- err:
		default:
		}
	}
	watched := &watchedWriter{DataStreamWriter: call, limit: s.config.Serve.Stall, stalled: func() {
		report(status.Errorf(codes.DeadlineExceeded, "the client has read no verdict for serve.stall, %v", s.config.Serve.Stall))
	}}
	go func() { report(sendVerdicts(ctx, session, watched)) }()
	return <-result
}

func sendVerdicts(ctx context.Context, session *pipeline.Session, call flight.DataStreamWriter) error {
	schema := arrowio.VerdictSchema(session.IDType())
	if err := call.Send(&flight.FlightData{DataHeader: schemaHeader(schema)}); err != nil {
		return err
	}
	writer := flight.NewRecordWriter(&withoutSchema{DataStreamWriter: call}, ipc.WithSchema(schema))
	defer writer.Close()
	for {
		verdicts, err := session.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		err = writer.Write(verdicts)
		verdicts.Release()
		if err != nil {
			return err
		}
	}
}

// schemaHeader returns the message that Arrow's writer would hold back until the first batch, which a client
// may be waiting to send.
func schemaHeader(schema *arrow.Schema) []byte {
	const prefixBytes, endMarkerBytes = 8, 8
	stream := flight.SerializeSchema(schema, memory.DefaultAllocator)
	return stream[prefixBytes : len(stream)-endMarkerBytes]
}

// withoutSchema drops the first message.
type withoutSchema struct {
	flight.DataStreamWriter
	dropped bool
}

func (w *withoutSchema) Send(data *flight.FlightData) error {
	if !w.dropped {
		w.dropped = true
		return nil
	}
	return w.DataStreamWriter.Send(data)
}

// watchedWriter calls stalled if one send takes longer than limit, unless that is 0.
type watchedWriter struct {
	flight.DataStreamWriter
	limit   time.Duration
	stalled func()
}

func (w *watchedWriter) Send(data *flight.FlightData) error {
	if w.limit > 0 {
		defer time.AfterFunc(w.limit, w.stalled).Stop()
	}
	return w.DataStreamWriter.Send(data)
}
