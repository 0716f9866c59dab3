package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/draftgate/draftgate/pipeline/server"
)

func init() { commands = append(commands, serveCommand) }

func serveCommand(a *app) *cobra.Command {
	var asJSON, withStdin bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the stage over Arrow Flight",
		Long: `Verify the rounds that clients send over Arrow Flight, until SIGTERM or Ctrl-C.
The rounds in flight then get their verdicts, and the process ends.

Clients on a unix socket can share memory with the stage instead of sending their logits.`,
		Example: `  pipeline serve
  pipeline serve --listen unix:/run/draftgate.sock --device cuda:0 --metrics 127.0.0.1:9090
  pipeline serve --listen 10.0.0.5:8815 --token-file token --tls-cert cert.pem --tls-key key.pem
  pipeline serve --listen 10.0.0.5:8815 --token-file token --cluster etcd://10.0.0.2:2379 --cluster-listen 10.0.0.5:8816`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := context.WithCancel(cmd.Context())
			defer stop()
			if withStdin {
				go func() {
					_, _ = io.Copy(io.Discard, a.stdin) // An error ends the input too.
					stop()
				}()
			}
			return a.serve(ctx, asJSON)
		},
	}
	flags := cmd.Flags()
	serveOptionFlags(flags)
	flags.BoolVar(&asJSON, "json", false, "print the addresses as one line of JSON once they are served")
	flags.BoolVar(&withStdin, "exit-with-stdin", false, "stop when standard input closes, as when a parent process dies")
	deviceFlag(cmd)
	return cmd
}

// serveOptionFlags adds the flags that stand for options of the configuration.
func serveOptionFlags(flags *pflag.FlagSet) {
	flags.StringSlice("listen", nil, "a `list` of HOST:PORT and unix:PATH (default 127.0.0.1:8815)")
	flags.Bool("unprotected", false, "allow an address beyond loopback without a token")
	setsOption(flags, "listen", "serve.listen")
	setsOption(flags, "unprotected", "serve.unprotected")
	optionFlag(flags, "metrics", "serve.metrics", "serve Prometheus metrics at this `HOST:PORT`")
	optionFlag(flags, "pprof", "serve.pprof", "serve Go's profiler at this `HOST:PORT`")
	optionFlag(flags, "record", "serve.record", "save every round in this `folder`, for pipeline run")
	optionFlag(flags, "token-file", "serve.token_file", "require of TCP clients the bearer token in this `file`")
	optionFlag(flags, "tls-cert", "serve.tls_cert", "use TLS, with the certificate in this PEM `file`")
	optionFlag(flags, "tls-key", "serve.tls_key", "the PEM `file` with that certificate's key")
	optionFlag(flags, "cluster", "serve.cluster", "join the fleet at this `etcd://HOST:PORT`")
	optionFlag(flags, "cluster-listen", "serve.cluster_listen",
		"the `HOST:PORT` that other nodes reach this one at (default 127.0.0.1:0)")
	optionFlag(flags, "advertise", "serve.advertise",
		"the `HOST:PORT` that the fleet sends clients to (default the first TCP address)")
	optionFlag(flags, "seed", "seed", "give each unseeded request a seed made from `N` and its id")
}

func (a *app) serve(ctx context.Context, asJSON bool) error {
	s, err := server.Start(a.config, a.log)
	if err != nil {
		return err
	}
	var devices []string
	for _, d := range s.Stats().Devices {
		devices = append(devices, d.Name)
	}
	a.log.Info().Interface("addresses", s.Addresses()).Strs("devices", devices).Msg("serving")
	if asJSON {
		err = json.NewEncoder(a.stdout).Encode(s.Addresses())
	}
	if err == nil {
		<-ctx.Done()
	}
	a.log.Info().Msg("draining")
	return errors.Join(err, s.Shutdown())
}
