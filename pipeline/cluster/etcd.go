package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const (
	// etcdWait bounds each call. etcd's client would wait for ever.
	etcdWait = 3 * time.Second
	// askAnotherAfter is how long a call waits for one server before it asks the next as well.
	askAnotherAfter = 300 * time.Millisecond
)

// etcdServers calls whichever of an etcd cluster's servers answers.
//
// etcd's own client spreads its calls over all the servers that are connected. A frozen server stays connected
// until a keepalive fails, which gRPC allows after ten seconds at the soonest, and a lease does not last that
// long. So each server has a client of its own here, and a slow call is repeated on the next.
type etcdServers struct {
	addresses []string
	clients   []*clientv3.Client
	// preferred is the index of the server that answered last.
	preferred atomic.Int32
}

// dialEtcd does not wait for the connections.
func dialEtcd(addresses []string) (*etcdServers, error) {
	// gRPC's own backoff grows to two minutes, which would outlast every lease once etcd is back.
	retry := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond}
	connect := grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: etcdWait})
	servers := &etcdServers{addresses: addresses}
	for _, address := range addresses {
		client, err := clientv3.New(clientv3.Config{
			Endpoints:   []string{address},
			Logger:      zap.NewNop(),
			DialOptions: []grpc.DialOption{connect},
			// Keepalives replace a connection whose other end has vanished without closing it.
			DialKeepAliveTime:    10 * time.Second,
			DialKeepAliveTimeout: etcdWait,
		})
		if err != nil {
			servers.close()
			return nil, err
		}
		servers.clients = append(servers.clients, client)
	}
	return servers, nil
}

func (e *etcdServers) close() {
	for _, client := range e.clients {
		_ = client.Close() // It reports only that its context has ended.
	}
}

// ask returns the first answer to a call, which must be safe to run more than once. It goes round
// the servers until etcdWait is over, because a call that reached a lost leader is never answered.
func ask[T any](ctx context.Context, e *etcdServers, call func(context.Context, *clientv3.Client) (T, error)) (T, error) {
	type answer struct {
		value  T
		err    error
		server int
	}
	ctx, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	answers := make(chan answer)
	next := int(e.preferred.Load())
	askNext := func() {
		server := next
		next = (next + 1) % len(e.clients)
		go func() {
			value, err := call(ctx, e.clients[server])
			select {
			case answers <- answer{value, err, server}:
			case <-ctx.Done():
			}
		}()
	}
	ticker := time.NewTicker(askAnotherAfter)
	defer ticker.Stop()
	askNext()

	var latestErr error
	for {
		select {
		case <-ticker.C:
			askNext()
		case a := <-answers:
			// Any other error may be this server's alone.
			if a.err == nil || errors.Is(a.err, rpctypes.ErrLeaseNotFound) {
				e.preferred.Store(int32(a.server))
				return a.value, e.blame(a.err)
			}
			latestErr = a.err
		case <-ctx.Done():
			var none T
			return none, e.blame(cmp.Or(latestErr, ctx.Err()))
		}
	}
}

func (e *etcdServers) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("etcd at %s: %w", strings.Join(e.addresses, ","), err)
}
