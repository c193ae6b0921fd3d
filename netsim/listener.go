package netsim

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/speedtest/speedtest/transport"
)

// backlog is Linux's default somaxconn. Dials beyond it are refused.
const backlog = 4096

// Listen returns a listener for stream lines, as [Path.Pipe] makes them, and a
// dialer that reaches it. A dial takes no time, and its line is a [net.Conn].
// It fails if a link has a setting that the line would ignore.
func (p *Path) Listen() (net.Listener, transport.Dialer) {
	return p.listen(streamKind,
		func(addr netip.AddrPort) net.Addr { return net.TCPAddrFromAddrPort(addr) },
		func(addr netip.AddrPort) (net.Conn, net.Conn) { return p.streamPair(addr) })
}

// ListenDatagrams is Listen for datagram lines, as [Path.DatagramPipe] makes
// them. Both ends of each are a [*DatagramConn].
func (p *Path) ListenDatagrams() (net.Listener, transport.Dialer) {
	return p.listen(datagramKind,
		func(addr netip.AddrPort) net.Addr { return net.UDPAddrFromAddrPort(addr) },
		func(addr netip.AddrPort) (net.Conn, net.Conn) { return p.datagramPair(addr) })
}

func (p *Path) listen(k kind, name func(netip.AddrPort) net.Addr, pair func(netip.AddrPort) (net.Conn, net.Conn)) (net.Listener, transport.Dialer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	addr := p.newServerAddress()
	l := &listener{path: p, kind: k, addr: name(addr), pair: func() (net.Conn, net.Conn) { return pair(addr) }}
	l.changed.L = &p.mu
	return l, transport.DialerFunc(l.dial)
}

type listener struct {
	path    *Path
	kind    kind
	addr    net.Addr
	pair    func() (client, server net.Conn)
	changed sync.Cond // on the Path's lock
	waiting fifo[net.Conn]
	closed  bool
}

func (l *listener) dial(ctx context.Context) (transport.Line, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	if err := l.path.config.check(l.kind.check); err != nil {
		return nil, err
	}
	if l.closed || l.waiting.len() >= backlog {
		return nil, &net.OpError{Op: "dial", Net: "netsim", Addr: l.addr, Err: syscall.ECONNREFUSED}
	}
	client, server := l.pair()
	l.waiting.push(server)
	l.changed.Signal()
	return client, nil
}

func (l *listener) Accept() (net.Conn, error) {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	for l.waiting.len() == 0 {
		if l.closed {
			return nil, &net.OpError{Op: "accept", Net: "netsim", Addr: l.addr, Err: net.ErrClosed}
		}
		l.changed.Wait()
	}
	return l.waiting.pop(), nil
}

// Close also closes the lines that were never accepted.
func (l *listener) Close() error {
	l.changed.L.Lock()
	unaccepted := l.waiting
	l.closed, l.waiting = true, fifo[net.Conn]{}
	l.changed.Broadcast()
	l.changed.L.Unlock()
	for _, conn := range unaccepted.items {
		_ = conn.Close()
	}
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }
