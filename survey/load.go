package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// renoReach is the round trip up to which Reno recovers from a loss within a load's time.
	renoReach = 60 * time.Millisecond
	// slowStartTrips take TCP's first window up a thousandfold.
	slowStartTrips = 10
	// tailPatience is how long after a load's time its last bytes are waited for. Behind a
	// proxy's buffers, or after repeated losses on a slow link, they can take much longer.
	tailPatience = 1500 * time.Millisecond
	// cappedPayload keeps frames short where a limit on bytes stops the sender from adapting them.
	cappedPayload = 8 << 10
	// safeMSS fits IPv6's smallest MTU.
	safeMSS = 1220
	// tcpOverUDP is how much longer TCP's header is than UDP's.
	tcpOverUDP = 12
)

var errTail = errors.New("the load's time is up")

// A transfer is one test that a load ran.
type transfer struct {
	*speedtest.Result
	// began is when data began to flow, or zero if it never did.
	began, ended time.Time
	err          error
}

// measureLoad fills the path in a direction, and waits until its queue has drained.
func (s *surveyor) measureLoad(ctx context.Context, step StepName, direction speedtest.Direction, into **Load) error {
	if s.noStreams != nil {
		return s.noStreams
	}
	share, err := s.share(step)
	if err != nil {
		return err
	}
	config := speedtest.Config{
		Direction: direction, Streams: s.config.Streams, Duration: s.config.Duration, Interval: max(timelineStep, s.res.idleRTT().Round(time.Millisecond)),
		Bytes: share, Key: s.config.Key, ConnectTimeout: s.config.ConnectTimeout, Mode: speedtest.TCP, OnInterval: s.config.OnInterval,
	}
	if config.Bytes > 0 {
		config.PayloadSize = cappedPayload
	}
	t := s.fillQueues(ctx, config)
	if t.err != nil && s.mss == 0 && slices.ContainsFunc(t.Findings, withCode(speedtest.FindingOverMTU)) {
		s.mss = s.res.fittingMSS()
		if smaller := s.fillQueues(ctx, config); smaller.err == nil || ctx.Err() != nil {
			t = smaller
		} else {
			s.mss = 0
		}
	}
	if t.began.IsZero() {
		if ctx.Err() == nil && !isAnswer(t.err) && s.noDatagrams == nil && s.res.Download == nil && s.res.Upload == nil {
			s.noStreams = ruledOut(fmt.Errorf("datagrams reach the server, and streams do not (%w)", t.err))
			return s.noStreams
		}
		return t.err
	}
	drained := ctx.Err() != nil || s.awaitDrain()
	if *into = s.loadOf(t); *into == nil {
		return cmp.Or(t.err, fmt.Errorf("%w in %v", speedtest.ErrNoData, t.ended.Sub(t.began).Round(time.Millisecond)))
	}
	(*into).Undrained = !drained
	return t.err
}

// fillQueues runs the test with the first loss-based congestion control that its senders
// can use, or else with their own. Reno fills a deep queue at once, where CUBIC leaves slow
// start at the first sign of delay. On a long path, only CUBIC regains its rate in time.
func (s *surveyor) fillQueues(ctx context.Context, config speedtest.Config) (t transfer) {
	choices := []string{"reno", ""}
	if s.res.idleRTT() > renoReach {
		choices = []string{"cubic", "reno", ""}
	}
	for _, config.Congestion = range choices {
		if t = s.transfer(ctx, config); !t.began.IsZero() || !mayBeCongestion(t.err) {
			break
		}
	}
	return t
}

// mayBeCongestion reports whether a test might begin if it chose no congestion control.
func mayBeCongestion(err error) bool {
	if bad, ok := errors.AsType[*speedtest.ConfigError](err); ok {
		return bad.Field == "Congestion"
	}
	peer, ok := errors.AsType[*speedtest.PeerError](err)
	return ok && strings.Contains(strings.ToLower(peer.Reason), "congestion") || errors.Is(err, speedtest.ErrPlainPeer)
}

func (s *surveyor) transfer(ctx context.Context, config speedtest.Config) (t transfer) {
	ctx, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	// A load that has delivered nothing is left to the test's own timeouts, which find the cause.
	arrived, report := map[speedtest.Direction]bool{}, config.OnInterval
	tail := time.AfterFunc(time.Hour, func() { cut(errTail) })
	tail.Stop()
	defer tail.Stop()
	config.OnStart = func() { t.began = time.Now() }
	config.OnInterval = func(direction speedtest.Direction, i stats.Interval) {
		if i.Bytes > 0 && !i.Offered {
			if arrived[direction] = true; config.Direction != speedtest.Bidirectional || len(arrived) == 2 {
				tail.Reset(time.Until(t.began.Add(config.Duration + tailPatience + 2*s.res.idleRTT())))
			}
		}
		if report != nil {
			report(direction, i)
		}
	}
	client, err := speedtest.NewClient(config, withMSS(s.path.Streams, s.mss))
	if err != nil {
		return transfer{Result: new(speedtest.Result), err: err}
	}
	t.Result, t.err = client.Run(ctx)
	if t.ended = time.Now(); errors.Is(t.err, errTail) {
		t.err = nil
	}
	for _, flow := range t.Flows {
		s.budget.spendOn(flow)
	}
	return t
}

// fittingMSS is the largest TCP segment that is known to cross the path both ways.
func (r *Result) fittingMSS() int {
	up, down := r.MaxDatagram.Search(speedtest.Upload), r.MaxDatagram.Search(speedtest.Download)
	if up == nil || down == nil || up.MTU == 0 || down.MTU == 0 {
		return safeMSS
	}
	return min(up.Size, down.Size) - tcpOverUDP
}

// withMSS limits the segments, in both directions, of the TCP sockets that a dialer of ours opens.
func withMSS(dialer transport.Dialer, mss int) transport.Dialer {
	if mss == 0 {
		return dialer
	}
	usual := lineconn.DialerOf(dialer)
	limited := *usual
	limited.Open = func(ctx context.Context, preset lineconn.Preset) (io.ReadWriteCloser, error) {
		preset.MSS = mss
		return usual.Open(ctx, preset)
	}
	return &limited
}

// loadOf returns the figures of a transfer, or nil if a direction has no rate.
func (s *surveyor) loadOf(t transfer) *Load {
	load := &Load{MSS: s.mss, Findings: t.Findings}
	sending := min(t.ended.Sub(t.began), s.config.Duration)
	rampUp := min(slowStartTrips*s.res.idleRTT(), sending/2)
	for direction, flow := range t.Flows {
		if flow.Timing == "" {
			return nil
		}
		f := Flow{Direction: direction, Rate: max(flow.Rate, steadyRate(flow.Intervals, rampUp, s.config.Duration)), Bytes: flow.Receiver.Bytes, Path: flow.Path}
		for _, i := range flow.Intervals {
			i.Start, i.End = i.Start+t.began.Sub(s.began), i.End+t.began.Sub(s.began)
			f.Intervals = append(f.Intervals, i)
		}
		if limit := t.Settings.Bytes; limit > 0 && f.Bytes >= limit && flow.Elapsed < s.config.Duration {
			load.Capped, sending = true, min(sending, flow.Elapsed)
		}
		load.Rate, load.Flows = load.Rate+f.Rate, append(load.Flows, f)
	}
	load.Latency = s.latencyUnder(t.began.Add(max(rampUp, sending/5)), t.began.Add(sending))
	return load
}

// steadyRate leaves out slow start, for up to rampUp, and whatever part of the time after the
// sending's end has a lower rate, as when the last stream waits to send a lost segment again.
//
// It leaves out no more of the start, and takes no peak, because a stream holds back what
// follows a loss, and then seems faster than the path.
func steadyRate(intervals []stats.Interval, rampUp, sendingEnd time.Duration) (best speedtest.Rate) {
	if len(intervals) == 0 || intervals[0].Offered {
		return 0
	}
	var total, bytes int64
	for _, i := range intervals {
		total += i.Bytes
	}
	mean := stats.RateOf(total, intervals[len(intervals)-1].End)
	for len(intervals) > 1 && intervals[0].End <= rampUp && intervals[0].Rate < mean/2 {
		intervals = intervals[1:]
	}
	for n, i := range intervals {
		if bytes += i.Bytes; i.End >= sendingEnd || n == len(intervals)-1 {
			best = max(best, stats.RateOf(bytes, i.End-intervals[0].Start))
		}
	}
	return best
}
