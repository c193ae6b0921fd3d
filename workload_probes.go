package speedtest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

// A probeLine is a client's line for rounds of probes.
type probeLine struct {
	*runner
	line    clientLine
	probers [measure.Rounds]*probe.Prober
	// lossy is set on a datagram line. On a stream, a missing reply is only late.
	lossy bool
	// alive ends when the line does, with its failure as the cause.
	alive context.Context
}

// open readies the line for probes of some length, in the given rounds. [Config.Timeout]
// bounds its handshake and its last report, each by itself: between them, the waits for
// replies and the load have their own limits.
func (l *probeLine) open(ctx context.Context, length int, options measure.Options, rounds ...probe.Config) error {
	options.Workload, options.Interval, options.DSCP = measure.Probes, time.Second, l.config.DSCP
	env := engine.Env{OnEcho: func(round int, reply meter.ProbeReply) {
		if prober := l.probers[round]; prober != nil {
			prober.Receive(reply)
		}
	}}
	if err := l.runner.open(ctx, &l.line, env, func(conn *line.Line) (measure.Spec, error) {
		if l.lossy = conn.MaxDatagram > 0; l.lossy && length > conn.MaxDatagram {
			return measure.Spec{}, badField("Length", "%d is too large: this line's datagrams carry at most %d bytes", length, conn.MaxDatagram)
		}
		for round, config := range rounds {
			config.Precise = conn.HasSocket()
			l.probers[round] = probe.New(config)
		}
		return measure.Spec{
			Streams: 1, Directions: measure.Upload, PayloadSize: length - frame.HeaderSize,
			Lossy: l.lossy || l.config.Mode == UDP, Options: options,
		}, nil
	}); err != nil {
		return err
	}
	alive, ended := context.WithCancelCause(context.WithoutCancel(ctx))
	l.alive = alive
	l.running.Go(func() {
		<-l.line.ended
		ended(l.line.record.Err)
	})
	l.line.Start()
	return nil
}

// probe runs a round. Its sender writes the probes itself, so that no hand-over adds to
// their round trip.
func (l *probeLine) probe(round int) error {
	next := l.line.machine.Prober(round)
	return l.probers[round].Run(l.alive, func(sequence uint64) error { return l.line.Write(next(sequence)) })
}

// close ends the line, and returns failure or else the line's own. The server's
// last report tells which way each lost probe was going.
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
	for round, prober := range l.probers {
		if server := &l.line.record.Peer; prober != nil && server.Final {
			prober.SetServerReceived(server.Probes[round])
		}
	}
	return l.line.record.Err
}

func (l *probeLine) summary(round int) stats.Latency {
	summary := l.probers[round].Summary()
	summary.OverStream = !l.lossy
	return summary
}

// ping is the workload of probes with no load beside them.
type ping struct {
	probeLine
	PingConfig
}

func (p *ping) open(ctx context.Context) error {
	return p.probeLine.open(ctx, cmp.Or(p.Length, spt1.MinProbeSize), measure.Options{Duration: p.Duration},
		probe.Config{Interval: cmp.Or(p.Interval, time.Second), Duration: p.Duration, OnProbe: p.OnProbe})
}

func (*ping) start() {}

func (p *ping) finish() error {
	began := time.Now()
	err := p.probe(measure.Idle)
	if summary := p.summary(measure.Idle); err == nil && summary.Received == 0 {
		err = fmt.Errorf("%w from %s in reply to %d probes in %v", ErrNoData, p.whom(), summary.Sent, time.Since(began).Round(time.Millisecond))
	}
	return p.close(err)
}

func (p *ping) result() (summary stats.Latency) {
	if p.alive != nil {
		summary = p.summary(measure.Idle)
		summary.LocalDrops = p.line.record.LocalDrops
	}
	return summary
}
