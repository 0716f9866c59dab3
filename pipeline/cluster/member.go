package cluster

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	protocluster "github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/clusterproviders/etcd"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	membersName = "members"
	sessionKind = "session"
)

// member is one life of a node in Proto.Actor's cluster. The others block a
// member for ever once it has left, so a node that was away comes back as a new one.
type member struct {
	cluster  *protocluster.Cluster
	provider *etcd.Provider
}

func (n *Node) startMember() (m *member, err error) {
	host, portText, _ := net.SplitHostPort(n.options.Listen)
	port, _ := strconv.Atoi(portText)
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	m = new(member)
	if m.provider, err = etcd.NewWithConfig(n.store.root, n.store.config); err != nil {
		return nil, err
	}
	// Proto.Actor reports each message to a node that has gone as an error, which only debugging needs.
	log := n.options.Log
	if log.GetLevel() > zerolog.DebugLevel {
		log = zerolog.Nop()
	}
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(zerolog.NewSlogHandler(log)) }))
	key := deriveKey(n.options.Token)
	transport := remote.Configure(host, port, remote.WithServerOptions(grpc.InTapHandle(key.admit)),
		remote.WithDialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(key)))
	m.cluster = protocluster.New(system, protocluster.Configure(membersName, m.provider, disthash.New(), transport,
		protocluster.WithKinds(protocluster.NewKind(sessionKind, actor.PropsFromFunc(n.receivePlacement)))))
	defer func() {
		if reason := recover(); reason != nil { // It is how StartMember reports a port in use.
			system.Shutdown()
			m, err = nil, fmt.Errorf("cannot join the cluster: %v", reason)
		}
	}()
	m.cluster.StartMember()
	return m, nil
}

func (m *member) key(s *store) string {
	return fmt.Sprintf("%s/%s/%[2]s@%s", s.root, membersName, m.cluster.ActorSystem.ID)
}

// stop does not wait long for an etcd that is away: the member's lease runs out by itself.
func (m *member) stop() {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = m.provider.Shutdown(true)
	}()
	select {
	case <-stopped:
	case <-time.After(time.Second):
	}
	m.cluster.Shutdown(false)
}

// place has the cluster activate a session's grain, on the node that its hashing picks.
func (m *member) place(session string) (string, error) {
	grain := m.cluster.Get(session, sessionKind)
	if grain == nil {
		return "", errors.New("the node chosen for it did not answer")
	}
	answer, err := m.cluster.ActorSystem.Root.RequestFuture(grain, wrapperspb.String(session), etcdWait).Result()
	if owner, ok := answer.(*wrapperspb.StringValue); ok && owner.GetValue() != "" {
		return owner.GetValue(), nil
	}
	return "", errors.Join(errors.New("the node chosen for it could not take it"), err)
}

// receivePlacement is a session's grain. Hashing would move it when a node joins,
// so it pins the session to this node in etcd, and then has nothing more to do.
func (n *Node) receivePlacement(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *wrapperspb.StringValue:
		owner, err := n.claim(message.GetValue())
		if err != nil {
			n.options.Log.Warn().Err(err).Msg("could not take a session")
			owner = ""
		}
		ctx.Respond(wrapperspb.String(owner))
		ctx.SetReceiveTimeout(etcdWait)
	case *actor.ReceiveTimeout:
		ctx.Poison(ctx.Self())
	}
}

// fleetKey admits the nodes that have the same token. It is a hash, as the cluster's transport is not encrypted.
type fleetKey string

const keyHeader = "draftgate-fleet-key"

func deriveKey(token string) fleetKey {
	return fleetKey(fmt.Sprintf("%x", sha256.Sum256([]byte(keyHeader+token))))
}

func (k fleetKey) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{keyHeader: string(k)}, nil
}

func (fleetKey) RequireTransportSecurity() bool { return false }

func (k fleetKey) admit(ctx context.Context, _ *tap.Info) (context.Context, error) {
	if given := metadata.ValueFromIncomingContext(ctx, keyHeader); len(given) != 1 || subtle.ConstantTimeCompare([]byte(given[0]), []byte(k)) != 1 {
		return ctx, status.Error(codes.Unauthenticated, "expected a node with this fleet's token")
	}
	return ctx, nil
}
