package measure

import (
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// A HopSample is the figures of a sender's first hop, so long after its first write.
type HopSample struct {
	At   time.Duration
	Path *stats.Path
}

// A hopSeries puts the samples of several streams into intervals by when they were
// taken, however late they come. What lies between two samples is spread evenly.
type hopSeries struct {
	period   time.Duration
	expected bool
	sampled  bool
	protocol string
	latest   []hopSample // of each stream
	buckets  []hopBucket // one for each period
	total    int64
}

type hopSample struct {
	at                  time.Duration
	retransmits, window int64
}

type hopBucket struct {
	retransmits float64
	window      int64 // at its end, of the streams sampled since
}

func (h *hopSeries) add(stream int, sample HopSample) {
	from := h.latest[stream]
	to := hopSample{max(sample.At, from.at+1), max(sample.Path.Retransmits, from.retransmits), sample.Path.Window}
	h.latest[stream], h.total = to, h.total+to.retransmits-from.retransmits
	h.sampled, h.protocol = true, sample.Path.Protocol
	for i := int(from.at / h.period); time.Duration(i)*h.period < to.at; i++ {
		if i == len(h.buckets) {
			h.buckets = append(h.buckets, hopBucket{})
		}
		start, end, b := time.Duration(i)*h.period, time.Duration(i+1)*h.period, &h.buckets[i]
		b.retransmits += float64(to.retransmits-from.retransmits) * float64(min(end, to.at)-max(start, from.at)) / float64(to.at-from.at)
		if end <= to.at {
			b.window = JoinWindows(h.protocol, b.window, to.window)
		}
	}
}

// awaited reports whether some stream's sample for the end of an interval has yet to come.
func (h *hopSeries) awaited(end time.Duration) bool {
	return h.expected && slices.ContainsFunc(h.latest, func(s hopSample) bool { return s.at < end-meter.MarkDelay(h.period) })
}

// JoinWindows totals those of two streams. Outside TCP, they may share one connection.
func JoinWindows(protocol string, window, other int64) int64 {
	if protocol != "tcp" {
		return max(window, other)
	}
	return window + other
}

// retransmitsThrough counts those known before the end of an interval. The last
// interval takes all that follow too.
func (h *hopSeries) retransmitsThrough(end time.Duration, last bool) int64 {
	through := float64(h.total)
	for i := int(end / h.period); i < len(h.buckets) && !last; i++ {
		through -= h.buckets[i].retransmits
	}
	return int64(math.Round(through))
}

// windowAt uses the latest sample of each stream that has none from so late.
func (h *hopSeries) windowAt(end time.Duration, last bool) (window int64) {
	if i := int(end/h.period) - 1; !last && i >= 0 && i < len(h.buckets) {
		window = h.buckets[i].window
	}
	for _, sample := range h.latest {
		if last || sample.at < end {
			window = JoinWindows(h.protocol, window, sample.window)
		}
	}
	return window
}

// fill gives a whole test's intervals their figures.
func (h *hopSeries) fill(intervals []stats.Interval) {
	var through float64
	var shown int64
	for i, next := 0, 0; i < len(intervals) && h.sampled; i++ {
		interval, last := &intervals[i], i == len(intervals)-1
		for ; next < len(h.buckets) && (last || next < int(interval.End/h.period)); next++ {
			through += h.buckets[next].retransmits
		}
		rounded := int64(math.Round(through))
		interval.Retransmits, interval.Window, shown = new(rounded-shown), h.windowAt(interval.End, last), rounded
	}
}
