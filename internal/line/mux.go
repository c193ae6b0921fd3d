package line

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/udp"
)

const (
	muxSlots = 16
	// maxReplies bounds the handshake replies that wait for the socket.
	maxReplies = 256
	// anonymousReuse is the silence after which a greeting with no test id is a new
	// client's. One that is still waiting repeats itself four times a second.
	anonymousReuse = 2 * time.Second
)

// ErrReplaced ends a line of a [Mux] whose client has begun another.
var ErrReplaced = errors.New("the client's address began another test")

// A Key names a line of a [Mux]. A line whose Test is 0 is anonymous, and known by
// its path alone.
type Key struct {
	Test   uint64
	Stream uint32
	// Workload tells apart a test's sets of streams, each of which counts from 0.
	Workload uint8
}

// A Greeting is the outcome of a datagram that may open a line. The zero value
// ignores the datagram.
type Greeting struct {
	// Reply, if set, is sent back.
	Reply []byte
	// Otherwise Offer, if set, is offered a new line with this Key. It calls
	// [Line.Feed] if it takes the line, and must not block.
	Key   Key
	Offer func(*Line) (taken bool)
}

// A Mux serves many lines on one socket. One goroutine reads it, and feeds each line
// directly, so that no queue of ours can drop data.
type Mux struct {
	// Route says which line a datagram is for, as far as it shows, and whether it may
	// open one.
	Route func(datagram []byte) (key Key, greets bool)
	// Answer is offered every datagram first, and takes those that need no line. It must not block.
	Answer func(key Key, datagram []byte, socket *Socket, from Path) (taken bool)
	// Greet takes a datagram that may open a line, if no line does. It must not block.
	Greet func(datagram []byte, from Peer, arrived time.Time) Greeting
	// KeepsPaths gives an anonymous line every greeting from its path, however late.
	KeepsPaths bool
	// Strays counts the datagrams that belong to no line.
	Strays *atomic.Int64

	socket  *Socket
	replies chan reply
	detours *detours

	mu     sync.Mutex
	byKey  map[Key]*sharedLine // but for the anonymous ones
	byPath map[pathKey]*sharedLine
}

// A path may have an anonymous line beside a named one. So a greeting that anyone
// can forge neither displaces a proven line nor waits behind a dead one.
type pathKey struct {
	Peer
	anonymous bool
}

type reply struct {
	to       Path
	datagram []byte
}

// A sharedLine is the part of a [Line] that belongs to its Mux.
type sharedLine struct {
	*Line
	mux  *Mux
	key  Key
	path atomic.Pointer[Path] // changed under the Mux's lock
	// displaced is set while another line has that path.
	displaced atomic.Bool

	// These belong to the Mux's reader.
	heardAt    time.Time
	feed       func(Message)
	follower   *Follower // nil if the line cannot move
	formerPeer Peer

	moves, dropped atomic.Int64

	ended chan struct{}
	err   error
}

// Serve reads the socket until that fails for good, and then fails its lines. After
// an error it calls retry, which may wait, to learn whether to go on.
func (m *Mux) Serve(socket *Socket, retry func(error) bool) error {
	m.socket, m.replies, m.detours = socket, make(chan reply, maxReplies), newDetours()
	m.byKey, m.byPath = map[Key]*sharedLine{}, map[pathKey]*sharedLine{}
	var replying sync.WaitGroup
	defer replying.Wait()
	defer close(m.replies)
	replying.Go(func() {
		w := socket.NewWriter()
		for r := range m.replies {
			_ = w.WriteTo(r.datagram, len(r.datagram), &r.to) // an address that cannot be reached is its owner's trouble
		}
	})
	for reader := socket.NewReader(muxSlots, SlotSize); ; {
		messages, err := reader.Read()
		if err != nil && !retry(err) {
			m.mu.Lock()
			defer m.mu.Unlock()
			for _, l := range m.byPath {
				l.end(err)
			}
			for _, l := range m.byKey {
				l.end(err)
			}
			return err
		}
		for i := range messages {
			if from, named := reader.PathOf(&messages[i]); named {
				m.dispatch(messages[i], from)
			}
		}
	}
}

func (m *Mux) dispatch(message Message, from Path) {
	if unproven := m.detours.expire(message.Time); unproven > 0 {
		m.Strays.Add(unproven)
	}
	for more := true; more; more = len(message.Data) > 0 {
		rest := message
		datagram := Cut(&message)
		key, greets := m.Route(datagram)
		if m.Answer != nil && m.Answer(key, datagram, m.socket, from) {
			continue
		}
		switch l, elsewhere := m.find(key, from.Peer, greets); {
		case elsewhere:
			rest.Data, rest.Segment = datagram, len(datagram)
			m.follow(l, rest, from)
		case l != nil && (!greets || l.key.Test == key.Test && (key.Test != 0 || m.KeepsPaths || rest.Time.Sub(l.heardAt) < anonymousReuse)):
			l.heardAt = rest.Time
			l.earn(len(rest.Data))
			l.feed(rest)
			return
		case !greets || !m.greet(datagram, from, rest.Time):
			m.Strays.Add(1)
		}
	}
}

// find returns the line with a key, if the datagram came by its path, or by another
// and the line can move. Failing that, it returns the line at that path, which may
// still know the datagram for its own, and otherwise counts it as stray. A greeting
// does not go to one of the other kind.
func (m *Mux) find(key Key, from Peer, greets bool) (l *sharedLine, elsewhere bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l = m.byKey[key]; l != nil {
		elsewhere = l.path.Load().Peer != from || l.displaced.Load()
		if !elsewhere || l.follower != nil && !greets {
			return l, elsewhere
		}
	}
	l = m.byPath[pathKey{from, key.Test == 0}]
	if l == nil && !greets {
		l = m.byPath[pathKey{from, key.Test != 0}]
	}
	return l, false
}

// greet reports whether the datagram drew a reply or opened a line.
func (m *Mux) greet(datagram []byte, from Path, arrived time.Time) bool {
	g := m.Greet(datagram, from.Peer, arrived)
	if g.Reply != nil {
		m.reply(from, g.Reply)
		return true
	}
	m.mu.Lock()
	inUse := m.byKey[g.Key] != nil
	m.mu.Unlock()
	if g.Offer == nil || inUse {
		return false
	}
	l := m.newLine(g.Key, &from)
	l.heardAt = arrived
	l.earn(len(datagram))
	if !g.Offer(l.Line) {
		return false
	}
	m.place(l, from, true)
	return true
}

func (m *Mux) reply(to Path, datagram []byte) {
	select {
	case m.replies <- reply{to, datagram}:
	default: // the client will ask again
	}
}

func (m *Mux) newLine(key Key, from *Path) *sharedLine {
	l := &sharedLine{mux: m, key: key, ended: make(chan struct{})}
	l.Line = &Line{Addr: from.netAddr(), MaxDatagram: udp.MaxPayload, shared: l}
	l.path.Store(from)
	w := m.socket.NewWriter()
	if w.kernel != nil {
		l.socket, l.udp, l.udpWriter, l.Batches = m.socket.udp, m.socket.udp, w.kernel, m.socket.options.FastPaths
	}
	l.send = func(b []byte, size int) error {
		if l.displaced.Load() {
			return nil // the client that is there now would take the frames for its own
		}
		return w.WriteTo(b, size, l.path.Load())
	}
	l.hangUp = func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.remove(l, net.ErrClosed)
	}
	l.RequireProof()
	return l
}

// place gives a line a path, in place of any that it had, unless it has ended. A line
// of its kind that was there ends if the newcomer has just greeted. Otherwise a NAT has
// dealt its ports anew, and that line may yet turn up elsewhere.
func (m *Mux) place(l *sharedLine, to Path, greeted bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.err != nil {
		return false
	}
	m.vacate(l)
	at := pathKey{to.Peer, l.key.Test == 0}
	if old := m.byPath[at]; old != nil {
		if old.displaced.Store(true); greeted || old.follower == nil {
			m.remove(old, ErrReplaced)
		}
	}
	l.path.Store(&to)
	l.displaced.Store(false)
	if m.byPath[at] = l; !at.anonymous {
		m.byKey[l.key] = l
	}
	return true
}

// vacate and remove need the lock.
func (m *Mux) vacate(l *sharedLine) {
	if at := (pathKey{l.path.Load().Peer, l.key.Test == 0}); m.byPath[at] == l {
		delete(m.byPath, at)
	}
}

func (m *Mux) remove(l *sharedLine, why error) {
	if m.vacate(l); m.byKey[l.key] == l {
		delete(m.byKey, l.key)
	}
	l.end(why)
}

// end needs the Mux's lock.
func (l *sharedLine) end(err error) {
	if l.err == nil {
		l.err = err
		close(l.ended)
	}
}

// localAddr is the one that the client sent to, if that is known.
func (l *sharedLine) localAddr() net.Addr {
	bound := l.mux.socket.conn.LocalAddr()
	if ip, ok := bound.(*net.UDPAddr); ok && l.path.Load().Local.IsValid() {
		return net.UDPAddrFromAddrPort(netip.AddrPortFrom(l.path.Load().Local, uint16(ip.Port)))
	}
	return bound
}

// Shared reports whether the line belongs to a [Mux], and so is fed and not read.
func (l *Line) Shared() bool { return l.shared != nil }

// Feed has the Mux's reader call f with each of the line's messages. f must not block.
func (l *Line) Feed(f func(Message)) { l.shared.feed = f }

// Wait returns why a shared line ended, once it has.
func (l *Line) Wait() error {
	<-l.shared.ended
	return l.shared.err
}
