package transport

import (
	"context"
	"fmt"
	"net"

	"github.com/speedtest/speedtest/internal/lineconn"
)

// Datagrams declares that d's lines keep message boundaries and carry up to
// maxSize bytes in each, which their Go type cannot show. Kernel UDP sockets
// need no declaration, and lose their fast paths under one.
func Datagrams(d Dialer, maxSize int) Dialer {
	return lineconn.DialerOf(d).Over("datagrams", func(_ context.Context, dial func() (Line, error)) (Line, error) {
		if err := checkLimit(maxSize); err != nil {
			return nil, err
		}
		line, err := dial()
		if err != nil {
			return nil, err
		}
		return AsDatagrams(line, maxSize), nil
	})
}

// DatagramListener is [Datagrams] for the lines of a listener.
func DatagramListener(ln net.Listener, maxSize int) net.Listener {
	return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) {
		if err := checkLimit(maxSize); err != nil {
			return nil, err
		}
		return limit(c, c, maxSize), nil
	})
}

// AsDatagrams is [Datagrams] for one line. If line has a lower limit of its
// own, that one stands. A larger Write is an error.
func AsDatagrams(line Line, maxSize int) DatagramLine {
	return limit(line, line, maxSize).(DatagramLine)
}

func checkLimit(maxSize int) error {
	if maxSize < 1 {
		return fmt.Errorf("the largest datagram must be at least 1 byte, not %d", maxSize)
	}
	return nil
}

// limit makes line, which is built on under, a datagram line.
func limit(line Line, under any, maxSize int) net.Conn {
	if declared, ok := line.(DatagramLine); ok {
		maxSize = min(maxSize, declared.MaxDatagramSize())
	}
	limited := limitedLine{lineconn.Layer(line, under), maxSize}
	if batcher, ok := line.(lineconn.Batcher); ok {
		return lineconn.Layer(&limitedBatchLine{limited, batcher}, under)
	}
	return lineconn.Layer(&limited, under)
}

type limitedLine struct {
	net.Conn
	maxSize int
}

func (l *limitedLine) MaxDatagramSize() int { return l.maxSize }

func (l *limitedLine) Write(b []byte) (int, error) {
	if len(b) > l.maxSize {
		return 0, l.tooLarge(b)
	}
	return l.Conn.Write(b)
}

func (l *limitedLine) tooLarge(b []byte) error {
	return fmt.Errorf("a datagram of %d bytes is too large: the line carries at most %d", len(b), l.maxSize)
}

type limitedBatchLine struct {
	limitedLine
	lineconn.Batcher
}

func (l *limitedBatchLine) WriteBatch(datagrams [][]byte) (int, error) {
	for _, b := range datagrams {
		if len(b) > l.maxSize {
			return 0, l.tooLarge(b)
		}
	}
	return l.Batcher.WriteBatch(datagrams)
}

// PacketLine returns a client's line to peer over c, for datagrams of up to
// maxSize bytes. It discards what anyone else sends. The line owns c and closes
// it, so each line needs a PacketConn of its own.
func PacketLine(c net.PacketConn, peer net.Addr, maxSize int) DatagramLine {
	return limit(&packetLine{c, peer}, c, maxSize).(DatagramLine)
}

type packetLine struct {
	net.PacketConn
	peer net.Addr
}

func (l *packetLine) RemoteAddr() net.Addr { return l.peer }

func (l *packetLine) Write(b []byte) (int, error) { return l.WriteTo(b, l.peer) }

func (l *packetLine) Read(b []byte) (int, error) {
	for {
		n, from, err := l.ReadFrom(b)
		if err != nil || sameAddr(from, l.peer) {
			return n, err
		}
	}
}

func sameAddr(a, b net.Addr) bool {
	udpA, _ := a.(*net.UDPAddr)
	udpB, _ := b.(*net.UDPAddr)
	if udpA != nil && udpB != nil { // String would allocate
		return udpA.Port == udpB.Port && udpA.IP.Equal(udpB.IP)
	}
	return a != nil && b != nil && a.String() == b.String()
}
