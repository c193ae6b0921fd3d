package udp

import (
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/internal/sock"
)

// configure asks for the control messages that readers use. Readers cope with
// the absence of each, so a refusal is no error.
func (c *Conn) configure(o Options) {
	local, _ := c.socket.LocalAddr().(*net.UDPAddr)
	_ = c.raw.Control(func(fd uintptr) {
		enable := func(level, option int) { _ = unix.SetsockoptInt(int(fd), level, option, 1) }
		if !c.connected() && local != nil && local.IP.IsUnspecified() {
			enable(unix.IPPROTO_IP, unix.IP_PKTINFO) // also for IPv4 peers of an IPv6 socket
			enable(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO)
		}
		enable(unix.IPPROTO_IP, unix.IP_RECVFRAGSIZE)
		enable(unix.IPPROTO_IPV6, unix.IPV6_RECVFRAGSIZE)
		if o.Portable {
			return
		}
		enable(unix.SOL_SOCKET, unix.SO_TIMESTAMP) // for gVisor, which ignores the finer one that replaces it
		enable(unix.SOL_SOCKET, unix.SO_TIMESTAMPNS)
		if o.Coalesce {
			enable(unix.IPPROTO_UDP, unix.UDP_GRO)
		}
	})
}

func (c *Conn) option(level, option int) (value int, err error) {
	if closed := c.raw.Control(func(fd uintptr) { value, err = unix.GetsockoptInt(int(fd), level, option) }); closed != nil {
		return 0, closed
	}
	return value, os.NewSyscallError("getsockopt", err)
}

func (c *Conn) routeMTU() (int, bool) {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_MTU
	if c.remote.Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_MTU
	}
	mtu, err := c.option(level, option)
	return mtu, err == nil
}

func (c *Conn) dropCounter() (uint32, bool) {
	return sock.MemoryInfo(sock.Raw(c.raw), unix.SK_MEMINFO_DROPS)
}

// mmsghdr is the kernel's struct of that name. Go pads it as C does.
type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// mmsg calls recvmmsg or sendmmsg, without blocking.
func mmsg(trap, fd uintptr, headers []mmsghdr) (int, syscall.Errno) {
	for {
		// The call cannot block, so the scheduler need not be told. Telling it wakes
		// the runtime's monitor thread, which can cost more than the call does.
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), unix.MSG_DONTWAIT, 0, 0)
		if errno != unix.EINTR {
			return int(n), errno
		}
	}
}

// opError dresses errno as package net would.
func (c *Conn) opError(op, call string, errno syscall.Errno) error {
	return &net.OpError{Op: op, Net: "udp", Source: c.socket.LocalAddr(), Addr: c.socket.RemoteAddr(), Err: os.NewSyscallError(call, errno)}
}
