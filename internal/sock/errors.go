package sock

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
)

// This file says what a socket's errors mean. The numbers are each platform's own.

// IsUnreachable reports whether err says that a route, an interface or a firewall
// stopped a packet. That may pass, and a datagram socket stays usable.
func IsUnreachable(err error) bool { return isOneOf(err, unreachable) }

// IsRefused reports whether err says that nothing listens at the peer's port.
func IsRefused(err error) bool {
	op, _ := errors.AsType[*net.OpError](err)
	return isOneOf(err, refused) || op != nil && strings.HasPrefix(op.Net, "udp") && isOneOf(err, platformRefusedUDP)
}

// IsTooLarge reports whether err says that a datagram was over a limit on its size.
func IsTooLarge(err error) bool { return isOneOf(err, tooLarge) }

// IsNoRoom reports whether err says that the kernel lacked memory or descriptors for the moment.
func IsNoRoom(err error) bool { return isOneOf(err, noRoom) }

// IsOutOfPorts reports whether a dial that has worked before failed for lack of a local port,
// or of a descriptor. Linux's UDP says to try again.
func IsOutOfPorts(err error) bool {
	op, _ := errors.AsType[*net.OpError](err)
	return op != nil && op.Op == "dial" && isOneOf(err, outOfPorts)
}

// IsPortTaken reports whether a dial from a chosen port failed because another socket has it.
func IsPortTaken(err error) bool {
	call, _ := errors.AsType[*os.SyscallError](err)
	// From bind, EADDRNOTAVAIL is about the address instead.
	return isOneOf(err, portTaken) || call != nil && call.Syscall == "connect" && errors.Is(err, syscall.EADDRNOTAVAIL)
}

// The errors by package syscall's names. On Windows only a line in the same process,
// such as netsim's, gives these.
var (
	unreachable = append([]syscall.Errno{
		syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EHOSTDOWN, syscall.EADDRNOTAVAIL, syscall.EAFNOSUPPORT,
		syscall.ENODEV, syscall.ENXIO, // the interface has gone
		syscall.EPERM,                       // a local firewall
		syscall.EACCES,                      // a route of type prohibit, or ICMPv6's word for that
		syscall.EINVAL,                      // a route of type blackhole
		syscall.EPROTO, syscall.ENOPROTOOPT, // other ICMP errors
	}, platformUnreachable...)
	refused  = append([]syscall.Errno{syscall.ECONNREFUSED}, platformRefused...)
	tooLarge = append([]syscall.Errno{syscall.EMSGSIZE}, platformTooLarge...)
	noRoom   = append([]syscall.Errno{syscall.ENOBUFS, syscall.ENOMEM, syscall.ENFILE}, platformNoRoom...)

	portTaken  = append([]syscall.Errno{syscall.EADDRINUSE}, platformPortTaken...)
	outOfPorts = append([]syscall.Errno{syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE}, platformOutOfPorts...)
)

func isOneOf(err error, numbers []syscall.Errno) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains(numbers, errno)
}
