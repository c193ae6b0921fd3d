package irtt

import (
	"net"
	"net/netip"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
)

const (
	// readBatch is the number of datagrams taken from the kernel at once. Probes
	// come singly, so more would only cost memory.
	readBatch = 4
	// minServerRead holds any open, and any echo without payload, however low
	// MaxLength is.
	minServerRead = 256
)

// A peer is a client's address: an IP address and port, or else a name.
type peer struct {
	addr netip.AddrPort
	name string
}

// host drops the parts of the address that one client can vary at will.
func (p peer) host() peer {
	return peer{netip.AddrPortFrom(lineconn.Origin(p.addr.Addr()).Addr(), 0), p.name}
}

// serve answers each request alone, so that its timestamp is true.
func (s *Server) serve(conn net.PacketConn) error {
	r, socket := s.newResponder(), line.NewSocket(conn, line.Options{FastPaths: true})
	reader, writer := socket.NewReader(readBatch, r.maxRequest+1), socket.NewWriter()
	r.canMark = writer.SetTOS(0) == nil
	for {
		messages, err := reader.Read()
		if err != nil {
			return err
		}
		for i, m := range messages {
			from, named := reader.PathOf(&messages[i])
			if !named {
				continue
			}
			if reply, tos := r.respond(m.Data, peer{from.Addr, from.Name}, m.Time); reply != nil {
				_ = writer.SetTOS(tos) // tos is 0 where this fails
				r.noteSend(writer.WriteTo(reply, len(reply), &from))
			}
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
