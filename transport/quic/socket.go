package quic

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"

	quicgo "github.com/quic-go/quic-go"
	"golang.org/x/net/ipv4"

	"github.com/speedtest/speedtest/internal/sock"
)

// A socket stands between quic-go and a PacketConn.
type socket struct {
	net.PacketConn
	openings  *openings         // nil if it dials
	datagrams func() bool       // reports whether it carries any datagram line
	pace      func(packets int) // is called after each of a listener's reads, and may wait

	unsent atomic.Pointer[error] // why the last Initial packet of a dial did not leave
}

type batchReader interface {
	ReadBatch(messages []ipv4.Message, flags int) (int, error)
}

// forQUIC returns s with those methods of its PacketConn that quic-go's path MTU
// discovery, batches, segmentation offload and ECN depend on.
func (s *socket) forQUIC() net.PacketConn {
	if c, ok := s.PacketConn.(quicgo.OOBCapablePacketConn); ok {
		batches, ok := c.(batchReader)
		if _, isConn := c.(net.Conn); !ok && isConn {
			batches = ipv4.NewPacketConn(c) // reads IPv6 just as well
		}
		if batches != nil {
			return &kernelSocket{socket: s, Conn: c, messages: c, batches: batches}
		}
	}
	if c, ok := s.PacketConn.(syscall.Conn); ok {
		return struct {
			*socket
			syscall.Conn
		}{s, c}
	}
	return s
}

// isLoss reports whether a packet whose sending returned err should count as
// lost, since quic-go would end the connection. A dial with no route does fail.
func (s *socket) isLoss(packet []byte, err error) bool {
	switch {
	case err == nil:
		return false
	case sock.IsNoRoom(err):
		return true
	case s.openings == nil && isInitial(packet):
		s.unsent.Store(new(err))
		return false
	}
	return sock.IsUnreachable(err)
}

// restore returns the error of a send in place of quic-go's, which keeps only its text.
func (s *socket) restore(err error) error {
	own, ok := errors.AsType[*quicgo.TransportError](err)
	if unsent := s.unsent.Load(); ok && unsent != nil && !own.Remote && own.ErrorCode == quicgo.InternalError {
		return *unsent
	}
	return err
}

// isInitial reports whether packet has the header of an Initial packet of QUIC
// version 1 (RFC 9000, section 17.2.2).
func isInitial(packet []byte) bool {
	return len(packet) > 5 && packet[0]&0xb0 == 0x80 && string(packet[1:5]) == "\x00\x00\x00\x01"
}

func (s *socket) WriteTo(b []byte, to net.Addr) (int, error) {
	n, err := s.PacketConn.WriteTo(b, to)
	if s.isLoss(b, err) {
		return len(b), nil
	}
	return n, err
}

func (s *socket) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := s.PacketConn.ReadFrom(b)
	if err == nil && s.openings != nil {
		s.openings.note(b[:n], from)
		s.pace(1)
	}
	return n, from, err
}

func (s *socket) SetReadBuffer(size int) error {
	if c, ok := s.PacketConn.(interface{ SetReadBuffer(int) error }); ok {
		return c.SetReadBuffer(size)
	}
	return nil
}

func (s *socket) SetWriteBuffer(size int) error {
	if c, ok := s.PacketConn.(interface{ SetWriteBuffer(int) error }); ok {
		return c.SetWriteBuffer(size)
	}
	return nil
}

// A kernelSocket is a socket that has control messages.
type kernelSocket struct {
	*socket
	syscall.Conn
	messages quicgo.OOBCapablePacketConn
	batches  batchReader
	behind   bool
}

func (s *kernelSocket) WriteMsgUDP(b, oob []byte, to *net.UDPAddr) (n, oobn int, err error) {
	n, oobn, err = s.messages.WriteMsgUDP(b, oob, to)
	if s.isLoss(b, err) {
		return len(b), len(oob), nil
	}
	return n, oobn, err
}

func (s *kernelSocket) ReadMsgUDP(b, oob []byte) (n, oobn, flags int, from *net.UDPAddr, err error) {
	return s.messages.ReadMsgUDP(b, oob)
}

// ReadBatch gives way when datagram lines have a backlog.
//
// Left alone, quic-go's reader queues up to 256 packets for a connection, which
// then handles them in one go and overflows its queue of 128 datagrams. Those are
// acknowledged and dropped, so the sender never slows down. A backlog that
// stays in the kernel's buffer is drained in small steps instead.
func (s *kernelSocket) ReadBatch(messages []ipv4.Message, flags int) (int, error) {
	if s.behind && s.datagrams() {
		runtime.Gosched()
	}
	n, err := s.batches.ReadBatch(messages, flags)
	s.behind = n == len(messages)
	if err == nil && s.openings != nil {
		for i := range messages[:n] {
			m := &messages[i]
			s.openings.note(m.Buffers[0][:m.N], m.Addr)
		}
		s.pace(n)
	}
	return n, err
}
