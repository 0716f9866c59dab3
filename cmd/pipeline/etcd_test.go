package main

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// start runs a process until the test ends.
func start(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// etcdServer is one process of an etcd cluster, and a client of it alone.
type etcdServer struct {
	*clientv3.Client
	address string
	cmd     *exec.Cmd
}

// startEtcd returns the servers of a new cluster on loopback, once it answers.
func startEtcd(t *testing.T, size int) []*etcdServer {
	if _, err := exec.LookPath("etcd"); err != nil {
		t.Skip("a fleet needs etcd on the PATH, which .ci/run installs")
	}
	var peers []string
	for i := range size {
		peers = append(peers, fmt.Sprintf("etcd%d=http://%s", i, freeAddress(t)))
	}
	var servers []*etcdServer
	for _, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		address := freeAddress(t)
		cmd := exec.Command("etcd", "--name", name, "--data-dir", t.TempDir(), "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", "http://"+address, "--advertise-client-urls", "http://"+address,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL)
		start(t, cmd)
		client, err := clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })
		servers = append(servers, &etcdServer{Client: client, address: address, cmd: cmd})
	}
	answers := func() bool { return invoke(t, "devices", "--cluster", etcdURL(servers)).status == exitDone }
	require.Eventually(t, answers, time.Minute, 100*time.Millisecond)
	return servers
}

func etcdURL(servers []*etcdServer) string {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.address)
	}
	return "etcd://" + strings.Join(addresses, ",")
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func (e *etcdServer) isLeader(t *testing.T) bool {
	status, err := e.Status(patiently(t), e.address)
	require.NoError(t, err)
	return status.Leader == status.Header.MemberId
}

// memberLeases returns the lease of each member of the fleet.
func (e *etcdServer) memberLeases(t *testing.T) (leases []clientv3.LeaseID) {
	result, err := e.Get(patiently(t), "/draftgate/default/members/", clientv3.WithPrefix())
	require.NoError(t, err)
	for _, record := range result.Kvs {
		leases = append(leases, clientv3.LeaseID(record.Lease))
	}
	return leases
}
