// Package cluster places sessions on a fleet of stages. Proto.Actor's cluster
// keeps the membership in etcd and picks a new session's node. No round, and no
// request's state, passes through it. docs/cluster.md describes the whole.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/draftgate/draftgate/device"
)

// leaseSeconds is how long a dead node keeps its sessions. Proto.Actor keeps it as a member equally long.
const leaseSeconds = 3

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
	lease   atomic.Int64
	// member is nil while the node is away.
	member atomic.Pointer[member]
	life   context.Context
	end    context.CancelFunc
	ended  chan struct{}
	leave  sync.Once

	mu sync.Mutex
	// sessions are this node's, to claim again if their records run out while etcd is away.
	sessions map[string]struct{}
}

// Join returns once the node can be given sessions. The caller calls Leave.
// Proto.Actor silences gRPC's global logger.
func Join(options Options) (*Node, error) {
	s, err := openStore(options.Etcd)
	if err != nil {
		return nil, err
	}
	n := &Node{options: options, store: s, sessions: map[string]struct{}{}, ended: make(chan struct{})}
	n.life, n.end = context.WithCancel(context.Background())
	if err := n.enter(); err != nil {
		close(n.ended)
		n.Leave()
		return nil, err
	}
	go n.stay()
	return n, nil
}

// enter keeps the lease if it still holds, and starts a new member.
func (n *Node) enter() error {
	if err := n.register(); err != nil {
		return err
	}
	m, err := n.startMember()
	n.member.Store(m)
	return err
}

func (n *Node) register() error {
	ctx, cancel := context.WithTimeout(n.life, etcdWait)
	defer cancel()
	if _, err := n.store.KeepAliveOnce(ctx, n.leaseID()); errors.Is(err, rpctypes.ErrLeaseNotFound) {
		granted, err := n.store.Grant(ctx, leaseSeconds)
		if err != nil {
			return n.store.blame(err)
		}
		n.lease.Store(int64(granted.ID))
	} else if err != nil {
		return n.store.blame(err)
	}
	// The client goes on renewing, and drops the answers that no one reads.
	if _, err := n.store.KeepAlive(n.life, n.leaseID()); err != nil {
		return n.store.blame(err)
	}
	record, _ := json.Marshal(NodeInfo{URI: n.options.URI, Devices: n.options.Devices}) // Strings always marshal.
	if _, err := n.store.Put(ctx, n.store.nodeKey(n.options.URI), string(record), clientv3.WithLease(n.leaseID())); err != nil {
		return n.store.blame(err)
	}
	n.mu.Lock()
	sessions := slices.Collect(maps.Keys(n.sessions))
	n.mu.Unlock()
	for _, session := range sessions {
		if _, err := n.claim(session); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) leaseID() clientv3.LeaseID { return clientv3.LeaseID(n.lease.Load()) }

func (n *Node) claim(session string) (string, error) {
	owner, err := n.store.claim(n.life, session, n.options.URI, n.leaseID())
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil && owner == n.options.URI {
		n.sessions[session] = struct{}{}
	} else if err == nil {
		delete(n.sessions, session)
	}
	return owner, err
}

// stay joins again whenever the fleet has lost sight of this node.
func (n *Node) stay() {
	defer close(n.ended)
	for {
		if n.awaitLoss(); n.life.Err() != nil {
			return
		}
		n.options.Log.Warn().Msg("lost touch with etcd: running sessions go on, and no new one is placed here")
		n.member.Swap(nil).stop()
		for n.enter() != nil {
			select {
			case <-n.life.Done():
				return
			case <-time.After(etcdWait / 10):
			}
		}
		n.options.Log.Info().Msg("joined the fleet again")
	}
}

// awaitLoss returns once the node's lease or its member's record has lapsed, even for a moment.
func (n *Node) awaitLoss() {
	ctx, cancel := context.WithCancel(n.life)
	defer cancel()
	deletions := n.store.Watch(ctx, n.member.Load().key(n.store), clientv3.WithFilterPut())
	renewals, _ := n.store.KeepAlive(ctx, n.leaseID()) // After an error the channel is closed.
	for alive := true; alive; {
		select {
		case <-deletions:
			return
		case _, alive = <-renewals:
		}
	}
}

// Locate returns the URI of a session's node, after placing a session that has none, and whether that is this node.
func (n *Node) Locate(ctx context.Context, session string) (uri string, here bool, err error) {
	if uri, err = n.store.owner(ctx, session); uri == "" && err == nil {
		m := n.member.Load()
		if m == nil {
			return "", false, errors.New("this node is not in the fleet at present")
		}
		uri, err = m.place(session)
	}
	return uri, uri == n.options.URI, err
}

// Forget frees a session's name, if the session is this node's.
func (n *Node) Forget(ctx context.Context, session string) error {
	n.mu.Lock()
	delete(n.sessions, session)
	n.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	key := n.store.sessionKey(session)
	_, err := n.store.Txn(ctx).If(clientv3.Compare(clientv3.Value(key), "=", n.options.URI)).Then(clientv3.OpDelete(key)).Commit()
	return n.store.blame(err)
}

// Leave hands the node's sessions on: each is placed anew when it is next asked for. On a nil Node it does nothing.
func (n *Node) Leave() {
	if n == nil {
		return
	}
	n.leave.Do(func() {
		n.end()
		<-n.ended
		if m := n.member.Swap(nil); m != nil {
			m.stop()
		}
		if n.leaseID() != clientv3.NoLease {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_, _ = n.store.Revoke(ctx, n.leaseID()) // Otherwise the lease runs out.
		}
		_ = n.store.Close()
	})
}
