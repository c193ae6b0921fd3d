package quic

import (
	"net/netip"
	"sync"
)

// spare is what growth leaves of a budget, so that new clients still get in.
const spare = 4 << 20

// A budget is the memory that a listener's connections share. One address may
// have seven eighths of it.
type budget struct {
	limit int64

	mu     sync.Mutex
	total  usage // handshakes included
	origin map[netip.Prefix]usage
}

type usage struct {
	connections, bytes int64
	large              int64 // the connections that may have maxStreams
}

func newBudget(limit int64) *budget {
	return &budget{limit: limit, origin: map[netip.Prefix]usage{}}
}

// used returns what is taken in all, and by origin.
func (b *budget) used(origin netip.Prefix) (all, its usage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total, b.origin[origin]
}

// A lease is one connection's part of a budget. It only grows, as quic-go's
// windows and tables do, until the connection ends.
type lease struct {
	budget  *budget
	origin  netip.Prefix
	streams int64 // how many the client may have open

	// Guarded by budget.mu.
	held  usage
	ended bool
}

// take adds n bytes that the connection cannot do without, if there is room.
func (l *lease) take(n int64) bool { return l.takeLeaving(usage{bytes: n}, 0) }

// grow adds n bytes that would make the connection faster, if as much is left
// for others. A nil lease always grows.
func (l *lease) grow(n int64) bool { return l == nil || l.takeLeaving(usage{bytes: n}, max(n, spare)) }

func (l *lease) takeLeaving(more usage, rest int64) bool {
	b := l.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	room := b.limit - b.total.bytes
	if l.origin.IsValid() {
		room = min(room, b.limit/8*7-b.origin[l.origin].bytes)
	}
	if l.ended || more.bytes+rest > room {
		return false
	}
	more.connections = 1 - l.held.connections
	l.add(more)
	return true
}

func (l *lease) end() {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.ended = true
	l.add(usage{-l.held.connections, -l.held.bytes, -l.held.large})
}

func (l *lease) add(change usage) {
	b := l.budget
	origin := b.origin[l.origin]
	for _, u := range []*usage{&l.held, &origin, &b.total} {
		u.connections += change.connections
		u.bytes += change.bytes
		u.large += change.large
	}
	b.origin[l.origin] = origin
	if origin.connections == 0 {
		delete(b.origin, l.origin)
	}
}
