package service

import (
	"context"
	"net"
	"os"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/draftgate/draftgate/pipeline/service/internal/region"
)

// LocalListener lets the clients of a unix socket that run as this process's user register
// memory regions and refer to them. A region is released when the connection that registered it closes.
func LocalListener(listener *net.UnixListener) net.Listener { return localListener{listener} }

type localListener struct{ *net.UnixListener }

func (l localListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptUnix()
	if err != nil {
		return nil, err
	}
	pid, uid, err := region.Peer(conn)
	if err != nil || uid != os.Geteuid() {
		return conn, nil // Such a client is served as a remote one is.
	}
	alive, end := context.WithCancel(context.Background())
	return &localConn{conn, &localPeer{Addr: l.Addr(), pid: pid, alive: alive}, end}, nil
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
	return nil, status.Error(codes.PermissionDenied, "regions and *_ref columns are for clients of the stage's own user on its unix socket: send the rows inline")
}
