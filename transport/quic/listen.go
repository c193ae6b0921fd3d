package quic

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	quicgo "github.com/quic-go/quic-go"
)

// idleLimit is how long a connection may stay with no line open.
const idleLimit = 10 * time.Second

// yieldEvery is the length of one connection's queue of packets.
const yieldEvery = 256

// DefaultMaxMemory is the default of [ListenConfig.MaxMemory].
const DefaultMaxMemory = 192 << 20

// minMemory is the least that admits a test of every kind.
const minMemory = 32 << 20

// A ListenConfig holds a listener's limits. Its zero value has the defaults.
type ListenConfig struct {
	// MaxMemory is how many bytes the listener may reserve for its connections
	// and the data that they hold, at least 32 MiB. When little is left, windows
	// stop growing, and then new connections are refused.
	MaxMemory int64

	// MaxHeap, if set, is a last resort against clients that make quic-go hold more
	// than was reserved. While the whole process's live heap is larger and an address
	// has unread data, the listener reads slowly, forces collections, and ends the
	// connections of the address that has the most. Set it above all that the
	// program needs.
	MaxHeap int64
}

// Listen serves stream and datagram clients alike on a UDP "host:port". The
// config needs a certificate; its NextProtos is replaced.
//
// Lines that were accepted outlive the listener's Close, and the port is freed
// when the last of their connections ends.
func Listen(addr string, config *tls.Config) (net.Listener, error) {
	return ListenConfig{}.Listen(addr, config)
}

// Listen is [Listen] with these limits.
func (lc ListenConfig) Listen(addr string, config *tls.Config) (net.Listener, error) {
	c, err := net.ListenPacket("udp", addr)
	if err != nil {
		return nil, err
	}
	return lc.listen(c, config, func() { c.Close() })
}

// ListenPacket is [Listen] on the caller's own c. It never closes c, and needs
// its SetReadDeadline to stop reading.
func ListenPacket(c net.PacketConn, config *tls.Config) (net.Listener, error) {
	return ListenConfig{}.ListenPacket(c, config)
}

// ListenPacket is [ListenPacket] with these limits.
func (lc ListenConfig) ListenPacket(c net.PacketConn, config *tls.Config) (net.Listener, error) {
	return lc.listen(c, config, func() {})
}

type listener struct {
	inner       *quicgo.Listener
	gate        *gate
	unyielded   int // packets
	guard       heapGuard
	openings    openings
	socketDrops *socketDrops
	lines       chan net.Conn

	ctx  context.Context // done, with the cause, once no more lines will come
	stop context.CancelCauseFunc

	// The connections that have brought a line and have not ended.
	streamConns, datagramConns atomic.Int64

	gone chan struct{} // closed once the socket is released
}

func (lc ListenConfig) listen(c net.PacketConn, config *tls.Config, release func()) (net.Listener, error) {
	config = withProtocols(config, StreamProtocol, DatagramProtocol)
	if len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetConfigForClient == nil {
		release()
		return nil, errors.New("a QUIC listener needs a TLS configuration with a certificate")
	}
	memory := cmp.Or(lc.MaxMemory, DefaultMaxMemory)
	if memory < minMemory {
		release()
		return nil, fmt.Errorf("a QUIC listener needs at least %d MiB of memory, not %d bytes", minMemory>>20, memory)
	}
	l := &listener{gate: newGate(memory), guard: heapGuard{limit: lc.MaxHeap}, socketDrops: newSocketDrops(c), lines: make(chan net.Conn), gone: make(chan struct{})}
	s := &socket{PacketConn: c, openings: &l.openings, pace: l.pace, datagrams: func() bool { return l.datagramConns.Load() > 0 }}
	t := &quicgo.Transport{
		Conn:                s.forQUIC(),
		ConnContext:         l.gate.attach,
		VerifySourceAddress: func(net.Addr) bool { return l.gate.crowded() },
	}
	var err error
	if l.inner, err = t.Listen(config, &quicgo.Config{GetConfigForClient: l.config}); err != nil {
		release()
		return nil, fmt.Errorf("listen for QUIC: %w", err)
	}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	go func() {
		l.serveAll()
		t.Close()
		release()
		close(l.gone)
	}()
	return l, nil
}

func (l *listener) config(client *quicgo.ClientInfo) (*quicgo.Config, error) {
	opening := l.openings.of(client.RemoteAddr)
	config, err := l.gate.admit(client.RemoteAddr, opening.mode)
	if err != nil {
		return nil, err
	}
	config.InitialPacketSize = opening.packetSize()
	if opening.mode == Datagrams {
		config.Tracer = countDrops
	}
	return config, nil
}

// pace lets connections handle their packets before more are read, so that
// a backlog stays in the kernel's buffer and not in a queue for each of them.
func (l *listener) pace(packets int) {
	l.guard.check(packets)
	if l.unyielded += packets; l.unyielded >= yieldEvery {
		l.unyielded = 0
		runtime.Gosched()
	}
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case line := <-l.lines:
		return line, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	}
}

func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	err := l.inner.Close()
	// With no line to wait for, the port is about to be free, and a caller may
	// count on that.
	wait := time.Second
	if l.streamConns.Load()+l.datagramConns.Load() > 0 {
		wait = closeWait
	}
	await(l.gone, wait)
	return err
}

// serveAll returns when the listener is closed and its connections have ended.
func (l *listener) serveAll() {
	var conns sync.WaitGroup
	defer conns.Wait()
	for {
		conn, err := l.inner.Accept(context.Background())
		if err != nil {
			l.stop(err)
			return
		}
		conns.Go(func() { l.serve(conn) })
	}
}

func (l *listener) serve(conn *quicgo.Conn) {
	k := &link{conn: conn, socketDrops: l.socketDrops, lease: leaseOf(conn)}
	k.flight = &flight{stats: conn.ConnectionStats, lease: k.lease, paid: firstFlight}
	l.guard.links.Store(k, nil)
	defer l.guard.links.Delete(k)
	if conn.ConnectionState().TLS.NegotiatedProtocol == DatagramProtocol {
		l.serveDatagrams(k)
	} else {
		l.serveStreams(k)
	}
	_ = conn.CloseWithError(noError, "no line is open") // never fails
}

// offer hands line to Accept, or closes it.
func (l *listener) offer(conn *quicgo.Conn, line net.Conn) {
	select {
	case l.lines <- line:
		return
	case <-l.ctx.Done():
	case <-conn.Context().Done():
	}
	line.Close()
}

// serveDatagrams returns when the connection is no longer needed.
func (l *listener) serveDatagrams(k *link) {
	conn := k.conn
	if !k.afford(inboxCost) {
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, idleLimit)
	first, err := conn.ReceiveDatagram(ctx)
	cancel()
	if err != nil {
		return
	}
	needed, done := context.WithCancel(conn.Context())
	defer done()
	line, err := newDatagramLine(k, done, first)
	if err != nil {
		return
	}
	l.datagramConns.Add(1)
	defer l.datagramConns.Add(-1)
	l.offer(conn, line)
	<-needed.Done()
	flushDatagrams(conn)
}

// serveStreams returns when the connection is no longer needed: its lines are
// closed, and the client has said farewell or has opened no other for too long.
func (l *listener) serveStreams(k *link) {
	conn := k.conn
	go func() {
		// Nothing else would empty quic-go's queue of them.
		if _, err := conn.ReceiveDatagram(conn.Context()); err == nil {
			_ = conn.CloseWithError(noError, "a datagram on a connection for streams") // never fails
		}
	}()
	ctx, cancel := context.WithTimeout(l.ctx, idleLimit)
	first, err := conn.AcceptStream(ctx)
	cancel()
	if err != nil {
		return
	}
	l.streamConns.Add(1)
	defer l.streamConns.Add(-1)

	ended := conn.Context().Done()
	changes := make(chan int) // in the number of open lines
	report := func(change int) {
		select {
		case changes <- change:
		case <-ended:
		}
	}
	go func() {
		accepted := int64(0)
		for stream, err := first, error(nil); err == nil; stream, err = conn.AcceptStream(conn.Context()) {
			// A stream can outlast its line, so a place stays paid for once it is used.
			if accepted++; accepted > 1 && accepted <= k.lease.streams && !k.afford(streamBuffers) {
				return
			}
			report(+1)
			l.offer(conn, newStreamLine(k, stream, func() { report(-1) }))
		}
	}()
	farewell := make(chan uint64, 1)
	go func() {
		if streams, err := awaitFarewell(conn); err == nil {
			farewell <- streams
		}
	}()

	open, closed, total := 0, uint64(0), uint64(math.MaxUint64)
	for open > 0 || closed < total {
		var idle <-chan time.Time
		if open == 0 {
			idle = time.After(idleLimit)
		}
		select {
		case change := <-changes:
			if open += change; change < 0 {
				closed++
			}
		case total = <-farewell:
		case <-idle:
			return
		case <-ended:
			return
		}
	}
}
