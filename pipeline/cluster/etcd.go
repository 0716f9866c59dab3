package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/draftgate/draftgate/device"
)

// etcdWait bounds each call. etcd's client would wait for ever.
const etcdWait = 3 * time.Second

// store is one fleet's keys. Under its root are members/ (Proto.Actor's), nodes/ and sessions/.
type store struct {
	*clientv3.Client
	config clientv3.Config
	root   string
}

var storeURL = regexp.MustCompile(`^etcd://([^/]+)(?:/([\w.-]*))?$`)

func openStore(url string) (*store, error) {
	parts := storeURL.FindStringSubmatch(url)
	if parts == nil || slices.ContainsFunc(strings.Split(parts[1], ","), lacksPort) {
		return nil, fmt.Errorf("serve.cluster is %.80q, expected etcd://HOST:PORT[,HOST:PORT...][/NAME]", url)
	}
	// gRPC's own backoff grows to two minutes, which would outlast every lease once etcd is back.
	retry := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond}
	s := &store{root: "/draftgate/" + cmp.Or(parts[2], "default"), config: clientv3.Config{
		Endpoints: strings.Split(parts[1], ","), Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: etcdWait})},
	}}
	var err error
	s.Client, err = clientv3.New(s.config)
	return s, err
}

func lacksPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	return err != nil || port == ""
}

func (s *store) sessionKey(session string) string { return s.root + "/sessions/" + session }
func (s *store) nodeKey(uri string) string        { return s.root + "/nodes/" + uri }

func (s *store) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("etcd at %s: %w", strings.Join(s.config.Endpoints, ","), err)
}

// claim gives a session to a node, unless it has one, and returns its owner.
func (s *store) claim(ctx context.Context, session, uri string, lease clientv3.LeaseID) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	key := s.sessionKey(session)
	result, err := s.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
		Then(clientv3.OpPut(key, uri, clientv3.WithLease(lease))).Else(clientv3.OpGet(key)).Commit()
	if err != nil || result.Succeeded {
		return uri, s.blame(err)
	}
	return string(result.Responses[0].GetResponseRange().Kvs[0].Value), nil
}

// owner is empty for a session that has none.
func (s *store) owner(ctx context.Context, session string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	result, err := s.Get(ctx, s.sessionKey(session))
	if err != nil || len(result.Kvs) == 0 {
		return "", s.blame(err)
	}
	return string(result.Kvs[0].Value), nil
}

// NodeInfo describes one node of a fleet.
type NodeInfo struct {
	// URI is the node's Flight endpoint.
	URI     string        `json:"uri"`
	Devices []device.Info `json:"devices"`
	// Sessions counts those that it owns.
	Sessions int `json:"sessions"`
}

// List returns the nodes of the fleet at an etcd:// URL, without joining it.
func List(ctx context.Context, url string) ([]NodeInfo, error) {
	s, err := openStore(url)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	ctx, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	result, err := s.Txn(ctx).Then(clientv3.OpGet(s.nodeKey(""), clientv3.WithPrefix()), clientv3.OpGet(s.sessionKey(""), clientv3.WithPrefix())).Commit()
	if err != nil {
		return nil, s.blame(err)
	}
	owned := map[string]int{}
	for _, session := range result.Responses[1].GetResponseRange().Kvs {
		owned[string(session.Value)]++
	}
	var nodes []NodeInfo
	for _, record := range result.Responses[0].GetResponseRange().Kvs {
		var node NodeInfo
		if err := json.Unmarshal(record.Value, &node); err != nil {
			return nil, s.blame(fmt.Errorf("%s: %w", record.Key, err))
		}
		node.Sessions = owned[node.URI]
		nodes = append(nodes, node)
	}
	return nodes, nil
}
