package sock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LimitUnsent makes writes to a TCP socket wait while it holds so many bytes that it has
// not yet sent. With 0, it goes back to the system's limit. That is no limit on the
// window. It reports whether the socket has the option.
func LimitUnsent(c syscall.Conn, bytes int) bool {
	return control(c, func(fd descriptor) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes)
	}) == nil
}

// AwaitRoom waits until the socket holds less than half of that limit, or has failed. A
// write would first fill up the last segment, which may be 64 KiB. It reports whether the
// socket had nothing unsent in the first place.
func AwaitRoom(c syscall.Conn) (empty bool) {
	raw, err := c.SyscallConn()
	if err != nil {
		return false
	}
	first := true
	_ = raw.Write(func(fd uintptr) bool { // the next write gives any error
		if first {
			unsent, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD)
			if first, empty = false, err == nil && unsent == 0; empty {
				return true
			}
		}
		// Polling also asks the kernel to raise an event when there is room.
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
		return n > 0 || err != nil
	})
	return empty
}

// Queued returns the bytes that a TCP socket holds for its peer, sent or not. It returns 0
// for any other socket, and once the connection is over.
func Queued(c syscall.Conn) (bytes int) {
	_ = control(c, func(fd descriptor) error { // bytes stays 0
		// A reset frees the queue, and leaves the count as it was.
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && info.State != unix.BPF_TCP_CLOSE {
			bytes, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		}
		return err
	})
	return bytes
}

// PeekNow copies to b what a stream socket has received, without taking it or waiting. It
// returns 0 if the peer has closed, and -1 if there is nothing or it cannot tell.
func PeekNow(c syscall.Conn, b []byte) int {
	n := -1
	_ = control(c, func(fd descriptor) error {
		// The call cannot block, so the scheduler need not be told.
		got, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), unix.MSG_PEEK|unix.MSG_DONTWAIT, 0, 0)
		if errno == 0 {
			n = int(got)
		}
		return nil
	})
	return n
}
