package quic

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// defaultWait bounds a dial whose context cannot end.
const defaultWait = 10 * time.Second

// A Mode says what a line is made of.
type Mode int

const (
	// Streams makes each line a stream of one shared connection, which closes
	// when its last line does.
	Streams Mode = iota
	// Connections makes each line a stream on a connection of its own.
	Connections
	// Datagrams makes each line a [transport.DatagramLine] on a connection of
	// its own. QUIC's congestion control still applies.
	Datagrams
)

// Dialer returns a dialer of lines to a [Listen] at a "host:port". It may be
// used again and concurrently, and holds nothing while it has no lines.
// If the host has several addresses, it uses the first to answer. A dial waits
// until its context ends, or for 10 s if that cannot happen.
//
// A nil config verifies the server against the system's roots. ServerName
// defaults to the host. NextProtos is replaced.
func Dialer(addr string, mode Mode, config *tls.Config) transport.Dialer {
	return SocketDialer(transport.Socket{}, addr, mode, config)
}

// SocketDialer is [Dialer] with options for the socket of each connection.
func SocketDialer(s transport.Socket, addr string, mode Mode, config *tls.Config) transport.Dialer {
	return newDialer(addr, mode, config, ownSockets{s, addr, mode})
}

// PacketDialer is [Dialer] over the caller's own c, which all its connections
// share. It never closes c, but reads it while any connection is open, and needs
// its SetReadDeadline to stop.
func PacketDialer(c net.PacketConn, peer net.Addr, mode Mode, config *tls.Config) transport.Dialer {
	return newDialer(peer.String(), mode, config, &sharedSocket{conn: c, peer: peer, mode: mode})
}

type dialer struct {
	addr   string
	mode   Mode
	tls    *tls.Config
	router router

	handshakes chan struct{} // holds one token for each that is under way
	answered   atomic.Value  // the address of the last connection, as a string
	connected  atomic.Bool   // whether the latest session finished its handshake
	width      width

	mu     sync.Mutex
	shared *session // the one that Streams lines join, if any
}

func newDialer(addr string, mode Mode, config *tls.Config, router router) *dialer {
	protocol := StreamProtocol
	if mode == Datagrams {
		protocol = DatagramProtocol
	}
	config = withProtocols(config, protocol)
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr) // stays empty for other kinds of address
	}
	return &dialer{addr: addr, mode: mode, tls: config, router: router, handshakes: make(chan struct{}, maxHandshakes)}
}

func (d *dialer) String() string {
	if d.mode == Datagrams {
		return "quic datagrams " + d.addr
	}
	return "quic " + d.addr
}

// ExplainTimeout gives a client the error of a dial that timed out.
func (d *dialer) ExplainTimeout(err error) error {
	if d.mode == Streams && d.connected.Load() {
		return ErrNoStream // there is nothing else to wait for
	}
	return fmt.Errorf("%w: %s", err, d.silence())
}

// silence returns the likely cause of a handshake that is not answered.
func (d *dialer) silence() string {
	if d.answered.Load() != nil {
		return "it has answered before, so it is overloaded or gone, or the path is down"
	}
	return "no QUIC server is there, or UDP is blocked"
}

// A session is the life of one connection. It belongs to no one Dial, so that
// cancelling one does not fail the others that wait for the same handshake.
type session struct {
	users   int // lines, and Dials under way; guarded by dialer.mu
	streams atomic.Uint64
	end     context.CancelFunc

	ready chan struct{} // closed once link or err is set
	link  *link
	err   error
	gone  chan struct{} // closed once nothing is left
}

func (d *dialer) Dial(ctx context.Context) (transport.Line, error) {
	if d.mode < Streams || d.mode > Datagrams {
		return nil, fmt.Errorf("dial %v: unknown mode %d", d, d.mode)
	}
	if ctx.Done() == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultWait)
		defer cancel()
	}
	s := d.join(ctx)
	line, err := d.open(ctx, s)
	if err != nil {
		d.leave(s)
		return nil, fmt.Errorf("dial %v: %w", d, err)
	}
	return line, nil
}

func (d *dialer) open(ctx context.Context, s *session) (transport.Line, error) {
	select {
	case <-s.ready:
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("no answer to the handshake: %s: %w", d.silence(), ctx.Err())
		}
		return nil, ctx.Err()
	}
	if s.err != nil {
		return nil, s.err
	}
	leave := func() { d.leave(s) }
	if d.mode == Datagrams {
		return newDatagramLine(s.link, leave)
	}
	line, err := s.link.openStream(ctx, leave)
	if err == nil {
		s.streams.Add(1)
	}
	return line, err
}

func (d *dialer) join(ctx context.Context) *session {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.shared
	if s == nil || s.broken() {
		ctx, end := context.WithCancel(context.WithoutCancel(ctx))
		s = &session{end: end, ready: make(chan struct{}), gone: make(chan struct{})}
		d.connected.Store(false)
		go d.run(ctx, s)
	}
	if d.mode == Streams {
		d.shared = s
	}
	s.users++
	return s
}

func (d *dialer) leave(s *session) {
	d.mu.Lock()
	s.users--
	last := s.users == 0
	if last && d.shared == s {
		d.shared = nil
	}
	d.mu.Unlock()
	if last {
		s.end()
		await(s.gone, closeWait)
	}
}

func (s *session) broken() bool {
	select {
	case <-s.ready:
		return s.err != nil || s.link.conn.Context().Err() != nil
	default:
		return false
	}
}

// run connects, and disconnects once ctx ends.
func (d *dialer) run(ctx context.Context, s *session) {
	defer close(s.gone)
	c, err := d.connect(ctx)
	if err != nil {
		s.err = err
		close(s.ready)
		return
	}
	defer c.close()
	s.link = &link{conn: c.Conn, socketDrops: c.socketDrops}
	d.connected.Store(true)
	close(s.ready)

	select {
	case <-c.Context().Done():
		return
	case <-ctx.Done():
	}
	if d.mode == Datagrams {
		flushDatagrams(c.Conn)
	} else if streams := s.streams.Load(); streams > 0 {
		sayFarewell(c.Conn, streams)
	}
}
