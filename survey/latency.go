package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	idleLength = time.Second
	// udpPatience lets a handshake be sent again several times, also on a satellite link.
	udpPatience = 5 * time.Second
	// replyPatience bounds the wait for a queue to drain, and for the first reply to a probe.
	replyPatience = 5 * time.Second
	// drainedMargin allows for scheduling, above the idle round trips.
	drainedMargin = 5 * time.Millisecond
	// noticeableDelay is added delay that people notice in calls and games.
	noticeableDelay = 30 * time.Millisecond
	// minLoadedProbes are the fewest whose median says something of a load.
	minLoadedProbes = 10
	timelineStep    = 250 * time.Millisecond
)

var errNoDatagramLine = errors.New("this route carries streams only")

// measureIdle starts the monitor, by datagram if the path has them, and lets it run alone.
// It is also how the survey learns what the path and the server allow.
func (s *surveyor) measureIdle(ctx context.Context) error {
	var first stats.Probe
	err := errNoDatagramLine
	if s.path.Datagrams != nil {
		first, err = s.startProbes(ctx, s.path.Datagrams, cmp.Or(s.config.ConnectTimeout, udpPatience))
		if err != nil && !isAnswer(err) {
			err = fmt.Errorf("UDP does not reach the server (%w)", err)
		}
	}
	if err != nil {
		if s.noDatagrams = ruledOut(err); errors.Is(err, speedtest.ErrPlainPeer) {
			s.noDatagrams = fmt.Errorf("%w, with which a search by datagram cannot be trusted", speedtest.ErrPlainPeer)
		}
		if first, err = s.startProbes(ctx, s.path.Streams, s.config.ConnectTimeout); err != nil {
			s.unreachable = !isAnswer(err)
			return err
		}
	}
	end := first.Sent.Add(idleLength)
	// Jitter lets a later probe return first, so any that is missing gets more time.
	for _, later := range []time.Time{end, end.Add(idleLength)} {
		s.monitor.await(idleLength+replyPatience, func(p stats.Probe) bool { return !p.Sent.Before(later) })
		s.idle = s.monitor.between(first.Sent, end)
		if s.res.Idle = s.summarise(s.idle); s.res.Idle.Lost == 0 {
			break
		}
	}
	if s.fitDuration {
		s.config.Duration = min(max((loadTrips*s.res.idleRTT()).Round(time.Second), DefaultDuration), 2*DefaultDuration)
		s.res.Settings.Duration = s.config.Duration
	}
	return ctx.Err()
}

// isAnswer reports whether an error came from a server that could be reached.
func isAnswer(err error) bool {
	return errors.Is(err, speedtest.ErrPlainPeer) || errors.As(err, new(*speedtest.PeerError))
}

// startProbes returns the first probe that is answered, and leaves the monitor running.
func (s *surveyor) startProbes(ctx context.Context, dialer transport.Dialer, connectTimeout time.Duration) (stats.Probe, error) {
	m := startMonitor(ctx, speedtest.PingConfig{Key: s.config.Key, ConnectTimeout: connectTimeout}, dialer)
	// By default, Ping allows twice replyPatience to connect.
	first, answered := m.await(cmp.Or(connectTimeout, 2*replyPatience)+replyPatience, func(stats.Probe) bool { return true })
	if answered {
		s.monitor = m
		return first, nil
	}
	if m.stop(); errors.Is(m.err, context.Canceled) && ctx.Err() == nil {
		return first, fmt.Errorf("%w in reply to %v of probes", speedtest.ErrNoData, replyPatience)
	}
	return first, m.err
}

// idleRTT is the median round trip at rest, or 0 if that is unknown.
func (r *Result) idleRTT() time.Duration {
	if r.Idle == nil || r.Idle.RTT == nil {
		return 0
	}
	return r.Idle.RTT.P50
}

// awaitDrain reports whether a probe that returns after a load does so as fast as on the idle path.
// If none returns at all, no queue was seen.
func (s *surveyor) awaitDrain() bool {
	if s.monitor == nil {
		return true // a test ends only when its last byte has arrived, and no more can be known
	}
	ended := time.Now()
	since := ended.Add(-s.res.idleRTT())
	_, drained := s.monitor.await(replyPatience, func(p stats.Probe) bool { return !p.Sent.Before(since) && p.RTT <= s.res.Idle.RTT.P90+drainedMargin })
	return drained || !slices.ContainsFunc(s.monitor.between(time.Time{}, time.Now()), func(p stats.Probe) bool { return p.Measured() && p.Sent.Add(p.RTT).After(ended) })
}

func (s *surveyor) summarise(probes []stats.Probe) *Latency {
	l := &Latency{Sent: int64(len(probes)), OverStream: s.noDatagrams != nil}
	var rtts meter.Histogram
	for _, p := range probes {
		if p.Measured() {
			rtts.Add(p.RTT)
		} else {
			l.Lost++
		}
	}
	l.RTT = rtts.Summary()
	return l
}

// mostlyLost reports whether too few probes returned to speak for the rest.
func (l *Latency) mostlyLost() bool { return l.RTT == nil || l.Lost > l.Sent/2 }

// latencyUnder compares the probes of a load with the idle ones. It returns nil for too few.
func (s *surveyor) latencyUnder(from, until time.Time) *Latency {
	if s.monitor == nil {
		return nil
	}
	loaded := s.monitor.between(from, until)
	if len(loaded) < minLoadedProbes {
		return nil
	}
	l := s.summarise(loaded)
	if l.RTT == nil || s.wasBusy() {
		return l
	}
	l.Added = new(l.RTT.P50 - s.res.idleRTT())
	rise := func(delay func(stats.Probe) *time.Duration) (time.Duration, bool) {
		before, knownBefore := medianOf(s.idle, delay)
		after, knownAfter := medianOf(loaded, delay)
		return after - before, knownBefore && knownAfter
	}
	// The offset between the hosts' clocks cancels out, unless one was set meanwhile. One
	// direction then seems to have become faster.
	up, knownUp := rise(func(p stats.Probe) *time.Duration { return p.UpstreamDelay })
	down, knownDown := rise(func(p stats.Probe) *time.Duration { return p.DownstreamDelay })
	if knownUp && knownDown && min(up, down) > -drainedMargin {
		l.AddedUpstream, l.AddedDownstream = &up, &down
	}
	return l
}

// wasBusy reports whether the idle probes met a queue, as faster ones since then show. Jitter
// also lifts the median above the least, and shows in the change from probe to probe.
func (s *surveyor) wasBusy() bool {
	queued := s.res.idleRTT() - s.summarise(s.monitor.between(time.Time{}, time.Now())).RTT.Min
	jitter, _ := medianOf(s.idle, func(p stats.Probe) *time.Duration {
		if p.IPDV == nil {
			return nil
		}
		return new(p.IPDV.Abs())
	})
	return queued >= max(noticeableDelay, 4*jitter)
}

func medianOf(probes []stats.Probe, figure func(stats.Probe) *time.Duration) (median time.Duration, known bool) {
	var all []time.Duration
	for _, p := range probes {
		if d := figure(p); d != nil {
			all = append(all, *d)
		}
	}
	if len(all) == 0 {
		return 0, false
	}
	slices.Sort(all)
	return all[len(all)/2], true
}

// stopProbes ends the monitor, if it is running, and keeps its timeline.
func (s *surveyor) stopProbes() {
	if s.monitor == nil {
		return
	}
	s.monitor.stop()
	for _, load := range s.res.Loads {
		// The other traffic may have outlasted this load.
		if l := load.Latency; l != nil && s.wasBusy() {
			l.Added, l.AddedUpstream, l.AddedDownstream = nil, nil, nil
		}
	}
	for at, end := time.Duration(0), time.Since(s.began); at < end; at += timelineStep {
		if l := s.summarise(s.monitor.between(s.began.Add(at), s.began.Add(at+timelineStep))); l.Sent > 0 {
			s.res.Probes = append(s.res.Probes, speedtest.LatencyInterval{Start: at, End: at + timelineStep, Sent: l.Sent, Received: l.Sent - l.Lost, RTT: l.RTT})
		}
	}
	s.monitor = nil
}
