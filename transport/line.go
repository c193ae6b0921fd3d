package transport

import (
	"context"
	"io"

	"github.com/speedtest/speedtest/stats"
)

// A Line is a two-way path to a peer. Every [net.Conn] is one.
//
// One goroutine reads while another writes, and Close may come from a third.
// Nothing depends on deadlines, half-close, EOF or addresses. A line is a
// reliable byte stream unless it is a [DatagramLine] or a kernel UDP or
// unixgram socket.
type Line = io.ReadWriteCloser

// A Dialer opens lines to one peer, one for each stream of a test.
type Dialer interface {
	// Dial opens a line. It may be called concurrently. The context lives as
	// long as the line does, so an implementation may keep it.
	Dial(ctx context.Context) (Line, error)
}

// DialerFunc adapts a function to a [Dialer].
type DialerFunc func(ctx context.Context) (Line, error)

// Dial calls f.
func (f DialerFunc) Dial(ctx context.Context) (Line, error) { return f(ctx) }

// A DatagramLine keeps message boundaries: each Write sends one datagram and
// each Read returns one. Datagrams may be lost, repeated or reordered.
type DatagramLine interface {
	Line
	// MaxDatagramSize is the largest Write that the line carries, in bytes.
	MaxDatagramSize() int
}

// A BatchLine moves several datagrams in one call.
type BatchLine interface {
	DatagramLine
	// WriteBatch sends each slice as one datagram, in order, and returns how
	// many it sent. It returns an error if that is not all of them.
	WriteBatch(datagrams [][]byte) (int, error)
	// ReadBatch waits for at least one datagram. It puts datagram i in
	// buffers[i] and its length in sizes[i], and returns how many it read.
	ReadBatch(buffers [][]byte, sizes []int) (int, error)
}

// A PathReporter is a line whose transport keeps statistics of its own, as
// QUIC does. Kernel TCP sockets need not implement it.
type PathReporter interface {
	// PathStats returns the figures so far, or nil if there are none. It is
	// called while the line is being read and written, and must not block.
	PathStats() *stats.Path
}
