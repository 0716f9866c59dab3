package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	protocluster "github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"github.com/rs/zerolog"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	clusterName = "members"
	sessionKind = "session"
)

// member is a node's part in Proto.Actor's cluster. It lasts as long as the node, through any number of leases.
type member struct {
	cluster *protocluster.Cluster

	mu sync.Mutex
	// listed holds the members that the cluster was last given, by address.
	listed map[string]*protocluster.Member
}

// memberRecord is a member in etcd. It has the fields of Proto.Actor's etcd provider, which older nodes run.
type memberRecord struct {
	ID    string   `json:"id"`
	Host  string   `json:"host"`
	Port  int      `json:"port"`
	Kinds []string `json:"kinds"`
	Alive bool     `json:"alive"`
}

// passiveProvider leaves the membership to the [Node], which keeps it under its own lease. Proto.Actor's
// etcd provider has no deadlines, never closes its client, and may renew its record after it has stopped.
type passiveProvider struct{}

func (passiveProvider) StartMember(*protocluster.Cluster) error { return nil }
func (passiveProvider) StartClient(*protocluster.Cluster) error { return nil }
func (passiveProvider) Shutdown(bool) error                     { return nil }

// startMember listens for the other nodes. Receive is the actor that a new session is sent to.
func startMember(options Options, receive actor.ReceiveFunc) (m *member, err error) {
	key := deriveKey(options.Token)
	host, port := splitAddress(options.Listen)
	transport := remote.Configure(host, port,
		remote.WithServerOptions(grpc.InTapHandle(key.admit)),
		remote.WithDialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(key)))
	kinds := protocluster.WithKinds(protocluster.NewKind(sessionKind, actor.PropsFromFunc(receive)))
	config := protocluster.Configure(clusterName, passiveProvider{}, disthash.New(), transport, kinds)
	// etcd alone says who is a member. Gossip would only go on dialling nodes that have gone.
	config.GossipInterval = math.MaxInt64

	system := newActorSystem(options.Log)
	defer func() {
		if reason := recover(); reason != nil { // It is how StartMember reports a port in use.
			system.Shutdown()
			m = nil
			err = fmt.Errorf("cannot join the cluster: %v", reason)
		}
	}()
	m = &member{cluster: protocluster.New(system, config)}
	m.cluster.StartMember()
	return m, nil
}

// splitAddress keeps the brackets of an IPv6 host, as Proto.Actor joins host and port with a plain colon.
func splitAddress(address string) (host string, port int) {
	host, portText, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(portText)
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host, port
}

func newActorSystem(log zerolog.Logger) *actor.ActorSystem {
	// Proto.Actor reports each message to a node that has gone as an error, which only debugging needs.
	if log.GetLevel() > zerolog.DebugLevel {
		log = zerolog.Nop()
	}
	newLogger := func(*actor.ActorSystem) *slog.Logger { return slog.New(zerolog.NewSlogHandler(log)) }
	return actor.NewActorSystem(actor.WithLoggerFactory(newLogger))
}

// record has a new id under each lease, because older nodes shut out for ever an id that has once left.
func (m *member) record(lease clientv3.LeaseID) memberRecord {
	system := m.cluster.ActorSystem
	host, port := splitAddress(system.Address())
	id := fmt.Sprintf("%s@%s-%x", clusterName, system.ID, lease)
	return memberRecord{ID: id, Host: host, Port: port, Kinds: m.cluster.GetClusterKinds(), Alive: true}
}

// update tells the cluster who its members are.
//
// Proto.Actor cuts the connection to an id that leaves, which loses the messages on their way, and shuts that id out
// for ever. So an address keeps its id while it is listed, under whatever lease, and gets a new one after an absence.
func (m *member) update(records []memberRecord) {
	m.mu.Lock()
	defer m.mu.Unlock()
	listed := map[string]*protocluster.Member{}
	for _, r := range records {
		address := fmt.Sprintf("%s:%d", r.Host, r.Port)
		listed[address] = m.listed[address]
		if listed[address] == nil {
			listed[address] = &protocluster.Member{Id: rand.Text(), Host: r.Host, Port: int32(r.Port), Kinds: r.Kinds}
		}
	}
	m.listed = listed
	m.cluster.MemberList.UpdateClusterTopology(slices.Collect(maps.Values(listed)))
}

// place has the cluster activate a session's actor, on the node that its hashing picks, and returns the session's owner.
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

// stop avoids Proto.Actor's graceful shutdown, which sleeps for two seconds, and so closes the connections itself.
func (m *member) stop() {
	m.update(nil)
	m.cluster.Gossip.Shutdown()
	m.cluster.Shutdown(false)
}
