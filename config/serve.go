package config

import (
	"fmt"
	"time"
)

// Serve holds the options of the Flight service and of the server around it.
type Serve struct {
	// Listen lists addresses, each HOST:PORT or unix:PATH.
	Listen []string `toml:"listen"`
	// Metrics and Pprof are the HOST:PORT of their HTTP listeners, or empty for none.
	Metrics string `toml:"metrics"`
	Pprof   string `toml:"pprof"`
	// Record is a folder to save every round in, or empty.
	Record string `toml:"record"`

	// TokenFile holds the bearer token that TCP clients must send.
	TokenFile string `toml:"token_file"`
	// TLSCert and TLSKey are PEM files. They apply to the TCP addresses.
	TLSCert string `toml:"tls_cert"`
	TLSKey  string `toml:"tls_key"`
	// Unprotected allows an address beyond loopback without a token.
	Unprotected bool `toml:"unprotected"`

	// Regions is the most memory regions that are registered at once.
	Regions int `toml:"regions"`
	// Stall is how long a client may leave its verdicts unread, or a session without a stream. 0 is for ever.
	Stall time.Duration `toml:"stall"`
	// Drain is how long a server that is told to stop waits for the rounds it has taken. 0 is for ever.
	Drain time.Duration `toml:"drain"`

	// Cluster is etcd://HOST:PORT[,HOST:PORT…][/NAME], or empty for a single stage.
	Cluster string `toml:"cluster"`
	// ClusterListen is the HOST:PORT on which the nodes of a cluster reach this one.
	ClusterListen string `toml:"cluster_listen"`
	// Advertise is the HOST:PORT that a cluster gives clients for this node. The default is its first TCP address.
	Advertise string `toml:"advertise"`
}

func defaultServe() Serve {
	return Serve{
		Listen: []string{"127.0.0.1:8815"}, Regions: 1024, Stall: time.Minute, Drain: 30 * time.Second,
		ClusterListen: "127.0.0.1:0",
	}
}

func (s *Serve) validate(check func(ok bool, key string, value any, expected string)) {
	check(len(s.Listen) > 0, "serve.listen", "empty", "HOST:PORT or unix:PATH")
	check(s.TLSCert != "" || s.TLSKey == "", "serve.tls_cert", "empty", "the certificate that goes with serve.tls_key")
	check(s.TLSKey != "" || s.TLSCert == "", "serve.tls_key", "empty", "the key that goes with serve.tls_cert")
	check(s.Regions >= 0, "serve.regions", s.Regions, "a count, or 0 to allow none")
	check(s.Stall >= 0, "serve.stall", s.Stall, "a duration, or 0 for none")
	check(s.Drain >= 0, "serve.drain", s.Drain, "a duration, or 0 for none")
	check(s.Cluster != "" || s.Advertise == "", "serve.advertise", fmt.Sprintf("%.40q", s.Advertise), "none without serve.cluster")
}
