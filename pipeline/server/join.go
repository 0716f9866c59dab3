package server

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/draftgate/draftgate/pipeline/cluster"
)

// join enters the fleet, if there is one. A single stage starts nothing here.
func (s *Server) join() (err error) {
	serve := &s.config.Serve
	if serve.Cluster == "" {
		return nil
	}
	options := cluster.Options{Etcd: serve.Cluster, Token: s.token, Log: s.log}
	options.URI, err = s.advertised()
	if err != nil {
		return err
	}
	listen, err := s.resolve("serve.cluster_listen", serve.ClusterListen)
	if err != nil {
		return err
	}
	options.Listen = listen.String()
	if isWildcard(options.Listen) {
		return fmt.Errorf("serve.cluster_listen is %q, expected the one address at which the other nodes reach this one",
			serve.ClusterListen)
	}
	for _, d := range s.stage.Devices() {
		options.Devices = append(options.Devices, d.Info())
	}
	s.node, err = cluster.Join(options)
	return err
}

func (s *Server) advertised() (string, error) {
	i := slices.IndexFunc(s.addresses.Flight, func(uri string) bool { return !strings.HasPrefix(uri, "grpc+unix:") })
	if i < 0 {
		return "", errors.New("serve.listen has no TCP address, which a node of a fleet needs")
	}
	scheme, address, _ := strings.Cut(s.addresses.Flight[i], "://")
	if s.config.Serve.Advertise != "" {
		address = s.config.Serve.Advertise
	}
	if isWildcard(address) {
		return "", fmt.Errorf("clients cannot be sent to %.60q: give --advertise the HOST:PORT at which they reach this node",
			address)
	}
	return scheme + "://" + address, nil
}

// isWildcard is also true of text that is no HOST:PORT.
func isWildcard(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "" || net.ParseIP(host).IsUnspecified()
}
