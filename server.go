package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/exchange"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// closeWait bounds how long Close waits for lines to tell their clients, and for
// callbacks, which may be what called it.
const closeWait = time.Second

// A line waits logWait for the logger, which has at most maxLogging records in hand.
const (
	logWait    = 100 * time.Millisecond
	maxLogging = 1024
)

var (
	errShuttingDown = measure.Busy.Errorf("it is shutting down")
	errClosing      = measure.Stopped.Errorf("%w", ErrServerClosed)
)

// A Server answers tests. The zero value is ready, and safe to leave running:
// it has limits, and cannot be turned on a third party.
//
// Its fields must not change once it is serving. The callbacks are called
// concurrently. One that panics ends its own line, and the panic is logged.
type Server struct {
	Limits Limits
	// Key, if set, admits only clients that have it, and so no plain ones. Every byte
	// counts, and the command drops a key file's last line break.
	Key []byte
	// Trusted lists the networks to which a plain client's UDP download may go.
	// Such a client cannot prove its address, so anyone who can forge one in
	// these networks can have it flooded. Loopback needs listing too.
	Trusted []netip.Prefix
	// NoFastPaths moves all data by one ordinary read or write at a time.
	NoFastPaths bool

	// Admit, if set, is asked about each request that is within the limits. An
	// error refuses it, and the client is given the text. One that matches
	// [ErrBusy] does so at the client too. The context ends if the handshake's
	// time runs out.
	Admit func(context.Context, *Request) error
	// OnResult, if set, gets the result of each line that made a request,
	// refused or not. A test of [Connections] makes one, for all its lines.
	OnResult func(*Request, *Result)
	// OnTest, if set, gets one result for all the lines of a test that were admitted,
	// after the last one's OnResult. That of a [Ping] has no Upload or Download.
	OnTest func(*Result)
	// OnInterval, if set, gets each line's traffic every Interval, which defaults
	// to 1 s: what arrived of the upload, and what was sent of the download.
	OnInterval func(*Request, Direction, stats.Interval)
	Interval   time.Duration
	// Logger, if set, is told of refusals and failures, ten a second at most, and once
	// for lines of a test that fail together. If it blocks, records are dropped.
	Logger *slog.Logger

	setup    sync.Once
	key      atomic.Pointer[[]byte]
	logging  chan struct{} // holds a token for each call of the logger
	warnings *rate.Limiter
	// open ends with Shutdown or Close, and alive with Close.
	open, alive context.Context
	shut, kill  context.CancelCauseFunc

	table    admit.Table
	shared   flow.Shared
	desk     exchange.Desk
	counters struct{ served, failed, refused, received, sent, strays atomic.Int64 }

	mu      sync.Mutex
	lines   int           // goroutines that serve a line
	drained chan struct{} // closed when there are none, and open has ended
	// The latest test that was warned of, and when.
	warnedOf string
	warnedAt time.Time
}

// ServerStats are a server's counts since it began.
type ServerStats struct {
	// ActiveLines counts the lines that are running a test.
	ActiveLines int64
	// Served, Failed and Refused count the lines that made a request.
	Served, Failed, Refused int64
	// BytesReceived and BytesSent count the measured payload of ended lines.
	BytesReceived, BytesSent int64
	// StrayDatagrams counts those that came to a packet socket for no line.
	StrayDatagrams int64
}

func (s *Server) init() {
	s.setup.Do(func() {
		s.logging, s.warnings = make(chan struct{}, maxLogging), rate.NewLimiter(10, 20)
		s.open, s.shut = context.WithCancelCause(context.Background())
		s.alive, s.kill = context.WithCancelCause(context.Background())
		s.drained = make(chan struct{})
		s.key.Store(&s.Key)
		s.table.Limits, s.table.Trusted = s.Limits.withDefaults(), s.Trusted
	})
}

// ready returns why the server cannot begin to serve.
func (s *Server) ready() error {
	if s.init(); s.open.Err() != nil {
		return ErrServerClosed
	}
	if err := inRange("Interval", s.Interval, time.Millisecond, maxTime); err != nil {
		return err
	}
	return s.Limits.check()
}

// Serve serves each connection that ln accepts as a line, and closes ln when it
// returns. After Shutdown or Close, the error is [ErrServerClosed].
func (s *Server) Serve(ln net.Listener) error {
	if foreign, ok := ln.(*iperf.Listener); ok {
		return s.serveIPerf3(foreign)
	}
	peeked := new([]byte)
	return s.accept(ln, func(conn net.Conn) {
		if s.desk.IsQuick(conn, peeked) {
			_, _ = s.ServeLine(context.Background(), conn) // its test is told of any failure
		} else {
			go s.ServeLine(context.Background(), conn) //nolint:errcheck // the callback and the log get it
		}
	})
}

// accept gives serve each connection in turn, until ln fails for good, and closes ln.
func (s *Server) accept(ln net.Listener, serve func(net.Conn)) error {
	closeListener := closeOnce(ln)
	defer closeListener()
	if err := s.ready(); err != nil {
		return err
	}
	defer context.AfterFunc(s.open, closeListener)()
	ln = line.Unpaced(ln)
	for retry := s.retrier(); ; {
		switch conn, err := ln.Accept(); {
		case err == nil:
			serve(conn)
		case s.open.Err() != nil:
			return ErrServerClosed
		case !retry(err):
			return err
		}
	}
}

// ServePacket serves each address that sends to conn as a datagram line, and
// closes conn when it returns. After Shutdown, that is when the last test has
// ended, and the error is [ErrServerClosed].
//
// A kernel UDP socket whose buffers have not been set is given large ones.
// One from [transport.Exclusive] is served faster.
func (s *Server) ServePacket(conn net.PacketConn) error { return s.servePacket(conn, s.newMux()) }

func (s *Server) servePacket(conn net.PacketConn, mux *line.Mux) error {
	closeConn := closeOnce(conn)
	defer closeConn()
	if err := s.ready(); err != nil {
		return err
	}
	served := make(chan struct{})
	defer close(served)
	go func() {
		select {
		case <-s.drained:
		case <-s.alive.Done():
			s.awaitDrained()
		case <-served:
		}
		closeConn()
	}()
	if err := mux.Serve(line.NewSocket(conn, s.lineOptions()), s.retrier()); s.open.Err() == nil {
		return err
	}
	return ErrServerClosed
}

func (s *Server) lineOptions() line.Options {
	return line.Options{FastPaths: !s.NoFastPaths, Bulk: true}
}

// newMux returns what sorts the datagrams of one socket into lines.
func (s *Server) newMux() *line.Mux {
	screen := new(spt1.Screen)
	return &line.Mux{
		Strays: &s.counters.strays,
		Route: func(datagram []byte) (line.Key, bool) {
			test, stream, workload, greets := spt1.Route(datagram)
			return line.Key{Test: test, Stream: stream, Workload: uint8(workload)}, greets
		},
		Answer: func(key line.Key, datagram []byte, socket *line.Socket, from line.Path) bool {
			return key.Workload == uint8(measure.RequestResponse) && s.desk.Datagram(datagram, socket, from)
		},
		Greet: func(datagram []byte, from line.Peer, arrived time.Time) line.Greeting {
			screen.Key = *s.key.Load()
			reply, machine := screen.Greet(datagram, []byte(from.String()), udp.MaxPayload, arrived)
			if machine == nil {
				return line.Greeting{Reply: reply}
			}
			spec := &machine.Agreement().Spec
			key := line.Key{Test: spec.TestID, Stream: uint32(spec.Stream), Workload: uint8(spec.Load().Workload)}
			return line.Greeting{Key: key, Offer: func(conn *line.Line) bool {
				l := s.newLine(conn, "")
				if l.Endpoint = engine.New(conn, measure.Server, machine); l.enter(context.Background()) != nil {
					return false
				}
				if machine.CanFollow() {
					conn.Follow(line.Follower{Challenge: machine.MoveChallenge, Answer: machine.MoveAnswer, Held: l.Held, Moved: l.moved})
				}
				go l.serve() //nolint:errcheck // the callback and the log get it
				return true
			}}
		},
	}
}

// ServeLine serves one line, whoever dialled it, and closes it. It always returns
// a Result, which covers that line alone. The line's Close must end a blocked Read and
// Write, or they outlive the call.
func (s *Server) ServeLine(ctx context.Context, conn transport.Line) (*Result, error) {
	return s.ServeLineFrom(ctx, conn, "")
}

// ServeLineFrom is [Server.ServeLine] for a line whose own address is missing, or is a
// proxy's. The peer is an IP address or any other name, with or without a port. It
// stands in the request and the result, and is whom [Limits.MaxLinesPerAddress] counts the line against.
func (s *Server) ServeLineFrom(ctx context.Context, conn transport.Line, peer string) (*Result, error) {
	s.init()
	opened := line.New(conn, s.lineOptions())
	opened.RequireProof()
	l := s.newLine(opened, peer)
	err := s.ready()
	if err == nil {
		err = l.enter(ctx)
	}
	if err != nil {
		return l.abort(err)
	}
	return l.serve()
}

// SetKey replaces [Server.Key] for the lines that open from now on. It may be called at
// any time. An empty key admits everyone.
func (s *Server) SetKey(key []byte) {
	s.init()
	s.key.Store(new(slices.Clone(key)))
}

// Shutdown stops the server taking new lines, and waits for those that are
// running, and their callbacks. It ends endless pings. If ctx ends first, it returns that error and
// leaves them running; Close then ends them.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stopAdmitting()
	select {
	case <-s.drained:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends every test, telling its client, and closes what the server listens
// on. It waits a second at most, and always returns nil.
func (s *Server) Close() error {
	s.stopAdmitting()
	s.kill(errClosing)
	s.awaitDrained()
	return nil
}

// Stats returns the server's counts.
func (s *Server) Stats() ServerStats {
	s.init()
	c := &s.counters
	return ServerStats{
		ActiveLines: int64(s.table.Running()),
		Served:      c.served.Load(), Failed: c.failed.Load(), Refused: c.refused.Load(),
		BytesReceived: c.received.Load(), BytesSent: c.sent.Load(), StrayDatagrams: c.strays.Load(),
	}
}

func (s *Server) stopAdmitting() {
	s.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() == nil {
		if s.shut(errClosing); s.lines == 0 {
			close(s.drained)
		}
	}
}

func (s *Server) awaitDrained() {
	select {
	case <-s.drained:
	case <-time.After(closeWait):
	}
}

// addLine counts a line in, unless the server has drained.
func (s *Server) addLine() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil && s.lines == 0 {
		return false
	}
	s.lines++
	return true
}

func (s *Server) removeLine() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lines--; s.lines == 0 && s.open.Err() != nil {
		close(s.drained)
	}
}

func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		s.log(slog.LevelWarn, message, args...)
	}
}

// isNews reports whether a line's failure is the first of its test, whose lines mostly fail together.
func (s *Server) isNews(testID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if testID != "" && testID == s.warnedOf && time.Since(s.warnedAt) < time.Second {
		return false
	}
	s.warnedOf, s.warnedAt = testID, time.Now()
	return true
}

// log drops a record if the logger is stuck, so that no line waits long for it.
func (s *Server) log(level slog.Level, message string, args ...any) {
	logger := s.Logger
	if level == slog.LevelError {
		logger = cmp.Or(logger, slog.Default())
	}
	if logger == nil || !logger.Enabled(s.alive, level) {
		return
	}
	select {
	case s.logging <- struct{}{}:
	default:
		return
	}
	logged := make(chan struct{})
	go func() {
		logger.Log(context.Background(), level, message, args...)
		<-s.logging
		close(logged)
	}()
	select {
	case <-logged:
	case <-time.After(logWait):
	}
}

// guard calls one of the operator's callbacks. If that panics, it logs the panic, and
// returns an error that is fit for the client.
func (s *Server) guard(name string, callback func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			if err = fmt.Errorf("the server's %s callback failed", name); s.warnings.Allow() {
				s.log(slog.LevelError, "panic in a speedtest server's callback", "callback", name, "panic", value, "stack", string(debug.Stack()))
			}
		}
	}()
	callback()
	return nil
}

// retrier returns a function that says whether to go on after an error from
// accepting or reading, such as running out of descriptors, and backs off if so.
func (s *Server) retrier() func(error) bool {
	const shortest, longest = 5 * time.Millisecond, time.Second
	var wait time.Duration
	var last time.Time
	return func(err error) bool {
		var temporary interface{ Temporary() bool }
		passing := errors.As(err, &temporary) && temporary.Temporary() || sock.IsNoRoom(err) || pending(err)
		if !passing || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return false
		}
		if wait = min(2*wait, longest); time.Since(last) > longest {
			wait = shortest
		}
		s.warn("cannot take new lines for the moment", "error", err, "retry_in", wait)
		select {
		case <-time.After(wait):
		case <-s.alive.Done():
		}
		last = time.Now()
		return s.alive.Err() == nil
	}
}

// pending reports whether err is what Linux's accept hands on from the new connection.
// EINVAL is the listener's own.
func pending(err error) bool { return sock.IsUnreachable(err) && !errors.Is(err, syscall.EINVAL) }

func closeOnce(c io.Closer) func() { return sync.OnceFunc(func() { _ = c.Close() }) }
