package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// tick is how often a test's first line makes sure that its process is running. It is
// also the least time between samples of the first hop.
const tick = 100 * time.Millisecond

// A witness gathers what an end knows of the circumstances of its traffic.
type witness struct {
	measure.Evidence
	cpu cpu.Meter
	// hop is the sender's first hop since hopBase, the start of the measured part.
	hop, hopBase *stats.Path

	othersBefore int64

	// Only the supervisor changes these.
	nextSample                   time.Duration
	sawData, sawSilence, settled bool
}

func (w *witness) start() { w.cpu = cpu.Start() }

// tendWitness is the supervisor's part, while the line runs.
func (e *Endpoint) tendWitness(alarm *control.Alarm, late time.Duration, over bool) {
	w, spec, clock := &e.witness, e.flows.spec, e.env.Group.Clock
	if origin, period := e.env.Group.Departure.Get(), e.env.Outbound.Period(); origin != 0 && period > 0 && e.role == measure.Client {
		// Samples keep step with the intervals.
		period = (tick + period - 1).Truncate(period)
		if alarm.Due(clock.Time(origin + w.nextSample)) {
			e.sampleHop(w.nextSample > 0)
			w.nextSample = (clock.At(alarm.Now) - origin).Truncate(period) + period
			alarm.Due(clock.Time(origin + w.nextSample))
		}
	}
	if w.settled || spec.Workload == measure.Probes {
		return
	}
	e.mu.Lock()
	if late >= tick {
		w.Stalled = max(w.Stalled, late)
	}
	evidence, meter := w.Evidence, w.cpu
	e.mu.Unlock()
	if !over {
		if spec.Stream == 0 {
			alarm.Due(alarm.Now.Add(tick))
		}
		return
	}
	if cores := meter.Cores(); cores != nil {
		if evidence.CPU, evidence.Process = new(thousandths(*cores)), cpu.ProcessID(spec.TestID); spec.Stream == 0 {
			evidence.CPULimit = thousandths(cpu.Limit())
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	evidence.OtherTraffic = e.otherTraffic()
	w.Evidence, w.settled = evidence, true
}

// otherTraffic is what other tests have moved beside this line's data. It needs the lock.
func (e *Endpoint) otherTraffic() int64 {
	if w := &e.witness; w.settled || e.flows.spec.Workload == measure.Probes {
		return w.OtherTraffic
	}
	return max(e.flows.lease.MovedByOthers()-e.witness.othersBefore, 0)
}

func thousandths(cores float64) int64 { return int64(math.Round(cores * 1000)) }

// startHop keeps the handshake and the warm-up out of the transport's figures.
func (e *Endpoint) startHop() {
	path := e.line.Path()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.witness.hopBase = cmp.Or(path, new(stats.Path))
}

// sampleHop asks a sender's transport for its figures, and may pass them to a client's
// intervals. That can call into the caller's line, so the lock must not be held.
func (e *Endpoint) sampleHop(forIntervals bool) {
	e.mu.Lock()
	base := e.witness.hopBase
	e.mu.Unlock()
	if base == nil || e.out.stopped.Load() {
		return
	}
	path := e.line.Path()
	if path == nil {
		return
	}
	path = pathSince(*path, base)
	e.mu.Lock()
	e.witness.hop, e.traffic.MinRTT = path, path.MinRTT
	e.mu.Unlock()
	if group := e.env.Group; forIntervals && e.role == measure.Client {
		e.env.Outbound.AddHop(measure.HopSample{At: group.Clock.Now() - group.Departure.Get(), Path: path})
	}
}

func pathSince(now stats.Path, base *stats.Path) *stats.Path {
	since := func(now, base *time.Duration) *time.Duration {
		if now == nil || base == nil {
			return now
		}
		return new(max(*now-*base, 0))
	}
	now.Retransmits = max(now.Retransmits-base.Retransmits, 0)
	now.Segments = max(now.Segments-base.Segments, 0)
	now.Busy = since(now.Busy, base.Busy)
	now.ReceiveWindowLimited = since(now.ReceiveWindowLimited, base.ReceiveWindowLimited)
	now.SendBufferLimited = since(now.SendBufferLimited, base.SendBufferLimited)
	return &now
}

// localDrops counts the socket's overflows during the test, or is nil. It needs the lock.
func (e *Endpoint) localDrops() *int64 {
	drops := e.line.Drops()
	if drops == nil || e.in.baseDrops == nil {
		return nil
	}
	return new(max(*drops-*e.in.baseDrops, 0))
}

// report returns this end's figures. It needs the lock.
func (e *Endpoint) report(final bool) measure.Report {
	f := &e.flows
	if f.spec == nil {
		return measure.Report{}
	}
	r := measure.Report{Path: e.witness.hop, Evidence: e.witness.Evidence, Fallback: cmp.Or(e.line.Fallback(), f.lease.Fallback())}
	r.Trouble, r.Moves, r.BuffersHeld = e.line.Trouble(), e.line.Moves(), e.line.BuffersHeld()
	if f.spec.Workload != measure.Bulk && e.role == measure.Server {
		r.ProbeDrops = *cmp.Or(e.localDrops(), new(int64))
	}
	if r.OtherTraffic = e.otherTraffic(); f.sender != nil {
		sent, _, _ := f.sender.Account()
		sent.LocalDrops, sent.MaxDatagram = e.line.SendLimits()
		r.Sending, r.SentAll = &sent, e.out.sentAll.Load()
	}
	if f.receiver != nil {
		r.Receiving, r.SawEnd = f.receiver.Account(final), f.receiver.Progress().SawEnd
		r.Receiving.Stray, r.Receiving.LocalDrops = e.in.strays, e.localDrops()
	}
	if e.env.Amend != nil {
		e.env.Amend(&r)
	}
	return r
}
