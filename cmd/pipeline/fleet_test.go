package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/draftgate/draftgate/pipeline/server"
)

// fleetNode is a process of pipeline serve, and a client of it.
type fleetNode struct {
	uri    string
	cmd    *exec.Cmd
	client flight.Client
}

func startFleet(t *testing.T, etcd []*etcdServer) (nodes []*fleetNode) {
	for range 3 {
		cmd := program(t, "serve", "--json", "--listen", "127.0.0.1:0", "--cluster", etcdURL(etcd))
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		start(t, cmd)
		var addresses server.Addresses
		require.NoError(t, json.NewDecoder(stdout).Decode(&addresses))
		uri := addresses.Flight[0]
		plain := grpc.WithTransportCredentials(insecure.NewCredentials())
		client, err := flight.NewClientWithMiddleware(strings.TrimPrefix(uri, "grpc://"), nil, nil, plain)
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })
		nodes = append(nodes, &fleetNode{uri: uri, cmd: cmd, client: client})
	}
	return nodes
}

// owner returns the URI of a session's node, or "" if the session cannot be placed.
func (n *fleetNode) owner(t *testing.T, session string) string {
	info, err := n.client.GetFlightInfo(t.Context(), &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{session}})
	if err != nil {
		t.Log(err)
		return ""
	}
	return info.GetEndpoint()[0].GetLocation()[0].GetUri()
}

// owners asks the nodes in turn for the owners of sessions that are named after a group, and fails if one has none.
func owners(t *testing.T, nodes []*fleetNode, group string, sessions int) (uris []string) {
	for i := range sessions {
		uri := nodes[i%len(nodes)].owner(t, fmt.Sprint(group, i))
		require.NotEmpty(t, uri, "session %s%d", group, i)
		uris = append(uris, uri)
	}
	return uris
}

func (n *fleetNode) sockets(t *testing.T) (count int) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.cmd.Process.Pid))
	if len(descriptors) == 0 {
		t.Skip("counting sockets needs /proc")
	}
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}

// The Python tests go on to resume requests on the node that takes over.
func TestTheSessionsOfALostNodeMoveAndNoOthers(t *testing.T) {
	etcd := startEtcd(t, 1)
	nodes := startFleet(t, etcd)
	survivor := nodes[0]
	before := owners(t, nodes[:1], "", 100)
	require.Subset(t, before, []string{nodes[0].uri, nodes[1].uri, nodes[2].uri})
	assert.Contains(t, succeed(t, "devices", "--cluster", etcdURL(etcd)), nodes[2].uri)

	require.NoError(t, nodes[1].cmd.Process.Kill())
	require.NoError(t, nodes[2].cmd.Process.Signal(syscall.SIGTERM))
	for session, was := range before {
		isHere := func() bool { return survivor.owner(t, fmt.Sprint(session)) == survivor.uri }
		if was == survivor.uri {
			assert.True(t, isHere())
		} else {
			require.Eventually(t, isHere, time.Minute, 20*time.Millisecond)
		}
	}
}

func TestAFleetRidesOutAFrozenEtcdServer(t *testing.T) {
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			etcd := startEtcd(t, 3)
			// Nodes start with the first server of their list, so that is the one to freeze.
			i := slices.IndexFunc(etcd, func(e *etcdServer) bool { return e.isLeader(t) == (role == "leader") })
			require.GreaterOrEqual(t, i, 0)
			etcd[0], etcd[i] = etcd[i], etcd[0]
			nodes := startFleet(t, etcd)
			placed := owners(t, nodes, "before", 12)
			leases := etcd[1].memberLeases(t)
			require.Len(t, leases, 3)

			require.NoError(t, etcd[0].cmd.Process.Signal(syscall.SIGSTOP))
			if role == "follower" { // Without a leader, etcd itself takes no writes until its election is over.
				owners(t, nodes, "at once", 12)
			}
			time.Sleep(6 * time.Second) // An election, and a lease that no one renewed, are over by then.
			owners(t, nodes, "later", 12)
			assert.Equal(t, placed, owners(t, nodes, "before", 12))
			assert.Equal(t, leases, etcd[1].memberLeases(t), "no node has lost its lease")
		})
	}
}

func TestNodesThatRejoinLeaveNoMemberAndNoSocketBehind(t *testing.T) {
	etcd := startEtcd(t, 1)
	nodes := startFleet(t, etcd)
	placed := owners(t, nodes, "before", 90)
	sockets := nodes[0].sockets(t)

	for rejoin := range 4 {
		for _, lease := range etcd[0].memberLeases(t) {
			_, err := etcd[0].Revoke(patiently(t), lease)
			require.NoError(t, err)
		}
		allAreBack := func() bool { return len(etcd[0].memberLeases(t)) == len(nodes) }
		require.Eventually(t, allAreBack, time.Minute, 20*time.Millisecond)
		assert.Equal(t, placed, owners(t, nodes, "before", 90))
		later := owners(t, nodes, fmt.Sprint("after ", rejoin, " "), 90)
		assert.Subset(t, later, placed, "every node is given sessions again")
	}
	assert.Len(t, etcd[0].memberLeases(t), len(nodes))
	// A node has one connection to and one from each other, which it may not all have needed at the start.
	noLeak := func() bool { return nodes[0].sockets(t) <= sockets+1 }
	assert.Eventually(t, noLeak, 30*time.Second, 50*time.Millisecond, "%d sockets before", sockets)
}
