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

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/draftgate/draftgate/device"
)

// store is one fleet's keys in etcd. Each key is held by the lease of the node that wrote it.
//
//	ROOT/members/ID     where Proto.Actor reaches a node
//	ROOT/nodes/URI      a node's Flight endpoint and devices
//	ROOT/sessions/NAME  the URI of a session's node
type store struct {
	etcd *etcdServers
	root string
}

var storeURL = regexp.MustCompile(`^etcd://([^/]+)(?:/([\w.-]*))?$`)

func openStore(url string) (*store, error) {
	parts := storeURL.FindStringSubmatch(url)
	if parts == nil || slices.ContainsFunc(strings.Split(parts[1], ","), lacksPort) {
		return nil, fmt.Errorf("serve.cluster is %.80q, expected etcd://HOST:PORT[,HOST:PORT...][/NAME]", url)
	}
	etcd, err := dialEtcd(strings.Split(parts[1], ","))
	if err != nil {
		return nil, err
	}
	return &store{etcd: etcd, root: "/draftgate/" + cmp.Or(parts[2], "default")}, nil
}

func lacksPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	return err != nil || port == ""
}

func (s *store) memberKey(id string) string       { return s.root + "/members/" + id }
func (s *store) nodeKey(uri string) string        { return s.root + "/nodes/" + uri }
func (s *store) sessionKey(session string) string { return s.root + "/sessions/" + session }

// transact runs operations as one transaction, whose reads all see one revision.
func (s *store) transact(ctx context.Context, operations ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return ask(ctx, s.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).Then(operations...).Commit()
	})
}

// when returns an operation that runs another if a condition holds.
func when(condition clientv3.Cmp, then clientv3.Op) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{condition}, []clientv3.Op{then}, nil)
}

// grant may leave behind an empty lease from a repeated call, which soon runs out.
func (s *store) grant(ctx context.Context) (clientv3.LeaseID, error) {
	return ask(ctx, s.etcd, func(ctx context.Context, client *clientv3.Client) (clientv3.LeaseID, error) {
		granted, err := client.Grant(ctx, leaseSeconds)
		if err != nil {
			return clientv3.NoLease, err
		}
		return granted.ID, nil
	})
}

func (s *store) renew(ctx context.Context, lease clientv3.LeaseID) error {
	_, err := ask(ctx, s.etcd, func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.KeepAliveOnce(ctx, lease)
	})
	return err
}

// revoke reports no failure, as the lease then runs out by itself.
func (s *store) revoke(ctx context.Context, lease clientv3.LeaseID) {
	if lease == clientv3.NoLease {
		return
	}
	_, _ = ask(ctx, s.etcd, func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.Revoke(ctx, lease)
	})
}

// register writes a node's two records.
func (s *store) register(ctx context.Context, node NodeInfo, member memberRecord, lease clientv3.LeaseID) error {
	nodeText, _ := json.Marshal(node) // Strings and numbers always marshal.
	memberText, _ := json.Marshal(member)
	_, err := s.transact(ctx,
		clientv3.OpPut(s.nodeKey(node.URI), string(nodeText), clientv3.WithLease(lease)),
		clientv3.OpPut(s.memberKey(member.ID), string(memberText), clientv3.WithLease(lease)))
	return err
}

// claim gives a session to a node, unless another has it, and returns its owner.
// A session that is the node's already moves to this lease.
func (s *store) claim(ctx context.Context, session, uri string, lease clientv3.LeaseID) (string, error) {
	key := s.sessionKey(session)
	put := clientv3.OpPut(key, uri, clientv3.WithLease(lease))
	isFree := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
	isOwn := clientv3.Compare(clientv3.Value(key), "=", uri)
	take := clientv3.OpTxn([]clientv3.Cmp{isFree}, []clientv3.Op{put}, []clientv3.Op{when(isOwn, put)})
	result, err := s.transact(ctx, take, clientv3.OpGet(key))
	if err != nil {
		return "", err
	}
	return string(result.Responses[1].GetResponseRange().Kvs[0].Value), nil
}

// unclaim frees a session, if it is this node's.
func (s *store) unclaim(ctx context.Context, session, uri string) error {
	key := s.sessionKey(session)
	result, err := s.transact(ctx, clientv3.OpGet(key))
	if err != nil {
		return err
	}
	found := result.Responses[0].GetResponseRange().Kvs
	if len(found) == 0 || string(found[0].Value) != uri {
		return nil
	}
	// A server that thaws may run this long after, when the name has been claimed anew.
	isSameClaim := clientv3.Compare(clientv3.CreateRevision(key), "=", found[0].CreateRevision)
	_, err = s.transact(ctx, when(isSameClaim, clientv3.OpDelete(key)))
	return err
}

// owner is empty for a session that has none.
func (s *store) owner(ctx context.Context, session string) (string, error) {
	result, err := s.transact(ctx, clientv3.OpGet(s.sessionKey(session)))
	if err != nil {
		return "", err
	}
	found := result.Responses[0].GetResponseRange().Kvs
	if len(found) == 0 {
		return "", nil
	}
	return string(found[0].Value), nil
}

func (s *store) members(ctx context.Context) (members []memberRecord, err error) {
	result, err := s.transact(ctx, clientv3.OpGet(s.memberKey(""), clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	for _, record := range result.Responses[0].GetResponseRange().Kvs {
		var member memberRecord
		if err := json.Unmarshal(record.Value, &member); err != nil {
			return nil, s.etcd.blame(fmt.Errorf("%s: %w", record.Key, err))
		}
		members = append(members, member)
	}
	return members, nil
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
	defer s.etcd.close()
	result, err := s.transact(ctx,
		clientv3.OpGet(s.nodeKey(""), clientv3.WithPrefix()),
		clientv3.OpGet(s.sessionKey(""), clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	owned := map[string]int{}
	for _, session := range result.Responses[1].GetResponseRange().Kvs {
		owned[string(session.Value)]++
	}
	var nodes []NodeInfo
	for _, record := range result.Responses[0].GetResponseRange().Kvs {
		var node NodeInfo
		if err := json.Unmarshal(record.Value, &node); err != nil {
			return nil, s.etcd.blame(fmt.Errorf("%s: %w", record.Key, err))
		}
		node.Sessions = owned[node.URI]
		nodes = append(nodes, node)
	}
	return nodes, nil
}
