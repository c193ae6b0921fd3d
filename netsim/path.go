package netsim

import (
	"cmp"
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

// check applies a check to both links.
func (c Config) check(check func(Link) error) error {
	named := func(name string, err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("netsim: %s.%w", name, err)
	}
	return cmp.Or(named("Up", check(c.Up)), named("Down", check(c.Down)))
}

// A Path is a pair of links. All its lines share them, so load on one line
// delays the others. It is safe for concurrent use and needs no closing.
type Path struct {
	// mu guards the links and every line. It is never held while time must
	// pass: all waiting is on a sync.Cond, which synctest sees as blocked.
	mu       sync.Mutex
	up, down lane
	config   Config // as given, without defaults
	open     map[int]*line

	lines, clients, servers int // how many numbers and addresses are taken
	newHosts                int // how often Rebind has changed the clients' host
}

// New returns a Path, or an error that names the bad field.
func New(config Config) (*Path, error) {
	if err := config.check(Link.Validate); err != nil {
		return nil, err
	}
	p := &Path{config: config, open: make(map[int]*line)}
	p.up = lane{path: p, wire: wire{Link: config.Up.withDefaults()}}
	p.down = lane{path: p, wire: wire{Link: config.Down.withDefaults()}}
	return p, nil
}

// Counts returns what each link has done so far.
func (p *Path) Counts() (up, down Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance(time.Now())
	return p.up.ledger.snapshot(), p.down.ledger.snapshot()
}

func (p *Path) advance(now time.Time) {
	p.up.advance(now)
	p.down.advance(now)
}

// repairTime is how long a stream takes to notice a loss and send again.
func (p *Path) repairTime() time.Duration {
	return max(p.up.Delay+p.down.Delay, time.Millisecond)
}

func (p *Path) newClientAddress() netip.AddrPort {
	p.clients++
	return address(18, p.newHosts, p.clients-1)
}

func (p *Path) newServerAddress() netip.AddrPort {
	p.servers++
	return address(19, 0, p.servers-1)
}

// address returns the nth address of one half of 198.18.0.0/15, which RFC 2544
// sets aside for benchmarks, after skipping some hosts.
func address(half byte, skip, n int) netip.AddrPort {
	const firstPort, ports = 10000, 50000
	host := 1 + skip + n/ports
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
	return newFlow(l.path.config.Seed, line, l == &l.path.down, receive)
}

// advance does all that is due and sets the timer for what comes next.
func (l *lane) advance(now time.Time) {
	for {
		l.deliver(now)
		if !l.hasTurns() || l.nextTurn().After(now) {
			break
		}
		l.turns.pop().takeTurn(now)
	}
	next, ok := l.due()
	if l.hasTurns() && (!ok || l.nextTurn().Before(next)) {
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

func (l *lane) hasTurns() bool { return l.turns.len() > 0 && !l.dead() }

func (l *lane) nextTurn() time.Time { return l.roomAt(l.turns.front().nextSize()) }

func (l *lane) wake() {
	l.path.mu.Lock()
	defer l.path.mu.Unlock()
	l.wakeAt = time.Time{}
	l.advance(time.Now())
}
