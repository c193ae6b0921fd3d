package speedtest

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

const (
	// A hundred probes a second give each second a 99th percentile. On a slow path there are
	// fewer, down to one in maxProbeGap, so that they take probeShare of it at most.
	defaultProbeInterval = 10 * time.Millisecond
	maxProbeGap          = 250 * time.Millisecond
	probeShare           = 0.05
	probeOnWire          = 160 // bytes, with the headers of TCP, IP and Ethernet

	defaultIdleTime = time.Second
	// With fewer idle probes than conclusiveProbes, chance may lose them all.
	conclusiveProbes = 20
	// replyPatience is how long an interval's probes are waited for before its
	// round trips are summarised.
	replyPatience = time.Minute
	// bloatedQueue is added delay that people notice in calls and games.
	bloatedQueue = 30 * time.Millisecond
	// resendTime is more than TCP waits, beyond some round trips, to send again.
	resendTime = 300 * time.Millisecond
	// busyShareOfIdle is the part of a test's rate from which others' traffic could keep a queue.
	busyShareOfIdle = 0.5
)

// latency is the workload that probes a path while it is idle, and then beside a load.
type latency struct {
	probeLine
	probers [measure.Rounds]*probe.Prober
	// alive ends when the line does, with its failure as the cause.
	alive     context.Context
	loadEnded chan struct{}
	// loaded gets the outcome of the round under load.
	loaded    chan error
	ranLoaded bool
	idleTook  time.Duration

	// These belong to the loaded prober while it runs.
	origin       time.Time
	leastGap     time.Duration
	intervals    []LatencyInterval
	counted      meter.Sequence // a probe may have several events
	unsummarised map[int]*meter.Histogram
	// steady has the round trips that differ little from the one before. A probe
	// that waited for a retransmission returns in a bunch, and is not among them.
	steady      meter.Histogram
	steadyCount int64

	// live has the round trips that each direction's intervals have yet to report.
	liveMu sync.Mutex
	live   map[Direction]*liveRTTs
}

// liveRTTs are round trips by the interval in which they ended. Going by when they began,
// as a result does, would hold each report back for as long as the queue is deep.
type liveRTTs struct {
	next    int // the first interval that has not been reported
	pending map[int]*meter.Histogram
}

func newLatency(r *runner) *latency {
	l := &latency{
		probeLine: probeLine{runner: r}, loadEnded: make(chan struct{}), loaded: make(chan error, 1),
		unsummarised: map[int]*meter.Histogram{}, live: map[Direction]*liveRTTs{},
	}
	for _, direction := range [...]Direction{Upload, Download} {
		if r.config.OnInterval != nil && r.config.Direction.set()&direction.set() != 0 {
			l.live[direction] = &liveRTTs{pending: map[int]*meter.Histogram{}}
		}
	}
	return l
}

// open also runs the idle round. A straggler does not hold the load up, and is still
// counted when it comes.
func (l *latency) open(ctx context.Context) error {
	c := l.config
	options := measure.Options{Duration: c.Duration, LoadFollows: true, ProbeInterval: c.ProbeInterval}
	// A server's limit on time allows for the default. Told of more, it refuses at once, and not midway.
	if c.IdleTime > defaultIdleTime {
		options.Warmup = c.IdleTime - defaultIdleTime + c.Warmup
	}
	var open atomic.Bool
	if err := l.probeLine.open(ctx, spt1.MinProbeSize, options, func(round int, reply probe.Reply) {
		if open.Load() {
			l.probers[round].Receive(reply)
		}
	}); err != nil {
		return onLatencyLine(err)
	}
	l.probers[measure.Idle] = probe.New(probe.Config{Interval: c.ProbeInterval, Duration: c.IdleTime, Gap: l.idleGap, Precise: l.hasSocket})
	l.probers[measure.Loaded] = probe.New(probe.Config{Interval: c.ProbeInterval, Duration: c.Duration, Gap: l.loadedGap, Precise: l.hasSocket, OnProbe: l.record})
	open.Store(true)
	alive, ended := context.WithCancelCause(context.WithoutCancel(ctx))
	l.alive = alive
	l.running.Go(func() {
		<-l.line.ended
		ended(l.line.record.Err)
	})
	l.probers[measure.Idle].Hurry()
	began := time.Now()
	err := l.probe(measure.Idle)
	l.idleTook = max(time.Since(began), c.ProbeInterval)
	if idle := l.summary(measure.Idle); err == nil && idle.Received == 0 && idle.Sent >= conclusiveProbes {
		err = fmt.Errorf("%w in reply to %v of probes", ErrNoData, c.IdleTime)
	}
	if err != nil {
		return onLatencyLine(l.close(err))
	}
	return nil
}

// idleGap backs off from a queue, which on a slow path is the probes' own.
func (l *latency) idleGap(rtt time.Duration) time.Duration {
	if queued := rtt - l.line.machine.Agreement().Spec.RTT; queued >= bloatedQueue {
		return min(queued, maxProbeGap)
	}
	return 0
}

// loadedGap goes by the load's rate so far, if the path is what limits that.
func (l *latency) loadedGap(time.Duration) time.Duration {
	elapsed := finetime.Since(l.origin) + l.config.Warmup
	rate, target := stats.RateOf(l.group.Moved(), elapsed), l.config.Rate*Rate(l.config.Streams)
	if l.config.Rate == 0 && (l.lossy || l.config.Mode == UDP) {
		target = defaultUDPRate * Rate(l.config.Streams)
	}
	if rate == 0 || target > 0 && rate >= target/2 || elapsed < 2*l.line.machine.Agreement().Spec.RTT+maxProbeGap {
		return l.leastGap
	}
	return max(l.leastGap, time.Duration(min(probeOnWire*8/probeShare/float64(rate), maxProbeGap.Seconds())*1e9))
}

func (l *latency) probe(round int) error { return l.probers[round].Run(l.alive, l.sender(round)) }

func (l *latency) close(failure error) error {
	err := l.probeLine.close(failure)
	idle, loaded := l.account(measure.Idle), l.account(measure.Loaded)
	l.probers[measure.Idle].Settle(probe.Account{Received: idle.Received, Final: idle.Final})
	l.probers[measure.Loaded].Settle(loaded)
	return err
}

func (l *latency) summary(round int) stats.Latency {
	summary := l.probers[round].Summary()
	summary.OverStream = !l.lossy
	return summary
}

func onLatencyLine(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("latency line: %w", publicError(err))
}

// start begins to probe once the warm-up is over.
func (l *latency) start() {
	l.origin = finetime.Now().Add(l.config.Warmup)
	// If the idle probes had to back off for most of their time, the path is too slow for more.
	idle := l.summary(measure.Idle)
	if gap := l.config.IdleTime / time.Duration(max(idle.Sent+idle.MissedSlots, 1)); l.lossy && gap > 2*l.config.ProbeInterval {
		l.leastGap = min(3*gap, maxProbeGap)
	}
	l.running.Go(func() {
		defer close(l.loaded)
		if l.config.Warmup > 0 { // see measure.Sleep
			select {
			case <-time.After(l.config.Warmup):
			case <-l.loadEnded:
				return
			case <-l.alive.Done():
				return
			}
		}
		l.ranLoaded = true
		l.loaded <- l.probe(measure.Loaded)
	})
}

// finish is called when the load has ended. The streams' last frames have crossed the
// path by then, so the queue that they built is gone.
func (l *latency) finish() error {
	if close(l.loadEnded); l.lossy {
		l.probers[measure.Loaded].Hurry()
	}
	l.probers[measure.Loaded].Stop()
	return onLatencyLine(l.close(<-l.loaded))
}

// record counts a probe in the interval in which it was sent.
func (l *latency) record(p stats.Probe) {
	length := max(l.config.Interval, l.config.ProbeInterval)
	index := int(max(p.Sent.Sub(l.origin), 0) / length)
	for n := len(l.intervals); n <= index; n++ {
		l.intervals = append(l.intervals, LatencyInterval{Start: time.Duration(n) * length, End: time.Duration(n+1) * length})
		l.unsummarised[n] = new(meter.Histogram)
		l.summarise(n - int(replyPatience/length) - 1)
	}
	interval := &l.intervals[index]
	if p.Measured() {
		interval.Received++
		l.recordLive(p)
		if p.IPDV != nil && p.IPDV.Abs() < l.config.ProbeInterval/2 {
			l.steady.Add(p.RTT)
			l.steadyCount++
		}
		if rtts := l.unsummarised[index]; rtts != nil {
			rtts.Add(p.RTT)
		}
	}
	if first := l.counted.Add(p.Sequence); first == meter.InOrder || first == meter.OutOfOrder {
		interval.Sent++
	}
}

func (l *latency) recordLive(p stats.Probe) {
	index := int((p.Sent.Sub(l.origin) + p.RTT) / l.config.Interval)
	l.liveMu.Lock()
	defer l.liveMu.Unlock()
	for _, live := range l.live {
		at := max(index, live.next)
		if live.pending[at] == nil {
			live.pending[at] = new(meter.Histogram)
		}
		live.pending[at].Add(p.RTT)
	}
}

// onInterval passes an interval of the load on to the caller, with its round trips.
func (l *latency) onInterval(direction Direction, interval stats.Interval) {
	live := l.live[direction]
	if live == nil {
		return
	}
	l.liveMu.Lock()
	if rtts := live.pending[live.next]; rtts != nil {
		interval.RTT = rtts.Summary()
	}
	delete(live.pending, live.next)
	live.next++
	l.liveMu.Unlock()
	l.config.OnInterval(direction, interval)
}

func (l *latency) summarise(index int) {
	if rtts := l.unsummarised[index]; rtts != nil {
		l.intervals[index].RTT = rtts.Summary()
		delete(l.unsummarised, index)
	}
}

// report adds the latency and its findings to res, of which stream is a line.
func (l *latency) report(res *Result, stream *measure.Line) {
	if l.alive != nil {
		res.Latency = l.result()
		l.explain(res, stream)
	}
}

func (l *latency) result() *Latency {
	res := &Latency{Idle: new(l.summary(measure.Idle))}
	if !l.ranLoaded {
		return res
	}
	for index := range l.unsummarised {
		l.summarise(index)
	}
	res.Loaded, res.Intervals = new(l.summary(measure.Loaded)), l.intervals
	if n := len(res.Intervals); n > 0 {
		last := &res.Intervals[n-1]
		last.End = min(last.End, max(cmp.Or(l.config.Duration, last.End), last.Start))
	}
	if res.Idle.RTT != nil && res.Loaded.RTT != nil {
		res.Added = new(res.Loaded.RTT.P50 - res.Idle.RTT.P50)
	}
	return res
}

func (l *latency) explain(res *Result, stream *measure.Line) {
	if res.Latency.Added == nil {
		return
	}
	if !l.wasIdle(res, stream) {
		return
	}
	const rose, onStream = "The median round trip rose by %v under load", "The probes were on a stream line, where loss and outages also show as delay."
	switch added := res.Latency.Added.Round(time.Millisecond); {
	case added < bloatedQueue:
		for direction, flow := range res.Flows {
			if hop := flow.Path; hop != nil && sock.IsBBR(hop.Congestion) && res.Settings.Rate == 0 && flow.Receiver.Bytes > 0 && firstHopIsThePath(stream, hop) {
				res.addFinding(FindingQueueNotFilled, direction, "The %s used BBR, which avoids filling queues. "+
					"Other traffic may meet more delay: test with CUBIC to see how much.", direction)
			}
		}
	case res.Settings.CountsLoss():
		res.addFinding(FindingBufferbloat, "", rose+", as it does when a deep queue fills.", added)
	case l.steadyCount >= max(res.Latency.Loaded.Received/10, 1) && l.steady.Summary().P50-res.Latency.Idle.RTT.P50 >= bloatedQueue:
		res.addFinding(FindingBufferbloat, "", rose+" and stayed up, as it does when a deep queue fills. "+onStream, added)
	default:
		res.addFinding(FindingProbesHeld, "", rose+", but the late replies came in bunches. "+onStream+" UDP mode tells them from a queue.", added)
	}
}

// wasIdle adds a finding if the idle probes may have met a queue. It reports false, and
// withdraws the added delay, if they did. Jitter also lifts the median above the least, and
// shows in the change from probe to probe.
func (l *latency) wasIdle(res *Result, stream *measure.Line) bool {
	idle, least := res.Latency.Idle, min(res.Latency.Idle.RTT.Min, res.Latency.Loaded.RTT.Min)
	if stream.Spec != nil {
		least = min(least, stream.Spec.RTT)
	}
	queued := idle.RTT.P50 - least
	if !l.lossy && queued < 3*least+resendTime {
		queued = idle.RTT.Min - least // most probes may only have waited behind one that was lost
	}
	if queued >= bloatedQueue && (idle.IPDV == nil || queued >= 4*idle.IPDV.P50) {
		res.addFinding(FindingNotIdle, "", "Before the load the median round trip was %v, on a path that can take %v. So the path was not idle, "+
			"and the delay that the load adds is unknown.", idle.RTT.P50.Round(time.Millisecond), least.Round(10*time.Microsecond))
		res.Latency.Added = nil
		return false
	}
	if others, own := stats.RateOf(stream.Peer.OtherBefore, l.idleTook), cmp.Or(res.Download, res.Upload).Rate; own > 0 && others >= busyShareOfIdle*own {
		res.addFinding(FindingNotIdle, "", "Other tests moved about %v at the server before the load. If they share a link with this one, the path was not idle.", others)
	}
	return true
}
