package netsim

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// A DatagramConn is one end of a datagram line. It is a [net.Conn], a
// [transport.DatagramLine] and, for stacks such as QUIC, a [net.PacketConn].
// Writes never block. A datagram is cut to fit the buffer given to Read.
type DatagramConn struct {
	datagramSocket
	remote net.Addr
	flow   *flow
	hangUp func(peerErr error) // called under the lock when this end closes
}

// DatagramPipe returns the two ends of a new datagram line. When one is closed,
// the other reads what was still on its way and then EOF. If a link has a
// SendBuffer, which the line would ignore, reads and writes fail.
func (p *Path) DatagramPipe() (client, server *DatagramConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.datagramPair(p.newServerAddress())
}

func (p *Path) datagramPair(serverAddr netip.AddrPort) (client, server *DatagramConn) {
	line, clientAddr := p.newLine(datagramKind), p.newClientAddress()
	client, server = new(DatagramConn), new(DatagramConn)
	client.init(&p.down, &p.up, net.UDPAddrFromAddrPort(clientAddr))
	server.init(&p.up, &p.down, net.UDPAddrFromAddrPort(serverAddr))
	client.connect(line, &server.datagramSocket)
	server.connect(line, &client.datagramSocket)
	line.rebind = func() { client.flow.cut, server.flow.cut = true, true }
	return client, server
}

func (c *DatagramConn) connect(l *line, peer *datagramSocket) {
	c.join(l)
	c.remote, c.flow = peer.local, c.out.newFlow(l.number, peer.receive)
	c.flow.from = c.local
	c.hangUp = c.sendEnding
}

func (c *DatagramConn) sendEnding(peerErr error) {
	now := time.Now()
	c.out.sendEnding(now, c.flow, peerErr)
	c.out.advance(now)
}

// RemoteAddr returns the peer's address, a [*net.UDPAddr].
func (c *DatagramConn) RemoteAddr() net.Addr { return c.remote }

// Read receives one datagram.
func (c *DatagramConn) Read(b []byte) (int, error) {
	n, _, err := c.ReadFrom(b)
	return n, err
}

// Write sends one datagram.
func (c *DatagramConn) Write(b []byte) (int, error) {
	p := c.out.newPacket(b)
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	return c.send(c.flow, p)
}

// WriteTo is Write. There is only one peer, so it ignores the address.
func (c *DatagramConn) WriteTo(b []byte, _ net.Addr) (int, error) { return c.Write(b) }

// Close returns at once. What has been written is still delivered.
func (c *DatagramConn) Close() error { return c.closeWith(io.EOF) }

func (c *DatagramConn) closeWith(peerErr error) error {
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	if err := c.shut(); err != nil {
		return err
	}
	c.hangUp(peerErr)
	return nil
}

func (c *DatagramConn) endWrites(peerErr error) {
	c.path.mu.Lock()
	defer c.path.mu.Unlock()
	c.sendEnding(peerErr)
}

// ListenPacket returns one server socket, and a dialer whose lines are each a
// [*DatagramConn] with its own [*net.UDPAddr]. As with UDP, neither end learns
// that the other has closed.
func (p *Path) ListenPacket() (net.PacketConn, transport.Dialer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	server := &packetConn{clients: make(map[netip.AddrPort]*binding)}
	server.init(&p.up, &p.down, net.UDPAddrFromAddrPort(p.newServerAddress()))
	server.stray = p.down.newFlow(-1, func(*packet) bool { return false })
	return server, transport.DialerFunc(server.dial)
}

type packetConn struct {
	datagramSocket
	clients map[netip.AddrPort]*binding // by every address that an open client has had
	stray   *flow                       // to any other address
}

// A binding is the way to one client of a shared socket.
type binding struct {
	flow  *flow
	addrs []netip.AddrPort // only the last still reaches the client
}

func (s *packetConn) dial(ctx context.Context) (transport.Line, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	if err := s.path.config.check(datagramKind.check); err != nil {
		return nil, err
	}
	line, addr := s.path.newLine(datagramKind), s.path.newClientAddress()
	client := new(DatagramConn)
	client.init(s.out, s.in, net.UDPAddrFromAddrPort(addr))
	client.connect(line, &s.datagramSocket)
	b := &binding{flow: s.out.newFlow(line.number, client.receive)}
	b.flow.from = s.local
	bind := func(addr netip.AddrPort) {
		s.clients[addr], b.addrs = b, append(b.addrs, addr)
		client.flow.from = net.UDPAddrFromAddrPort(addr)
	}
	bind(addr)
	line.rebind = func() { bind(s.path.newClientAddress()) }
	client.hangUp = func(error) {
		for _, addr := range b.addrs {
			delete(s.clients, addr)
		}
	}
	return client, nil
}

func (s *packetConn) WriteTo(b []byte, addr net.Addr) (int, error) {
	udp, ok := addr.(*net.UDPAddr)
	if !ok {
		return 0, s.opError("write", syscall.EINVAL)
	}
	to := netip.AddrPortFrom(udp.AddrPort().Addr().Unmap(), udp.AddrPort().Port())
	p := s.out.newPacket(b)
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	client := s.clients[to]
	if client == nil {
		return s.send(s.stray, p)
	}
	p.stale = to != client.addrs[len(client.addrs)-1]
	return s.send(client.flow, p)
}

func (s *packetConn) Close() error {
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	return s.shut()
}

type datagramSocket struct {
	socket
	readBuffer int
}

// SetReadBuffer sets the size of the receive buffer, unless the link's Window
// does. QUIC stacks call it, and complain if they cannot.
func (s *datagramSocket) SetReadBuffer(bytes int) error {
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	s.readBuffer = min(max(bytes, 1), maxBytes)
	return nil
}

// SetWriteBuffer does nothing, since a datagram enters the link at once.
func (s *datagramSocket) SetWriteBuffer(int) error { return nil }

func (s *datagramSocket) receive(p *packet) bool {
	const defaultBuffer = 4 << 20
	full := s.inbox.len() > 0 && s.inboxCost+p.cost() > cmp.Or(s.in.Window, s.readBuffer, defaultBuffer)
	return (p.end != nil || !full) && s.accept(p)
}

func (s *datagramSocket) send(f *flow, p *packet) (int, error) {
	if err := s.usable(&s.writable); err != nil {
		return 0, s.opError("write", err)
	}
	now, size := time.Now(), len(p.Data)
	fits := s.out.sendDatagram(now, f, p)
	s.out.advance(now)
	if !fits && (s.out.MTUPolicy != MTUSilent || size > maxDatagram) {
		return 0, s.opError("write", syscall.EMSGSIZE)
	}
	if s.out.Outage == OutageUnreachable {
		return 0, s.opError("write", syscall.ENETUNREACH)
	}
	return size, nil
}

// ReadFrom receives one datagram and tells who sent it.
func (s *datagramSocket) ReadFrom(b []byte) (int, net.Addr, error) {
	p, err := s.next()
	if err != nil {
		return 0, nil, err
	}
	defer s.in.recycle(p)
	return copy(b, p.body), p.from, nil
}

func (s *datagramSocket) next() (*packet, error) {
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	if err := s.awaitPacket(); err != nil {
		return nil, err
	}
	return s.take(), nil
}

// MaxDatagramSize returns the outgoing link's MTU if that is declared, and
// otherwise 65,507.
func (s *datagramSocket) MaxDatagramSize() int {
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	if s.out.MTUPolicy == MTUDeclared {
		return s.out.MTU
	}
	return maxDatagram
}
