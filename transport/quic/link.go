package quic

import (
	"net"
	"sync"
	"sync/atomic"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/stats"
)

// A link is a connection, as the lines on it see it.
type link struct {
	conn        *quicgo.Conn
	socketDrops *socketDrops
	// These are set only on a listener's connection.
	lease  *lease
	flight *flight

	read atomic.Int64 // bytes taken from quic-go

	mu sync.Mutex
	// These count the packets that are in some line's share, or predate the link.
	lost, sent uint64
}

func newLink(conn *quicgo.Conn) *link {
	before := conn.ConnectionStats()
	return &link{conn: conn, lost: before.PacketsLost, sent: before.PacketsSent}
}

// abandon ends a listener's connection for want of memory.
func (k *link) abandon() {
	_ = k.conn.CloseWithError(noMemory, "the server is short of memory") // never fails
}

// afford takes n bytes for a listener's connection, or ends it.
func (k *link) afford(n int64) bool {
	ok := k.lease.take(n)
	if !ok {
		k.abandon()
	}
	return ok
}

// A share is one line's part of a link.
type share struct {
	link       *link
	lost, sent int64 // guarded by link.mu
}

func (s *share) LocalAddr() net.Addr  { return s.link.conn.LocalAddr() }
func (s *share) RemoteAddr() net.Addr { return s.link.conn.RemoteAddr() }

// PathStats returns the connection's round-trip times and window. QUIC does not
// say whose data a packet held, so each one, and each loss, goes to the first line that
// asks after it, and the lines' figures add up to the connection's.
func (s *share) PathStats() *stats.Path {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	now := s.link.conn.ConnectionStats()
	if now.PacketsLost > s.link.lost { // it falls when a packet proves only late
		s.lost, s.link.lost = s.lost+int64(now.PacketsLost-s.link.lost), now.PacketsLost
	}
	s.sent, s.link.sent = s.sent+int64(now.PacketsSent-s.link.sent), now.PacketsSent
	return &stats.Path{
		Protocol:    "quic",
		Retransmits: s.lost,
		Segments:    s.sent,
		RTT:         now.SmoothedRTT,
		MinRTT:      now.MinRTT,
		Window:      int64(now.CongestionWindow),
	}
}
