package service

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/pipeline"
)

// A direct stream is DoExchange without gRPC, whose threads cost a local client more than its rounds do.
// The client writes an Arrow IPC stream. Each answer is a little-endian int32 n and then n bytes
// of an IPC message or, for a negative n, -n bytes that say why the stream has ended.
const (
	arrowStreamStart = 0xff
	lengthBytes      = 4
	// readBytes takes in a batch of references with one read.
	readBytes = 64 << 10
)

func (s *Service) serveDirect(conn net.Conn) {
	defer conn.Close()
	s.mu.Lock()
	closed := s.open.Err() != nil
	if !closed {
		s.direct.Add(1)
		defer s.direct.Done()
	}
	s.mu.Unlock()
	if closed {
		return
	}
	// Closing the service ends a wait for the next batch, but lets an answer out.
	defer context.AfterFunc(s.open, func() { _ = conn.SetDeadline(time.Now().Add(time.Second / 10)) })()
	out := &directWriter{conn: conn, stall: s.config.Serve.Stall}
	if err := s.exchangeDirectly(conn, out); !errors.Is(err, io.EOF) {
		out.begin().WriteString(err.Error())
		_ = out.send(-1) // The client may have gone.
	}
}

func (s *Service) exchangeDirectly(conn net.Conn, out *directWriter) error {
	session, err := s.stage.Open(s.open, pipeline.SessionOptions{Regions: s.regions})
	if err != nil {
		return err
	}
	defer session.Close()
	reader, err := arrowio.NewReader(bufio.NewReaderSize(conn, readBytes), arrowio.Limits{BatchBytes: int64(s.config.Limits.BatchBytes)})
	if err != nil {
		return err
	}
	if err := session.Expect(arrowio.AllStreams, reader.Schema()); err != nil {
		return err
	}
	writer := ipc.NewWriterWithPayloadWriter(out, ipc.WithSchema(arrowio.VerdictSchema(session.IDType())))
	for {
		rounds, err := reader.Next()
		if err != nil {
			return err
		}
		err = session.Put(s.open, arrowio.AllStreams, rounds)
		if rounds.Release(); err != nil {
			return err
		}
		verdicts, err := session.Next(s.open)
		if err != nil {
			return err
		}
		err = writer.Write(verdicts)
		if verdicts.Release(); err != nil {
			return err
		}
	}
}

// directWriter is an ipc.PayloadWriter that sends each message with one write.
type directWriter struct {
	conn   net.Conn
	stall  time.Duration
	buffer bytes.Buffer
}

func (*directWriter) Start() error { return nil }
func (*directWriter) Close() error { return nil }

func (w *directWriter) begin() *bytes.Buffer {
	w.buffer.Reset()
	w.buffer.Write(make([]byte, lengthBytes))
	return &w.buffer
}

func (w *directWriter) WritePayload(payload ipc.Payload) error {
	meta := payload.Meta()
	defer meta.Release()
	padding := -meta.Len() & 7
	var prefix [8]byte
	binary.LittleEndian.PutUint64(prefix[:], uint64(meta.Len()+padding)<<32|0xffffffff)
	message := w.begin()
	message.Write(prefix[:])
	message.Write(meta.Bytes())
	message.Write(make([]byte, padding))
	if err := payload.SerializeBody(message); err != nil {
		return err
	}
	return w.send(1)
}

func (w *directWriter) send(sign int) error {
	frame := w.buffer.Bytes()
	binary.LittleEndian.PutUint32(frame, uint32(sign*(len(frame)-lengthBytes)))
	if w.stall > 0 {
		defer time.AfterFunc(w.stall, func() { _ = w.conn.Close() }).Stop()
	}
	_, err := w.conn.Write(frame)
	return err
}
