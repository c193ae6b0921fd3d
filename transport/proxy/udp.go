package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// A datagram's header is two reserved bytes, a fragment number and an address.
const addressOffset = 3

// UDP returns a Dialer of [transport.DatagramLine] lines to a "host:port", each
// with a UDP ASSOCIATE of its own. A line's limit allows for the SOCKS header. It
// takes datagrams from the proxy's relay only, and ends when the proxy closes the
// association's connection.
//
// If the proxy carries streams only, a dial's error matches [ErrNoUDP].
func (p *Proxy) UDP(addr string) transport.Dialer {
	t := p.target(addr)
	d := p.dialer("udp", addr, func(ctx context.Context, preset lineconn.Preset) (transport.Line, error) {
		if !p.IsSOCKS() {
			return nil, p.errorf(ErrNoUDP, "HTTP CONNECT opens streams only")
		}
		to, err := t.choose(ctx, preset.Addr)
		if err != nil {
			return nil, err
		}
		return p.associate(ctx, to, func() { t.answered.Store(&to) })
	})
	if t.local {
		d.Resolve = t.resolve
	}
	return d
}

func (p *Proxy) associate(ctx context.Context, to string, answered func()) (transport.Line, error) {
	header, err := appendAddress(make([]byte, addressOffset), to)
	if err != nil {
		return nil, err
	}
	var bound string
	control, err := p.open(ctx, lineconn.Preset{}, func(c net.Conn) (_ net.Conn, err error) {
		// Behind a NAT, we cannot know the address that the relay will see, so we give zeros.
		bound, err = p.request(ctx, c, commandAssociate, []byte{addressIPv4, ipv4Address - 1: 0})
		return c, err
	})
	if err != nil {
		return nil, err
	}
	relay, err := p.dialRelay(ctx, bound, control)
	if err != nil {
		control.Close()
		return nil, err
	}
	a := &association{Conn: relay, control: control, proxy: p, header: header, answered: sync.OnceFunc(answered)}
	go func() {
		_, _ = io.Copy(io.Discard, control) // RFC 1928, section 6: the association lasts as long
		a.dropped.Store(!a.closed.Load())
		a.Close()
	}()
	socket := udp.New(relay, udp.Options{Portable: true})
	if _, counts := socket.Drops(); counts {
		return countingAssociation{a, socket}, nil
	}
	return a, nil
}

// dialRelay returns a connected socket, to which the kernel lets nobody else send.
func (p *Proxy) dialRelay(ctx context.Context, bound string, control net.Conn) (*net.UDPConn, error) {
	proxy := control.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	// These name the proxy's own host, as it sees itself.
	if at, err := netip.ParseAddrPort(bound); err == nil && (at.Addr().IsUnspecified() || at.Addr().IsLoopback() && !proxy.IsLoopback()) {
		bound = netip.AddrPortFrom(proxy, at.Port()).String()
	}
	if _, err := hostport.Parse(bound); err != nil {
		return nil, p.errorf(ErrNoUDP, "its answer to UDP ASSOCIATE names no relay")
	}
	socket := p.socket
	socket.Delay, socket.FastOpen, socket.Multipath, socket.MSS = false, false, false, 0
	if socket.SourcePort != 0 { // each association's connection has a port of its own
		socket.SourcePort = control.LocalAddr().(*net.TCPAddr).AddrPort().Port()
	}
	c, err := socket.UDP(bound).Dial(ctx)
	if err != nil {
		return nil, p.errorf(ErrUnreachable, "its UDP relay: %w", err)
	}
	relay := c.(*net.UDPConn)
	if !sock.BuffersSet(relay) { // a test does this only for a bare socket
		sock.GrowBuffers(relay, line.UDPSocketBuffer)
	}
	return relay, nil
}

// An association is a datagram line through a relay.
type association struct {
	net.Conn // to the relay
	control  net.Conn
	proxy    *Proxy
	header   []byte
	answered func()

	in, out []byte // the reader's and the writer's
	// dropped is set if the proxy ended the line before it was closed.
	closed, dropped atomic.Bool
}

// MaxDatagramSize allows for a reply's header too, which may have an IPv6 address
// in place of a short name.
func (a *association) MaxDatagramSize() int {
	return udp.MaxPayload - max(len(a.header), addressOffset+ipv6Address)
}

func (a *association) Write(b []byte) (int, error) {
	a.out = append(append(a.out[:0], a.header...), b...)
	if _, err := a.Conn.Write(a.out); err != nil {
		return 0, a.explain(err)
	}
	return len(b), nil
}

func (a *association) Read(b []byte) (int, error) {
	if room := addressOffset + maxAddress + len(b); len(a.in) < room {
		a.in = make([]byte, room)
	}
	for {
		n, err := a.Conn.Read(a.in)
		if err != nil {
			return 0, a.explain(err)
		}
		if payload, ok := payloadOf(a.in[:n]); ok {
			a.answered()
			return copy(b, payload), nil
		}
	}
}

// payloadOf reports false for a malformed datagram, and for a fragment, which RFC 1928
// lets a client drop.
func payloadOf(datagram []byte) (payload []byte, ok bool) {
	if len(datagram) < addressOffset+2 || datagram[addressOffset-1] != 0 {
		return nil, false
	}
	size := addressSize(datagram[addressOffset:])
	if size == 0 || len(datagram) < addressOffset+size {
		return nil, false
	}
	return datagram[addressOffset+size:], true
}

// explain names the hop. The socket's own errors concern the relay, not the target.
func (a *association) explain(err error) error {
	switch {
	case a.dropped.Load():
		return fmt.Errorf("the proxy %v ended the UDP association: %w", a.proxy, net.ErrClosed)
	case sock.IsRefused(err):
		return a.proxy.errorf(ErrUnreachable, "its UDP relay: %w", err)
	}
	return err
}

func (a *association) Close() error {
	if a.closed.Swap(true) {
		return nil
	}
	defer a.control.Close()
	return a.Conn.Close()
}

// NetConn lets a test's socket options reach the socket.
func (a *association) NetConn() net.Conn { return a.Conn }

// A countingAssociation keeps this host's overflow from passing for the path's loss,
// where the platform counts it.
type countingAssociation struct {
	*association
	socket *udp.Conn
}

func (a countingAssociation) DroppedDatagrams() int64 {
	drops, _ := a.socket.Drops()
	return drops
}
