package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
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

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func start(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func startEtcd(t *testing.T) (url string) {
	if _, err := exec.LookPath("etcd"); err != nil {
		t.Skip("a fleet needs etcd on the PATH, which .ci/run installs")
	}
	client, peer := "http://"+freeAddress(t), "http://"+freeAddress(t)
	start(t, exec.Command("etcd", "--data-dir", t.TempDir(), "--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))
	url = strings.Replace(client, "http", "etcd", 1)
	require.Eventually(t, func() bool { return invoke(t, "devices", "--cluster", url).status == exitDone }, time.Minute, 100*time.Millisecond)
	return url
}

// The Python tests go on to resume requests on the node that takes over.
func TestTheSessionsOfALostNodeMoveAndNoOthers(t *testing.T) {
	etcd, nodes := startEtcd(t), map[string]*exec.Cmd{}
	var uris []string
	for range 3 {
		node := program(t, "serve", "--json", "--listen", "127.0.0.1:0", "--cluster", etcd)
		stdout, err := node.StdoutPipe()
		require.NoError(t, err)
		start(t, node)
		var addresses server.Addresses
		require.NoError(t, json.NewDecoder(stdout).Decode(&addresses))
		nodes[addresses.Flight[0]], uris = node, append(uris, addresses.Flight[0])
	}
	client, err := flight.NewClientWithMiddleware(strings.TrimPrefix(uris[0], "grpc://"), nil, nil, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer client.Close()
	owner := func(session int) string {
		info, err := client.GetFlightInfo(t.Context(), &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{fmt.Sprint(session)}})
		if err != nil {
			return ""
		}
		return info.GetEndpoint()[0].GetLocation()[0].GetUri()
	}
	var before []string
	for session := range 100 {
		before = append(before, owner(session))
	}
	require.Subset(t, before, uris)
	assert.Contains(t, succeed(t, "devices", "--cluster", etcd), uris[2])

	require.NoError(t, nodes[uris[1]].Process.Kill())
	require.NoError(t, nodes[uris[2]].Process.Signal(syscall.SIGTERM))
	for session, was := range before {
		if was == uris[0] {
			assert.Equal(t, was, owner(session))
		} else {
			require.Eventually(t, func() bool { return owner(session) == uris[0] }, time.Minute, 20*time.Millisecond)
		}
	}
}
