package irtt

import (
	"net"
	"net/netip"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
)

const (
	// readBatch is the number of datagrams taken from the kernel at once. Probes
	// come singly, so more would only cost memory.
	readBatch = 4
	// socketBuffer holds about half a second of small probes at 100 µs, so that
	// a stalled reader does not pass for a lossy path.
	socketBuffer = 4 << 20
	// minServerRead holds any open, and any echo without payload, however low
	// MaxLength is.
	minServerRead = 256
)

// A peer is a client's address: an IP address and port, or else a name.
type peer struct {
	addr netip.AddrPort
	name string
}

func peerOf(addr net.Addr) peer {
	if addr, ok := addr.(*net.UDPAddr); ok {
		return peer{addr: addr.AddrPort()}
	}
	if addr == nil { // an unbound Unix socket
		return peer{}
	}
	return peer{name: addr.String()}
}

// host drops the parts of the address that one client can vary at will.
func (p peer) host() peer {
	return peer{netip.AddrPortFrom(lineconn.Origin(p.addr.Addr()).Addr(), 0), p.name}
}

func (s *Server) serve(conn net.PacketConn) error {
	r := s.newResponder()
	if socket := udp.Adopt(conn, udp.Options{}); socket != nil {
		return r.serveKernel(socket)
	}
	return r.servePortable(conn)
}

// serveKernel stamps requests with the kernel's time, and answers from the
// address that was dialled, with each session's own TOS.
func (r *responder) serveKernel(conn *udp.Conn) error {
	sock.GrowBuffers(conn, socketBuffer)
	reader, writer := conn.NewReader(readBatch, r.maxRequest+1), conn.NewWriter(udp.Peer{})
	r.canMark = writer.SetTOS(0) == nil
	for {
		messages, err := reader.Read()
		if err != nil && !transient(err) {
			return err
		}
		for _, m := range messages {
			reply, tos := r.respond(m.Data, peer{addr: m.From.Addr}, m.Time)
			if reply == nil {
				continue
			}
			writer.SetPeer(m.From)
			_ = writer.SetTOS(tos) // tos is 0 where this fails
			r.noteSend(writer.Write(reply, len(reply)))
		}
	}
}

func (r *responder) servePortable(conn net.PacketConn) error {
	buffer := make([]byte, r.maxRequest+1)
	for {
		n, addr, err := conn.ReadFrom(buffer)
		if transient(err) {
			continue
		} else if err != nil {
			return err
		}
		if reply, _ := r.respond(buffer[:n], peerOf(addr), time.Now()); reply != nil {
			_, err := conn.WriteTo(reply, addr)
			r.noteSend(err)
		}
	}
}

// noteSend counts a failed send. One client's address must not end the server.
func (r *responder) noteSend(err error) {
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.counters.SendErrors++
	}
}
