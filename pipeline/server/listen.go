package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
)

// listenFlight binds one of serve.listen, and returns its Flight URI.
func (s *Server) listenFlight(address string) (net.Listener, string, error) {
	if path, isUnix := strings.CutPrefix(address, "unix:"); isUnix {
		path = strings.TrimPrefix(path, "//")
		listener, err := listenUnix(path)
		if err != nil {
			return nil, "", fmt.Errorf("serve.listen: %w", err)
		}
		return listener, "grpc+unix://" + path, nil
	}
	listener, err := s.listenTCP("serve.listen", address)
	switch {
	case err != nil:
		return nil, "", err
	case s.tls != nil:
		return tls.NewListener(listener, s.tls), "grpc+tls://" + listener.Addr().String(), nil
	}
	return listener, "grpc://" + listener.Addr().String(), nil
}

// resolve refuses an address that would let anyone in unasked.
func (s *Server) resolve(key, address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s is %.60q, expected HOST:PORT: %w", key, address, err)
	}
	if !resolved.IP.IsLoopback() && s.token == "" && !s.config.Serve.Unprotected {
		return nil, fmt.Errorf("%s is %.60q, which is beyond loopback: give --token-file, or --unprotected to let anyone in",
			key, address)
	}
	return resolved, nil
}

func (s *Server) listenTCP(key, address string) (net.Listener, error) {
	resolved, err := s.resolve(key, address)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return listener, nil
}

// listenUnix replaces a socket that a killed server left behind, and nothing else.
func listenUnix(path string) (*net.UnixListener, error) {
	if path == "" || path[0] == '@' {
		return nil, errors.New("a unix socket needs the path of a file, whose permissions protect it")
	}
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSocket != 0 {
		if conn, err := net.Dial("unix", path); err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // If this fails, so does the bind.
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
