package line

import (
	"bytes"
	"container/list"
	"crypto/rand"
	"net"
	"time"

	"golang.org/x/time/rate"
)

// This file lets a line of a Mux follow its client to another address.

const (
	nonceSize = 16
	// challengeGap is the least time between challenges to one address of one line.
	challengeGap = 20 * time.Millisecond
	// A Mux waits on at most maxDetours addresses, for detourLife each. It holds up to
	// maxHeld bytes of their datagrams, which is 130 ms at 1 Gbit/s.
	maxDetours   = 4096
	detourLife   = 30 * time.Second
	maxHeld      = 16 << 20
	heldOverhead = 160
	// Checking a proof takes the socket's reader about 0.1 ms.
	proofsPerSecond = 1000
)

// A Follower is a protocol's part in moving a line. The Mux's reader calls its
// functions, which must not block.
type Follower struct {
	// Challenge returns a datagram that asks the client to prove that it got nonce. It is
	// at most three times the size of any that [Mux.Route] gives a key for.
	Challenge func(nonce []byte) []byte
	// Answer returns nil unless datagram answers that challenge. The result reports
	// whether the answer is the client's own.
	Answer func(datagram, nonce []byte) (genuine func() bool)
	// Held is shown the datagrams from an unproven address, until it returns a function.
	// That is called if the address is proven, before the line is fed those datagrams.
	Held func(datagram []byte) (proven func())
	// Moved is told of the new address.
	Moved func(net.Addr)
}

// A detour is an unproven address from which a line's datagrams come. They are held,
// so that a forgery changes no figure, and a true move loses none.
type detour struct {
	detourKey
	element             *list.Element
	nonce               [nonceSize]byte
	began, challengedAt time.Time
	held                []Message
	size                int
	dropped             int64
	proven              func()
}

type detourKey struct {
	line *sharedLine
	from Peer
}

// detours belong to a Mux's reader.
type detours struct {
	byKey  map[detourKey]*detour
	byAge  list.List
	size   int
	proofs *rate.Limiter
}

func newDetours() *detours {
	return &detours{byKey: map[detourKey]*detour{}, proofs: rate.NewLimiter(proofsPerSecond, proofsPerSecond)}
}

func (all *detours) get(key detourKey, now time.Time) *detour {
	d := all.byKey[key]
	if d == nil {
		d = &detour{detourKey: key, began: now}
		rand.Read(d.nonce[:])
		all.byKey[key], d.element = d, all.byAge.PushBack(d)
	}
	return d
}

func (all *detours) remove(d *detour) {
	all.byAge.Remove(d.element)
	delete(all.byKey, d.detourKey)
	all.size -= d.size
}

// expire gives up the oldest detours, and returns how many datagrams they had.
func (all *detours) expire(now time.Time) (datagrams int64) {
	for all.byAge.Len() > 0 {
		d := all.byAge.Front().Value.(*detour)
		if all.byAge.Len() <= maxDetours && now.Sub(d.began) < detourLife {
			break
		}
		all.remove(d)
		datagrams += int64(len(d.held)) + d.dropped
	}
	return datagrams
}

// follow takes one datagram of a line that came by another path than the line's.
func (m *Mux) follow(l *sharedLine, message Message, from Path) {
	d := m.detours.get(detourKey{l, from.Peer}, message.Time)
	if genuine := l.follower.Answer(message.Data, d.nonce[:]); genuine != nil {
		if m.detours.proofs.AllowN(message.Time, 1) && genuine() {
			m.arrive(d, from)
		}
		return
	}
	if message.Time.Sub(d.challengedAt) >= challengeGap {
		d.challengedAt = message.Time
		m.reply(from, l.follower.Challenge(d.nonce[:]))
	}
	switch size := len(message.Data) + heldOverhead; {
	case from.Peer == l.formerPeer:
		l.feed(message) // it was on its way when the line moved
	case m.detours.size+size > maxHeld:
		d.dropped++
	default:
		if d.proven == nil {
			d.proven = l.follower.Held(message.Data)
		}
		message.Data = bytes.Clone(message.Data)
		d.held, d.size, m.detours.size = append(d.held, message), d.size+size, m.detours.size+size
	}
}

// arrive moves a line to an address that has been proven.
func (m *Mux) arrive(d *detour, to Path) {
	l := d.line
	m.detours.remove(d)
	l.formerPeer = l.path.Load().Peer
	if !m.place(l, to, false) {
		return
	}
	l.moves.Add(1)
	l.dropped.Add(d.dropped)
	if l.follower.Moved(to.netAddr()); d.proven != nil {
		d.proven()
	}
	for _, message := range d.held {
		l.feed(message)
	}
}

// Follow lets a line of a [Mux] move to any address that its client proves. It is for
// [Greeting.Offer] to call.
func (l *Line) Follow(f Follower) { l.shared.follower = &f }

// Moves returns how often the line has followed its client.
func (l *Line) Moves() int64 {
	if l.shared == nil {
		return 0
	}
	return l.shared.moves.Load()
}
