//go:build !linux

package region

import (
	"errors"
	"net"
)

var errNeedsLinux = errors.New("regions need Linux")

// Peer returns the process and the user at the other end of a socket.
func Peer(*net.UnixConn) (pid, uid int, err error) { return 0, 0, errNeedsLinux }

func mapMemfd(int, int) (data []byte, unmap func() error, err error) { return nil, nil, errNeedsLinux }
