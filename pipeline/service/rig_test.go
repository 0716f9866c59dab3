package service

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a service on a unix socket. When the test ends, it must have given back every buffer.
type rig struct {
	t       *testing.T
	stage   *pipeline.Stage
	service *Service
	bodies  *memory.CheckedAllocator
	socket  string
	flight.Client
}

func newRig(t *testing.T, change func(*config.Config), options ...Option) *rig {
	cfg := fixture.Config()
	if change != nil {
		change(&cfg)
	}
	folder, err := os.MkdirTemp("", "") // A test's own folder may be too long for a socket.
	require.NoError(t, err)
	r := &rig{t: t, bodies: memory.NewCheckedAllocator(memory.DefaultAllocator), socket: filepath.Join(folder, "s")}
	r.stage = fixture.Stage(t, cfg, pipeline.WithAllocator(r.bodies))
	r.service = New(r.stage, cfg, append(options, WithAllocator(r.bodies))...)
	server := grpc.NewServer(r.service.ServerOptions()...)
	r.service.Register(server)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.socket})
	require.NoError(t, err)
	go func() { _ = server.Serve(r.service.LocalListener(listener)) }()
	t.Cleanup(func() {
		server.Stop()
		assert.NoError(t, r.service.Close(context.Background()))
		r.eventually(func() bool { return r.bodies.CurrentAlloc() == 0 })
		assert.NoError(t, os.RemoveAll(folder))
	})
	r.Client = r.dial()
	return r
}

func (r *rig) dial() flight.Client {
	client, err := flight.NewClientWithMiddleware("unix://"+r.socket, nil, nil,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(1<<16))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *rig) eventually(holds func() bool) {
	r.t.Helper()
	require.Eventually(r.t, holds, time.Minute, time.Millisecond)
}

func act(t *testing.T, client flight.Client, name, body string) (reply, error) {
	results, err := client.DoAction(t.Context(), &flight.Action{Type: name, Body: []byte(body)})
	require.NoError(t, err)
	result, err := results.Recv()
	if err != nil {
		return nil, err
	}
	var answer reply
	return answer, json.Unmarshal(result.Body, &answer)
}

// write sends records, and leaves any failure to the side that reads.
func write(call flight.DataStreamWriter, descriptor *flight.FlightDescriptor, records ...arrow.Record) {
	writer := flight.NewRecordWriter(call, ipc.WithSchema(records[0].Schema()))
	writer.SetFlightDescriptor(descriptor)
	for _, record := range records {
		if writer.Write(record) != nil {
			return
		}
	}
}

var verify = &flight.FlightDescriptor{Type: flight.DescriptorCMD, Cmd: []byte("verify")}

func (r *rig) exchange(records ...arrow.Record) flight.FlightService_DoExchangeClient {
	call, err := r.DoExchange(r.t.Context())
	require.NoError(r.t, err)
	write(call, verify, records...)
	return call
}

func (r *rig) put(ctx context.Context, session, stream string, lines ...string) flight.FlightService_DoPutClient {
	call, err := r.DoPut(ctx)
	require.NoError(r.t, err)
	write(call, &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{session, stream}}, fixture.Record(r.t, lines...))
	return call
}

// readAll returns the verdicts of a call and the status that ended it.
func readAll(t *testing.T, call flight.DataStreamReader) (verdicts []arrowio.Verdict, err error) {
	reader, err := flight.NewRecordReader(call)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	for reader.Next() {
		verdicts = append(verdicts, fixture.Verdicts(t, reader.Record())...)
	}
	return verdicts, reader.Err()
}

func (r *rig) verify(lines ...string) []arrowio.Verdict {
	call := r.exchange(fixture.Record(r.t, lines...))
	require.NoError(r.t, call.CloseSend())
	verdicts, err := readAll(r.t, call)
	require.NoError(r.t, err)
	return verdicts
}

func assertStatus(t *testing.T, err error, code codes.Code, cause string) {
	t.Helper()
	assert.Equal(t, code, status.Code(err), err)
	assert.ErrorContains(t, err, cause)
}

func line(id string, round int, fields string) string {
	return fmt.Sprintf(`{"request_id": %q, "round": %d, %s}`, id, round, fields)
}

const (
	drafts  = `"temperature": 0, "draft_tokens": [1]`
	targets = `"logits": [[0, 9, 0], [0, 0, 9]]`
	whole   = drafts + ", " + targets
)
