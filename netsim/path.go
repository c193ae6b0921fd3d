package netsim

import (
	"fmt"
	"net/netip"
	"sync"
	"time"
)

// Config describes a Path.
type Config struct {
	// Up carries what the client, or dialling end, writes, and Down the reverse.
	Up, Down Link
	// Seed fixes the luck of each packet of each line.
	Seed uint64
}

// A Path is a pair of links. All its lines share them, so load on one line
// delays the others. It is safe for concurrent use and needs no closing.
type Path struct {
	// mu guards the links and every line. It is never held while time must
	// pass: all waiting is on a sync.Cond, which synctest sees as blocked.
	mu       sync.Mutex
	up, down lane
	seed     uint64
	lines    int
	servers  int
}

// New returns a Path, or an error that names the bad field.
func New(config Config) (*Path, error) {
	if err := config.Up.Validate(); err != nil {
		return nil, fmt.Errorf("netsim: Up.%w", err)
	}
	if err := config.Down.Validate(); err != nil {
		return nil, fmt.Errorf("netsim: Down.%w", err)
	}
	p := &Path{seed: config.Seed}
	p.up = lane{path: p, wire: wire{Link: config.Up.withDefaults()}}
	p.down = lane{path: p, wire: wire{Link: config.Down.withDefaults()}}
	return p, nil
}

// Counts returns what each link has done so far.
func (p *Path) Counts() (up, down Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.up.advance(now)
	p.down.advance(now)
	return p.up.ledger.snapshot(), p.down.ledger.snapshot()
}

// repairTime is how long a stream takes to notice a loss and send again.
func (p *Path) repairTime() time.Duration {
	return max(p.up.Delay+p.down.Delay, time.Millisecond)
}

// newLine returns the number of a new line and its client's address.
func (p *Path) newLine() (int, netip.AddrPort) {
	p.lines++
	return p.lines - 1, address(18, p.lines-1)
}

func (p *Path) newServerAddress() netip.AddrPort {
	p.servers++
	return address(19, p.servers-1)
}

// address returns the nth address of one half of 198.18.0.0/15, which RFC 2544
// sets aside for benchmarks.
func address(half byte, n int) netip.AddrPort {
	const firstPort, ports = 10000, 50000
	host := 1 + n/ports
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, half, byte(host >> 8), byte(host)}), uint16(firstPort+n%ports))
}

// A lane runs a wire by the clock. It uses a timer function, not a goroutine,
// so that packets still in flight keep nothing running.
type lane struct {
	wire
	path *Path

	turns fifo[*streamConn] // streams with a segment that waits for the queue

	timer  *time.Timer
	wakeAt time.Time // zero if the timer is not set
}

func (l *lane) newFlow(line int, receive func(*packet) bool) *flow {
	return newFlow(l.path.seed, line, l == &l.path.down, receive)
}

// advance does all that is due and sets the timer for what comes next.
func (l *lane) advance(now time.Time) {
	for {
		l.deliver(now)
		if l.turns.len() == 0 || l.nextTurn().After(now) {
			break
		}
		l.turns.pop().takeTurn(now)
	}
	next, ok := l.due()
	if l.turns.len() > 0 && (!ok || l.nextTurn().Before(next)) {
		next, ok = l.nextTurn(), true
	}
	if !ok || !l.wakeAt.IsZero() && !next.Before(l.wakeAt) {
		return
	}
	l.wakeAt = next
	if l.timer == nil {
		l.timer = time.AfterFunc(time.Until(next), l.wake)
	} else {
		l.timer.Reset(time.Until(next))
	}
}

func (l *lane) nextTurn() time.Time { return l.roomAt(l.turns.front().nextSize()) }

func (l *lane) wake() {
	l.path.mu.Lock()
	defer l.path.mu.Unlock()
	l.wakeAt = time.Time{}
	l.advance(time.Now())
}
