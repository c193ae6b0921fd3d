package iperf

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

const (
	// settleTime lets a full queue make room for the news of the end, and a stock server
	// read what has arrived.
	settleTime = 10 * time.Millisecond
	// orderWait, beyond two round trips, lets a proxy connect the uploads before the
	// downloads. Only their order tells the server which is which.
	orderWait = 50 * time.Millisecond
	// pollTime is how often a test that is limited by bytes looks at its counts.
	pollTime = time.Millisecond
	// partingTime, beyond four round trips, is what a test that was cut short gives the
	// server to report.
	partingTime = time.Second
	// relayedLength is the block size where acknowledgments cannot make up for a server that
	// counts whole blocks. A stock one still reads over 10 Gbit/s with it. A reply that takes
	// relayDelay longer than TCP's round trip has come through a relay.
	relayedLength = 4 << 10
	relayDelay    = 2 * time.Millisecond
	// maxOutput bounds a server's output.
	maxOutput = 16 << 20
	// maxPrivateSockets bounds the streams whose sockets leave the runtime's poller.
	maxPrivateSockets = 16
)

// A Client describes a test. As a dialer, it has a speedtest.Client speak this protocol.
type Client struct {
	// Control dials the control connection, and Data the streams, which are datagram lines
	// if Params asks for UDP.
	Control, Data transport.Dialer
	Params        Params
	// ConnectTimeout bounds each dial and each step of the handshake. It defaults to 10 s.
	ConnectTimeout time.Duration
	// ReceiveTimeout, if set, fails a download of which nothing arrives for that long.
	ReceiveTimeout time.Duration
	// AnyLength lets the server be given a shorter block than the one that is written.
	AnyLength bool
	// Watcher may be nil.
	Watcher Watcher
}

// Dial implements [transport.Dialer].
func (c *Client) Dial(ctx context.Context) (transport.Line, error) { return c.Control.Dial(ctx) }

func (c *Client) String() string { return lineconn.DialerOf(c.Data).Name }

// Run runs the test for its Watcher.
func (c *Client) Run(ctx context.Context) error {
	t := c.NewTest(nil, Env{})
	err := t.Open(ctx)
	if err == nil {
		t.Start()
		err = t.Finish(ctx)
	}
	t.Close(err)
	return err
}

// A ClientTest is one run. Call Open, then unless that fails Start and Finish, and last Close.
type ClientTest struct {
	test
	client *Client
}

// NewTest returns a run of spec, which Params must have been made from, or if that is nil of Params.
func (c *Client) NewTest(spec *measure.Spec, env Env) *ClientTest {
	env.Line.Group, env.Line.Shared = cmp.Or(env.Line.Group, flow.NewGroup()), cmp.Or(env.Line.Shared, new(flow.Shared))
	// rand.Text has 26 of iperf3's own letters, in upper case.
	cookie := strings.ToLower(rand.Text() + rand.Text())[:CookieSize-1] + "\x00"
	t := &ClientTest{test{role: measure.Client, cookie: cookie, params: new(c.Params), env: env, watcher: c.Watcher, failed: make(chan error, 1)}, c}
	t.receiveTimeout = c.ReceiveTimeout
	if spec != nil {
		t.spec = *spec
	}
	return t
}

// ErrNoAnswer is part of the error of a UDP stream that could not be opened.
var ErrNoAnswer = errors.New("no answer to a UDP stream's greeting")

// within gives one step of the opening its time, and names what did not come.
func (t *ClientTest) within(ctx context.Context, missing error, step func(context.Context) error) error {
	limit := cmp.Or(t.client.ConnectTimeout, 10*time.Second)
	silence := measure.TimedOut.Errorf("timed out: %w from %s in %v", missing, cmp.Or(lineconn.DialerOf(t.client.Control).Name, "the server"), limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, silence)
	defer cancel()
	ctx, stuck := line.WatchStages(ctx)
	err := step(ctx)
	if stage := stuck(); stage != nil && errors.Is(err, silence) {
		return measure.TimedOut.Errorf("timed out after %v: %w", limit, stage)
	}
	return err
}

// Open connects, makes the request and opens the streams.
func (t *ClientTest) Open(ctx context.Context) error {
	if err := t.within(ctx, errors.New("no reply"), t.request); err != nil {
		return err
	}
	for n := range t.lines() {
		if n == t.spec.Streams && !t.spec.Lossy {
			if err := measure.Sleep(ctx, orderWait+2*t.spec.RTT); err != nil {
				return err
			}
		}
		missing := errors.New("no connection for a stream")
		if t.spec.Lossy {
			missing = ErrNoAnswer
		}
		if err := t.within(ctx, missing, func(ctx context.Context) error { return t.openStream(ctx, n) }); err != nil {
			return t.reasonFor(err)
		}
	}
	return t.within(ctx, errors.New("no word to start"), func(ctx context.Context) error { return t.expect(ctx, testStart, testRunning) })
}

// reasonFor prefers the server's reason, if it has given one.
func (t *ClientTest) reasonFor(err error) error {
	select {
	case s := <-t.listen():
		if t.next = nil; errors.As(s.err, new(*StateError)) {
			return s.err
		}
	default:
	}
	return err
}

func (t *ClientTest) request(ctx context.Context) error {
	dialled, err := line.Dial(ctx, t.client.Control, lineconn.Preset{})
	if err != nil {
		return dialFailure(ctx, err)
	}
	if t.line = dialled.Use(line.Options{}); t.line.MaxDatagram > 0 {
		return errors.New("iperf3's control connection needs a stream, and the dialer gave a datagram line")
	}
	if t.params.Length == 0 {
		t.params.Length = t.params.defaultLength(t.controlMSS())
	}
	if !t.spec.Controlled {
		t.spec = t.params.Spec()
	}
	if t.spec.RTT, err = t.ask(ctx, []byte(t.cookie), paramExchange); err != nil {
		return err
	}
	if t.client.AnyLength && !t.spec.Lossy && t.spec.Carries(measure.Upload) && t.isRelayed() {
		t.params.Length = min(t.params.Length, relayedLength)
	}
	rtt, err := t.ask(ctx, message(t.params), createStreams)
	if t.spec.RTT = min(t.spec.RTT, rtt); err == nil {
		t.listen()
	}
	return err
}

// ask returns how long the reply took.
func (t *ClientTest) ask(ctx context.Context, question []byte, reply State) (time.Duration, error) {
	asked := t.now()
	// A busy server closes at once, so its reason may be waiting behind a failed write.
	wrote := t.write(ctx, question)
	err := cmp.Or(t.expect(ctx, reply), wrote)
	return t.now() - asked, err
}

// isRelayed reports whether TCP's acknowledgments may not be the server's, or cannot be read.
func (t *ClientTest) isRelayed() bool {
	beyond := t.spec.RTT
	if state := sock.StateOf(t.line.Socket()); state != nil {
		beyond -= state.RTT
	}
	return !lineconn.DialerOf(t.client.Data).Private || !t.line.IsBare() || beyond > relayDelay
}

// Doubts are the ways in which a server's count of an upload may be off.
type Doubts struct {
	// Uncounted is the most that one which counts whole blocks may have left out.
	Uncounted int64
	// LossCoversWarmup is set if it gave only the loss of the whole run.
	LossCoversWarmup bool
}

// Doubts returns those that the test has raised.
func (t *ClientTest) Doubts() Doubts { return t.doubts }

func dialFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return measure.Ended(ctx)
	}
	return err
}

// dataAddress returns which of a name's addresses a stream must go to: the control connection's.
func (t *ClientTest) dataAddress(ctx context.Context) netip.AddrPort {
	peer := t.line.SocketPeer()
	if resolve := lineconn.DialerOf(t.client.Data).Resolve; t.spec.Lossy && resolve != nil {
		addrs, _ := resolve(ctx) // the dial then gives the error
		if i := slices.IndexFunc(addrs, func(a netip.AddrPort) bool { return a.Addr().Unmap() == peer.Addr() }); i >= 0 {
			return addrs[i]
		}
	} else if !t.spec.Lossy && lineconn.DialerOf(t.client.Data).Name == lineconn.DialerOf(t.client.Control).Name {
		return peer
	}
	return netip.AddrPort{}
}

func (t *ClientTest) openStream(ctx context.Context, n int) error {
	spec := t.specOf(n)
	dialled, err := line.Dial(ctx, t.client.Data, lineconn.Preset{Congestion: spec.Congestion, Buffer: spec.SocketBuffer, Addr: t.dataAddress(ctx)})
	if err != nil {
		return dialFailure(ctx, err)
	}
	dialled.Private = dialled.Private && t.lines() <= maxPrivateSockets
	conn := dialled.Use(line.Options{FastPaths: !spec.NoFastPaths, Bulk: true})
	switch {
	case spec.Lossy && conn.MaxDatagram == 0:
		err = errors.New("a UDP test needs datagram lines, and the dialer of its streams gave a stream line")
	case !spec.Lossy && conn.MaxDatagram > 0:
		err = errors.New("the dialer of the streams gave a datagram line: set Mode to UDP, since an iperf3 server must be told before they are dialled")
	case spec.Lossy && spec.PayloadSize > conn.MaxDatagram:
		err = fmt.Errorf("datagrams of %d bytes are over this line's limit of %d", spec.PayloadSize, conn.MaxDatagram)
	default:
		err = conn.Configure(t.params.tuning(&spec))
	}
	if err == nil && !spec.Lossy {
		_, err = line.Await(ctx, conn, func() (any, error) { return nil, conn.Write([]byte(t.cookie), CookieSize) })
	}
	if err != nil {
		conn.Close()
		return err
	}
	s := t.newStream(conn, spec)
	if _, err := s.Open(ctx); err != nil {
		return err
	}
	if spec.Directions == measure.Upload && t.fillsWindow() {
		spec.Duration = 0
	}
	t.accept(s, spec)
	return nil
}

// Start lets the upload begin.
func (t *ClientTest) Start() { t.start() }

// Finish waits for the test's end, and exchanges results. It tries that too if ctx ends, since
// only the server knows what arrived.
func (t *ClientTest) Finish(ctx context.Context) error {
	err := t.follow(ctx, t.over)
	if errors.Is(err, errSpoke) {
		return outOfTurn(t.take(context.WithoutCancel(ctx)))
	} else if err != nil && ctx.Err() == nil {
		return err
	}
	ending, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	limit := time.AfterFunc(control.Slack, func() {
		cancel(measure.TimedOut.Errorf("timed out: the server gave no results in %v", control.Slack))
	})
	defer limit.Stop()
	defer context.AfterFunc(ctx, func() { limit.Reset(partingTime + 4*t.spec.RTT) })()
	if failure := t.exchange(ending, err == nil); failure != nil && ctx.Err() != nil {
		return measure.Ended(ctx)
	} else if failure != nil {
		return failure
	}
	return err
}

// over reports whether the test has reached its time, or either direction its bytes.
func (t *ClientTest) over(now time.Duration) (done bool, next time.Duration) {
	if next = measure.Never; t.spec.Duration > 0 {
		next = t.measuredFrom() + t.spec.Duration
	}
	if now >= next || t.spec.Bytes == 0 {
		return now >= next, next
	}
	var received int64
	uploaded := t.spec.Carries(measure.Upload)
	for _, s := range t.streams {
		if _, traffic := s.Account(); s.sends {
			if s.drainedAt == 0 && traffic.Ending && s.conn.Queued() == 0 {
				s.drainedAt = now
			}
			uploaded = uploaded && s.drainedAt != 0
		} else if t.spec.Lossy {
			received += int64(traffic.Received.Frame) * int64(t.spec.PayloadSize) // lost ones too
		} else {
			received += traffic.Received.Bytes
		}
	}
	if uploaded && !t.spec.Lossy {
		t.ending.idle = t.spec.RTT // since the last byte was acknowledged
	}
	return uploaded || received >= t.spec.Bytes, min(next, now+pollTime)
}

// exchange ends the traffic, which may have run its course, and swaps results.
func (t *ClientTest) exchange(ctx context.Context, onTime bool) error {
	e := &t.ending
	e.overAt, e.fillsWindow = t.now(), t.fillsWindow()
	for _, s := range t.streams {
		s.Enter(control.Reporting)
	}
	if t.stopDirection(false); !onTime && !e.fillsWindow {
		t.stopDirection(true)
	}
	if waited := t.now(); t.spec.Carries(measure.Upload) && (t.spec.Lossy || t.spec.Bytes > 0) {
		time.Sleep(settleTime)
		e.idle += t.now() - waited
	}
	before := sock.StateOf(t.line.Socket())
	e.toldAt = t.now()
	if err := t.write(ctx, testEnd.bytes()); err != nil {
		return t.reasonFor(err)
	}
	if err := t.expect(ctx, exchangeResults); err != nil {
		return err
	}
	e.answeredAt = t.now()
	answered := sock.StateOf(t.line.Socket())
	t.stop()
	if err := t.write(ctx, t.ownResults(Output{})); err != nil {
		return err
	}
	limit := t.maxResults()
	if t.params.ServerOutput != 0 {
		limit += maxOutput
	}
	text, err := t.read(ctx, limit)
	// A deep queue makes TCP send again what was not lost. By now the server has said so.
	if after := sock.StateOf(t.line.Socket()); before != nil && answered != nil && after != nil {
		e.lost = answered.Retransmits-before.Retransmits > after.Needless-before.Needless
	}
	if err == nil {
		err = t.takeResults(text)
	}
	if err != nil {
		return err
	}
	// The results are in, so these are only manners.
	if t.expect(ctx, displayResults) == nil {
		_ = t.write(ctx, done.bytes())
	}
	return nil
}

// Close tells the server of a failure, ends every line, and returns the records.
func (t *ClientTest) Close(err error) []measure.Line {
	t.stop()
	if err != nil && t.line != nil && !t.exchanged && !errors.As(err, new(*StateError)) {
		t.abort(ClientTerminate.bytes())
	}
	return t.close(err)
}

// ParamsOf returns the request for a spec, which it completes.
func ParamsOf(spec *measure.Spec) Params {
	if spec.Controlled = true; spec.Bytes == measure.Endless {
		spec.Bytes = 0
	}
	p := Params{
		TCP: Switch(!spec.Lossy), UDP: Switch(spec.Lossy), Parallel: spec.Streams, Length: spec.PayloadSize, Rate: spec.Rate,
		Reverse: spec.Directions == measure.Download, Bidirectional: spec.Directions == measure.Upload|measure.Download,
		Omit: int64(spec.Warmup / time.Second), Time: int64((spec.Duration + time.Second - 1) / time.Second),
		Window: spec.SocketBuffer, TOS: spec.DSCP << 2, Congestion: spec.Congestion, NoDelay: Switch(!spec.Lossy),
	}
	if spec.Lossy {
		length := int64(spec.PayloadSize)
		spec.Bytes, p.WideCounters = (spec.Bytes+length-1)/length*length, 1
	}
	if p.Bytes = spec.Bytes; !spec.Random {
		p.RepeatingPayload = 1
	}
	return p
}
