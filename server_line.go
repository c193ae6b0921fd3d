package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/exchange"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

const (
	// handshakeTime bounds a line's life until its test is accepted.
	handshakeTime = 10 * time.Second
	// lateLineWait is how long a plain client may take to open the rest of its streams.
	// It starts each when it can, so a short one can end before the next begins.
	lateLineWait = 2 * time.Second
)

var errHandshakeTime = measure.TimedOut.Errorf("timed out: the handshake took over %v", handshakeTime)

// A serverLine is one line at a server, from its arrival to its result.
type serverLine struct {
	// The Endpoint is nil until the line is known to have a handshake.
	*engine.Endpoint
	server   *Server
	conn     *line.Line
	peer     string
	start    time.Time
	protocol string

	ctx    context.Context
	cancel context.CancelCauseFunc
	detach func() bool // from the server's Close
	slot   *admit.Slot
	// test is set once the limits and the operator have admitted the line.
	test *admit.Test
	cost admit.Cost
	// exchanges is set on a line that has asked for them.
	exchanges atomic.Pointer[exchange.Test]
}

// newLine takes charge of conn. The peer, if it is not empty, stands for its address.
func (s *Server) newLine(conn *line.Line, peer string) *serverLine {
	if peer == "" && conn.Addr != nil {
		peer = conn.Addr.String()
	}
	return &serverLine{server: s, conn: conn, peer: inert.Text(peer), start: time.Now(), protocol: spt1.Name}
}

// enter counts the line in, and does not block. If it succeeds, serve must follow.
func (l *serverLine) enter(ctx context.Context) (err error) {
	s := l.server
	if !s.addLine() {
		return ErrServerClosed
	}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.detach = context.AfterFunc(s.alive, func() { l.cancel(errClosing) })
	if l.slot, err = s.table.Arrive(admit.ClientAt(l.peer), l.conn.Unproven(), l.cancel); err != nil {
		l.leave()
	}
	return err
}

func (l *serverLine) leave() {
	l.detach()
	l.cancel(nil)
	l.server.removeLine()
}

// moved takes the limits along when the line follows its client.
func (l *serverLine) moved(to net.Addr) {
	client := admit.ClientAt(to.String())
	if err := l.slot.Move(client); err != nil {
		l.Fail(err)
	} else if test := l.exchanges.Load(); test != nil {
		test.MoveTo(client)
	}
}

// serve takes the line from its handshake to its result.
func (l *serverLine) serve() (*Result, error) {
	defer l.leave()
	opening, cancel := context.WithDeadlineCause(l.ctx, l.start.Add(handshakeTime), errHandshakeTime)
	defer cancel()
	agreement, visit, err := l.greet(opening)
	if visit != nil {
		return l.answer(visit)
	}
	if err != nil {
		l.slot.Leave(nil)
		return l.abort(err)
	}
	return l.serveRequest(opening, agreement)
}

// serveRequest is apart so that a visit, which needs little stack, does not have to grow one.
func (l *serverLine) serveRequest(opening context.Context, agreement *control.Agreement) (*Result, error) {
	s, spec := l.server, &agreement.Spec
	request, record, reports := newRequest(*spec, l.conn.Addr, l.peer, s.table.Limits.MaxDuration), measure.Line{}, new(measure.Feed)
	refusal := agreement.Refusal
	if refusal == nil {
		refusal = l.admit(opening, spec, request)
	}
	if refusal == nil {
		refusal = l.prepare(spec)
	}
	if refusal != nil {
		l.slot.Refuse(l.conn.Unproven())
		l.Refuse(refusal)
		record = l.Run(l.ctx)
	} else {
		endless := !spec.Loads() && spec.Duration == 0
		if endless || spec.Workload == measure.Connections { // Shutdown would wait in vain, or turn its lines away
			defer context.AfterFunc(s.open, func() { l.cancel(errClosing) })()
		}
		record, reports = l.run(request)
		if err := publicError(record.Err); isStop(err) && l.mayBeStopped(spec, record.Local.Sending) || endless && errors.Is(err, ErrServerClosed) {
			record.Err = nil
		}
	}
	record.Stream, record.Err = spec.Stream, publicError(record.Err)
	res, err := l.report(request, spec, []measure.Line{record}, reports, refusal)
	l.leaveTest(spec, &record)
	return res, err
}

// report makes the result of a request, and hands it on.
func (l *serverLine) report(request *Request, spec *measure.Spec, records []measure.Line, reports *measure.Feed, refusal error) (*Result, error) {
	s := l.server
	res, err := l.result(spec, records, nil)
	_ = s.guard("OnInterval", func() { res.closeFeed(reports) })
	l.count(res, refusal, err)
	if s.OnResult != nil {
		_ = s.guard("OnResult", func() { s.OnResult(request, res) })
	}
	return res, err
}

// greet runs the handshake, which Shutdown ends unless it was over on arrival. A line that
// begins with a request has none, and is a visit to its test.
func (l *serverLine) greet(ctx context.Context) (*control.Agreement, *exchange.Visit, error) {
	if s := l.server; !l.conn.Shared() {
		defer context.AfterFunc(s.open, func() { l.cancel(errClosing) })()
		first, err := line.Await(ctx, l.conn, l.peek)
		if err != nil && ctx.Err() != nil {
			return nil, nil, measure.Ended(ctx)
		} else if err != nil {
			return nil, nil, fmt.Errorf("handshake: %w", err)
		}
		if visit := s.desk.Join(ctx, l.cancel, first); visit != nil {
			return nil, visit, nil
		}
		l.Endpoint = engine.New(l.conn, measure.Server, spt1.NewServer(*s.key.Load(), l.conn.MaxDatagram, finetime.Now()))
	}
	agreement, err := l.Open(ctx)
	return agreement, nil, err
}

// mayBeStopped reports whether a client's stop is no failure. It is how a ping ends, a test that
// has no limit, and many a trial. Nor need a client wait for a download that has had its time.
func (l *serverLine) mayBeStopped(spec *measure.Spec, sent *measure.Sending) bool {
	hadItsTime := sent != nil && sent.Bytes > 0 && spec.Duration > 0 && l.test.Group.Clock.Now()-sent.From >= spec.Duration
	return !spec.Loads() || spec.Bytes == measure.Endless || spec.Trial || hadItsTime
}

// peek waits for a frame's header. An iperf3 client would wait for ever before sending so much.
func (l *serverLine) peek() ([]byte, error) {
	first, err := l.conn.Peek(iperf.CookieSize)
	if err != nil {
		return nil, err
	} else if iperf.IsCookie(first) {
		return nil, measure.ProtocolError.Errorf("the client speaks iperf3, which needs a port of its own: see serve --iperf3, or iperf3.Serve")
	}
	return l.conn.Peek(frame.HeaderSize)
}

// answer serves a line that carries one exchange. It counts against the client of its test, wherever it came from.
func (l *serverLine) answer(visit *exchange.Visit) (*Result, error) {
	defer visit.Leave()
	defer l.slot.Leave(nil)
	defer l.conn.HangUp()
	res := &Result{Schema: Schema, Protocol: spt1.Name, Start: l.start.Round(0), Peer: l.peer, Success: true}
	if l.conn.Unproven() && visit.Client() == l.slot.Client() {
		l.conn.Trust()
	}
	cost := admit.CostOf(visit.Spec, l.kind(visit.Spec))
	cost.Reports = 0
	err := l.slot.Join(visit.Slot, cost)
	if err == nil {
		err = l.configure(visit.Spec, visit.Tuning)
	}
	switch {
	case l.ctx.Err() != nil: // it has given way, which is no fault of its test
	case err != nil:
		visit.Host.Fail(err)
		res.Success, res.Error = false, err.Error()
		return res, publicError(err)
	default:
		visit.Serve(l.ctx, l.conn)
	}
	return res, nil
}

// abort ends a line that made no request.
func (l *serverLine) abort(err error) (*Result, error) {
	l.conn.Close()
	err = publicError(err)
	// A health check connects and closes, and is no cause for a warning.
	if !errors.Is(err, io.EOF) && !errors.Is(err, ErrServerClosed) {
		l.server.warn("line failed before its request", "client", l.peer, "error", err)
	}
	return &Result{Schema: Schema, Protocol: l.protocol, Start: l.start.Round(0), Peer: l.peer, Error: err.Error()}, err
}

// admit asks the limits, and then the operator.
func (l *serverLine) admit(ctx context.Context, spec *measure.Spec, request *Request) error {
	s := l.server
	if s.open.Err() != nil {
		return errShuttingDown
	}
	cost := admit.CostOf(spec, l.kind(spec))
	test, err := l.slot.Admit(spec, cost, l.conn.Unproven())
	if err != nil {
		return err
	}
	if s.Admit != nil {
		switch panicked := s.guard("Admit", func() { err = s.Admit(ctx, request) }); {
		case panicked != nil:
			return &measure.Failure{Code: measure.Refused, Err: panicked}
		case errors.Is(err, ErrBusy):
			return &measure.Failure{Code: measure.Busy, Err: err}
		case err != nil:
			return &measure.Failure{Code: measure.Refused, Err: err}
		case ctx.Err() != nil:
			return measure.Ended(ctx)
		}
	}
	l.test, l.cost = test, cost
	return nil
}

// prepare sets up an admitted line, which the kernel may yet refuse.
func (l *serverLine) prepare(spec *measure.Spec) error {
	s := l.server
	if spec.Carries(measure.Download) {
		l.conn.Trust() // or the table would have refused it
	}
	tuning := tuningOf(spec, measure.Server)
	if err := l.configure(spec, tuning); err != nil || !spec.Exchanges() {
		return err
	}
	tuning.Brief = exchange.IsBrief(spec)
	exchanges, err := s.desk.Open(exchange.Terms{
		Spec: spec, Caps: s.table.Limits.Caps(), Tuning: tuning, Group: l.test.Group, Shared: &s.shared, Host: l.Endpoint, Slot: l.slot,
	})
	l.exchanges.Store(exchanges)
	return err
}

// configure applies a test's options, and holds the line's buffers to the server's budget.
func (l *serverLine) configure(spec *measure.Spec, tuning line.Tuning) error {
	if err := l.conn.Configure(tuning); err != nil {
		var objection measure.Objection
		if option, ok := errors.AsType[*line.OptionError](err); ok {
			objection.Setting = measure.SettingOf(option.Option)
		}
		return objection.Errorf("at the server: %w", err)
	}
	if !tuning.Brief && spec.SocketBuffer == 0 {
		spec = spec.Load()
		l.conn.WatchBuffers(line.BufferBudget{
			Free: admit.MinSocketBuffer, Most: l.server.table.Limits.MostBuffer(spec),
			Send: admit.UsefulBuffer(spec, measure.Download), Receive: admit.UsefulBuffer(spec, measure.Upload),
			Grow: func(bytes int) bool { return l.slot.Grow(admit.Cost{Buffers: int64(bytes)}) == nil },
		})
	}
	return nil
}

func (l *serverLine) kind(spec *measure.Spec) admit.Kind {
	kind := admit.Kind{Layered: !l.conn.IsBare(), StreamSocket: l.conn.HasSocket() && l.conn.MaxDatagram == 0, Shared: l.conn.Shared()}
	if !kind.Shared {
		kind.ReadBuffer = l.conn.MaxDatagram
	}
	// Larger probes beside a load look for a black hole, and go only once.
	if spec.Workload == measure.Probes && spec.LoadFollows && frame.HeaderSize+spec.PayloadSize == spt1.MinProbeSize {
		kind.Probes = int64((time.Second-1)/cmp.Or(spec.ProbeInterval, defaultProbeInterval)) + 1
	}
	return kind
}

// run accepts the line and runs it. The intervals have their last ones still to deliver.
func (l *serverLine) run(request *Request) (record measure.Line, reports *measure.Feed) {
	s, finish := l.server, func() { l.slot.Finish(l.conn.Queued()) }
	env := engine.Env{
		Group: l.test.Group, Shared: &s.shared, Caps: s.table.Limits.Caps(),
		OnData: l.slot.Claim, OnFinal: finish, OnSilence: l.slot.SetSilent,
		Reports: l.cost.Reports, MoreReports: func(n int64) error { return l.slot.Grow(admit.Cost{Reports: n}) },
	}
	exchanges := l.exchanges.Load()
	if exchanges != nil {
		// They end before the last report, so that the client's next test finds their places free.
		env.Amend, env.OnFinal = exchanges.Amend, func() { exchanges.Close(); finish() }
	}
	if request.Settings.Workload == RequestResponse && !l.conn.Shared() {
		env.TakeOver = func() func() error { return func() error { return exchanges.Answer(l.conn) } }
	}
	reports = l.watch(request, 1, l.Fail, func(reports *measure.Feed) {
		env.Inbound, env.Outbound = reports.Tracks(0)
		l.Accept(env)
		if record = l.Run(l.ctx); exchanges != nil {
			exchanges.Close()
		}
		finish() // however long the callbacks take
	})
	return record, reports
}

// watch gives OnInterval the intervals that run feeds, and calls fail if it panics.
func (l *serverLine) watch(request *Request, streams int, fail func(error), run func(*measure.Feed)) *measure.Feed {
	s, reports := l.server, new(measure.Feed)
	if s.OnInterval == nil {
		run(reports)
		return reports
	}
	reports = newFeed(request.Settings.Direction, streams, cmp.Or(s.Interval, time.Second), false,
		func(d Direction, interval stats.Interval) { s.OnInterval(request, d, interval) })
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		run(reports)
	}()
	err := s.guard("OnInterval", func() { reports.DeliverUntil(ended) })
	if err != nil {
		fail(err)
	}
	if <-ended; err != nil {
		return new(measure.Feed)
	}
	return reports
}

// result covers some lines of a test.
func (l *serverLine) result(spec *measure.Spec, records []measure.Line, failure error) (*Result, error) {
	res := &Result{Start: l.start, Peer: l.peer, Protocol: l.protocol, Settings: settingsOf(spec), TestID: testIDText(spec), PlainPeer: spec.Plain}
	if spec.Exchanges() {
		res.Exchanges = answeredOn(records)
	}
	res.measure(records)
	return res, res.judge(records, failure, nil)
}

// leaveTest gives up the line's slot, and reports its test if no line of that is left.
func (l *serverLine) leaveTest(spec *measure.Spec, record *measure.Line) {
	s := l.server
	if s.OnTest == nil || l.test == nil {
		record = nil
	} else if spec.Plain && record.Err == nil {
		select {
		case <-l.test.Full:
		case <-time.After(lateLineWait):
		case <-s.open.Done():
		}
	}
	test := l.slot.Leave(record)
	if test == nil {
		return
	}
	failure := test.ProbesErr
	if isStop(failure) { // the load says whether the test was stopped too
		failure = nil
	}
	if came := len(test.Lines); came < test.Spec.Streams && test.Spec.Workload != measure.Connections {
		failure = fmt.Errorf("%d of its %d streams came", came, test.Spec.Streams)
	}
	res, _ := l.result(test.Spec, test.Lines, failure)
	res.Start = test.Start.Round(0)
	_ = s.guard("OnTest", func() { s.OnTest(res) })
}

func (l *serverLine) count(res *Result, refusal, err error) {
	s, stream := l.server, res.Streams[0].ID
	// A search sends what a path cannot carry, and as many trials at once as a server takes.
	foreseen := res.Settings.Trial && (errors.Is(err, ErrNoData) || errors.As(err, new(*line.SizeError)) || errors.Is(err, ErrBusy))
	warn := s.warn
	if err != nil && !isStop(err) && (foreseen || !s.isNews(res.TestID)) {
		warn = func(message string, args ...any) { s.log(slog.LevelDebug, message, args...) }
	}
	switch {
	case refusal != nil:
		s.counters.refused.Add(1)
		warn("request refused", "client", res.Peer, "reason", err)
	case isStop(err):
		s.counters.failed.Add(1)
		s.log(slog.LevelDebug, "line stopped by its client", "client", res.Peer, "stream", stream)
	case err != nil:
		s.counters.failed.Add(1)
		warn("line failed", "client", res.Peer, "stream", stream, "error", err)
	default:
		s.counters.served.Add(1)
		s.log(slog.LevelDebug, "line served", "client", res.Peer, "stream", stream)
	}
	if e := res.Exchanges; e != nil {
		s.counters.received.Add(e.Count * int64(res.Settings.PayloadSize))
		s.counters.sent.Add(e.Count * int64(res.Settings.ReplySize))
	}
	if res.Upload != nil {
		s.counters.received.Add(res.Upload.Receiver.Bytes)
	}
	if res.Download != nil {
		s.counters.sent.Add(res.Download.Sender.Bytes)
	}
}
