package netsim

import (
	"net"
	"os"
	"sync"
	"time"
)

// A socket is what every end of a line has: a receive buffer and deadlines.
type socket struct {
	path    *Path
	in, out *lane
	local   net.Addr
	line    *line // nil on a shared socket

	inbox     fifo[*packet]
	inboxCost int
	ended     error // the peer's, once it has arrived
	closed    bool
	arrived   func() // if set, called under the lock after each arrival

	readable, writable gate
}

// A gate is where reads or writes wait.
type gate struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (s *socket) init(in, out *lane, local net.Addr) {
	s.path, s.in, s.out, s.local = in.path, in, out, local
	s.readable.L, s.writable.L = &s.path.mu, &s.path.mu
}

// accept puts a packet in the receive buffer, unless the socket is closed or
// its peer has ended.
func (s *socket) accept(p *packet) bool {
	if s.closed || s.ended != nil {
		return false
	}
	if p.end != nil {
		s.ended = p.end
	} else {
		s.inbox.push(p)
		s.inboxCost += p.cost()
	}
	s.readable.Broadcast()
	if s.arrived != nil {
		s.arrived()
	}
	return true
}

func (s *socket) take() *packet {
	p := s.inbox.pop()
	s.inboxCost -= p.cost()
	return p
}

// usable returns the error, if any, that ends a wait at the gate.
func (s *socket) usable(g *gate) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.line != nil && s.line.err != nil:
		return s.line.err
	case !g.deadline.IsZero() && !time.Now().Before(g.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// awaitPacket returns nil once the receive buffer holds a packet.
func (s *socket) awaitPacket() error {
	for {
		if err := s.usable(&s.readable); err != nil {
			return s.opError("read", err)
		}
		if s.inbox.len() > 0 {
			return nil
		}
		if s.ended != nil {
			return s.ended
		}
		s.readable.Wait()
	}
}

// shut closes the socket and counts what it had not read.
func (s *socket) shut() error {
	if s.closed {
		return s.opError("close", net.ErrClosed)
	}
	s.closed = true
	if s.line != nil {
		s.path.closeEnd(s.line)
	}
	for s.inbox.len() > 0 {
		if !s.take().Duplicate {
			s.in.ledger.Unread++
		}
	}
	s.readable.set(time.Time{})
	s.writable.set(time.Time{})
	return nil
}

func (s *socket) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "netsim", Addr: s.local, Err: err}
}

// LocalAddr returns a made-up address in 198.18.0.0/15.
func (s *socket) LocalAddr() net.Addr { return s.local }

// SetDeadline implements [net.Conn].
func (s *socket) SetDeadline(t time.Time) error { return s.setDeadline(t, &s.readable, &s.writable) }

// SetReadDeadline implements [net.Conn].
func (s *socket) SetReadDeadline(t time.Time) error { return s.setDeadline(t, &s.readable) }

// SetWriteDeadline implements [net.Conn].
func (s *socket) SetWriteDeadline(t time.Time) error { return s.setDeadline(t, &s.writable) }

func (s *socket) setDeadline(t time.Time, gates ...*gate) error {
	s.path.mu.Lock()
	defer s.path.mu.Unlock()
	if s.closed {
		return s.opError("set", net.ErrClosed)
	}
	for _, g := range gates {
		g.set(t)
	}
	return nil
}

// set changes the deadline and makes the waiters look again.
func (g *gate) set(deadline time.Time) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.deadline = deadline
	if wait := time.Until(deadline); wait > 0 {
		g.timer = time.AfterFunc(wait, func() {
			g.L.Lock()
			defer g.L.Unlock()
			g.Broadcast()
		})
	}
	g.Broadcast()
}
