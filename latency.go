package speedtest

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/internal/probe"
	"github.com/speedtest/speedtest/stats"
)

const (
	// A hundred probes a second give each second a 99th percentile, for 74 kbit/s.
	probeInterval = 10 * time.Millisecond
	idleTime      = time.Second
	// replyPatience is how long an interval's probes are waited for before its
	// round trips are summarised.
	replyPatience = time.Minute
	// bloatedQueue is added delay that people notice in calls and games.
	bloatedQueue = 30 * time.Millisecond
)

// A latencyRun probes a path while it is idle, and then beside a test's load.
type latencyRun struct {
	*session
	line         *probeLine
	idle, loaded *probe.Prober

	loadEnded chan struct{}
	probing   sync.WaitGroup
	loadedErr error

	// These belong to the loaded prober while it runs.
	origin    time.Time
	intervals []LatencyInterval
	counted   meter.Sequence // a probe may have several events
	open      map[int]*meter.Histogram
	// steady has the round trips that differ little from the one before. A probe
	// that waited for a retransmission returns in a bunch, and is not among them.
	steady      meter.Histogram
	steadyCount int64
}

// measure calls load, which calls loadStarted, unless probing fails before that.
func (l *latencyRun) measure(ctx context.Context, load func() (ok bool)) (err error) {
	if l.line, err = openProbeLine(ctx, l.session, engine.MinProbeSize); err != nil {
		return err
	}
	l.idle, err = l.line.probeIdle(probe.Config{Interval: probeInterval, Duration: idleTime})
	if err == nil && l.idle.Summary().Received == 0 {
		err = fmt.Errorf("%w in reply to %v of probes", ErrNoData, idleTime)
	}
	if err == nil {
		l.loadEnded = make(chan struct{})
		if !load() {
			l.line.line.endpoint.Fail(errAbandoned)
		}
		close(l.loadEnded)
		l.probing.Wait()
		err = l.loadedErr
	}
	return l.line.close(err)
}

// loadStarted begins to probe once the warm-up is over.
func (l *latencyRun) loadStarted() {
	l.open = map[int]*meter.Histogram{}
	l.origin = time.Now().Add(l.config.Warmup)
	l.probing.Go(func() {
		select {
		case <-time.After(time.Until(l.origin)):
		case <-l.loadEnded:
			return
		}
		l.loaded = l.line.prepare(engine.Loaded, probe.Config{Interval: probeInterval, Duration: l.config.Duration, OnProbe: l.record})
		l.probing.Go(func() {
			<-l.loadEnded
			l.line.stopLoaded()
		})
		l.loadedErr = l.line.run(engine.Loaded)
	})
}

// record counts a probe in the interval in which it was sent.
func (l *latencyRun) record(p stats.Probe) {
	length := max(l.config.Interval, probeInterval)
	index := int(max(p.Sent.Sub(l.origin), 0) / length)
	for n := len(l.intervals); n <= index; n++ {
		l.intervals = append(l.intervals, LatencyInterval{Start: time.Duration(n) * length, End: time.Duration(n+1) * length})
		l.open[n] = new(meter.Histogram)
		l.summarise(n - int(replyPatience/length) - 1)
	}
	interval := &l.intervals[index]
	if p.Measured() {
		interval.Received++
		if p.IPDV != nil && p.IPDV.Abs() < probeInterval/2 {
			l.steady.Add(p.RTT)
			l.steadyCount++
		}
		if rtts := l.open[index]; rtts != nil {
			rtts.Add(p.RTT)
		}
	}
	if first := l.counted.Add(p.Sequence); first == meter.InOrder || first == meter.OutOfOrder {
		interval.Sent++
	}
}

func (l *latencyRun) summarise(index int) {
	if rtts := l.open[index]; rtts != nil {
		l.intervals[index].RTT = rtts.Summary()
		delete(l.open, index)
	}
}

func (l *latencyRun) result() *Latency {
	if l.idle == nil {
		return nil
	}
	res := &Latency{Idle: new(l.idle.Summary())}
	if res.Idle.OverStream = !l.line.lossy; l.loaded == nil {
		return res
	}
	for index := range l.open {
		l.summarise(index)
	}
	res.Loaded, res.Intervals = new(l.loaded.Summary()), l.intervals
	res.Loaded.OverStream = !l.line.lossy
	if n := len(res.Intervals); n > 0 {
		last := &res.Intervals[n-1]
		last.End = min(last.End, max(cmp.Or(l.config.Duration, last.End), last.Start))
	}
	if res.Idle.RTT != nil && res.Loaded.RTT != nil {
		res.Added = new(res.Loaded.RTT.P50 - res.Idle.RTT.P50)
	}
	return res
}

// explain adds the findings about the latency in res, of which line is a stream.
func (l *latencyRun) explain(res *Result, line *lineRecord) {
	if res.Latency == nil || res.Latency.Added == nil {
		return
	}
	const rose, onStream = "The median round trip rose by %v under load", "The probes were on a stream line, where loss and outages also show as delay."
	switch added := res.Latency.Added.Round(time.Millisecond); {
	case added < bloatedQueue:
		for direction, flow := range res.Flows {
			if hop := flow.Path; hop != nil && engine.IsBBR(hop.Congestion) && line.firstHopIsThePath(hop) {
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
