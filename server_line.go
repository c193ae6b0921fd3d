package speedtest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
)

// handshakeTime bounds a line's life until its test is accepted.
const handshakeTime = 10 * time.Second

var errHandshakeTime = engine.Fail(extension.TimedOut, "timed out: the handshake took over %v", handshakeTime)

// A Request is a client's wish for one line of a test.
type Request struct {
	// Addr is the client's address, or nil if the line has none. That of a plain
	// client on a datagram line may be forged.
	Addr net.Addr
	// TestID is the same for all the lines of a test, and empty if Plain is set.
	TestID string
	Stream int
	// Settings has no zero for "no limit", so that comparing with a maximum is safe:
	// Rate is then [Unlimited], and Duration and Bytes are the most that the other
	// settings allow, or the largest int64. A probe line has no rate and no bytes.
	Settings Settings
	// Plain is set for a client without the protocol extension.
	Plain bool
	// Probe is set for a line that carries latency probes, and no load.
	Probe bool
	// WantsSummary is the client's [Config.ServerSummary].
	WantsSummary bool
}

func requestedSettings(p *engine.Params) Settings {
	s := settingsOf(p)
	s.Duration = cmp.Or(s.Duration, math.MaxInt64)
	if p.Probe {
		return s
	}
	s.Rate = cmp.Or(s.Rate, Unlimited)
	if s.Bytes == 0 {
		s.Bytes = math.MaxInt64
		if declared := declaredBytes(p); declared > 0 && declared < math.MaxInt64 {
			s.Bytes = int64(declared)
		}
	}
	return s
}

// A serverLine is one line at a server, from its arrival to its result.
type serverLine struct {
	server *Server
	link   *engine.Link
	start  time.Time

	ctx    context.Context
	cancel context.CancelCauseFunc
	detach func() bool // from the server's Close
	place  place

	request *engine.Request
	refusal error
}

// enter counts the line in. If it succeeds, leave must follow.
func (l *serverLine) enter(ctx context.Context) bool {
	s := l.server
	if !s.addLine() {
		return false
	}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.detach = context.AfterFunc(s.alive, func() { l.cancel(errClosing) })
	l.place = place{link: l.link, evict: l.cancel}
	return true
}

func (l *serverLine) leave() {
	l.server.admission.leave(&l.place)
	l.detach()
	l.cancel(nil)
	l.server.removeLine()
}

// welcome runs the handshake on a line of its own.
func (l *serverLine) welcome() error {
	s := l.server
	s.admission.wait(&l.place)
	ctx, cancel := context.WithDeadlineCause(l.ctx, l.start.Add(handshakeTime), errHandshakeTime)
	defer cancel()
	defer context.AfterFunc(s.open, func() { l.cancel(errClosing) })()
	request, err := l.link.Welcome(ctx, s.Key)
	if err == nil {
		l.reserve(request)
	}
	return err
}

// openOnPort takes a request from a shared socket, whose reader it must not hold up.
func (s *Server) openOnPort(link *engine.Link, request *engine.Request) bool {
	stranger := link.Unproven()
	if stranger && !s.admission.strangers.Draw(1, maxStrangers) {
		return false
	}
	release := func() {
		if stranger {
			s.admission.strangers.Return(1)
		}
	}
	l := &serverLine{server: s, link: link, start: time.Now()}
	if !l.enter(context.Background()) {
		release()
		return false
	}
	s.admission.wait(&l.place)
	l.reserve(request)
	go func() {
		defer release()
		defer l.leave()
		_, _ = l.serve() // the callback and the log get it
	}()
	return true
}

// reserve holds a place for a request, or notes why not.
func (l *serverLine) reserve(request *engine.Request) {
	l.request, l.refusal = request, request.Refusal
	if l.refusal == nil && l.server.open.Err() != nil {
		l.refusal = errShuttingDown
	}
	if l.refusal == nil {
		l.refusal = l.server.admission.admit(&l.place, &request.Params)
	}
}

// abort ends a line that made no request.
func (l *serverLine) abort(err error) (*Result, error) {
	l.link.Close()
	err = publicError(err)
	// A health check connects and closes, and is no cause for a warning.
	if !errors.Is(err, io.EOF) && !errors.Is(err, ErrServerClosed) {
		l.server.warn("line failed before its request", "client", l.peer(), "error", err)
	}
	return &Result{Schema: Schema, Start: l.start.Round(0), Peer: l.peer(), Error: err.Error()}, err
}

func (l *serverLine) peer() string {
	if l.link.Addr == nil {
		return ""
	}
	return printable(l.link.Addr.String())
}

// serve runs the request, or refuses it, and reports the result.
func (l *serverLine) serve() (*Result, error) {
	s, p := l.server, &l.request.Params
	request := &Request{
		Addr: l.link.Addr, Stream: p.Stream, Settings: requestedSettings(p),
		Plain: !p.Has(frame.Extended), Probe: p.Probe, WantsSummary: p.Has(frame.JSONSummary),
	}
	if !request.Plain {
		request.TestID = testIDText(p.TestID)
	}
	res := &Result{Start: l.start, Peer: l.peer(), Settings: settingsOf(p), TestID: request.TestID, PlainPeer: request.Plain}
	if l.refusal == nil {
		l.refusal = l.approve(request)
	}
	record := lineRecord{id: p.Stream, atServer: true, params: p}
	if l.refusal != nil {
		s.admission.wait(&l.place)
		record.err = publicError(engine.NewRefusal(l.link, *p, l.refusal).Run(l.ctx))
	} else {
		l.run(request, &record)
	}
	records := []lineRecord{record}
	res.measure(records)
	err := res.judge(records, nil)
	l.count(res, err)
	if s.OnResult != nil {
		s.OnResult(request, res)
	}
	return res, err
}

// approve asks the operator, and then the kernel.
func (l *serverLine) approve(request *Request) error {
	if admit := l.server.Admit; admit != nil {
		ctx, cancel := context.WithDeadlineCause(l.ctx, l.start.Add(handshakeTime), errHandshakeTime)
		defer cancel()
		switch err := admit(ctx, request); {
		case errors.Is(err, ErrBusy):
			return &engine.Failure{Code: extension.Busy, Err: err}
		case err != nil:
			return &engine.Failure{Code: extension.Refused, Err: err}
		case ctx.Err() != nil:
			return engine.Ended(ctx)
		}
	}
	if err := l.link.Configure(l.request.Options, l.request.Has(frame.Download)); err != nil {
		return engine.Fail(extension.Refused, "at the server: %w", err)
	}
	return nil
}

func (l *serverLine) run(request *Request, record *lineRecord) {
	s := l.server
	limits := &s.admission.limits
	endpoint := l.request.Accept(l.link, engine.Env{
		Group: l.place.test.Group, Shared: &s.shared,
		Caps:         engine.Caps{Duration: limits.MaxDuration, Rate: float64(limits.MaxRate), Bytes: limits.MaxBytes},
		OnData:       func() { s.admission.promote(&l.place) },
		OnFinal:      func() { s.admission.retire(&l.place) },
		OtherTraffic: func() int64 { return s.admission.otherTraffic(&l.place) },
	})
	var watching sync.WaitGroup
	ended := make(chan struct{})
	if s.OnInterval != nil && !request.Probe {
		watching.Go(func() { s.reportIntervals(request, endpoint, ended) })
	}
	record.err = publicError(endpoint.Run(l.ctx))
	record.account = new(endpoint.Account())
	close(ended)
	watching.Wait()
}

func (l *serverLine) count(res *Result, err error) {
	s := l.server
	switch {
	case l.refusal != nil:
		s.counters.refused.Add(1)
		s.warn("request refused", "client", res.Peer, "reason", err)
	case isStop(err):
		s.counters.failed.Add(1)
		s.log.Debug("line stopped by its client", "client", res.Peer, "stream", l.request.Stream)
	case err != nil:
		s.counters.failed.Add(1)
		s.warn("line failed", "client", res.Peer, "stream", l.request.Stream, "error", err)
	default:
		s.counters.served.Add(1)
		s.log.Debug("line served", "client", res.Peer, "stream", l.request.Stream)
	}
	if res.Upload != nil {
		s.counters.received.Add(res.Upload.Receiver.Bytes)
	}
	if res.Download != nil {
		s.counters.sent.Add(res.Download.Sender.Bytes)
	}
}
