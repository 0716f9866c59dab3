package region

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Peer returns the process and the user at the other end of a socket, as the kernel saw them connect.
func Peer(conn *net.UnixConn) (pid, uid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var credentials *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, 0, err
	}
	return int(credentials.Pid), int(credentials.Uid), nil
}

// mapMemfd maps only a memfd that cannot shrink. So a client can share nothing
// but memory that it holds itself, and no page can vanish under a kernel.
func mapMemfd(pid, fd int) (data []byte, unmap func() error, err error) {
	// O_PATH opens nothing, which matters for a pipe or a device.
	handle, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", pid, fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("fd is %d, expected one that the connected process holds, in the stage's pid namespace: %w",
			fd, err)
	}
	defer unix.Close(handle)
	path := fmt.Sprintf("/proc/self/fd/%d", handle)
	if target, _ := os.Readlink(path); !strings.HasPrefix(target, "/memfd:") {
		return nil, nil, fmt.Errorf("fd %d is no memfd, expected one from memfd_create", fd)
	}
	// Nothing is written, but not every driver can pin a read-only mapping.
	file, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("fd %d: %w", fd, err)
	}
	defer unix.Close(file)
	seals, err := unix.FcntlInt(uintptr(file), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return nil, nil, fmt.Errorf("fd %d can shrink, expected a memfd made with MFD_ALLOW_SEALING and sealed with F_SEAL_SHRINK",
			fd)
	}
	var stat unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(file, &stat), unix.Fstatfs(file, &system)); err != nil {
		return nil, nil, fmt.Errorf("fd %d: %w", fd, err)
	}
	if stat.Size == 0 || system.Type == unix.HUGETLBFS_MAGIC {
		return nil, nil, fmt.Errorf("fd %d is empty or of huge pages, expected ordinary memory that has its size", fd)
	}
	data, err = unix.Mmap(file, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, fmt.Errorf("fd %d cannot be mapped: %w", fd, err)
	}
	return data, func() error { return unix.Munmap(data) }, nil
}
