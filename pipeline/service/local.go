package service

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/pipeline/service/internal/region"
)

// LocalListener lets the clients of a unix socket that run as this process's user register memory
// regions, and send direct streams. Give it to the gRPC server in place of the listener.
// A region is released when the connection that registered it closes.
func (s *Service) LocalListener(listener *net.UnixListener) net.Listener {
	l := &localListener{UnixListener: listener, service: s, accepted: make(chan accepted)}
	l.open, l.shut = context.WithCancel(context.Background())
	go l.acceptAll()
	return l
}

type localListener struct {
	*net.UnixListener
	service  *Service
	accepted chan accepted
	open     context.Context
	shut     context.CancelFunc
}

type accepted struct {
	conn net.Conn
	err  error
}

func (l *localListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.accepted:
		return a.conn, a.err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *localListener) Close() error {
	l.shut()
	return l.UnixListener.Close()
}

func (l *localListener) handOver(a accepted) {
	select {
	case l.accepted <- a:
	case <-l.open.Done():
		if a.conn != nil {
			_ = a.conn.Close()
		}
	}
}

// acceptAll passes an error on to gRPC, whose pause before the next Accept then paces this loop too.
func (l *localListener) acceptAll() {
	for l.open.Err() == nil {
		if conn, err := l.AcceptUnix(); err != nil {
			l.handOver(accepted{err: err})
		} else {
			go l.route(conn)
		}
	}
}

// route tells gRPC from a direct stream by the first byte.
func (l *localListener) route(conn *net.UnixConn) {
	pid, uid, err := region.Peer(conn)
	if err != nil || uid != os.Geteuid() {
		l.handOver(accepted{conn: conn}) // Such a client is served as a remote one is.
		return
	}
	unwatch := context.AfterFunc(l.open, func() { _ = conn.Close() })
	first, err := peek(conn)
	switch {
	case !unwatch(): // The listener has closed, and the connection with it.
	case err != nil:
		_ = conn.Close()
	case first == arrowStreamStart:
		l.service.serveDirect(conn)
	default:
		alive, end := context.WithCancel(context.Background())
		client := &localPeer{Addr: l.Addr(), pid: pid, alive: alive}
		l.handOver(accepted{conn: &localConn{UnixConn: conn, peer: client, end: end}})
	}
}

// peek waits for a connection's first byte, and leaves it to be read.
func peek(conn *net.UnixConn) (byte, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var first [1]byte
	err = raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR) // gRPC will meet any other error itself.
	})
	return first[0], err
}

// localPeer travels as a connection's address, which gRPC shows to handlers under any credentials.
type localPeer struct {
	net.Addr
	pid   int
	alive context.Context
}

type localConn struct {
	*net.UnixConn
	peer *localPeer
	end  context.CancelFunc
}

func (c *localConn) RemoteAddr() net.Addr { return c.peer }

func (c *localConn) Close() error {
	c.end()
	return c.UnixConn.Close()
}

func localPeerOf(ctx context.Context) (*localPeer, error) {
	if p, ok := peer.FromContext(ctx); ok {
		if local, ok := p.Addr.(*localPeer); ok {
			return local, nil
		}
	}
	return nil, status.Error(codes.PermissionDenied,
		"regions and *_ref columns are for clients of the stage's own user on its unix socket: send the rows inline")
}
