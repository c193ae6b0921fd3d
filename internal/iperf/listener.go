package iperf

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

// A Listener has a speedtest.Server speak this protocol. It knows which test each new
// stream belongs to.
type Listener struct {
	net.Listener
	// Packets takes UDP streams. It may be nil.
	Packets net.PacketConn
	// Watch, if set, is called for each client that makes a request.
	Watch func() Watcher
	// ReceiveTimeout, if set, fails an upload of which nothing arrives for that long.
	ReceiveTimeout time.Duration

	mu sync.Mutex
	// These hold the tests that are waiting for streams. A UDP stream has no cookie, so it is
	// known by its address, and each address sets up one test at a time.
	byCookie map[string]*ServerTest
	byClient map[admit.Client]*ServerTest
}

var errCookieTaken = measure.Busy.Errorf("another test has that cookie")

// expect makes the test's streams welcome, once it has its turn. Unless it fails, forget must follow.
func (l *Listener) expect(ctx context.Context, t *ServerTest) error {
	for {
		ahead := l.register(t)
		if ahead == nil {
			return nil
		} else if !t.spec.Lossy {
			return errCookieTaken
		}
		select {
		case <-ahead.setUp:
		case <-ctx.Done():
			return measure.Ended(ctx)
		}
	}
}

// register returns the test that is in the way, if any.
func (l *Listener) register(t *ServerTest) (ahead *ServerTest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byCookie == nil {
		l.byCookie, l.byClient = map[string]*ServerTest{}, map[admit.Client]*ServerTest{}
	}
	if ahead = l.byCookie[t.cookie]; t.spec.Lossy {
		ahead = l.byClient[t.client]
	}
	if ahead != nil {
		return ahead
	}
	if t.arrivals, t.wanted = make(chan arrival, t.lines()), t.lines(); t.spec.Lossy {
		l.byClient[t.client] = t
	} else {
		l.byCookie[t.cookie] = t
	}
	return nil
}

func (l *Listener) forget(t *ServerTest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if close(t.setUp); t.spec.Lossy {
		delete(l.byClient, t.client)
	} else {
		delete(l.byCookie, t.cookie)
	}
}

// AddStream gives a TCP connection to the test that its cookie names, and reports whether one
// wanted it. That test then has charge of the line and the seat.
func (l *Listener) AddStream(cookie string, conn *line.Line, order int64, seat Seat) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byCookie[cookie].add(conn, order, seat)
}

// AddDatagrams does that for a UDP stream. The control connection has proven its client's
// address. It must be called from the goroutine that feeds the line.
func (l *Listener) AddDatagrams(from admit.Client, conn *line.Line, order int64, seat Seat) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byClient[from].add(conn, order, seat)
}

// Expects reports whether a UDP stream is due from a client.
func (l *Listener) Expects(from admit.Client) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byClient[from] != nil
}

// add needs the listener's lock. The test may be nil.
func (t *ServerTest) add(conn *line.Line, order int64, seat Seat) bool {
	if t == nil || t.wanted == 0 {
		return false
	}
	t.wanted--
	t.arrivals <- arrival{t.newStream(conn, t.spec), seat, order}
	return true
}

// IsGreeting reports whether a datagram may open a UDP stream.
func IsGreeting(datagram []byte) bool { return len(datagram) == len(greeting) }
