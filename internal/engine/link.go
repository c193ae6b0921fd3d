package engine

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/splice"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// udpSocketBuffer rides out a scheduling delay of some milliseconds at ten
	// gigabits. The system's default is a twentieth of it.
	udpSocketBuffer = 4 << 20
	// closeGrace is how long a closed line has to free its reader and writer.
	closeGrace = 250 * time.Millisecond
	// amplification is the most that an unproven address draws for each byte it
	// sent, as in RFC 9000, section 8.
	amplification = 3
)

// A Link is a line, seen as a way to move frames.
type Link struct {
	// Addr is the peer's address, or nil if the line has none.
	Addr net.Addr
	// MaxDatagram is the largest frame on a datagram line, and 0 on a stream.
	MaxDatagram int

	// line and reader are nil on a shared socket.
	line   transport.Line
	reader frameReader
	feeder feeder
	// send writes b, which on a datagram line holds frames of the given size.
	send    func(b []byte, size int) error
	batches bool // send takes more than one frame
	hangUp  func()

	socket  syscall.Conn // the kernel socket underneath, or nil
	paced   bool         // by the kernel, since BBR runs or has run
	fast    splice.Conn
	udp     *udp.Conn
	udpSend *udp.Writer

	// While unproven is set, sending spends credit, which receiving earns.
	unproven atomic.Bool
	credit   atomic.Int64

	idle    idleTransit
	ackEcho uint64 // the timestamp of the ANSWER that opened the line

	closing sync.Once
	running sync.WaitGroup // the goroutines that may be blocked on the line
}

// A feeder is the reading half of a Link.
type feeder interface {
	// attach prepares to feed e, before anything is written for it. Then pump
	// does so until the line fails.
	attach(e *Endpoint)
	pump(e *Endpoint) error
}

// A frameReader can also be read a frame at a time, for a handshake.
type frameReader interface {
	feeder
	// peek waits for the next frame, and skip passes over it. The bytes of the
	// whole frame are given unless it is DATA.
	peek() (h frame.Header, whole []byte, err error)
	skip()
	// arrived returns when the frame that peek gave came.
	arrived() time.Time
}

// NewLink takes charge of a line. Fast paths go by its concrete type, because a
// wrapper inherits methods that would go round it.
func NewLink(line transport.Line, fastPaths bool) *Link {
	l := &Link{line: line, socket: sock.Find(line)}
	l.hangUp = func() { _ = lineconn.Abort(lineconn.Of(line)) }
	if line, ok := line.(interface{ RemoteAddr() net.Addr }); ok {
		if addr := line.RemoteAddr(); addr != (lineconn.NoAddr{}) {
			l.Addr = addr
		}
	}
	l.send = func(b []byte, _ int) error {
		n, err := line.Write(b)
		if err == nil && n != len(b) {
			return fmt.Errorf("the line took %d bytes of a write of %d, and gave no error", n, len(b))
		}
		return err
	}

	if conn := adoptUDP(line, fastPaths); conn != nil {
		l.MaxDatagram = udp.MaxPayload
		l.useUDP(conn, udp.Peer{}, fastPaths)
	}
	switch line := line.(type) {
	case transport.DatagramLine:
		l.MaxDatagram = min(max(line.MaxDatagramSize(), 1), udp.MaxPayload)
		if line, ok := line.(transport.BatchLine); ok && fastPaths {
			l.send, l.batches = batchSender(line), true
		}
	case *net.UnixConn:
		if l.Addr != nil && l.Addr.Network() != "unix" {
			l.MaxDatagram = udp.MaxPayload
		}
	}
	if l.MaxDatagram > 0 && l.udp == nil && !l.batches {
		l.send = retryingSize(l.send)
	}
	if l.MaxDatagram > 0 {
		l.reader = newDatagramReader(l)
	} else {
		l.reader = &streamReader{link: l, from: line, readAt: time.Now()}
		l.batches = fastPaths // for choosePaths to confirm
	}
	l.feeder = l.reader
	return l
}

func adoptUDP(socket any, fastPaths bool) *udp.Conn {
	return udp.Adopt(socket, udp.Options{Portable: !fastPaths, Coalesce: fastPaths})
}

func (l *Link) useUDP(conn *udp.Conn, peer udp.Peer, fastPaths bool) {
	l.socket, l.udp, l.udpSend, l.batches = conn, conn, conn.NewWriter(peer), fastPaths
	l.send = l.udpSend.Write
}

// choosePaths settles which fast paths a test uses.
func (l *Link) choosePaths(p *Params) {
	l.batches = l.batches && !p.NoFastPaths
	if l.MaxDatagram == 0 && l.batches {
		l.fast = splice.New(l.line, splice.Options{KeepBuffer: p.SocketBuffer != 0, Paced: l.paced})
		l.batches = l.fast != nil
	}
}

// retryingSize tries again after EMSGSIZE, which a socket under the line also
// gives once for each report of a smaller MTU.
func retryingSize(send func([]byte, int) error) func([]byte, int) error {
	return func(b []byte, size int) error {
		if err := send(b, size); err == nil || !errors.Is(err, syscall.EMSGSIZE) {
			return err
		}
		return send(b, size)
	}
}

func batchSender(line transport.BatchLine) func([]byte, int) error {
	var datagrams [][]byte
	return func(b []byte, size int) error {
		for datagrams = datagrams[:0]; len(b) > 0; b = b[min(size, len(b)):] {
			datagrams = append(datagrams, b[:min(size, len(b))])
		}
		_, err := line.WriteBatch(datagrams)
		return err
	}
}

// write sends frames of the given size. Those that an unproven peer has not paid
// for are dropped, as the path might have done.
func (l *Link) write(b []byte, size int) error {
	if l.unproven.Load() && l.credit.Add(-int64(len(b))) < 0 {
		l.credit.Add(int64(len(b)))
		return nil
	}
	return l.send(b, size)
}

// earn credits bytes that came from the peer's address.
func (l *Link) earn(bytes int) {
	if l.unproven.Load() {
		l.credit.Add(amplification * int64(bytes))
	}
}

// Unproven reports whether the peer's address may be forged.
func (l *Link) Unproven() bool { return l.unproven.Load() }

// Trust lifts the limit on sending to an address that cannot be proven.
func (l *Link) Trust() { l.unproven.Store(false) }

// Close closes the line, and waits a short while for whatever was blocked on it.
func (l *Link) Close() {
	l.closing.Do(func() { l.running.Go(l.hangUp) })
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

func (l *Link) path() *stats.Path {
	if line, ok := l.line.(transport.PathReporter); ok {
		return line.PathStats()
	}
	if l.socket == nil || l.MaxDatagram > 0 {
		return nil
	}
	return sock.TCPPath(l.socket)
}

// retreat says why a fast path was given up, or returns "".
func (l *Link) retreat() string {
	var err error
	switch {
	case l.udpSend != nil:
		err = l.udpSend.Retreat()
	case l.fast != nil:
		err = l.fast.Retreat()
	}
	if err == nil {
		return ""
	}
	return err.Error()
}
