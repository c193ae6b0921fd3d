package sock

import (
	"fmt"
	"syscall"
)

// SetTOS sets the IPv4 TOS or IPv6 traffic class byte, which is the DSCP
// shifted left by two. A dual-stack socket gets both.
func SetTOS(c syscall.Conn, tos byte) error {
	return set(c, fmt.Sprintf("DSCP %d", tos>>2), func(fd descriptor) error { return setTOS(fd, tos) })
}

// SetInterface makes c send and receive only on the named interface.
func SetInterface(c syscall.Conn, name string) error {
	return set(c, fmt.Sprintf("interface %q", name), func(fd descriptor) error { return setInterface(fd, name) })
}

// SetMark sets the mark that routing rules and the firewall see on c's packets.
func SetMark(c syscall.Conn, mark uint32) error {
	return set(c, fmt.Sprintf("mark %d", mark), func(fd descriptor) error { return setMark(fd, mark) })
}

// SetDontFragment makes a datagram over the path MTU an error.
func SetDontFragment(c syscall.Conn) error { return set(c, "don't-fragment", setDontFragment) }

// SetFastOpenDial turns on TCP Fast Open for a socket that is about to connect.
func SetFastOpenDial(c syscall.Conn) error { return set(c, "TCP Fast Open", setFastOpenDial) }

// SetFastOpenListen turns on TCP Fast Open for a socket that is about to listen.
func SetFastOpenListen(c syscall.Conn) error { return set(c, "TCP Fast Open", setFastOpenListen) }

// CheckMultipath returns an error unless c is a Multipath TCP socket. Package
// net makes a plain one without a word where the system has none.
func CheckMultipath(c syscall.Conn) error { return set(c, "Multipath TCP", checkMultipath) }
