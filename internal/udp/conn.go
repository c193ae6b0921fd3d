// Package udp moves datagrams through a kernel UDP socket, in batches.
//
// On Linux it uses recvmmsg, sendmmsg, segmentation and receive offload and
// the kernel's receive timestamps, and allocates nothing per call. Elsewhere a
// batch is one datagram, and there are no control messages: the routing table
// picks a reply's source address, and [Writer.SetTOS] is unsupported.
package udp

import (
	"net"
	"net/netip"
	"sync"
	"syscall"
)

const (
	// maxLength is the most that UDP's 16-bit length field can state.
	maxLength = 1<<16 - 1

	udpHeader  = 8
	ipv4Header = 20
	ipv6Header = 40

	// MaxPayload is the largest datagram over IPv4, whose length field covers its own
	// header. IPv6's does not.
	MaxPayload  = maxLength - ipv4Header - udpHeader
	maxPayload6 = maxLength - udpHeader

	// SafePayload is a datagram that crosses any IPv6 path whole, with room for
	// extension headers. QUIC requires it of a path (RFC 9000, section 14).
	SafePayload = 1200
	// MinPayload is a size that every path carries: IPv4's least reassembly buffer.
	MinPayload = 576
)

// Options selects how a [Conn] uses its socket.
type Options struct {
	// Portable turns the fast paths off: one datagram a call, no offload and no
	// kernel timestamps. Source addresses and TOS work as they do without it.
	Portable bool
	// Coalesce lets the kernel deliver several datagrams as one [Message]. On an
	// [Exclusive] socket, it also lets a flood gather for a moment between reads.
	Coalesce bool
}

// A Peer is the far end of an exchange. The zero Peer is the one that the
// socket is connected to. IPv4 addresses are never in their mapped form.
type Peer struct {
	Addr netip.AddrPort
	// Local is the address that the peer dialled, which replies leave from. It
	// is set only on wildcard sockets.
	Local netip.Addr
}

// A Conn makes the readers and writers of one socket. It is safe for
// concurrent use.
type Conn struct {
	descriptor
	socket   *net.UDPConn // closed, if the descriptor is another
	raw      syscall.RawConn
	remote   netip.Addr // valid if the socket is connected
	portable bool

	dropsMu sync.Mutex
	drops   int64
}

// New prepares c, which may be connected or not. Its options, its deadlines and
// its Close are the Conn's too. Fast paths that the kernel lacks are left out.
func New(c *net.UDPConn, o Options) *Conn {
	conn := &Conn{descriptor: c, socket: c, portable: o.Portable}
	if remote, ok := c.RemoteAddr().(*net.UDPAddr); ok {
		conn.remote = remote.AddrPort().Addr().Unmap()
	}
	conn.raw, _ = c.SyscallConn() // fails only for a zero UDPConn
	conn.configure(o)
	return conn
}

func (c *Conn) connected() bool { return c.remote.IsValid() }

// Drops returns how often the socket has discarded arriving traffic, nearly
// always because its receive buffer was full. It reports false if the platform
// does not say, or the socket is closed.
//
// The kernel counts what it queues, not what was on the wire. With
// [Options.Coalesce] a dropped [Message] counts once however many datagrams it
// held, so n is then a lower bound on the datagrams dropped.
func (c *Conn) Drops() (n int64, ok bool) {
	c.dropsMu.Lock()
	defer c.dropsMu.Unlock()
	counter, ok := c.dropCounter()
	if !ok {
		return 0, false
	}
	c.drops += int64(counter - uint32(c.drops)) // the kernel's counter wraps
	return c.drops, true
}

// PathMTU returns the largest datagram that reaches the connected peer in one
// packet, as far as the kernel has learned. It reports false if the socket is
// not connected or the platform does not say.
func (c *Conn) PathMTU() (maxUDPPayload int, ok bool) {
	if !c.connected() {
		return 0, false
	}
	mtu, ok := c.routeMTU()
	switch {
	case !ok:
		return 0, false
	case c.remote.Is4():
		return min(mtu-ipv4Header-udpHeader, MaxPayload), true
	default:
		return min(mtu-ipv6Header-udpHeader, maxPayload6), true
	}
}
