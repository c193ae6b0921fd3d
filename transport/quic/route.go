package quic

import (
	"context"
	"net"
	"net/netip"
	"sync"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/eyeballs"
	"github.com/speedtest/speedtest/transport"
)

// A router knows the ways to a server.
type router interface {
	// peers returns the server's addresses, in the order to try.
	peers(context.Context) ([]net.Addr, error)
	// open returns an endpoint for one connection, to be released after it.
	open(context.Context) (e *endpoint, release func(), err error)
}

// An endpoint is a transport that dials, and its socket.
type endpoint struct {
	*quicgo.Transport
	socket *socket
	drops  *socketDrops
}

func newEndpoint(c net.PacketConn, mode Mode) *endpoint {
	s := &socket{PacketConn: c, datagrams: func() bool { return mode == Datagrams }}
	t := &quicgo.Transport{Conn: s.forQUIC(), ConnectionIDLength: idLengths[mode]}
	return &endpoint{t, s, newSocketDrops(c)}
}

// ownSockets opens a socket for each connection. quic-go's DialAddr would resolve
// the name without the context, and keep the socket for a while after closing.
type ownSockets struct {
	options transport.Socket
	addr    string
	mode    Mode
}

func (o ownSockets) peers(ctx context.Context) ([]net.Addr, error) {
	network, source := "udp", o.options.Source.Unmap()
	switch bound := source.IsValid() && !source.IsUnspecified(); {
	case o.options.Family == transport.IPv4 || bound && source.Is4():
		network = "udp4"
	case o.options.Family == transport.IPv6 || bound:
		network = "udp6"
	}
	addrs, err := eyeballs.Resolve(ctx, network, o.addr)
	peers := make([]net.Addr, len(addrs))
	for i, addr := range addrs {
		peers[i] = net.UDPAddrFromAddrPort(addr)
	}
	return peers, err
}

func (o ownSockets) open(ctx context.Context) (*endpoint, func(), error) {
	options, local := o.options, ":0"
	if options.Source.IsValid() {
		local, options.Source = netip.AddrPortFrom(options.Source, 0).String(), netip.Addr{}
	}
	c, err := options.ListenUDP(ctx, local)
	if err != nil {
		return nil, nil, err
	}
	e := newEndpoint(c, o.mode)
	return e, func() {
		e.Close()
		c.Close()
	}, nil
}

// A sharedSocket runs a transport on a caller's PacketConn for as long as any
// connection needs it.
type sharedSocket struct {
	conn net.PacketConn
	peer net.Addr
	mode Mode

	mu       sync.Mutex
	users    int
	endpoint *endpoint
}

func (s *sharedSocket) peers(context.Context) ([]net.Addr, error) { return []net.Addr{s.peer}, nil }

func (s *sharedSocket) open(context.Context) (*endpoint, func(), error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users++; s.users == 1 {
		s.endpoint = newEndpoint(s.conn, s.mode)
	}
	return s.endpoint, s.release, nil
}

func (s *sharedSocket) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 {
		s.endpoint.Close() // under the lock, as a PacketConn takes one transport at a time
	}
}
