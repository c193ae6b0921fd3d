package speedtest

import (
	"sync"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// intervals gathers one direction's marks from a run's streams, and reports the
// intervals that they make. A nil one does nothing.
type intervals struct {
	direction Direction
	callback  func(Direction, stats.Interval)

	mu       sync.Mutex
	timeline *meter.Timeline

	// These belong to the goroutine that called Run.
	kept        []stats.Interval
	retransmits int64
	live        liveLoss
}

func newIntervals(direction Direction, config *Config) *intervals {
	return &intervals{direction: direction, callback: config.OnInterval, timeline: meter.NewTimeline(config.Streams, config.Interval)}
}

func (v *intervals) add(stream int, marks []meter.Mark) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.timeline.Add(stream, marks...)
}

func (v *intervals) finish(record *lineRecord) {
	if v == nil {
		return
	}
	var totals meter.Mark
	switch leg := record.leg(v.direction); {
	case v.direction == Upload && !record.params.Has(frame.Extended):
		totals = meter.Mark{Bytes: leg.sent.Bytes, Packets: leg.sent.Packets}
	case leg.received != nil:
		totals = markOf(&leg.received.Received)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.timeline.Finish(record.id, totals)
}

// deliver reports the intervals that are complete.
func (v *intervals) deliver(lines []clientLine) {
	for v != nil {
		v.mu.Lock()
		interval, ok := v.timeline.Next()
		v.mu.Unlock()
		if !ok {
			return
		}
		v.report(interval, lines)
	}
}

// close reports the rest, and gives the flow all of them.
func (v *intervals) close(flow *Flow, lines []clientLine) {
	if v == nil {
		return
	}
	v.deliver(lines)
	elapsed := flow.Elapsed
	if flow.Timing == "" && v.offered(lines) {
		elapsed = flow.Sender.Elapsed
	} else if flow.Timing == "" && flow.Receiver.Bytes > 0 {
		elapsed = minPartial
	}
	for _, interval := range v.timeline.Close(elapsed) {
		v.report(interval, lines)
	}
	flow.Intervals = v.kept
}

// offered reports whether the marks are the sender's.
func (v *intervals) offered(lines []clientLine) bool {
	for i := range lines {
		if v.direction == Upload && lines[i].endpoint != nil && !lines[i].params.Has(frame.Extended) {
			return true
		}
	}
	return false
}

func (v *intervals) report(interval stats.Interval, lines []clientLine) {
	if interval.Offered = v.offered(lines); interval.Offered {
		interval.Lost = nil
	}
	var paths []*stats.Path
	for i := range lines {
		if lines[i].endpoint != nil {
			paths = append(paths, lines[i].endpoint.SenderPath(v.direction == Upload))
		}
	}
	if path := mergePaths(paths); path != nil {
		interval.Retransmits, interval.Window = new(max(path.Retransmits-v.retransmits, 0)), path.Window
		v.retransmits = max(v.retransmits, path.Retransmits)
	}
	v.keep(interval)
	if v.callback != nil {
		v.callback(v.direction, v.live.settle(interval))
	}
}

// liveLoss is loss that was reported live, and later taken back. A report that has
// gone cannot be changed, so later ones make up for it.
type liveLoss struct{ owed int64 }

func (l *liveLoss) settle(interval stats.Interval) stats.Interval {
	if interval.Lost != nil {
		lost := *interval.Lost - l.owed
		interval.Lost, l.owed = new(max(lost, 0)), max(-lost, 0)
	}
	return interval
}

// keep stores an interval. Datagrams that came late take their loss back from
// the intervals before.
func (v *intervals) keep(interval stats.Interval) {
	interval.StreamBytes = nil
	v.kept = append(v.kept, interval)
	var credit int64
	for i := len(v.kept) - 1; i >= 0 && (i == len(v.kept)-1 || credit > 0); i-- {
		if lost := v.kept[i].Lost; lost != nil {
			v.kept[i].Lost, credit = new(max(*lost-credit, 0)), max(credit-*lost, 0)
		}
	}
}

func markOf(r *stats.Received) meter.Mark {
	return meter.Mark{Bytes: r.Bytes, Packets: r.Packets, Lost: r.Lost, Jitter: r.Jitter}
}
