// Package lineconn presents lines as [net.Conn] values without hiding what
// they can do. Package transport imports it, so it knows that package's
// capabilities by their methods.
package lineconn

import (
	"io"
	"net"
	"os"
	"time"

	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/stats"
)

type (
	sizer interface{ MaxDatagramSize() int }

	// A Batcher has the methods that transport.BatchLine adds.
	Batcher interface {
		WriteBatch(datagrams [][]byte) (int, error)
		ReadBatch(buffers [][]byte, sizes []int) (int, error)
	}

	// A Gatherer is a stream line of our own that copies what it writes, and so can take it
	// in pieces, from wherever they lie. Its type must be one that no wrapper can embed.
	Gatherer interface{ Gather(pieces ...[]byte) error }

	netConner interface{ NetConn() net.Conn }
)

// Of returns line itself if it is a net.Conn, and otherwise an adapter.
func Of(line io.ReadWriteCloser) net.Conn {
	if c, ok := line.(net.Conn); ok {
		return c
	}
	return Layer(line, line)
}

// Layer completes top, a line that is built on under. Data, Close and being a
// datagram or batch line are top's. Addresses and deadlines are top's if it has
// them, or else under's. Path statistics and NetConn are under's.
func Layer(top io.ReadWriteCloser, under any) net.Conn {
	l := &layer{top, under}
	size, datagrams := top.(sizer)
	batch, batches := top.(Batcher)
	inner, unwraps := under.(netConner)
	if c, ok := under.(net.Conn); ok {
		inner, unwraps = fixedConn{c}, true
	}

	// A method set is fixed at compile time, so each combination is a type.
	switch {
	case datagrams && batches && unwraps:
		return struct {
			*layer
			sizer
			Batcher
			netConner
		}{l, size, batch, inner}
	case datagrams && batches:
		return struct {
			*layer
			sizer
			Batcher
		}{l, size, batch}
	case datagrams && unwraps:
		return struct {
			*layer
			sizer
			netConner
		}{l, size, inner}
	case datagrams:
		return struct {
			*layer
			sizer
		}{l, size}
	case unwraps:
		return struct {
			*layer
			netConner
		}{l, inner}
	default:
		return l
	}
}

// IsDatagram reports whether line declares datagrams, or is a kernel socket
// that carries them.
func IsDatagram(line any) bool {
	switch c := line.(type) {
	case sizer, *net.UDPConn:
		return true
	case *net.UnixConn:
		for _, addr := range []net.Addr{c.LocalAddr(), c.RemoteAddr()} {
			if unix, _ := addr.(*net.UnixAddr); unix != nil && unix.Net != "unix" {
				return true
			}
		}
	}
	return false
}

// MaxDatagram returns the limit that a datagram line declares, from 1 to most, or
// most for a kernel socket. It returns 0 for a stream.
func MaxDatagram(line any, most int) int {
	if declared, ok := line.(sizer); ok {
		return min(max(declared.MaxDatagramSize(), 1), most)
	}
	if IsDatagram(line) {
		return most
	}
	return 0
}

// PathStats returns the figures of line's own transport, or else of the TCP
// socket under it, or else nil.
func PathStats(line any) *stats.Path {
	if reporter, ok := line.(interface{ PathStats() *stats.Path }); ok {
		return reporter.PathStats()
	}
	return sock.TCPPath(sock.Find(line))
}

// Bursts reports whether line asks its sender not to make way for the process's readers.
func Bursts(line any) bool {
	b, ok := line.(interface{ Bursts() bool })
	return ok && b.Bursts()
}

// Abort closes c after setting a past deadline, which is all that frees a
// blocked Read on some lines.
func Abort(c net.Conn) error {
	_ = c.SetDeadline(time.Unix(1, 0)) // many lines have none
	return c.Close()
}

// NoAddr is the address of a line or listener that has none.
type NoAddr struct{}

// Network returns "line".
func (NoAddr) Network() string { return "line" }

// String returns "line".
func (NoAddr) String() string { return "line" }

type fixedConn struct{ conn net.Conn }

func (f fixedConn) NetConn() net.Conn { return f.conn }

type layer struct {
	io.ReadWriteCloser
	under any
}

// find returns the upper of l's two parts that is a T.
func find[T any](l *layer) (T, bool) {
	if t, ok := l.ReadWriteCloser.(T); ok {
		return t, true
	}
	t, ok := l.under.(T)
	return t, ok
}

func (l *layer) Bursts() bool           { return Bursts(l.ReadWriteCloser) }
func (l *layer) PathStats() *stats.Path { return PathStats(l.under) }

func (l *layer) LocalAddr() net.Addr {
	if c, ok := find[interface{ LocalAddr() net.Addr }](l); ok && c.LocalAddr() != nil {
		return c.LocalAddr()
	}
	return NoAddr{}
}

func (l *layer) RemoteAddr() net.Addr {
	if c, ok := find[interface{ RemoteAddr() net.Addr }](l); ok && c.RemoteAddr() != nil {
		return c.RemoteAddr()
	}
	return NoAddr{}
}

func (l *layer) SetDeadline(t time.Time) error {
	if c, ok := find[interface{ SetDeadline(time.Time) error }](l); ok {
		return c.SetDeadline(t)
	}
	readErr, writeErr := l.SetReadDeadline(t), l.SetWriteDeadline(t)
	if readErr != nil {
		return readErr
	}
	return writeErr
}

func (l *layer) SetReadDeadline(t time.Time) error {
	if c, ok := find[interface{ SetReadDeadline(time.Time) error }](l); ok {
		return c.SetReadDeadline(t)
	}
	return os.ErrNoDeadline
}

func (l *layer) SetWriteDeadline(t time.Time) error {
	if c, ok := find[interface{ SetWriteDeadline(time.Time) error }](l); ok {
		return c.SetWriteDeadline(t)
	}
	return os.ErrNoDeadline
}
