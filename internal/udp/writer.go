package udp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/sock"
)

// sendRetries is how often a send is tried again if its error may be old news.
const sendRetries = 4

// mayBeOldNews reports whether err can be an ICMP message about an earlier datagram.
// A connected socket gives each of those once, in place of sending.
func mayBeOldNews(err error) bool {
	return sock.IsTooLarge(err) || sock.IsRefused(err) || sock.IsUnreachable(err)
}

// A Writer sends datagrams to one peer, for one goroutine. Any number of
// Writers may share a [Conn].
type Writer struct {
	conn    *Conn
	peer    Peer
	tos     byte
	hasTOS  bool
	control []byte // the control messages for peer and tos
	batch   batchWriter

	retreat atomic.Pointer[error]
	dropped atomic.Int64
}

// NewWriter returns a Writer that sends to a peer. A connected socket sends to
// its own peer, whatever to is.
func (c *Conn) NewWriter(to Peer) *Writer {
	w := &Writer{conn: c, control: make([]byte, 0, sendControlSize)}
	w.SetPeer(to)
	return w
}

// SetPeer directs later writes to another peer.
func (w *Writer) SetPeer(to Peer) {
	if w.conn.connected() {
		return
	}
	w.peer = Peer{Addr: netip.AddrPortFrom(to.Addr.Addr().Unmap(), to.Addr.Port()), Local: to.Local.Unmap()}
	w.prepare()
}

// SetTOS sets the IPv4 TOS or IPv6 traffic class of this Writer's datagrams,
// leaving the socket's alone. Where the platform cannot, the error matches
// [errors.ErrUnsupported].
func (w *Writer) SetTOS(tos byte) error {
	if sendControlSize == 0 {
		return fmt.Errorf("set TOS for each datagram: %w", errors.ErrUnsupported)
	}
	w.tos, w.hasTOS = tos, true
	w.prepare()
	return nil
}

// Write sends the datagrams that lie back to back in b, each of segment bytes
// but possibly the last. An empty b sends nothing.
//
// It waits for space in the socket's buffer; a past write deadline or Close on
// the socket ends the wait. After an error, such as that of a lost route, some
// of b may have been sent and the Writer remains usable.
func (w *Writer) Write(b []byte, segment int) error {
	switch {
	case len(b) == 0:
		return nil
	case segment < 1:
		return fmt.Errorf("datagram size %d is not positive", segment)
	case w.conn.portable:
		return w.writeEach(b, segment)
	default:
		return w.writeBatches(b, min(segment, len(b)))
	}
}

// Retreat returns why the Writer gave up segmentation offload, or nil if it
// has not. Any goroutine may call it.
func (w *Writer) Retreat() error {
	if why := w.retreat.Load(); why != nil {
		return *why
	}
	return nil
}

// Dropped returns how many datagrams the kernel refused with ENOBUFS, which
// Write does not treat as an error. It is a lower bound on local loss: Linux
// does not report what its queueing discipline drops. Any goroutine may call it.
func (w *Writer) Dropped() int64 { return w.dropped.Load() }

func (w *Writer) writeEach(b []byte, segment int) error {
	for len(b) > 0 {
		n := min(segment, len(b))
		var err error
		for range 1 + sendRetries {
			if _, _, err = w.conn.socket.WriteMsgUDPAddrPort(b[:n], w.control, w.peer.Addr); err == nil || !mayBeOldNews(err) {
				break
			}
		}
		if err != nil && sock.IsNoRoom(err) {
			w.dropped.Add(1)
		} else if err != nil {
			if op, ok := errors.AsType[*net.OpError](err); ok && w.conn.connected() {
				op.Addr = w.conn.socket.RemoteAddr() // in place of the blank one passed above
			}
			return err
		}
		b = b[n:]
	}
	return nil
}

// maxSegments is Linux's UDP_MAX_SEGMENTS.
const maxSegments = 128

// SegmentsPerMessage returns how many datagrams of a size the kernel takes as
// one. Writes are cheapest in multiples of it.
func SegmentsPerMessage(size int) int { return max(1, min(maxSegments, MaxPayload/size)) }
