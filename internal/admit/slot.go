package admit

import (
	"cmp"
	"container/list"
	"net/netip"
	"sync"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// maxWaiting bounds the waiting lines from real addresses.
	maxWaiting = 1024
	// maxUnproven bounds the lines whose address may be forged. However many of them are
	// running, minUnproven more may wait, since a client's handshake begins unproven.
	maxUnproven = 256
	minUnproven = 64
	// maxUnprovenMemory bounds what those that run may add to the budget. It has room for
	// maxUnproven uploads.
	maxUnprovenMemory = 56 << 20
	// maxStrangers bounds the goroutines of unproven lines, which outlive eviction by a moment.
	maxStrangers = 4 * maxUnproven
	// maxEvicted bounds the other lines that have given way and not yet left, as when a callback
	// is blocked.
	maxEvicted = 1024
)

var (
	// errEvicted is what a line that has had to give way is told.
	errEvicted   = measure.Busy.Errorf("the line gave way to a newer one")
	errStrangers = measure.Busy.Errorf("too many lines from unproven addresses have yet to end")
	errStuck     = measure.Busy.Errorf("too many lines have yet to end, as happens when a callback is blocked")
)

// A Table holds the slots of a server's lines.
type Table struct {
	Limits Limits
	// Trusted lists the networks to which an unproven line's download may go.
	Trusted []netip.Prefix

	mu sync.Mutex
	// Lines that have cost their client nothing wait in pools that drop their oldest, so
	// that a flood of them displaces only its own kind.
	waiting, unproven list.List
	strangers         int // the unproven slots that have not left
	evicted           int

	running   tally
	byClient  map[Client]tally
	reporting int
	spent     spending
	spentBy   map[Client]spending
	tests     tests
}

// A tally counts running lines.
type tally struct{ all, unproven int }

func (t tally) plus(n int, unproven bool) tally {
	if t.all += n; unproven {
		t.unproven += n
	}
	return t
}

// aheadOf returns those that count against a new line. Lines that anyone can forge never
// keep a proven one out.
func (t tally) aheadOf(unproven bool) int {
	if unproven {
		return t.all
	}
	return t.all - t.unproven
}

// A spending is a tally of costs.
type spending struct{ all, unproven Cost }

func (s spending) plus(n int, cost Cost, unproven bool) spending {
	if s.all = s.all.plus(n, cost); unproven {
		s.unproven = s.unproven.plus(n, cost)
	}
	return s
}

func (s spending) aheadOf(unproven bool) Cost {
	if unproven {
		return s.all
	}
	return s.all.plus(-1, s.unproven)
}

// A state is where a [Slot] is in its life. Proven or not, a line takes the same steps.
type state uint8

const (
	// waiting is in its handshake, or is being refused, or is unproven and has yet to
	// send data. Only this state is evicted. It is left by Claim.
	waiting state = iota
	// running counts against the limits, until Finish.
	running
	// reporting has only its last report left to give.
	reporting
	// evicted has had to give way.
	evicted
	// gone has left.
	gone
)

// A Slot is one line's place at a server. Its methods take the table's lock.
type Slot struct {
	table   *Table
	client  Client
	evict   func(error)
	state   state
	element *list.Element // in a pool, while waiting

	unproven bool
	silent   bool // its client may be gone, so it takes no turn
	spec     *measure.Spec
	test     *Test
	cost     Cost
}

// Arrive gives a new line a slot to wait in, or returns why there is none. evict is
// called, under no lock, if the line has to give way. [Slot.Leave] must follow.
func (t *Table) Arrive(client Client, unproven bool, evict func(error)) (*Slot, error) {
	t.mu.Lock()
	switch {
	case t.evicted >= maxEvicted:
		t.mu.Unlock()
		return nil, errStuck
	case unproven && t.strangers >= maxStrangers:
		t.mu.Unlock()
		return nil, errStrangers
	case unproven:
		t.strangers++
	}
	s := &Slot{table: t, client: client, evict: evict, unproven: unproven, state: gone}
	s.waitAndUnlock()
	return s, nil
}

// Running returns how many lines count against the limits.
func (t *Table) Running() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running.all
}

// waitAndUnlock moves the line to the back of its pool.
func (s *Slot) waitAndUnlock() {
	t := s.table
	s.become(waiting)
	pool, room := s.pool(), maxWaiting
	if s.element = pool.PushBack(s); s.unproven {
		room = max(maxUnproven-t.running.unproven, minUnproven)
	}
	if pool.Len() > room {
		oldest := pool.Front().Value.(*Slot)
		oldest.become(evicted)
		defer oldest.evict(errEvicted)
	}
	t.mu.Unlock()
}

func (s *Slot) pool() *list.List {
	if s.unproven {
		return &s.table.unproven
	}
	return &s.table.waiting
}

// become gives up what the present state holds, and takes what the next does.
func (s *Slot) become(next state) {
	if s.state == waiting {
		s.pool().Remove(s.element)
	}
	s.count(-1)
	s.state = next
	s.count(+1)
}

func (s *Slot) count(n int) {
	switch t := s.table; s.state {
	case evicted:
		if !s.unproven {
			t.evicted += n
		}
	case reporting:
		t.reporting += n
		t.spend(s.origin(), n, Cost{Memory: s.cost.Memory, Buffers: s.cost.Buffers}, s.unproven)
	case running:
		client := s.origin()
		t.running = t.running.plus(n, s.unproven)
		t.spend(client, n, s.cost, s.unproven)
		if t.byClient[client] = t.byClient[client].plus(n, s.unproven); t.byClient[client].all == 0 {
			delete(t.byClient, client)
		}
		if !s.silent {
			s.test.countTurn(s.spec, n)
		}
	}
}

func (t *Table) spend(client Client, n int, cost Cost, unproven bool) {
	if t.spentBy == nil {
		t.spentBy = map[Client]spending{}
	}
	t.spent = t.spent.plus(n, cost, unproven)
	if t.spentBy[client] = t.spentBy[client].plus(n, cost, unproven); t.spentBy[client] == (spending{}) {
		delete(t.spentBy, client)
	}
}

// afford returns why the line cannot have a cost now.
func (s *Slot) afford(cost Cost) error {
	t := s.table
	if s.unproven && cost.Memory > maxUnprovenMemory-t.spent.unproven.Memory {
		return measure.Busy.Errorf("it is at its limit on memory for lines from unproven addresses")
	}
	if what := cost.over(t.spentBy[s.origin()].aheadOf(s.unproven), t.Limits.Budget.oneClients()); what != "" {
		return measure.Busy.Errorf("this address is at its limit on %s", what)
	}
	if what := cost.over(t.spent.aheadOf(s.unproven), t.Limits.Budget); what != "" {
		return measure.Busy.Errorf("other tests have brought it to its limit on %s", what)
	}
	return nil
}

// Grow adds to the cost of a running line, or returns why not. Negative Buffers are given back.
func (s *Slot) Grow(more Cost) error {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if what := more.over(s.cost, t.Limits.Budget.oneClients()); what != "" {
		return measure.Refused.Errorf("the line went over the server's limit on %s", what)
	}
	err := s.afford(more)
	if err == nil {
		s.count(-1)
		s.cost = s.cost.plus(1, more)
		s.cost.Buffers = max(s.cost.Buffers, 0) // Finish may have given them back already
		s.count(+1)
	}
	return err
}

// noteProof stops counting a line as unproven once it no longer is. It must not be running.
func (s *Slot) noteProof(unproven bool) {
	if !s.unproven || unproven {
		return
	}
	if s.state == waiting {
		s.table.unproven.Remove(s.element)
		s.element = s.table.waiting.PushBack(s)
	}
	s.unproven = false
	s.table.strangers--
}

// origin drops the part of the address that one client can vary at will.
func (s *Slot) origin() Client { return Client{lineconn.Origin(s.client.IP).Addr(), s.client.Name} }

// Admit takes the line's request, and returns its test or why not. The line then
// runs, unless it is unproven and only uploads: a forged request alone must not take a
// place, so such a line goes on waiting until [Slot.Claim].
func (s *Slot) Admit(spec *measure.Spec, cost Cost, unproven bool) (*Test, error) {
	t := s.table
	if err := t.Limits.refuse(spec, cost, Cost{}); err != nil {
		return nil, err
	}
	downloads := spec.Carries(measure.Download)
	if unproven && downloads && !s.client.within(t.Trusted) {
		return nil, errUntrusted
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.state != waiting {
		return nil, errEvicted
	}
	s.noteProof(unproven)
	s.spec, s.cost, s.test = spec, cost, t.tests.join(spec, s.origin(), s.unproven)
	if spec.Workload == measure.Probes {
		s.test.probes = cmp.Or(s.test.probes, cost)
	} else if err := t.Limits.refuse(spec, cost, s.test.probes); err != nil {
		return nil, err
	}
	if err := s.room(); err != nil {
		return nil, err
	}
	if !unproven || downloads {
		s.become(running)
	}
	return s.test, nil
}

// Join makes the line run as one more of the test that another line controls, and against that
// line's client, or returns why not.
func (s *Slot) Join(control *Slot, cost Cost) error {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.state != waiting {
		return errEvicted
	}
	s.noteProof(false)
	s.client, s.spec, s.cost = control.client, control.spec, cost
	s.test = t.tests.join(s.spec, s.origin(), false)
	err := s.room()
	if err == nil {
		s.become(running)
	}
	return err
}

// Claim makes an admitted line run, now that it has sent data, or returns why not.
func (s *Slot) Claim() error {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if s.state != waiting {
		return nil
	}
	err := s.room()
	if err == nil {
		s.become(running)
	}
	return err
}

// room returns why the line cannot run now.
func (s *Slot) room() error {
	t, busy := s.table, measure.Busy.Errorf
	if t.byClient == nil {
		t.byClient = map[Client]tally{}
	}
	switch l := &t.Limits; {
	case t.running.aheadOf(s.unproven) >= l.MaxLines:
		return busy("it is running its limit of %d lines", l.MaxLines)
	case t.byClient[s.origin()].aheadOf(s.unproven) >= l.MaxLinesPerAddress:
		return l.addressIsFull()
	case s.unproven && t.running.unproven >= maxUnproven:
		return busy("it is running its limit of %d lines from unproven addresses", maxUnproven)
	}
	return cmp.Or(s.turn(), s.afford(s.cost))
}

// Client returns whom the line counts against.
func (s *Slot) Client() Client {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	return s.client
}

// Move counts the line against the address that its client has moved to. An error says
// that the address has no room for it.
func (s *Slot) Move(to Client) (err error) {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	s.count(-1)
	if s.client = to; s.state == running && t.byClient[s.origin()].aheadOf(false) >= t.Limits.MaxLinesPerAddress {
		err = t.Limits.addressIsFull()
	} else if s.state == running {
		err = s.afford(s.cost)
	}
	s.count(+1)
	return err
}

// SetSilent gives up the line's turn under MaxTests while its client is silent. An error
// says that another test has taken it meanwhile.
func (s *Slot) SetSilent(silent bool) error {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if err := s.turn(); !silent && s.state == running && err != nil {
		return err
	}
	s.count(-1)
	s.silent = silent
	s.count(+1)
	return nil
}

// turn returns why the line's test cannot have a turn now.
func (s *Slot) turn() error {
	if most := s.table.Limits.MaxTests; most > 0 && s.spec.Loads() && s.test.turns == 0 && s.table.tests.withTurn >= most {
		return measure.Busy.Errorf("it is running its limit of tests at once, which is %d", most)
	}
	return nil
}

// Refuse frees the place of a line that will only be told why not.
func (s *Slot) Refuse(unproven bool) {
	s.table.mu.Lock()
	if s.state == evicted {
		s.table.mu.Unlock()
		return
	}
	s.become(gone)
	s.noteProof(unproven)
	s.waitAndUnlock()
}

// Finish frees the place of a line whose traffic is over, and its buffers but for the bytes
// still queued in them. If as many lines are already waiting to report as may run, it keeps
// its place, which bounds them all. It may be called again.
func (s *Slot) Finish(queued int) {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	s.count(-1)
	s.cost.Buffers = min(s.cost.Buffers, int64(max(queued-MinSocketBuffer, 0)))
	s.count(+1)
	if s.state == running && t.reporting < t.Limits.MaxLines {
		s.become(reporting)
	}
}

// Leave ends the slot. It keeps record, if that is not nil. If no line of the test is
// left, it returns what was kept, if anything.
func (s *Slot) Leave(record *measure.Line) *Outcome {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.become(gone); s.unproven {
		t.strangers--
	}
	if s.test == nil {
		return nil
	}
	test, kept := s.test, len(s.test.records)
	outcome := t.tests.leave(test, s.spec, record)
	if t.spend(test.client, len(test.records)-kept, Cost{Memory: keptMemory}, test.unproven); test.lines == 0 {
		t.spend(test.client, -len(test.records), Cost{Memory: keptMemory}, test.unproven)
	}
	return outcome
}
