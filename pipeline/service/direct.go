package service

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/pipeline"
)

// A direct stream is DoExchange without gRPC, whose threads cost a local client more than its rounds do.
// The client writes an Arrow IPC stream. Each answer is a little-endian int32 n and then n bytes
// of an IPC message or, for a negative n, -n bytes that say why the stream has ended.
const (
	arrowStreamStart = 0xff
	lengthBytes      = 4
	endOfStreamBytes = 8
	// readBytes takes in a batch of references with one read.
	readBytes = 64 << 10
)

// The sign of a frame's length says what it holds.
const (
	messageFrame = 1
	failureFrame = -1
)

func (s *Service) serveDirect(conn *net.UnixConn) {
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
	unwatch := context.AfterFunc(s.open, func() { _ = conn.SetDeadline(time.Now().Add(time.Second / 10)) })
	defer unwatch()
	out := &directWriter{conn: conn, stall: s.config.Serve.Stall}
	if err := s.exchangeDirectly(conn, out); !errors.Is(err, io.EOF) {
		_ = out.send(append(out.begin(), err.Error()...), failureFrame) // The client may have gone.
	}
}

func (s *Service) exchangeDirectly(conn net.Conn, out *directWriter) error {
	session, err := s.stage.Open(s.open, pipeline.SessionOptions{Regions: s.regions, Lockstep: true})
	if err != nil {
		return err
	}
	defer session.Close()
	reader, err := arrowio.NewReader(bufio.NewReaderSize(conn, readBytes), s.readLimits())
	if err != nil {
		return err
	}
	if err := session.Expect(arrowio.AllStreams, reader.Schema()); err != nil {
		return err
	}
	for first := true; ; first = false {
		rounds, err := reader.Next()
		if err != nil {
			return err
		}
		err = session.Put(s.open, arrowio.AllStreams, rounds)
		rounds.Release()
		if err != nil {
			return err
		}
		answer, err := session.NextAnswer(s.open)
		if err != nil {
			return err
		}
		if first {
			schema := flight.SerializeSchema(arrowio.VerdictSchema(session.IDType()), memory.DefaultAllocator)
			if err := out.send(append(out.begin(), schema[:len(schema)-endOfStreamBytes]...), messageFrame); err != nil {
				return err
			}
		}
		frame := arrowio.AppendVerdictMessage(out.begin(), session.IDType(), answer.Verdicts)
		if err := out.send(frame, messageFrame); err != nil {
			return err
		}
	}
}

// directWriter sends each answer with one write.
type directWriter struct {
	conn  *net.UnixConn
	stall time.Duration
	frame []byte
}

// begin returns a frame to append to.
func (w *directWriter) begin() []byte { return append(w.frame[:0], make([]byte, lengthBytes)...) }

func (w *directWriter) send(frame []byte, sign int) error {
	w.frame = frame
	binary.LittleEndian.PutUint32(frame, uint32(sign*(len(frame)-lengthBytes)))
	// Setting a timer wakes a thread, so it is left until the socket is full.
	written := w.writeWithoutWaiting(frame)
	if written == len(frame) {
		return nil
	}
	if w.stall > 0 {
		defer time.AfterFunc(w.stall, func() { _ = w.conn.Close() }).Stop()
	}
	_, err := w.conn.Write(frame[written:])
	return err
}

// writeWithoutWaiting leaves any error for the next write to meet.
func (w *directWriter) writeWithoutWaiting(data []byte) (written int) {
	if raw, err := w.conn.SyscallConn(); err == nil {
		_ = raw.Write(func(fd uintptr) bool {
			written, _ = syscall.Write(int(fd), data)
			return true
		})
	}
	return max(written, 0)
}
