package line

import (
	"errors"
	"net"
	"net/netip"

	"github.com/speedtest/speedtest/internal/udp"
)

// A Socket is a server's packet socket, which any peer may send to.
type Socket struct {
	conn    net.PacketConn
	udp     *udp.Conn // nil unless conn is a kernel UDP socket
	options Options
}

// NewSocket prepares conn, which the caller closes.
func NewSocket(conn net.PacketConn, o Options) *Socket {
	s := &Socket{conn, o.adopt(conn), o}
	if s.udp != nil {
		growBuffers(s.udp)
	}
	return s
}

// A Path is the way to one peer of a [Socket].
type Path struct {
	Peer
	addr net.Addr // nil on a kernel socket, and for a sender that has no name
}

// A Peer identifies the far end of a [Path]: by IP address if it has one, and
// otherwise by name.
type Peer struct {
	udp.Peer
	Name string
}

func (p Peer) String() string {
	if p.Name != "" {
		return p.Name
	}
	return p.Addr.String()
}

// NewReader returns a Reader of up to slots messages of up to size bytes. With
// [Options.Bulk], size must hold any datagram.
func (s *Socket) NewReader(slots, size int) *Reader {
	r := new(Reader)
	if s.udp != nil {
		r.read = s.udp.NewReader(slots, size).Read
		return r
	}
	r.read = readSingly(size, func(b []byte) (n int, err error) {
		n, r.from, err = s.conn.ReadFrom(b)
		return n, err
	})
	return r
}

// PathOf returns where a message of the last Read came from. It reports false for a
// sender that has no name, and so cannot be answered.
func (r *Reader) PathOf(m *Message) (Path, bool) {
	path := Path{Peer{Peer: m.From}, r.from}
	if addr, ok := r.from.(*net.UDPAddr); ok {
		path.Addr = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), uint16(addr.Port))
	} else if r.from != nil {
		path.Name = r.from.String()
	}
	return path, r.from != nil || path.Addr.IsValid()
}

// IsLocal reports whether the peer is a Unix socket, whose name the kernel vouches for.
func (p *Path) IsLocal() bool {
	_, local := p.addr.(*net.UnixAddr)
	return local
}

func (p *Path) netAddr() net.Addr {
	if p.addr != nil {
		return p.addr
	}
	return net.UDPAddrFromAddrPort(p.Addr)
}

// A Writer sends on a [Socket], for one goroutine.
type Writer struct {
	conn   net.PacketConn
	kernel *udp.Writer
	to     udp.Peer
}

// NewWriter returns a Writer.
func (s *Socket) NewWriter() *Writer {
	w := &Writer{conn: s.conn}
	if s.udp != nil {
		w.kernel = s.udp.NewWriter(udp.Peer{})
	}
	return w
}

// WriteTo sends b as datagrams of the given size. Only a kernel socket takes more
// than one, and it answers from the address that the peer dialled.
func (w *Writer) WriteTo(b []byte, size int, to *Path) error {
	if w.kernel == nil {
		_, err := w.conn.WriteTo(b, to.addr)
		return err
	}
	w.aim(to)
	return w.kernel.Write(b, size)
}

// TryWriteTo sends one datagram if that surely needs no waiting, and reports whether it did.
func (w *Writer) TryWriteTo(datagram []byte, to *Path) bool {
	if w.kernel == nil {
		return false
	}
	w.aim(to)
	return w.kernel.TryWrite(datagram)
}

func (w *Writer) aim(to *Path) {
	if w.to != to.Peer.Peer {
		w.to = to.Peer.Peer
		w.kernel.SetPeer(w.to)
	}
}

// SetTOS marks this Writer's datagrams, and no other's.
func (w *Writer) SetTOS(tos byte) error {
	if w.kernel == nil {
		return errors.ErrUnsupported
	}
	return w.kernel.SetTOS(tos)
}
