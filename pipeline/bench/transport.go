package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/service"
)

// transportSuite times a batch's round trip through Flight on loopback, beside its bytes through a plain socket.
func (r *runner) transportSuite() (err error) {
	rounds, err := r.standard.chains(r.device, greedyMode)
	if err != nil {
		return err
	}
	rounds = edited(rounds, func(_ int, round *kernels.Round) {
		round.Mask = nil
		round.DraftLogits = nil
	})
	stage, err := pipeline.New(config.Default(), pipeline.WithDevices(r.device))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stage.Close()) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	verifier := service.New(stage, config.Default())
	server := grpc.NewServer(verifier.ServerOptions()...)
	verifier.Register(server)
	go func() { _ = server.Serve(listener) }() // A failure shows in the calls.
	defer server.Stop()
	const writeBytes = 256 << 10
	conn, err := grpc.NewClient("passthrough:"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithWriteBufferSize(writeBytes),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(passThrough{encoding.GetCodecV2(protocodec.Name)})))
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, requests := range []int{1, 8, 64} {
		name := "inline, " + count(requests, "request")
		if err == nil && requests <= len(rounds) && r.selects(name) {
			err = r.timeInline(name, stage, flight.NewClientFromConn(conn, nil), record(rounds[:requests], 0, 0, true))
		}
	}
	return err
}

// passThrough sends bytes that are a message already, so that the client's encoding is not what is timed.
type passThrough struct{ encoding.CodecV2 }

func (p passThrough) Marshal(v any) (mem.BufferSlice, error) {
	if message, ok := v.([]byte); ok {
		return mem.BufferSlice{mem.SliceBuffer(message)}, nil
	}
	return p.CodecV2.Marshal(v)
}

// encoded gathers the messages of a stream.
type encoded [][]byte

func (e *encoded) Send(data *flight.FlightData) error {
	message, err := proto.Marshal(data)
	*e = append(*e, message)
	return err
}

func (r *runner) timeInline(name string, stage *pipeline.Stage, client flight.Client, rounds arrow.Record) error {
	const calls = 20
	var messages encoded
	writer := flight.NewRecordWriter(&messages, ipc.WithSchema(rounds.Schema()))
	writer.SetFlightDescriptor(&flight.FlightDescriptor{Type: flight.DescriptorCMD, Cmd: []byte("verify")})
	call, err := client.DoExchange(r.ctx)
	if err := cmp.Or(err, writer.Write(rounds)); err != nil {
		return err
	}
	// The first message is the schema, and the second the batch.
	exchange := func(message []byte) error { return cmp.Or(call.SendMsg(message), call.RecvMsg(new(flight.FlightData))) }
	socket, closeSocket, err := plainSocket(messages[1], calls)
	if err != nil {
		return err
	}
	defer closeSocket()
	if err := exchange(messages[0]); err != nil {
		return err
	}
	var before, after runtime.MemStats
	subject := trial{name, withoutFailures(stage, calls, func() (err error) {
		runtime.ReadMemStats(&before)
		for i := 0; i < calls && err == nil; i++ {
			err = exchange(messages[1])
		}
		runtime.ReadMemStats(&after)
		return err
	})}
	return r.compareNoting(subject, socket, func(timing, timing) string {
		return fmt.Sprintf("%.1f MB a batch, %d kB allocated for each",
			float64(len(messages[1]))/1e6, (after.TotalAlloc-before.TotalAlloc)/calls/1000)
	})
}

// plainSocket sends the message over TCP, and waits for a byte in answer.
func plainSocket(message []byte, calls int) (_ trial, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return trial{}, nil, err
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return trial{}, nil, err
	}
	far, err := listener.Accept()
	if err != nil {
		return trial{}, nil, errors.Join(err, near.Close())
	}
	go func() {
		defer far.Close()
		for received := make([]byte, len(message)); ; {
			if _, err := io.ReadFull(far, received); err != nil {
				return
			}
			_, _ = far.Write(received[:1]) // A failure shows in the next read.
		}
	}()
	return trial{"a plain socket", func() (work workDone, err error) {
		for ; work.calls < calls && err == nil; work.calls++ {
			_, err = near.Write(message)
			if err == nil {
				_, err = near.Read(make([]byte, 1))
			}
		}
		return work, err
	}}, func() { _ = near.Close() }, nil
}
