package speedtest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// PingConfig describes a run of latency probes. The zero value sends one a second
// until the context ends.
type PingConfig struct {
	// Interval is the time between probes. It defaults to 1 s.
	Interval time.Duration
	// Duration bounds the sending. Zero means until the context ends, or the
	// server's limit on a test's length.
	Duration time.Duration
	// Length is the size of each probe and its reply, from 92 to 9,000 bytes.
	// It defaults to the least.
	Length int
	// DSCP, Key and ConnectTimeout are as in [Config].
	DSCP           int
	Key            []byte
	ConnectTimeout time.Duration
	// OnProbe is called with what became of each probe, from the goroutine that
	// called [Ping].
	OnProbe func(stats.Probe)
}

// Ping measures latency and loss on one line to a [Server], with no load. The
// line may be of any kind. After an error, such as that of a context that ended,
// the figures are those so far.
func Ping(ctx context.Context, config PingConfig, dialer transport.Dialer) (stats.Latency, error) {
	if err := cmp.Or(
		inRange("Interval", config.Interval, time.Microsecond, maxTime),
		inRange("Duration", config.Duration, 1, maxTime),
		inRange("Length", config.Length, engine.MinProbeSize, frame.MaxControlSize),
	); err != nil {
		return stats.Latency{}, err
	}
	client, err := NewClient(Config{Latency: true, DSCP: config.DSCP, Key: config.Key, ConnectTimeout: config.ConnectTimeout}, dialer)
	if err != nil {
		return stats.Latency{}, err
	}
	client.config.Duration = config.Duration
	s := newSession(&client.config, dialer)
	line, err := openProbeLine(ctx, s, cmp.Or(config.Length, engine.MinProbeSize))
	if err != nil {
		return stats.Latency{}, publicError(err)
	}
	began := time.Now()
	prober := line.prepare(engine.Idle, probe.Config{Interval: cmp.Or(config.Interval, time.Second), Duration: config.Duration, OnProbe: config.OnProbe})
	err = line.run(engine.Idle)
	if summary := prober.Summary(); err == nil && summary.Received == 0 {
		err = fmt.Errorf("%w from %s in reply to %d probes in %v",
			ErrNoData, cmp.Or(s.peer(), "the server"), summary.Sent, time.Since(began).Round(time.Millisecond))
	}
	err = line.close(err)
	summary := prober.Summary()
	summary.OverStream = !line.lossy
	summary.LocalDrops = line.line.endpoint.Account().LocalDrops
	return summary, publicError(err)
}

// A probeLine is a client's open line for probes.
type probeLine struct {
	line    clientLine
	probers [engine.Loaded + 1]*probe.Prober
	// alive ends when the line does, with its failure as the cause.
	alive context.Context
	// lossy is set on a datagram line. On a stream, a missing reply is only late.
	lossy bool
	// timeout is [Config.Timeout]. It bounds the handshake and the last report, each
	// by itself. Between them, the waits for replies and the load have their own limits.
	timeout time.Duration
}

func openProbeLine(ctx context.Context, s *session, length int) (*probeLine, error) {
	l := &probeLine{timeout: s.config.Timeout}
	opening, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer l.limit("before the test began", cancel)()
	err := l.line.open(opening, s, engine.Env{}, func(link *engine.Link) (engine.Params, error) {
		l.lossy = link.MaxDatagram > 0
		p := engine.Params{
			Flags: frame.Extended | frame.Upload | frame.TCPMode, Streams: 1, PayloadSize: length - frame.HeaderSize,
			Options: extension.Options{Probe: true, Duration: s.config.Duration, Interval: time.Second, DSCP: s.config.DSCP},
		}
		if link.MaxDatagram > 0 || s.config.Mode == UDP {
			p.Flags ^= frame.TCPMode | frame.UDPMode
		}
		if link.MaxDatagram > 0 && length > link.MaxDatagram {
			return p, badField("Length", "%d is too large: this line's datagrams carry at most %d bytes", length, link.MaxDatagram)
		}
		return p, nil
	})
	if err != nil {
		return nil, err
	}
	alive, ended := context.WithCancelCause(context.WithoutCancel(ctx))
	l.alive = alive
	l.line.endpoint.Start()
	go func() {
		l.line.err = l.line.run(ctx)
		ended(l.line.err)
	}()
	return l, nil
}

// limit calls fail if the timeout passes before stop is called.
func (l *probeLine) limit(position string, fail func(error)) (stop func() bool) {
	if l.timeout == 0 {
		return func() bool { return false }
	}
	return time.AfterFunc(l.timeout, func() {
		fail(engine.Fail(extension.TimedOut, "timed out %s: the timeout that was set has passed", position))
	}).Stop
}

func (l *probeLine) prepare(round engine.Round, config probe.Config) *probe.Prober {
	l.probers[round] = l.line.endpoint.NewProber(round, config)
	return l.probers[round]
}

func (l *probeLine) run(round engine.Round) error {
	return l.line.endpoint.Probe(l.alive, round, l.probers[round])
}

// probeIdle runs the round before a load. A straggler does not hold the load up,
// and is still counted when it comes.
func (l *probeLine) probeIdle(config probe.Config) (*probe.Prober, error) {
	prober := l.prepare(engine.Idle, config)
	prober.Hurry()
	return prober, l.run(engine.Idle)
}

// stopLoaded ends the loaded round when the load has ended. The streams' last
// frames have crossed the path by then, so the queue that they built is gone.
func (l *probeLine) stopLoaded() {
	if l.lossy {
		l.probers[engine.Loaded].Hurry()
	}
	l.probers[engine.Loaded].Stop()
}

// close ends the line, and returns failure or else the line's own. The server's
// last report tells which way each lost probe was going.
func (l *probeLine) close(failure error) error {
	defer l.limit("before the last report", l.line.endpoint.Fail)()
	if failure != nil {
		l.line.endpoint.Fail(failure)
	} else {
		l.line.endpoint.EndSending()
	}
	<-l.alive.Done()
	if server := l.line.endpoint.Account().Peer; server.Reached&extension.Reported != 0 {
		for round, received := range []int64{engine.Idle: server.IdleProbes, engine.Loaded: server.LoadedProbes} {
			if prober := l.probers[round]; prober != nil {
				prober.SetServerReceived(received)
			}
		}
	}
	return l.line.err
}
