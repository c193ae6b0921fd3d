package meter

import (
	"cmp"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A probe is overdue after three times the longest round trip so far, within
// these bounds.
const (
	// A probe that a later one has overtaken is lost, or a little reordered.
	minPatienceOvertaken = time.Second
	// The newest probes may be behind a queue that has only just formed, of
	// which earlier round trips say nothing.
	minPatience = 5 * time.Second
	maxPatience = time.Minute
)

// A run of losses is an outage if it is too long for chance, in probes and in time.
const (
	outageProbes = 3
	outageTime   = time.Second
)

// The newest 131,072 probes are on record: 13 s at 100 µs, in 11 MiB. Pages are
// made as needed, so that a short run is small and a long one never copies.
const (
	probesPerPage  = 512
	probesOnRecord = 256 * probesPerPage
)

// A LatencyMeter does the accounting for a run of probes, in bounded memory.
// The zero value is ready. It is not safe for concurrent use.
type LatencyMeter struct {
	// OnProbe, if set, is called with each event.
	OnProbe func(stats.Probe)

	pages   [probesOnRecord / probesPerPage]*[probesPerPage]probeRecord
	start   time.Time
	next    uint64 // the next probe's sequence
	settled uint64 // every probe below this is answered or lost
	front   uint64 // one more than the highest sequence answered
	longest time.Duration
	// stall is the longest run of probes that were given up. The latest began at lostSince,
	// which is the zero time once it is over.
	stall     stats.Stall
	lostSince time.Time
	// lostRun counts the probes of the latest, and uncounted those not yet in inOutages.
	lostRun, uncounted, inOutages int64

	received, lost, duplicates, late, stray, missed int64

	rtt, serverTime, timerError        Histogram
	ipdv, upstreamIPDV, downstreamIPDV Histogram
	upstream, downstream               offsetHistogram
	evidence                           lossEvidence
}

type probeRecord struct {
	sent time.Time
	// The delays of an answered probe. The one-way delays are on the steadiest
	// clocks to hand, and serve only to be subtracted from a neighbour's.
	rtt                  time.Duration
	upstream, downstream maybeDuration
	count                int64 // the highest Count in its replies
	answered, lost       bool
	witness              witness
}

// record returns nil for a probe that was never sent or is no longer on record.
func (m *LatencyMeter) record(sequence uint64) *probeRecord {
	if sequence >= m.next || m.next-sequence > probesOnRecord {
		return nil
	}
	return &m.pages[sequence%probesOnRecord/probesPerPage][sequence%probesPerPage]
}

// Send records a probe that was due at one time and sent at another, and
// returns its sequence number.
func (m *LatencyMeter) Send(due, sent time.Time) uint64 {
	sequence := m.next
	if sequence == 0 {
		m.start = sent
	}
	if sequence-m.settled == probesOnRecord {
		m.settleOldest()
	}
	if page := &m.pages[sequence%probesOnRecord/probesPerPage]; *page == nil {
		*page = new([probesPerPage]probeRecord)
	}
	m.next++
	*m.record(sequence) = probeRecord{sent: sent}
	m.timerError.Add(max(sent.Sub(due), 0))
	return sequence
}

// Sent returns the number of probes sent, which is the next one's sequence.
func (m *LatencyMeter) Sent() uint64 { return m.next }

// LatestRTT returns the round trip of the newest probe that was answered, or 0.
func (m *LatencyMeter) LatestRTT() time.Duration {
	if probe := m.record(m.front - 1); probe != nil {
		return probe.rtt
	}
	return 0
}

// Answered reports whether any probe has been.
func (m *LatencyMeter) Answered() bool { return m.received > 0 }

// InFlight returns the number of probes that are neither answered nor lost.
func (m *LatencyMeter) InFlight() int64 { return int64(m.next) - m.received - m.lost }

// Miss records slots in which no probe was sent.
func (m *LatencyMeter) Miss(slots int64) { m.missed += slots }

// Receive records a reply. One for a probe that is not on record is a stray.
func (m *LatencyMeter) Receive(reply ProbeReply) {
	probe := m.record(reply.Sequence)
	if probe == nil {
		m.stray++
		return
	}
	m.weighCount(probe, reply)
	m.weighWindow(reply)
	if probe.answered {
		m.duplicates++
		m.emit(stats.Probe{Sequence: reply.Sequence, Status: stats.ProbeDuplicate, Sent: probe.sent})
		return
	}
	status := stats.ProbeAnswered
	if probe.lost || reply.Sequence < m.front {
		status = stats.ProbeLate
		m.late++
	}
	if probe.lost {
		probe.lost = false
		m.lost--
		m.evidence.lostBy[probe.witness]--
	}
	probe.answered = true
	m.received++
	m.front = max(m.front, reply.Sequence+1)
	m.measure(probe, reply, status)
}

// measure takes the samples from a probe's first reply.
func (m *LatencyMeter) measure(probe *probeRecord, reply ProbeReply, status stats.ProbeStatus) {
	probe.rtt = max(reply.Arrived.Sub(probe.sent), 0)
	m.longest = max(m.longest, probe.rtt)
	// A time that does not fit in the round trip shows only that a clock is
	// coarse or has been stepped.
	held := reply.ServerSend.since(reply.ServerReceive)
	if held.known = held.known && held.value >= 0 && held.value <= probe.rtt; held.known {
		probe.rtt -= held.value
		m.serverTime.Add(held.value)
	}
	m.rtt.Add(probe.rtt)

	in, out := reply.ServerReceive.or(reply.ServerSend), reply.ServerSend.or(reply.ServerReceive)
	upstream, downstream := wallBetween(probe.sent, in.Wall), wallBetween(out.Wall, reply.Arrived)
	m.upstream.add(upstream)
	m.downstream.add(downstream)
	probe.upstream, probe.downstream = in.since(m.stamp(probe.sent)), m.stamp(reply.Arrived).since(out)

	ipdv := m.compare(m.record(reply.Sequence-1), probe)
	m.compare(probe, m.record(reply.Sequence+1))
	if m.OnProbe != nil {
		m.OnProbe(stats.Probe{
			Sequence: reply.Sequence, Status: status, Sent: probe.sent,
			RTT: probe.rtt, ServerTime: held.pointer(), IPDV: ipdv.pointer(),
			UpstreamDelay: upstream.pointer(), DownstreamDelay: downstream.pointer(),
		})
	}
}

// stamp turns one of our own times into the form of the server's.
func (m *LatencyMeter) stamp(t time.Time) ProbeStamp {
	return ProbeStamp{Wall: t, Monotonic: t.Sub(m.start), HasMonotonic: true}
}

// compare samples the delay variation between neighbouring probes, if both are
// answered, and returns that of the round trip.
func (m *LatencyMeter) compare(first, second *probeRecord) maybeDuration {
	if first == nil || second == nil || !first.answered || !second.answered {
		return maybeDuration{}
	}
	// A change that no round trip has room for is in the server's clock, not the path.
	if d := second.upstream.minus(first.upstream); d.known && d.value.Abs() <= Longest(m.longest) {
		m.upstreamIPDV.Add(d.value.Abs())
	}
	if d := second.downstream.minus(first.downstream); d.known && d.value.Abs() <= Longest(m.longest) {
		m.downstreamIPDV.Add(d.value.Abs())
	}
	change := second.rtt - first.rtt
	m.ipdv.Add(change.Abs())
	return maybeDuration{change, true}
}

// Expire counts as lost each probe whose reply is overdue at the given time.
func (m *LatencyMeter) Expire(now time.Time) {
	for m.settled < m.next {
		patience := minPatience
		if m.settled < m.front {
			patience = minPatienceOvertaken
		}
		patience = min(max(patience, 3*m.longest), maxPatience)
		if probe := m.record(m.settled); !probe.answered && now.Sub(probe.sent) < patience {
			return
		}
		m.settleOldest()
	}
}

func (m *LatencyMeter) settleOldest() {
	sequence := m.settled
	m.settled++
	probe := m.record(sequence)
	if probe.answered {
		m.stallUntil(probe.sent)
		m.lostSince, m.lostRun, m.uncounted = time.Time{}, 0, 0
		return
	}
	probe.lost = true
	m.lost++
	m.evidence.lostBy[probe.witness]++
	m.emit(stats.Probe{Sequence: sequence, Status: stats.ProbeLost, Sent: probe.sent})
	m.lostSince = cmp.Or(m.lostSince, probe.sent)
	until := cmp.Or(m.record(sequence+1), probe).sent
	m.stallUntil(until)
	m.lostRun++
	if m.uncounted++; m.lostRun >= outageProbes && until.Sub(m.lostSince) >= outageTime {
		m.inOutages, m.uncounted = m.inOutages+m.uncounted, 0
	}
}

func (m *LatencyMeter) stallUntil(end time.Time) {
	if length := end.Sub(m.lostSince); !m.lostSince.IsZero() && length > m.stall.Length {
		m.stall = stats.Stall{Start: m.lostSince.Sub(m.start), Length: length}
	}
}

func (m *LatencyMeter) emit(p stats.Probe) {
	if m.OnProbe != nil {
		m.OnProbe(p)
	}
}

// Summary returns the figures so far.
func (m *LatencyMeter) Summary() stats.Latency {
	l := stats.Latency{
		Sent: int64(m.next), Received: m.received, Lost: m.lost, InFlight: m.InFlight(),
		LostUndetermined: m.lost,
		Duplicates:       m.duplicates, Late: m.late, Stray: m.stray, MissedSlots: m.missed,
		RTT: m.rtt.Summary(), RTTHistogram: latencyBins(&m.rtt), ServerTime: m.serverTime.Summary(),
		UpstreamDelay: m.upstream.summary(), DownstreamDelay: m.downstream.summary(),
		IPDV: m.ipdv.Summary(), UpstreamIPDV: m.upstreamIPDV.Summary(), DownstreamIPDV: m.downstreamIPDV.Summary(),
		TimerError: m.timerError.Summary(),
	}
	if m.stall.Length > 0 {
		l.LongestStall = new(m.stall)
	}
	if m.lost > 0 {
		l.LostInOutages = new(min(m.inOutages, m.lost))
	}
	if up, down, ok := m.splitLoss(); ok {
		l.LostUpstream, l.LostDownstream = &up, &down
		l.LostUndetermined -= up + down
	}
	return l
}
