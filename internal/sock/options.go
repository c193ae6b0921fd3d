package sock

import (
	"fmt"
	"net"
	"syscall"
	"time"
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

// The range of [SetMSS], which is Linux's TCP_MIN_MSS to its MAX_TCP_WINDOW.
const (
	MinMSS = 88
	MaxMSS = 32767
)

// SetMSS limits the segments of a TCP socket that is about to connect.
func SetMSS(c syscall.Conn, size int) error {
	return set(c, fmt.Sprintf("segment size %d", size), func(fd descriptor) error { return setMSS(fd, size) })
}

// ReuseAddress lets a TCP socket bind to a port that a closed connection still holds.
func ReuseAddress(c syscall.Conn) error { return set(c, "SO_REUSEADDR", reuseAddress) }

// SetFastOpenDial turns on TCP Fast Open for a socket that is about to connect.
func SetFastOpenDial(c syscall.Conn) error { return set(c, "TCP Fast Open", setFastOpenDial) }

// SetFastOpenListen turns on TCP Fast Open for a socket that is about to listen.
func SetFastOpenListen(c syscall.Conn) error { return set(c, "TCP Fast Open", setFastOpenListen) }

// CheckMultipath returns an error unless c is a Multipath TCP socket. Package
// net makes a plain one without a word where the system has none.
func CheckMultipath(c syscall.Conn) error { return set(c, "Multipath TCP", checkMultipath) }

// SetNagle turns Nagle's algorithm on, if c is a TCP socket. Any other holds nothing back.
func SetNagle(c syscall.Conn) error {
	if tcp, ok := c.(*net.TCPConn); ok {
		return tcp.SetNoDelay(false)
	}
	return nil
}

// SetPacingRate has the kernel space c's packets, to so many bits per second.
func SetPacingRate(c syscall.Conn, rate uint64) error {
	return set(c, "the kernel's pacing rate", func(fd descriptor) error { return setPacingRate(fd, rate/8) })
}

// A TCPState is what the kernel knows of a connection's sending. Sizes are in bytes.
type TCPState struct {
	Congestion              string
	Retransmits, Acked      int64
	Window, PeerWindow      int64
	RTT, RTTVariation       time.Duration
	MSS, PathMTU, Reordered int
	// Transmitted counts each byte that has left the host once. It is 0 before Linux 4.19.
	Transmitted int64
	// Sacked is what the peer holds beyond a gap. The kernel counts segments, so it is exact if they are alike.
	Sacked int64
	// Held is about what this end holds beyond a gap, if the peer sends full segments. It is 0 before Linux 5.4.
	Held int64
	// Needless counts the retransmits that the peer has said it already had.
	Needless int64
}
