package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
)

// This file joins iperf3's protocol to a Client and a Server.

// iperf3Load is the workload of a test against an iperf3 server.
type iperf3Load struct {
	*runner
	spec      measure.Spec
	test      *iperf.ClientTest
	intervals *measure.Feed

	started, ended chan struct{}
	records        []measure.Line
}

func newIPerf3(r *runner, client iperf.Client) *iperf3Load {
	c := r.config
	spec, _ := c.spec(0) // it fails only for a line's limit, and the Config has been checked
	if spec.OverStream, spec.TestID = false, r.testID; spec.Lossy && c.PayloadSize == 0 {
		spec.PayloadSize = max(payloadFor(cmp.Or(c.Rate, defaultUDPRate), udp.SafePayload), iperf.MinUDPLength)
	}
	client.Params, client.ConnectTimeout, client.AnyLength = iperf.ParamsOf(&spec), c.ConnectTimeout, c.PayloadSize == 0
	w := &iperf3Load{runner: r, spec: spec, intervals: newFeed(c.Direction, c.Streams, c.Interval, true, c.OnInterval)}
	w.started, w.ended = make(chan struct{}), make(chan struct{})
	w.test = client.NewTest(&spec, iperf.Env{Line: engine.Env{Group: r.group, Shared: &r.shared}, Tracks: w.intervals.Tracks})
	return w
}

func (w *iperf3Load) open(ctx context.Context) error {
	cancel := func() {}
	if timeout := w.config.Timeout; timeout > 0 {
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, measure.TimedOut.Errorf("timed out: the timeout that was set has passed"))
	}
	opened := make(chan error)
	w.running.Go(func() {
		defer close(w.ended)
		defer cancel()
		err := w.test.Open(ctx)
		if opened <- err; err == nil {
			select {
			case <-w.started:
				w.test.Start()
				err = w.test.Finish(ctx)
			case <-ctx.Done():
				err = measure.Ended(ctx)
			}
		}
		w.records = w.test.Close(err)
	})
	return <-opened
}

func (w *iperf3Load) start() { close(w.started) }

func (w *iperf3Load) finish() error {
	w.intervals.DeliverUntil(w.ended)
	return nil
}

// report fills in res, and returns why the test failed, given the runner's error.
func (w *iperf3Load) report(res *Result, failure error) error {
	if w.records == nil { // it was cancelled before it began
		w.records = w.test.Close(failure)
	}
	first := &w.records[0]
	if option, ok := errors.AsType[*line.OptionError](first.Err); ok {
		first.Err = &kindError{first.Err, &ConfigError{Field: option.Option, Problem: first.Err.Error()}}
	}
	if first.Err = publicError(first.Err); first.Peer.Final {
		first.Err = w.excuse(first.Err)
	}
	res.Protocol, res.Settings = iperf.Name, settingsOf(&w.spec)
	res.measure(w.records)
	res.TestID = "" // the server has its own
	res.closeFeed(w.intervals)
	err := res.judge(w.records, failure, nil)
	res.explainIPerf3Server(w.test.Doubts())
	return err
}

// serveIPerf3 is [Server.Serve] for iperf3's protocol. Its UDP socket outlasts a Shutdown
// for as long as tests do.
func (s *Server) serveIPerf3(ln *iperf.Listener) error {
	defer func() {
		if ln.Close(); ln.Packets != nil && s.open.Err() == nil {
			ln.Packets.Close()
		}
	}()
	if s.init(); len(*s.key.Load()) > 0 && s.open.Err() == nil {
		return badField("Key", "iperf3 clients cannot give one, so a server that has a key does not serve them")
	}
	packetsFailed := make(chan error, 1)
	if ln.Packets != nil {
		go func() {
			packetsFailed <- s.servePacket(ln.Packets, s.newIPerf3Mux(ln))
			ln.Close()
		}()
	}
	var accepted int64
	err := s.accept(ln.Listener, func(conn net.Conn) {
		accepted++
		go s.newIPerf3Line(line.New(conn, s.lineOptions())).serve(ln, accepted)
	})
	select {
	case err = <-packetsFailed:
	default:
	}
	return err
}

func (s *Server) newIPerf3Mux(ln *iperf.Listener) *line.Mux {
	var greeted int64
	return &line.Mux{
		Strays: &s.counters.strays, KeepsPaths: true,
		Route: func(datagram []byte) (line.Key, bool) { return line.Key{}, iperf.IsGreeting(datagram) },
		Greet: func(_ []byte, from line.Peer, _ time.Time) line.Greeting {
			client := admit.ClientAt(from.String())
			if !ln.Expects(client) {
				return line.Greeting{}
			}
			return line.Greeting{Offer: func(conn *line.Line) bool {
				conn.Trust() // its control connection has proven the address
				l := s.newIPerf3Line(conn)
				if l.enter(context.Background()) != nil {
					return false
				}
				greeted++
				taken := ln.AddDatagrams(client, conn, greeted, l)
				if !taken {
					l.Leave()
				}
				return taken
			}}
		},
	}
}

// An iperf3Line is a control connection or a stream, and so an [iperf.Seat].
type iperf3Line struct{ *serverLine }

func (s *Server) newIPerf3Line(conn *line.Line) iperf3Line {
	l := s.newLine(conn, "")
	l.protocol = iperf.Name
	return iperf3Line{l}
}

// serve takes a TCP connection, which was the listener's nth.
func (l iperf3Line) serve(ln *iperf.Listener, nth int64) {
	if err := l.enter(context.Background()); err != nil {
		_, _ = l.abort(err)
		return
	}
	opening, cancel := context.WithDeadlineCause(l.ctx, l.start.Add(handshakeTime), errHandshakeTime)
	defer cancel()
	greeting := context.AfterFunc(l.server.open, func() { l.cancel(errClosing) })
	defer greeting()
	cookie, err := iperf.ReadCookie(opening, l.conn)
	if err == nil && ln.AddStream(cookie, l.conn, nth, l) {
		return
	}
	defer l.Leave()
	if err != nil {
		_, _ = l.abort(fmt.Errorf("handshake: %w", err))
		return
	}
	test := ln.NewTest(l.conn, cookie, admit.ClientAt(l.peer), l, iperf.Env{Line: engine.Env{Group: flow.NewGroup()}})
	spec, err := test.Request(opening, newTestID())
	if greeting(); spec == nil {
		test.Refuse(l.ctx, err)
		_, _ = l.abort(err)
		return
	}
	l.serveTest(opening, test, spec, err)
}

// serveTest takes a request, which may be refused already, to its result.
func (l iperf3Line) serveTest(opening context.Context, test *iperf.ServerTest, spec *measure.Spec, refusal error) {
	s := l.server
	request := newRequest(*spec, l.conn.Addr, l.peer, s.table.Limits.MaxDuration)
	if spec.NoFastPaths = s.NoFastPaths; len(*s.key.Load()) > 0 {
		refusal = iperf.ErrKey
	}
	if refusal == nil {
		refusal = l.admit(opening, spec, request)
	}
	var records []measure.Line
	reports := new(measure.Feed)
	if refusal != nil {
		l.slot.Refuse(false)
		records = test.Refuse(l.ctx, refusal)
	} else {
		_ = l.slot.Grow(admit.Cost{Buffers: -l.cost.Buffers}) // only the streams get them
		_ = l.configure(&measure.Spec{}, line.Tuning{NoFastPaths: true})
		reports = l.watch(request, spec.Streams, l.cancel, func(reports *measure.Feed) {
			env := engine.Env{Group: l.test.Group, Shared: &s.shared, Caps: s.table.Limits.Caps()}
			records = test.Run(l.ctx, s.open, iperf.Env{Line: env, Tracks: reports.Tracks})
		})
	}
	// Being stopped is how a stock client ends a test that has no limit.
	if records[0].Err = publicError(records[0].Err); spec.Duration == 0 && spec.Bytes == 0 && isStop(records[0].Err) {
		records[0].Err = nil
	}
	res, _ := l.report(request, spec, records, reports, refusal)
	if s.OnTest != nil && refusal == nil {
		_ = s.guard("OnTest", func() { s.OnTest(res) })
	}
}

func (l iperf3Line) Join(control iperf.Seat, spec *measure.Spec) error {
	return l.slot.Join(control.(iperf3Line).slot, admit.CostOf(spec, l.kind(spec)))
}

func (l iperf3Line) Configure(spec *measure.Spec, tuning line.Tuning) error {
	return l.configure(spec, tuning)
}

func (l iperf3Line) Finish() { l.slot.Finish(l.conn.Queued()) }

func (l iperf3Line) Leave() {
	l.slot.Leave(nil)
	l.leave()
}
