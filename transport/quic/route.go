package quic

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"

	quicgo "github.com/quic-go/quic-go"
)

// A route is one connection's way to its peer.
type route struct {
	transport *quicgo.Transport
	peer      net.Addr
	release   func()
}

// routeTo opens a socket for one connection. quic-go's DialAddr would resolve
// the name without the context, and keep the socket for a while after closing.
func routeTo(ctx context.Context, addr string, mode Mode) (*route, error) {
	host, service, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupIPAddr(ctx, cmp.Or(host, "localhost"))
	if err != nil {
		return nil, err
	}
	// Prefer IPv4, as net.ResolveUDPAddr does.
	ip := ips[max(0, slices.IndexFunc(ips, func(ip net.IPAddr) bool { return ip.IP.To4() != nil }))]
	c, err := net.ListenUDP("udp", nil)
	if err != nil {
		return nil, err
	}
	t := &quicgo.Transport{Conn: dialingSocket(c, mode)}
	return &route{t, &net.UDPAddr{IP: ip.IP, Port: port, Zone: ip.Zone}, func() {
		t.Close()
		c.Close()
	}}, nil
}

func dialingSocket(c net.PacketConn, mode Mode) net.PacketConn {
	s := &socket{PacketConn: c, dials: true, datagrams: func() bool { return mode == Datagrams }}
	return s.forQUIC()
}

// A sharedSocket runs a transport on a caller's PacketConn for as long as any
// connection needs it.
type sharedSocket struct {
	conn net.PacketConn

	mu        sync.Mutex
	users     int
	transport *quicgo.Transport
}

func (s *sharedSocket) routeTo(peer net.Addr) *route {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users++; s.users == 1 {
		s.transport = &quicgo.Transport{Conn: s.conn}
	}
	return &route{s.transport, peer, s.release}
}

func (s *sharedSocket) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 {
		s.transport.Close() // under the lock, as a PacketConn takes one transport at a time
	}
}
