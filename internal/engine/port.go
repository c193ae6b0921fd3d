package engine

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
)

const (
	portSlots = 16
	// maxReplies bounds the handshake replies that wait for the socket.
	maxReplies = 256
	// plainPortReuse is the silence after which a plain HELLO is a new client's.
	// One that is still waiting repeats its HELLO four times a second.
	plainPortReuse = 2 * time.Second
)

var errReplaced = errors.New("the client's address began another test")

// A Port serves many lines on one packet socket. One goroutine reads it, and
// feeds each line's receiver directly, so that no queue of ours can drop data.
type Port struct {
	// Open is offered each request and the link that would carry it. It must
	// not block. If it returns false, the request is dropped unanswered.
	Open func(*Link, *Request) bool
	// Strays counts datagrams that belong to no line.
	Strays *atomic.Int64

	conn      net.PacketConn
	udp       *udp.Conn // nil unless conn is a kernel UDP socket
	fastPaths bool
	read      func() ([]udp.Message, net.Addr, error)
	gate      gate
	replies   chan reply

	mu    sync.Mutex
	lines map[peerKey]*portLine
}

// A peerKey identifies an address without allocating, if it is an IP one.
type peerKey struct {
	udp.Peer
	name string
	// An address may have a line in each dialect, so that a plain HELLO, which
	// anyone can forge, neither displaces a proven line nor waits behind a dead one.
	plain bool
}

type reply struct {
	to    udp.Peer
	addr  net.Addr
	frame []byte
}

// NewPort prepares conn. The caller closes it.
func NewPort(conn net.PacketConn, key []byte, fastPaths bool) *Port {
	p := &Port{
		conn: conn, fastPaths: fastPaths, gate: gate{key: key},
		replies: make(chan reply, maxReplies), lines: map[peerKey]*portLine{},
	}
	if p.udp = adoptUDP(conn, fastPaths); p.udp != nil {
		if !sock.BuffersSet(p.udp) {
			sock.GrowBuffers(p.udp, udpSocketBuffer)
		}
		reader := p.udp.NewReader(portSlots, udpSlot)
		p.read = func() ([]udp.Message, net.Addr, error) {
			messages, err := reader.Read()
			return messages, nil, err
		}
		return p
	}
	buf, messages := make([]byte, udpSlot), make([]udp.Message, 1)
	p.read = func() ([]udp.Message, net.Addr, error) {
		n, from, err := conn.ReadFrom(buf)
		if err != nil || from == nil { // a nameless sender cannot be answered
			return nil, nil, err
		}
		messages[0] = single(buf[:n], time.Now())
		return messages, from, nil
	}
	return p
}

// Serve reads the socket until that fails for good, and then fails its lines.
// After an error it calls retry, which may wait, to learn whether to go on.
func (p *Port) Serve(retry func(error) bool) error {
	var replying sync.WaitGroup
	defer replying.Wait()
	defer close(p.replies)
	replying.Go(p.writeReplies)
	for {
		messages, from, err := p.read()
		if err != nil && !retry(err) {
			p.mu.Lock()
			defer p.mu.Unlock()
			for _, line := range p.lines {
				line.end(err)
			}
			return err
		}
		for _, m := range messages {
			p.dispatch(m, from)
		}
	}
}

func (p *Port) writeReplies() {
	var kernel *udp.Writer
	if p.udp != nil {
		kernel = p.udp.NewWriter(udp.Peer{})
	}
	for r := range p.replies {
		// An address that cannot be reached is its owner's trouble.
		if kernel != nil {
			kernel.SetPeer(r.to)
			_ = kernel.Write(r.frame, len(r.frame))
		} else {
			_, _ = p.conn.WriteTo(r.frame, r.addr)
		}
	}
}

func (p *Port) dispatch(m udp.Message, from net.Addr) {
	key := peerKey{Peer: m.From}
	if addr, ok := from.(*net.UDPAddr); ok {
		key.Addr = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), uint16(addr.Port))
	} else if from != nil {
		key.name = from.String()
	}
	for more := true; more; more = len(m.Data) > 0 {
		var h frame.Header
		rest := m
		datagram := cutDatagram(&m)
		body, err := h.DecodeDatagram(datagram)
		greets := err == nil && (h.Type == frame.Hello || h.Type == frame.Answer)
		key.plain = err == nil && (h.Flags&frame.Extended == 0 || h.Type == frame.Hello && !extension.Offered(&h))
		line := p.lineFor(key, !greets)
		switch {
		case line != nil && (!greets || line.greetsAgain(&h, m.Time)):
			line.deliver(rest)
			return
		case greets:
			p.screen(h, datagram[:frame.HeaderSize+len(body)], key, from, m.Time, line)
		default:
			p.Strays.Add(1)
		}
	}
}

// lineFor returns the line with a key or, if either dialect will do, the other one
// at that address, which will count the stray.
func (p *Port) lineFor(key peerKey, either bool) *portLine {
	p.mu.Lock()
	defer p.mu.Unlock()
	line := p.lines[key]
	if line == nil && either {
		key.plain = !key.plain
		line = p.lines[key]
	}
	return line
}

// screen takes a HELLO or an ANSWER, which may replace an old line at its address.
func (p *Port) screen(h frame.Header, whole []byte, key peerKey, from net.Addr, now time.Time, old *portLine) {
	answer, request := p.gate.screen(h, whole, fmt.Append(nil, key.Addr, key.name), now)
	switch {
	case answer != nil:
		// A CHALLENGE is smaller than what draws it.
		select {
		case p.replies <- reply{key.Peer, from, answer}:
		default: // the client will ask again
		}
	case request == nil || !p.open(request, key, from, len(whole)):
		p.Strays.Add(1)
	case old != nil:
		old.replaced.Store(true)
		old.end(errReplaced)
	}
}

func (p *Port) open(r *Request, key peerKey, from net.Addr, received int) bool {
	line := &portLine{testID: r.TestID, plain: key.plain, heardAt: r.arrived, ended: make(chan struct{})}
	l := &Link{Addr: from, MaxDatagram: udp.MaxPayload, feeder: line}
	if p.udp != nil {
		l.Addr = net.UDPAddrFromAddrPort(key.Addr)
		l.useUDP(p.udp, key.Peer, p.fastPaths)
	} else {
		l.send = func(b []byte, _ int) error {
			_, err := p.conn.WriteTo(b, from)
			return err
		}
	}
	send := l.send
	l.send = func(b []byte, size int) error {
		if line.replaced.Load() {
			return errReplaced // the new client would take the frames for its own
		}
		return send(b, size)
	}
	l.hangUp = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.lines[key] == line {
			delete(p.lines, key)
		}
		line.end(net.ErrClosed)
	}
	l.unproven.Store(true)
	l.earn(received)
	l.opened(r)

	// The lock keeps the line from closing before it is listed.
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Open(l, r) {
		return false
	}
	r.spend()
	p.lines[key] = line
	return true
}

// A portLine is the reading half of a link on a shared socket.
type portLine struct {
	testID   uint64
	plain    bool
	heardAt  time.Time // the port's reader alone uses it
	endpoint atomic.Pointer[Endpoint]
	replaced atomic.Bool
	ending   sync.Once
	ended    chan struct{}
	err      error
}

func (l *portLine) attach(e *Endpoint) { l.endpoint.Store(e) }

func (l *portLine) pump(*Endpoint) error {
	<-l.ended
	return l.err
}

// greetsAgain tells a repeated greeting from that of a new client on the same port.
func (l *portLine) greetsAgain(h *frame.Header, now time.Time) bool {
	if l.plain {
		return now.Sub(l.heardAt) < plainPortReuse
	}
	return h.Aux2 == l.testID
}

func (l *portLine) deliver(m udp.Message) {
	l.heardAt = m.Time
	if e := l.endpoint.Load(); e != nil {
		e.datagrams(m)
	}
}

func (l *portLine) end(err error) {
	l.ending.Do(func() {
		l.err = err
		close(l.ended)
	})
}
