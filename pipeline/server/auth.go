package server

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

func (s *Server) loadSecrets() error {
	options := &s.config.Serve
	if options.TokenFile != "" {
		text, err := os.ReadFile(options.TokenFile)
		if err != nil {
			return fmt.Errorf("serve.token_file: %w", err)
		}
		s.token = strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
		if s.token == "" || strings.ContainsFunc(s.token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("serve.token_file: %s holds no token, expected one word of ASCII", options.TokenFile)
		}
	}
	if options.TLSCert != "" {
		pair, err := tls.LoadX509KeyPair(options.TLSCert, options.TLSKey)
		if err != nil {
			return fmt.Errorf("serve.tls_cert and serve.tls_key: %w", err)
		}
		s.tls = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS12}
	}
	return nil
}

func (s *Server) hasToken(authorizations []string) bool {
	return s.token == "" || slices.ContainsFunc(authorizations, func(header string) bool {
		scheme, token, _ := strings.Cut(header, " ")
		return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(token), []byte(s.token)) == 1
	})
}

// authorize lets through health checks, which probes make without a token, and unix sockets, which their permissions guard.
func (s *Server) authorize(ctx context.Context, method string) error {
	from, _ := peer.FromContext(ctx)
	exempt := strings.HasPrefix(method, "/grpc.health.") || from.LocalAddr.Network() == "unix"
	if exempt || s.hasToken(metadata.ValueFromIncomingContext(ctx, "authorization")) {
		return nil
	}
	return status.Error(codes.Unauthenticated, "expected the header authorization: Bearer TOKEN, with the server's token")
}

// guards refuse a call before any of its messages is read.
func (s *Server) guards() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.InTapHandle(func(ctx context.Context, call *tap.Info) (context.Context, error) {
		return ctx, s.authorize(ctx, call.FullMethodName)
	})}
}

func (s *Server) guardHTTP(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.hasToken(r.Header.Values("Authorization")) {
			next.ServeHTTP(w, r)
		} else {
			http.Error(w, "expected the server's bearer token", http.StatusUnauthorized)
		}
	})
}
