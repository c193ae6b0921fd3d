package irtt

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

// A caller speaks to a responder directly, at a time of the test's choosing.
type caller struct {
	server *responder
	from   peer
	now    time.Time
	token  uint64
	layout layout
}

func newCaller(server *responder, address string) *caller {
	return &caller{server: server, from: peer{addr: netip.MustParseAddrPort(address)}, now: time.Now()}
}

func (c *caller) send(packet []byte) []byte {
	reply, _ := c.server.respond(packet, c.from, c.now)
	return reply
}

// open reports whether it got a session.
func (c *caller) open(config Config) bool {
	reply := c.send(config.params().append([]byte(magic + "\x01")))
	token, granted, _ := parseOpenReply(reply[macOffset:])
	c.token, c.layout = token, newLayout(granted, macOffset)
	return token != 0 && flags(reply[flagsOffset]) == flagOpen|flagReply
}

func (c *caller) request(sequence uint32) []byte {
	packet := c.layout.append([]byte(magic+"\x00"), echo{token: c.token, sequence: sequence})
	return append(packet, make([]byte, c.layout.size-len(packet))...)
}

// echoes reports whether a probe is answered and the session goes on.
func (c *caller) echoes() bool {
	reply := c.send(c.request(0))
	return reply != nil && flags(reply[flagsOffset]) == flagReply
}

func (c *caller) close() { c.send(binary.LittleEndian.AppendUint64([]byte(magic+"\x04"), c.token)) }

func TestSetKeySparesOpenSessions(t *testing.T) {
	for _, first := range []string{"", "old"} {
		server := &Server{Key: []byte(first)}
		c := newCaller(newResponder(server), "192.0.2.1:1")
		ask := func(key string, kind flags, body []byte) ([]byte, bool) {
			f := newFramer([]byte(key))
			_, reply, err := f.parse(c.send(f.seal(append(f.begin(nil, kind), body...))))
			return slices.Clone(reply), err == nil
		}
		open := func(key string) (request []byte) {
			reply, ok := ask(key, flagOpen, new(Config).params().append(nil))
			if !ok {
				return nil
			}
			return append(reply[:tokenSize], make([]byte, 100)...)
		}
		echoes := func(key string, request []byte) bool {
			_, ok := ask(key, 0, request)
			return ok
		}
		before := open(first)
		server.SetKey([]byte("new"))
		after := open("new")
		if !echoes(first, before) || !echoes("new", after) {
			t.Errorf("from %q: a session is not answered", first)
		}
		if open(first) != nil || echoes(first, after) || echoes("new", before) {
			t.Errorf("from %q: the wrong key is answered", first)
		}
	}
}

func TestCountAndWindow(t *testing.T) {
	c := newCaller(newResponder(new(Server)), "192.0.2.1:1")
	c.open(Config{})
	var windows []uint64
	for i, sequence := range []uint32{0, 1, 3, 3, 2, 4, 67, 131} {
		reply := c.send(c.request(sequence))
		e, err := c.layout.parse(reply[macOffset:], len(reply))
		if err != nil || e.sequence != sequence || e.count != uint32(i+1) {
			t.Errorf("probe %d: %+v, %v", sequence, e, err)
		}
		windows = append(windows, e.window)
	}
	if want := []uint64{1, 3, 0xd, 0xd, 1, 5, 1<<63 | 1, 1}; !slices.Equal(windows, want) {
		t.Errorf("windows %x, want %x", windows, want)
	}
}

func TestBadDatagramsAreDroppedAndCounted(t *testing.T) {
	server := new(Server)
	c := newCaller(newResponder(server), "192.0.2.1:1")
	c.open(Config{Length: 1000})
	good := c.request(0)
	for counter, packets := range map[*int64][][]byte{
		&server.counters.Malformed: {
			{}, []byte(magic), unhex(t, "14a75c01 0102"), unhex(t, "14a75b11 0102"), unhex(t, "14a75b03 0102"), unhex(t, "14a75b00 01"),
			unhex(t, "14a75b01 0102 02"), unhex(t, "14a75b01 0102 0200"), unhex(t, "14a75b01 0102 0301"), unhex(t, "14a75b01 0102 0401"),
			unhex(t, "14a75b01 0102 0508"), unhex(t, "14a75b01 0102 060a"), unhex(t, "14a75b01 0102 0700"),
			unhex(t, "14a75b01 0102 090561"), unhex(t, "14a75b01 0102 0921"+strings.Repeat("61", 33)),
		},
		&server.counters.Unauthenticated: {unhex(t, "14a75b09"+strings.Repeat("00", 16)+"0102")},
		&server.counters.Stray:           {unhex(t, "14a75b00 0102030405060708 00000000"), unhex(t, "14a75b04 0102030405060708")},
		&server.counters.WrongSize: {
			good[:len(good)-1], good[:16], slices.Concat(good, make([]byte, 473)),
			unhex(t, "14a75b01"), unhex(t, "14a75b01 090161"),
		},
	} {
		for _, packet := range packets {
			before := *counter
			if reply := c.send(packet); reply != nil || *counter != before+1 {
				t.Errorf("%.40x drew %x; counters %+v", packet, reply, server.counters)
			}
		}
	}
	thief := *c
	thief.from.addr = netip.MustParseAddrPort("192.0.2.1:2")
	if thief.close(); thief.echoes() || !c.echoes() {
		t.Error("a session must belong to the address that opened it, and outlive bad datagrams")
	}
}

func TestGrant(t *testing.T) {
	usual := Config{Duration: time.Hour}.params()
	with := func(change func(*params)) params {
		p := usual
		change(&p)
		return p
	}
	for name, c := range map[string]struct {
		server      *Server
		asked, want params
	}{
		"another version": {new(Server), with(func(p *params) { p.version = 7 }), usual},
		"a long interval": {new(Server), with(func(p *params) { p.interval = endless }), with(func(p *params) { p.interval = 15e9 })},
		"a huge length":   {new(Server), with(func(p *params) { p.length = 1 << 50 }), with(func(p *params) { p.length = 1472 })},
		"no clock":        {new(Server), with(func(p *params) { p.clock = 0 }), with(func(p *params) { p.clock, p.stamp = 0, 0 })},
		"no byte of TOS":  {new(Server), with(func(p *params) { p.tos = 256 }), usual},
		"empty pattern":   {new(Server), with(func(p *params) { p.fill = "pattern:" }), with(func(p *params) { p.fill = defaultServerFill })},
		"NoTimestamps":    {&Server{NoTimestamps: true}, usual, with(func(p *params) { p.stamp = 0 })},
	} {
		if got, _ := newResponder(c.server).grant(c.asked); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestClientLimits(t *testing.T) {
	server := &Server{MaxClients: 3, MaxClientsPerAddress: 2}
	r := newResponder(server)
	joins := func(c *caller) bool { return c.open(Config{}) && c.echoes() }
	early := newCaller(r, "192.0.2.9:1")
	early.open(Config{})
	first, third := newCaller(r, "[2001:db8::1]:1"), newCaller(r, "[2001:db8::3]:1")
	if !joins(first) || !joins(newCaller(r, "[2001:db8::2]:1")) || joins(third) {
		t.Error("one /64 must get exactly two sessions")
	}
	if !joins(newCaller(r, "192.0.2.1:1")) || joins(newCaller(r, "192.0.2.2:1")) || early.echoes() {
		t.Error("there must be exactly three sessions")
	}
	if first.close(); !joins(third) {
		t.Error("a close must free its place")
	}
	if got := server.Stats(); got.Clients != 3 || got.Refused != 3 {
		t.Errorf("%+v", got)
	}
}

func TestUnusedOpensCannotCrowdOutClients(t *testing.T) {
	server := &Server{MaxClients: 2}
	r := newResponder(server)
	before, after, idler := newCaller(r, "192.0.2.1:1"), newCaller(r, "192.0.2.1:2"), newCaller(r, "192.0.2.1:3")
	before.open(Config{})
	before.echoes()
	for range maxUnproven + 100 {
		idler.open(Config{})
	}
	if !before.echoes() || !after.open(Config{}) || !after.echoes() || len(server.sessions.byToken) > maxUnproven+2 {
		t.Errorf("%d sessions, %+v", len(server.sessions.byToken), server.Stats())
	}
}

func TestSessionsExpire(t *testing.T) {
	server := new(Server)
	r := newResponder(server)
	unused, used := newCaller(r, "192.0.2.1:1"), newCaller(r, "192.0.2.1:2")
	unused.open(Config{})
	used.open(Config{})
	used.echoes()
	if unused.now = unused.now.Add(unprovenTimeout); unused.echoes() {
		t.Error("an unused session outlived its time")
	}
	for _, silence := range []time.Duration{59 * time.Second, 59 * time.Second, time.Minute} {
		if used.now = used.now.Add(silence); used.echoes() != (silence < time.Minute) {
			t.Errorf("wrong after %v of silence", silence)
		}
	}
	if table := &server.sessions; len(table.byToken)+len(table.provenByHost)+table.proven.Len()+table.unproven.Len() != 0 {
		t.Errorf("left behind: %+v", table)
	}
}

func TestRateAndDurationAreEnforced(t *testing.T) {
	server := &Server{MaxDuration: time.Second}
	c := newCaller(newResponder(server), "192.0.2.1:1")
	c.open(Config{})
	for range 10_001 { // ten times the limit, for a second
		c.echoes()
		c.now = c.now.Add(100 * time.Microsecond)
	}
	// The burst of 100, and then one each millisecond.
	if got := server.counters; got.Echoed != 1100 || got.RateLimited != 8901 {
		t.Errorf("%+v", got)
	}
	c.now = c.now.Add(durationGrace)
	if reply := c.send(c.request(0)); reply == nil || flags(reply[flagsOffset]) != flagReply|flagClose || c.send(c.request(0)) != nil {
		t.Errorf("past the duration, got %x", reply)
	}
}

func TestEchoDoesNotAllocate(t *testing.T) {
	c := newCaller(newResponder(new(Server)), "192.0.2.1:1")
	c.open(Config{Length: 1000, ServerFill: fillRandom})
	request := c.request(0)
	if n := testing.AllocsPerRun(50, func() { c.send(request) }); n != 0 || c.server.counters.Echoed != 51 {
		t.Errorf("%v allocations; %+v", n, c.server.counters)
	}
}

func TestShutdown(t *testing.T) {
	for patience, want := range map[time.Duration]error{time.Minute: nil, time.Second: context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			server, link := new(Server), netsim.Link{Delay: ms}
			dialer := serveOver(t, server, link, link)
			var lost int64
			running := inBackground(func() error {
				got, err := Ping(t.Context(), Config{Duration: 5 * time.Second}, dialer)
				lost = got.Lost
				return err
			})
			time.Sleep(500 * ms)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			stopped := inBackground(func() error { return server.Shutdown(ctx) })
			if _, err := Ping(t.Context(), Config{}, dialer); !errors.Is(err, ErrRefused) {
				t.Errorf("a new client got %v", err)
			}
			if err := <-stopped; !errors.Is(err, want) {
				t.Errorf("Shutdown: %v, want %v", err, want)
			}
			if err := <-running; err != nil || (lost == 0) != (want == nil) {
				t.Errorf("the running client lost %d: %v", lost, err)
			}
		})
	}
}

func TestServerRejectsBadLimits(t *testing.T) {
	conn, _ := newPath(t, perfect, perfect).ListenPacket()
	if err := (&Server{MinInterval: -1}).ServePacket(conn); err == nil || !strings.Contains(err.Error(), "MinInterval") {
		t.Error(err)
	}
}

func TestLimitsMustLeaveAnIntervalToGrant(t *testing.T) {
	for server, valid := range map[*Server]bool{
		{MinInterval: 15 * time.Second}:                         true,
		{MinInterval: 16 * time.Second}:                         false,
		{MinInterval: 16 * time.Second, IdleTimeout: time.Hour}: true,
		{IdleTimeout: ms}:                                       false,
	} {
		if err := server.Validate(); (err == nil) != valid {
			t.Errorf("interval %v, timeout %v: %v", server.MinInterval, server.IdleTimeout, err)
		}
	}
}
