package quic

import (
	"context"
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	quicgo "github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/udp"
)

// minFramePacket is a packet that holds a bare frame header: a type byte, a
// connection ID, a packet number, a DATAGRAM frame's type, and the AEAD tag.
const minFramePacket = 1 + 4 + 1 + 1 + frame.HeaderSize + 16

// yieldAfter is a quarter of quic-go's queue of datagrams.
const yieldAfter = 32

// A dropCounter counts what overflows quic-go's queues, which only a trace is told.
// Tracing costs a few allocations for each packet, so streams go without.
type dropCounter struct {
	dropped atomic.Int64
	unseen  int // frames received since the last yield
}

func countDrops(context.Context, bool, quicgo.ConnectionID) qlogwriter.Trace { return new(dropCounter) }

func (c *dropCounter) AddProducer() qlogwriter.Recorder { return c }
func (c *dropCounter) Close() error                     { return nil }

func (c *dropCounter) RecordEvent(event qlogwriter.Event) {
	switch e := event.(type) {
	case qlog.PacketReceived:
		// This runs on the goroutine that fills the queue, so let the line drain it.
		if c.unseen += len(e.Frames); c.unseen >= yieldAfter {
			c.unseen = 0
			runtime.Gosched()
		}
	case qlog.DatagramDropped:
		if e.Direction == qlog.DirectionReceiving {
			c.dropped.Add(1)
		}
	case qlog.PacketDropped:
		// It was never decrypted. Take it for one datagram, if it could hold one.
		if e.Trigger == qlog.PacketDropDOSPrevention && e.Raw.Length >= minFramePacket {
			c.dropped.Add(1)
		}
	}
}

// socketDrops counts the overflows of a kernel socket. A nil one counts none.
type socketDrops struct {
	conn *udp.Conn

	mu   sync.Mutex
	last int64 // still known once the socket is closed
}

func newSocketDrops(c net.PacketConn) *socketDrops {
	if kernel, ok := c.(*net.UDPConn); ok {
		return &socketDrops{conn: udp.New(kernel, udp.Options{Portable: true})}
	}
	return nil
}

func (s *socketDrops) count() int64 {
	if s == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n, ok := s.conn.Drops(); ok {
		s.last = n
	}
	return s.last
}
