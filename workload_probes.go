package speedtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

// recoveryGrace is how long a silent line has to be heard, once the path is back.
const recoveryGrace = 250 * time.Millisecond

var errServerSilent = measure.TimedOut.Errorf("timed out: the server is silent")

// A probeLine is a client's line for rounds of probes.
type probeLine struct {
	*runner
	line clientLine
	// lossy is set on a datagram line. On a stream, a missing reply is only late.
	lossy, hasSocket bool
	hop              *stats.Path // as it was after the dial, or nil
}

// open readies the line for probes of some length. [Config.Timeout] bounds its handshake
// and its last report, each by itself: between them, the waits for replies and the load
// have their own limits.
func (l *probeLine) open(ctx context.Context, length int, options measure.Options, onEcho func(round int, reply probe.Reply)) error {
	options.Workload, options.Interval, options.DSCP, options.NoFastPaths = measure.Probes, time.Second, l.config.DSCP, l.config.NoFastPaths
	if err := l.runner.open(ctx, &l.line, engine.Env{OnEcho: onEcho}, func(conn *line.Line) (measure.Spec, error) {
		if l.lossy, l.hasSocket, l.hop = conn.MaxDatagram > 0, conn.HasSocket(), conn.Path(); l.lossy && length > conn.MaxDatagram {
			return measure.Spec{}, badField("Length", "%d is too large: this line's datagrams carry at most %d bytes", length, conn.MaxDatagram)
		}
		return measure.Spec{
			Streams: 1, Directions: measure.Upload, PayloadSize: length - frame.HeaderSize,
			Lossy: l.lossy || l.config.Mode == UDP, Options: options,
		}, nil
	}); err != nil {
		return err
	}
	l.line.Start()
	return nil
}

// sender returns what sends a round's probes. It writes them itself, so that no hand-over
// adds to their round trip.
func (l *probeLine) sender(round int) func(sequence uint64) error {
	next := l.line.machine.Prober(round)
	return func(sequence uint64) error { return l.line.Write(next(sequence)) }
}

// close ends the line, and returns failure or else the line's own.
func (l *probeLine) close(failure error) error {
	if failure != nil {
		l.line.Fail(failure)
	} else {
		l.line.EndSending()
	}
	if l.config.Timeout != 0 {
		defer time.AfterFunc(l.config.Timeout, func() { l.line.Fail(control.PastDeadline("before the last report")) }).Stop()
	}
	<-l.line.ended
	return l.line.record.Err
}

// account is for after close. The server's last report tells which way each lost probe
// was going.
func (l *probeLine) account(round int) probe.Account {
	record := &l.line.record
	return probe.Account{
		Received: record.Peer.Probes[round], Final: record.Peer.Final,
		LocalDrops: record.LocalDrops, ServerDrops: record.Peer.ProbeDrops, Moves: record.Peer.Moves,
	}
}

// A pingLine is one of the lines of a ping, as a [probe.Session].
type pingLine struct {
	probeLine
	opened  time.Time
	endless bool
	send    func(uint64) error
	receive atomic.Pointer[func(probe.Reply) bool]
	release context.CancelFunc
}

func (l *pingLine) Listen(receive func(probe.Reply) bool) { l.receive.Store(&receive) }
func (l *pingLine) Send(sequence uint64) error            { return l.send(sequence) }

func (l *pingLine) Check() (wantsAnother bool, ended error) {
	select {
	case <-l.line.ended:
		// Only an endless run can be refused for having reached the server's limit on time.
		err, limit := l.line.record.Err, l.line.record.Peer.Limit
		refused := errors.As(err, new(*PeerError)) && errors.Is(err, ErrRefused)
		return !refused || l.endless && time.Since(l.opened) >= limit, err
	default:
		server, silent := l.line.Peer()
		return silent || l.endless && server.Limit > 0 && time.Since(l.opened) >= server.Limit, nil
	}
}

// Close does not wait for a silent server. Its report would only say which way probes were lost.
func (l *pingLine) Close() probe.Account {
	defer l.release()
	var failure error
	if _, silent := l.line.Peer(); silent {
		failure = errServerSilent
	}
	_ = l.close(failure)
	return l.account(measure.Idle)
}

// ping is the workload of probes with no load beside them.
type ping struct {
	*runner
	PingConfig
	ctx     context.Context
	first   *pingLine
	summary stats.Latency
}

func (p *ping) open(ctx context.Context) (err error) {
	p.ctx = ctx
	p.first, err = p.openLine(ctx, p.Duration)
	return err
}

// openLine gives up when ctx ends. Once it is open, the line lasts as long as the run.
func (p *ping) openLine(ctx context.Context, duration time.Duration) (*pingLine, error) {
	lifetime, release := context.WithCancel(p.ctx)
	if ctx != p.ctx {
		defer context.AfterFunc(ctx, release)()
	}
	p.testID = newTestID() // the server may still have the last line
	l := &pingLine{probeLine: probeLine{runner: p.runner}, endless: duration == 0, release: release}
	if err := l.open(lifetime, cmp.Or(p.Length, spt1.MinProbeSize), measure.Options{Duration: duration}, func(round int, reply probe.Reply) {
		if receive := l.receive.Load(); receive != nil && round == measure.Idle {
			(*receive)(reply)
		}
	}); err != nil {
		release()
		return nil, err
	}
	l.opened, l.send = time.Now(), l.sender(measure.Idle)
	return l, nil
}

func (*ping) start() {}

func (p *ping) finish() error {
	began := time.Now()
	prober := probe.New(probe.Config{Interval: cmp.Or(p.Interval, time.Second), Duration: p.Duration, Precise: p.first.hasSocket, OnProbe: p.OnProbe})
	err := prober.RunOn(p.ctx, p.first, probe.Renewal{
		Open:  func(ctx context.Context, left time.Duration) (probe.Session, error) { return p.openLine(ctx, left) },
		Grace: recoveryGrace,
	})
	p.summary = prober.Summary()
	switch p.summary.OverStream = !p.first.lossy; {
	case err != nil && p.ctx.Err() != nil:
		return measure.Ended(p.ctx)
	case err == nil && p.summary.Received == 0:
		return fmt.Errorf("%w from %s in reply to %d probes in %v", ErrNoData, p.whom(), p.summary.Sent, time.Since(began).Round(time.Millisecond))
	}
	return err
}
