// Package cluster places sessions on a fleet of stages. No round, and no request's state, passes through it.
//
// A node keeps its records in etcd under one lease, which it renews. If the lease is lost, the node takes a new
// one and writes the records again. To place a session, a node reads the members from etcd, and Proto.Actor's
// cluster sends the session's name to the member that its hash picks. That member claims the session in etcd,
// and the first claim stands. docs/cluster.md describes the whole.
package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/draftgate/draftgate/device"
)

const (
	// leaseSeconds is how long a dead node stays a member, and keeps its sessions.
	leaseSeconds = 3
	// renewEvery leaves time to try every server of etcd before the lease runs out.
	renewEvery = 500 * time.Millisecond
)

// Options describe a node.
type Options struct {
	// Etcd is etcd://HOST:PORT[,HOST:PORT...][/NAME].
	Etcd string
	// Listen is the HOST:PORT on which the other nodes reach this one. Nothing else is bound.
	Listen string
	// URI is the Flight endpoint that clients are sent to.
	URI string
	// Token is the same on every node, or empty on all.
	Token   string
	Devices []device.Info
	Log     zerolog.Logger
}

// Node is this process's part in a fleet. It is safe for concurrent use.
type Node struct {
	options Options
	store   *store
	member  *member
	lease   atomic.Int64

	// life ends with Leave, which then waits for the goroutines in background.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	leave      sync.Once

	mu sync.Mutex
	// sessions are this node's, to claim again if their records go with a lost lease.
	sessions map[string]struct{}
}

// Join returns once the node can be given sessions. The caller calls Leave.
// Proto.Actor silences gRPC's global logger.
func Join(options Options) (*Node, error) {
	s, err := openStore(options.Etcd)
	if err != nil {
		return nil, err
	}
	n := &Node{options: options, store: s, sessions: map[string]struct{}{}}
	n.life, n.end = context.WithCancel(context.Background())
	n.member, err = startMember(options, n.receivePlacement)
	if err != nil {
		n.Leave()
		return nil, err
	}
	leased, err := n.enter()
	if err != nil {
		n.Leave()
		return nil, err
	}
	n.background.Go(func() { n.stay(leased) })
	return n, nil
}

// enter takes a new lease, and puts the node's records under it. The context ends when that lease is lost.
func (n *Node) enter() (context.Context, error) {
	lease, err := n.store.grant(n.life)
	if err != nil {
		return nil, err
	}
	previous := clientv3.LeaseID(n.lease.Swap(int64(lease)))
	leased, lose := context.WithCancel(n.life)
	n.background.Go(func() {
		defer lose()
		n.renewUntilLost(leased, lease)
	})
	if err := n.writeRecords(leased, lease); err != nil {
		lose()
		return nil, err
	}
	// The previous lease may still hold a member's record, if it was an attempt that failed half way.
	n.store.revoke(leased, previous)
	return leased, nil
}

// writeRecords claims the sessions first, so that they are in place before the node is seen to be back.
func (n *Node) writeRecords(ctx context.Context, lease clientv3.LeaseID) error {
	n.mu.Lock()
	sessions := slices.Collect(maps.Keys(n.sessions))
	n.mu.Unlock()
	for _, session := range sessions {
		if _, err := n.claim(ctx, session); err != nil {
			return err
		}
	}
	info := NodeInfo{URI: n.options.URI, Devices: n.options.Devices}
	return n.store.register(ctx, info, n.member.record(lease), lease)
}

// renewUntilLost takes only etcd's word that a lease is lost. An etcd that was away extends its leases when it is back.
func (n *Node) renewUntilLost(ctx context.Context, lease clientv3.LeaseID) {
	inTouch := true
	for sleep(ctx, renewEvery) {
		err := n.store.renew(ctx, lease)
		switch {
		case ctx.Err() != nil, errors.Is(err, rpctypes.ErrLeaseNotFound):
			return
		case err != nil && inTouch:
			n.options.Log.Warn().Err(err).Msg("lost touch with etcd: running sessions go on, and no new one is placed here")
		case err == nil && !inTouch:
			n.options.Log.Info().Msg("in touch with etcd again")
		}
		inTouch = err == nil
	}
}

// stay enters the fleet again whenever the node's lease is lost.
func (n *Node) stay(leased context.Context) {
	for {
		<-leased.Done()
		if n.life.Err() != nil {
			return
		}
		n.options.Log.Warn().Msg("the node's lease in etcd has run out")
		var err error
		leased, err = n.enter()
		for err != nil {
			if !sleep(n.life, renewEvery) {
				return
			}
			leased, err = n.enter()
		}
		n.options.Log.Info().Msg("joined the fleet again")
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

func (n *Node) leaseID() clientv3.LeaseID { return clientv3.LeaseID(n.lease.Load()) }

// claim returns the session's owner, which is another node if that was first.
func (n *Node) claim(ctx context.Context, session string) (string, error) {
	owner, err := n.store.claim(ctx, session, n.options.URI, n.leaseID())
	if err != nil {
		return "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if owner == n.options.URI {
		n.sessions[session] = struct{}{}
	} else {
		delete(n.sessions, session)
	}
	return owner, nil
}

// receivePlacement is a session's actor. Hashing would move it when a node joins,
// so it claims the session for this node in etcd, and then has nothing more to do.
func (n *Node) receivePlacement(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *wrapperspb.StringValue:
		owner, err := n.claim(n.life, message.GetValue())
		if err != nil {
			n.options.Log.Warn().Err(err).Msg("could not take a session")
		}
		ctx.Respond(wrapperspb.String(owner))
		ctx.SetReceiveTimeout(etcdWait)
	case *actor.ReceiveTimeout:
		ctx.Poison(ctx.Self())
	}
}

// Locate returns the URI of a session's node, after placing a session that has none, and whether that is this node.
func (n *Node) Locate(ctx context.Context, session string) (uri string, here bool, err error) {
	uri, err = n.store.owner(ctx, session)
	if err == nil && uri == "" {
		uri, err = n.place(ctx, session)
	}
	return uri, uri == n.options.URI, err
}

// place reads the members anew for each session. A watch would be cheaper, but on a frozen server it falls silent.
func (n *Node) place(ctx context.Context, session string) (string, error) {
	members, err := n.store.members(ctx)
	if err != nil {
		return "", err
	}
	n.member.update(members)
	return n.member.place(session)
}

// Forget frees a session's name, if the session is this node's.
func (n *Node) Forget(ctx context.Context, session string) error {
	n.mu.Lock()
	delete(n.sessions, session)
	n.mu.Unlock()
	return n.store.unclaim(ctx, session, n.options.URI)
}

// Leave hands the node's sessions on: each is placed anew when it is next asked for. On a nil Node it does nothing.
func (n *Node) Leave() {
	if n == nil {
		return
	}
	n.leave.Do(func() {
		n.end()
		n.background.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		n.store.revoke(ctx, n.leaseID())
		if n.member != nil {
			n.member.stop()
		}
		n.store.etcd.close()
	})
}
