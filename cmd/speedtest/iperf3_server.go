package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/iperf/transcript"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/transport"
)

func (f *iperf3Flags) runServer(interrupt context.Context, con *console) int {
	ctx, stop := context.WithCancelCause(interrupt)
	defer stop(nil)
	ln, err := f.listen(ctx)
	if err != nil {
		tellStarter(err)
		f.print.Errors = con.stderr
		transcript.New(con.stdout, f.print).End(&iperf.Outcome{Err: err})
		return exitFailed
	}
	underNohup := signal.Ignored(syscall.SIGHUP)
	service := con.service()
	if !underNohup {
		service.onHangup(func() { stop(errInterrupted) })
	}
	defer service.flush()
	server := &speedtest.Server{Limits: f.limits()}
	tendMemory(speedtest.DefaultMaxMemory, func() bool { return server.Stats().ActiveLines == 0 })

	log := newIperf3Log(service, f, stop)
	ln.Watch = log.watch
	log.announce()
	go func() { stop(server.Serve(ln)) }()
	tellStarter(nil)
	if f.oneOff && f.idleSeconds > 0 {
		defer time.AfterFunc(time.Duration(f.idleSeconds)*time.Second, log.stopIfUnused).Stop()
	}

	<-ctx.Done()
	switch err = context.Cause(ctx); {
	case errors.Is(err, errServed):
		_ = server.Shutdown(interrupt) // only an interrupt fails it
		server.Close()
		service.deliver(interrupt)
		return exitOK
	case errors.Is(err, errInterrupted):
		log.interrupted.Store(true)
		server.Close()
		log.farewell()
		return exitOK
	}
	server.Close()
	return failIperf3(con, err)
}

func (f *iperf3Flags) listen(ctx context.Context) (*iperf.Listener, error) {
	if os.Getenv(keyVariable) != "" {
		return nil, errors.New("$" + keyVariable + " is set, and iperf3 clients cannot give a key: unset it to serve everyone")
	}
	ln, packets, err := f.socket.Listen(ctx, net.JoinHostPort(f.bind, strconv.Itoa(int(f.port))))
	if err != nil {
		return nil, &transcript.StepError{Step: transcript.Listen, Err: err}
	}
	lineconn.DeferBBR(ln) // Serve does this too, but a client may connect before it has begun
	return &iperf.Listener{Listener: ln, Packets: transport.Exclusive(packets), ReceiveTimeout: milliseconds(f.silenceMilliseconds)}, nil
}

// limits keeps the library's bounds on lines and memory. Like iperf3, it has none on time.
func (f *iperf3Flags) limits() speedtest.Limits {
	limits := speedtest.Limits{MaxDuration: cmp.Or(time.Duration(f.maxSeconds)*time.Second, math.MaxInt64), MaxRate: speedtest.Rate(f.maxRate)}
	if f.oneOff {
		limits.MaxTests = 1
	}
	return limits
}

var errServerInterrupted = errors.New(transcript.Interrupted + "the server has terminated")

// An iperf3Log prints a server's tests, one after another.
type iperf3Log struct {
	flags   *iperf3Flags
	service *service
	stop    func(error)
	turns   turns
	// These say whether there is room for one more test, or interval.
	tests, intervals func() bool

	banners int // turns' lock guards it
	// used is set by the first client, interrupted before tests are ended for that reason,
	// and toldWhy by a test that has reported it.
	used, interrupted, toldWhy atomic.Bool
}

func newIperf3Log(s *service, f *iperf3Flags, stop func(error)) *iperf3Log {
	l := &iperf3Log{flags: f, service: s, stop: stop, tests: s.gate(s.stdout, testQuota), intervals: s.gate(s.stdout, progressQuota)}
	l.turns = turns{out: s.stdout, dropped: &s.overRate, between: func() {
		if !f.oneOff && !l.interrupted.Load() {
			l.announce()
		}
	}}
	return l
}

// announce prints the banner for which scripts wait.
func (l *iperf3Log) announce() {
	l.banners++
	if banner := l.flags.print.Banner(int(l.flags.port), l.banners); banner != "" {
		fmt.Fprint(l.service.stdout, banner)
	}
}

func (l *iperf3Log) watch() iperf.Watcher {
	l.used.Store(true)
	test := &servedTest{log: l, Watcher: transcript.Quiet()}
	if l.turns.hasRoom() && l.tests() {
		test.turn = &turn{turns: &l.turns}
		options := l.flags.print
		options.MayPrint = func() bool { return test.turn.hasRoom() && l.intervals() }
		if l.service.stderr == l.service.stdout {
			options.Errors = test.turn
		} else if l.service.stderr.admit() {
			options.Errors = l.service.stderr
		}
		test.Watcher = transcript.New(test.turn, options)
	}
	return test
}

func (l *iperf3Log) stopIfUnused() {
	if !l.used.Load() {
		l.stop(errServed)
	}
}

// farewell reports an interrupt, unless a test has.
func (l *iperf3Log) farewell() {
	if options := l.flags.print; !l.toldWhy.Load() {
		options.Errors = l.service.stderr
		transcript.New(l.service.stdout, options).End(&iperf.Outcome{Err: errServerInterrupted})
	}
}

// A servedTest is one client's part of the log.
type servedTest struct {
	iperf.Watcher
	log     *iperf3Log
	turn    *turn // nil if the test is not printed
	started bool
}

func (t *servedTest) Start(setup *iperf.Setup) time.Duration {
	t.started = true
	return t.Watcher.Start(setup)
}

func (t *servedTest) End(outcome *iperf.Outcome) {
	l, ended := t.log, *outcome
	if !t.started && measure.CodeOf(outcome.Err) == measure.Busy {
		return // iperf3 prints nothing of a client that it sends away
	}
	if l.interrupted.Load() && outcome.Err != nil {
		ended.Err = errServerInterrupted
		l.toldWhy.Store(true)
	}
	t.Watcher.End(&ended)
	if t.turn != nil {
		t.turn.end()
	}
	if l.flags.oneOff {
		l.stop(errServed)
	}
}
