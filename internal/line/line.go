// Package line opens lines and moves bytes over them, whatever protocol those
// bytes belong to. A line's kind, datagram limit, socket and statistics are worked
// out once, when it is opened.
package line

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/splice"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// closeGrace is how long a closed line has to free its reader and writer.
	closeGrace = 250 * time.Millisecond
	// Amplification is the most that an unproven address draws for each byte it
	// sent, as in RFC 9000, section 8.
	Amplification = 3
)

// Options say how a line or a [Socket] is used.
type Options struct {
	// FastPaths allows batches, offload and the kernel's arrival times.
	FastPaths bool
	// Bulk also lets the kernel coalesce arriving datagrams, which suits a flood.
	Bulk bool
}

func (o Options) adopt(socket any) *udp.Conn {
	return udp.Adopt(socket, udp.Options{Portable: !o.FastPaths, Coalesce: o.FastPaths && o.Bulk})
}

// A Line is an open path to one peer. One goroutine may read while another writes.
type Line struct {
	// Addr is the peer's address, or nil if the line has none.
	Addr net.Addr
	// MaxDatagram is the largest write on a datagram line, and 0 on a stream.
	MaxDatagram int
	// DialTime is how long the dial took, if this end dialled.
	DialTime time.Duration
	// Batches is set if one Write may hold several datagrams or frames, and Fast is
	// a stream's faster I/O, or nil. [Line.Configure] settles both.
	Batches bool
	Fast    splice.Conn
	// Gather, if Configure sets it, writes many pieces of a stream at once.
	Gather func(pieces [][]byte) error

	conn   transport.Line // nil if the line belongs to a Mux
	shared *sharedLine    // nil if it does not
	send   func(b []byte, size int) error
	hangUp func()
	// What has been put back of a stream, or the Reader that holds that of datagrams.
	peeked []byte
	peeker *Reader

	socket    syscall.Conn // the kernel socket underneath, or nil
	deferred  bool         // it came from Unpaced, without its congestion control
	udp       *udp.Conn    // set if the line is that socket itself, and it is UDP
	udpWriter *udp.Writer

	// While unproven is set, sending spends credit, which receiving earns.
	unproven atomic.Bool
	credit   atomic.Int64

	endures atomic.Bool
	trouble atomic.Pointer[trouble]
	// These are the writer's: its largest datagram that went, whether its last did, since when
	// it has had only errors of unknown meaning, and its limit on the socket.
	largestSent  int
	lostLast     bool
	failingSince time.Time
	backlog      backlog

	budget             atomic.Pointer[BufferBudget]
	receiving, sending bufferWatch

	closed  atomic.Bool
	running sync.WaitGroup
}

// New takes charge of conn. Fast paths go by its concrete type, because a wrapper
// inherits methods that would go round it.
func New(conn transport.Line, o Options) *Line {
	conn, deferred := unwrapDeferred(conn)
	l := &Line{conn: conn, socket: sock.Find(conn), deferred: deferred, MaxDatagram: lineconn.MaxDatagram(conn, udp.MaxPayload)}
	l.hangUp = func() { _ = lineconn.Abort(lineconn.Of(conn)) }
	if addr := lineconn.Of(conn).RemoteAddr(); addr != (lineconn.NoAddr{}) {
		l.Addr = addr
	}
	l.send = func(b []byte, _ int) error {
		n, err := conn.Write(b)
		if err != nil && l.MaxDatagram > 0 && (sock.IsTooLarge(err) || sock.IsRefused(err) || l.socket != nil && passes(err)) {
			// A socket under the line gives each ICMP error once, in place of sending.
			n, err = conn.Write(b)
		}
		if err == nil && n != len(b) {
			return fmt.Errorf("%w: the line took %d bytes of %d, and gave no error", io.ErrShortWrite, n, len(b))
		}
		return err
	}
	batcher, batches := conn.(transport.BatchLine)
	switch kernel := o.adopt(conn); {
	case kernel != nil:
		l.socket, l.udp, l.udpWriter = kernel, kernel, kernel.NewWriter(udp.Peer{})
		l.MaxDatagram, l.send, l.Batches = udp.MaxPayload, l.udpWriter.Write, o.FastPaths
	case batches && o.FastPaths:
		l.send, l.Batches = batchSender(batcher), true
	default:
		l.Batches = o.FastPaths && l.MaxDatagram == 0
	}
	return l
}

func batchSender(conn transport.BatchLine) func([]byte, int) error {
	var datagrams [][]byte
	return func(b []byte, size int) error {
		for datagrams = datagrams[:0]; len(b) > 0; b = b[min(size, len(b)):] {
			datagrams = append(datagrams, b[:min(size, len(b))])
		}
		_, err := conn.WriteBatch(datagrams)
		return err
	}
}

// Read reads a stream line.
func (l *Line) Read(b []byte) (int, error) {
	if len(l.peeked) == 0 {
		return l.conn.Read(b)
	}
	n := copy(b, l.peeked)
	l.peeked = l.peeked[n:]
	return n, nil
}

// Write sends b, which on a datagram line holds datagrams of the given size. Those
// that an unproven peer has not paid for are dropped, as the path might have done.
func (l *Line) Write(b []byte, size int) error {
	if l.unproven.Load() && l.credit.Add(-int64(len(b))) < 0 {
		l.credit.Add(int64(len(b)))
		return nil
	}
	l.NoteWriting(len(b))
	if err := l.send(b, size); err != nil {
		if l.MaxDatagram == 0 && sock.IsTooLarge(err) {
			return &SizeError{len(b), fmt.Errorf("%w; declare a line of datagrams at both ends, with transport.Datagrams and transport.DatagramListener", err)}
		}
		return l.writeFailed(err, size)
	}
	l.largestSent, l.lostLast, l.failingSince = max(l.largestSent, size), false, time.Time{}
	return nil
}

// earn credits bytes that came from the peer's address.
func (l *Line) earn(bytes int) {
	if l.unproven.Load() {
		l.credit.Add(Amplification * int64(bytes))
	}
}

// RequireProof limits what a server sends on a datagram line, whose peer may have
// forged its address, until [Line.Trust] is called.
func (l *Line) RequireProof() { l.unproven.Store(l.MaxDatagram > 0) }

// Trust lifts that limit.
func (l *Line) Trust() { l.unproven.Store(false) }

// Unproven reports whether the limit is in force.
func (l *Line) Unproven() bool { return l.unproven.Load() }

// Go starts a goroutine that may block on the line, for Close to wait for.
func (l *Line) Go(f func()) { l.running.Go(f) }

// Close closes the line, and waits a short while for the goroutines from Go. It
// may be called again.
func (l *Line) Close() {
	if !l.closed.Swap(true) {
		l.running.Go(l.hangUp)
	}
	freed := make(chan struct{})
	go func() {
		l.running.Wait()
		close(freed)
	}()
	select {
	case <-freed:
	case <-time.After(closeGrace):
	}
}

// HasSocket reports whether there is a kernel socket under the line. If not, the
// line may be running in virtual time.
func (l *Line) HasSocket() bool { return l.socket != nil }

// Socket returns that socket, for its statistics, or nil.
func (l *Line) Socket() syscall.Conn { return l.socket }

// LocalAddr returns this end's address, or nil.
func (l *Line) LocalAddr() net.Addr {
	if l.shared != nil {
		return l.shared.localAddr()
	}
	if addr := lineconn.Of(l.conn).LocalAddr(); addr != (lineconn.NoAddr{}) {
		return addr
	}
	return nil
}

// IsBare reports whether the line is a kernel socket, or part of a [Mux], with no wrapper.
func (l *Line) IsBare() bool { return l.udp != nil || l.shared != nil || any(l.conn) == any(l.socket) }

// Discards reports whether Fast drops input for less than reading it costs.
func (l *Line) Discards() bool {
	_, tcp := l.conn.(*net.TCPConn)
	return tcp && l.Fast != nil
}

// Bursts reports whether the line wants its sender to get ahead of readers.
func (l *Line) Bursts() bool { return lineconn.Bursts(l.conn) }

// IsKernelUDP reports whether the line is a UDP socket with no wrapper.
func (l *Line) IsKernelUDP() bool { return l.udp != nil }

// Path returns the figures of the line's transport, or nil. It may call the
// caller's own code, so no lock may be held.
func (l *Line) Path() *stats.Path {
	if _, reports := l.conn.(transport.PathReporter); l.MaxDatagram > 0 && !reports {
		return nil
	}
	return lineconn.PathStats(l.conn)
}

// Drops returns how often this end has had no room for what arrived, or nil. It may
// call the line's own DroppedDatagrams, which only reads a counter.
func (l *Line) Drops() *int64 {
	var drops int64
	var known bool
	if l.udp != nil {
		drops, known = l.udp.Drops()
	} else if queue, ok := l.conn.(interface{ DroppedDatagrams() int64 }); ok {
		drops, known = queue.DroppedDatagrams(), true
	}
	if l.shared != nil {
		drops += l.shared.dropped.Load()
	}
	if !known && drops == 0 {
		return nil
	}
	return &drops
}

// SendLimits returns how many datagrams the kernel had no room to send, and the
// largest that it knows the path to take whole. Each is 0 if it is unknown.
func (l *Line) SendLimits() (dropped int64, maxWhole int) {
	if l.udp == nil {
		return 0, 0
	}
	maxWhole, _ = l.udp.PathMTU()
	return l.udpWriter.Dropped(), maxWhole
}

// Fallback says why a fast path was given up, or returns "".
func (l *Line) Fallback() string {
	var err error
	switch {
	case l.udp != nil:
		err = l.udpWriter.Retreat()
	case l.Fast != nil:
		err = l.Fast.Retreat()
	}
	if err == nil {
		return ""
	}
	return err.Error()
}

// SocketPeer returns the address that a kernel socket under a dialled line is connected to, if any.
func (l *Line) SocketPeer() (peer netip.AddrPort) {
	addr := l.Addr
	if socket, ok := l.socket.(net.Conn); ok {
		addr = socket.RemoteAddr()
	}
	if ip, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok && l.socket != nil {
		peer = ip.AddrPort()
	}
	return netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
}

// Ports returns a TCP line's lower port × 65,536 + its higher one, or 0.
func (l *Line) Ports() int64 {
	remote, _ := l.Addr.(*net.TCPAddr)
	if remote == nil {
		return 0
	}
	local, _ := l.LocalAddr().(*net.TCPAddr)
	if local == nil {
		return 0
	}
	return int64(min(local.Port, remote.Port))<<16 | int64(max(local.Port, remote.Port))
}
