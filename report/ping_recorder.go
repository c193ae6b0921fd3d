package report

import (
	"maps"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// farthest keeps the sum of two times from overflowing, whatever a file holds.
const farthest = 50 * 365 * 24 * time.Hour

// A PingRecorder follows the probes to one target in bounded memory. It keeps up to 400
// intervals, and doubles their length when the run outgrows them. The zero value is
// ready. It is not safe for concurrent use.
type PingRecorder struct {
	counted meter.Sequence // a probe may have several events
	total   probeTally
	latest  *stats.Probe

	late, duplicates int64

	// Times count from origin, when the probe of the first event was sent. Events come out
	// of order, so first may be negative. A time, shifted right, is the key of its tally.
	origin      time.Time
	first, last time.Duration
	shift       int
	tallies     map[time.Duration]*probeTally
}

// A probeTally counts probes that have been answered or given up.
type probeTally struct {
	settled, received int64
	rtt               meter.Histogram
}

// Add takes an event, as OnProbe gives it.
func (r *PingRecorder) Add(p stats.Probe) { r.add(p) }

// add ignores an event that can only be of another run, and then returns false.
func (r *PingRecorder) add(p stats.Probe) bool {
	if p.Status == stats.ProbeDuplicate {
		r.duplicates++
		return true
	}
	// In a log that has lost its start, no sequence number would repeat.
	if p.Sequence == 0 && r.latest != nil && p.Sent.After(r.latest.Sent) {
		return false
	}
	arrival := r.counted.Add(p.Sequence)
	isNew := arrival == meter.InOrder || arrival == meter.OutOfOrder
	if p.Status == stats.ProbeLate {
		r.late++
	} else if !isNew {
		return false
	}
	if r.latest == nil || p.Sequence >= r.latest.Sequence {
		r.latest = &p
	}
	for _, tally := range [...]*probeTally{&r.total, r.tallyAt(p.Sent)} {
		if isNew {
			tally.settled++
		}
		if p.Measured() && tally.received < tally.settled {
			tally.received++
			tally.rtt.Add(p.RTT)
		}
	}
	return true
}

func (r *PingRecorder) tallyAt(sent time.Time) *probeTally {
	if r.tallies == nil {
		r.origin, r.tallies = sent, map[time.Duration]*probeTally{}
	}
	at := min(max(sent.Sub(r.origin), -farthest), farthest)
	r.first, r.last = min(r.first, at), max(r.last, at)
	for r.last>>r.shift-r.first>>r.shift >= maxSteps {
		r.coarsen()
	}
	if r.tallies[at>>r.shift] == nil {
		r.tallies[at>>r.shift] = new(probeTally)
	}
	return r.tallies[at>>r.shift]
}

// coarsen joins the intervals in pairs.
func (r *PingRecorder) coarsen() {
	joined := map[time.Duration]*probeTally{}
	for key, tally := range r.tallies {
		other := joined[key>>1]
		if joined[key>>1] = tally; other != nil {
			tally.settled, tally.received = tally.settled+other.settled, tally.received+other.received
			tally.rtt.Merge(&other.rtt)
		}
	}
	r.tallies = joined
	r.shift++
}

// Timeline returns when the first probe was sent, and the intervals since. Each covers the
// probes that were sent in it, and have been answered or given up. One probe makes none.
func (r *PingRecorder) Timeline() (start time.Time, intervals []speedtest.LatencyInterval) {
	for _, key := range slices.Sorted(maps.Keys(r.tallies)) {
		tally := r.tallies[key]
		intervals = append(intervals, speedtest.LatencyInterval{
			Start: max(key<<r.shift-r.first, 0), Sent: tally.settled, Received: tally.received, RTT: tally.rtt.Summary(),
		})
	}
	if intervals = closeGaps(intervals); len(intervals) > 0 {
		last, spacing := &intervals[len(intervals)-1], (r.last-r.first)/time.Duration(max(r.total.settled-1, 1))
		last.End = min(last.End, r.last-r.first+spacing)
	}
	return r.origin.Add(r.first), intervals
}

// closeGaps ends each interval where the next starts. It leaves a gap where that is well
// beyond the usual distance, since no probes were being sent then.
func closeGaps(intervals []speedtest.LatencyInterval) []speedtest.LatencyInterval {
	if len(intervals) < 2 {
		return nil
	}
	distances := make([]time.Duration, len(intervals)-1)
	for i := range distances {
		distances[i] = intervals[i+1].Start - intervals[i].Start
	}
	usual := slices.Sorted(slices.Values(distances))[(len(distances)-1)/2]
	if len(distances) == 2 { // the first interval may be short, and is no guide
		usual = distances[1]
	}
	for i := range intervals {
		if intervals[i].End = intervals[i].Start + usual; i < len(distances) && distances[i]/3 < usual {
			intervals[i].End = intervals[i+1].Start
		}
	}
	return intervals
}

// Row returns the figures so far, for [PingTable].
func (r *PingRecorder) Row(target PingTarget) PingRow {
	lost := r.total.settled - r.total.received
	return PingRow{Latest: r.latest, PingResult: PingResult{PingTarget: target, Success: true, Latency: stats.Latency{
		Sent: r.total.settled, Received: r.total.received, Lost: lost, LostUndetermined: lost,
		Late: r.late, Duplicates: r.duplicates, RTT: r.total.rtt.Summary(),
	}}}
}
